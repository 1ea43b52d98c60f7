"""How an MHN is trained: on the paper's fixed schedule, or on one that validation rows choose."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

from numpy.typing import NDArray
from torch import Tensor, nn

from hashfed.learning.loader import Loader
from hashfed.learning.loop import Schedule, Trainer, outputs_of
from hashfed.learning.mhn import HashingNetwork, Mhn, MhnModel
from hashfed.learning.modality import UNVALIDATED_EPOCHS, ModalityData, Trial
from hashfed.learning.model import Job
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.tuning import adapt, fast_schedule, fast_width, paper_schedule, retrainings
from hashfed.learning.validation import assess, summary


def fit_mhns(job: Job, recipe: Recipe, w: Tensor) -> tuple[MhnModel, TrainingReport, dict[str, Trial]]:
    trainer, mhns, histories, assessments, trials = Trainer(job), {}, [], {}, {}
    for name in job.features:
        fit = _MhnFit(ModalityData(job, name, raw=recipe.base != "fast"), trainer, recipe, w)
        mhns[name], probabilities = fit.fast() if recipe.base == "fast" else fit.paper()
        trial = trials[name] = fit.data.trial(probabilities)
        assessments[name] = assess(trial.probabilities, job.labels[trial.rows], job.space.classes)
        histories.append(fit.history)
    longest = max(histories, key=lambda history: history.epochs)
    report = TrainingReport(model="mhn", epochs=longest.epochs, losses=longest.losses, **summary(assessments))
    return MhnModel(mhns), report, trials


class _MhnFit:
    """The training of one modality. Each recipe also gives the probabilities of the rows of `check`."""

    def __init__(self, data: ModalityData, trainer: Trainer, recipe: Recipe, w: Tensor) -> None:
        self.data, self.job, self.trainer, self.recipe, self.w = data, data.job, trainer, recipe, w
        self.columns = [view.shape[1] for view in data.views]

    def paper(self) -> tuple[Mhn, NDArray[Any]]:
        """As published: raw features, and every row trains, so only training rows can calibrate."""
        data = self.data
        network = self._train(data.loader(data.rows), paper_schedule(self.job.training), 1)
        calibration, probabilities = data.calibrate(self._scores(network))
        return Mhn(data.scalings, [network], calibration), probabilities

    def fast(self) -> tuple[Mhn, NDArray[Any]]:
        """Train while validation rows gain, and calibrate on them; then train that long on every row."""
        data, spared = self.data, len(self.data.validation)
        epochs = self.job.training.epochs or (None if spared else UNVALIDATED_EPOCHS)
        schedule = fast_schedule(len(data.train), replace(self.job.training, epochs=epochs))
        # A large set spares so small a fraction that training again would gain nothing.
        again = len(data.rows) < 8 * spared
        first = schedule if epochs else replace(schedule, validate=lambda net: data.error(self._scores(net)))
        networks = [self._train(data.loader(data.train), first, 0.5 if again else 1)]
        calibration, probabilities = data.calibrate(self._scores(networks[0]))
        if again:
            count = retrainings(self.history.epochs, len(data.rows), sum(self.columns))
            loader, schedule = data.loader(data.rows), replace(schedule, epochs=self.history.epochs)
            networks = [self._train(loader, schedule, 0.5 / count) for _ in range(count)]
        return Mhn(data.scalings, networks, calibration), probabilities

    def _train(self, loader: Loader, schedule: Schedule, part: float) -> HashingNetwork:
        given, labels, multi_label = self.job.training, self.data.labels, self.job.space.multi_label
        width = fast_width(labels, given) if self.recipe.base == "fast" else given.width or 4096
        network = HashingNetwork(self.recipe, self.columns, self.w, width)
        if isinstance(network.body, FastNetwork):
            adapt(network.body, labels, multi_label, scores_classes=not network.gives_g)
        beta = 0.01 * (self.recipe.base == "paper") if given.beta is None else given.beta
        loss = partial(network.loss, multi_label=multi_label, beta=beta)
        self.history = self.trainer.run(network, loss, loader, schedule, part / len(self.job.features))
        return network

    def _scores(self, network: nn.Module) -> Tensor:
        return cast(HashingNetwork, network).scores(outputs_of(network, self.data.check))
