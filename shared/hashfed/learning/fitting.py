"""How an MHN is trained: on the paper's fixed schedule, or on one that validation rows choose."""

from dataclasses import replace
from functools import partial
from typing import cast

from torch import Tensor, nn

from hashfed.learning.loader import Loader
from hashfed.learning.loop import History, Schedule, Trainer, outputs_of
from hashfed.learning.mhn import HashingNetwork, Mhn, MhnModel
from hashfed.learning.modality import ModalityData, Trial
from hashfed.learning.model import Job
from hashfed.learning.recipes import Recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.tuning import retrainings, schedule_for, width_for


def fit_mhns(job: Job, recipe: Recipe, w: Tensor) -> tuple[MhnModel, TrainingReport, dict[str, Trial]]:
    trainer, mhns, trials, histories = Trainer(job), {}, {}, {}
    for name in job.features:
        data = ModalityData(job, name, raw=recipe.base != "fast")
        mhns[name], trials[name], histories[name] = _fit_mhn(data, trainer, recipe, w)
    longest = max(histories.values(), key=lambda history: history.epochs)
    return MhnModel(mhns), TrainingReport(model="mhn", epochs=longest.epochs, losses=longest.losses), trials


def _fit_mhn(data: ModalityData, trainer: Trainer, recipe: Recipe, w: Tensor) -> tuple[Mhn, Trial, History]:
    """Train while validation rows gain, and calibrate on them; then train that long on every row.

    The published recipes hold no rows out, so for them the first training is the only one.
    """
    job, given = data.job, data.job.training
    beta = 0.01 * (recipe.base == "paper") if given.beta is None else given.beta

    def train(loader: Loader, schedule: Schedule, part: float) -> tuple[HashingNetwork, History]:
        network = HashingNetwork(recipe, data.columns, w, width_for(recipe.base, data.labels, given))
        network.adapt(data.labels, job.space.multi_label)
        loss = partial(network.loss, multi_label=job.space.multi_label, beta=beta)
        return network, trainer.run(network, loss, loader, schedule, part / len(job.features))

    def scores(network: nn.Module) -> Tensor:
        return cast(HashingNetwork, network).scores(outputs_of(network, data.check))

    schedule = schedule_for(recipe.base, len(data.train), given, data.validator(scores))
    # A large set spares so small a fraction that training again would gain nothing.
    again = len(data.rows) < 8 * len(data.validation)
    network, history = train(data.loader(data.train), schedule, 0.5 if again else 1)
    trial = data.trial(scores(network))
    if not again:
        return Mhn(data.scalings, [network], trial.calibration), trial, history
    count = retrainings(history.epochs, len(data.rows), sum(data.columns))
    loader, schedule = data.loader(data.rows), replace(schedule, epochs=history.epochs, validate=None)
    networks, histories = zip(*(train(loader, schedule, 0.5 / count) for _ in range(count)), strict=True)
    return Mhn(data.scalings, networks, trial.calibration), trial, histories[-1]
