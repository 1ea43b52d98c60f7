"""How an MHN is trained: on the paper's fixed schedule, or on one that validation rows choose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hashfed.errors import HashfedError
from hashfed.learning.calibration import Calibration
from hashfed.learning.feed import Feed
from hashfed.learning.loop import Judge, Outcome, Plan, Trainer, outputs_of
from hashfed.learning.matrices import present
from hashfed.learning.mhn import HashingNetwork, Mhn, MhnModel
from hashfed.learning.model import Job, Matrix, Rows
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.scaling import Scaling
from hashfed.learning.tuning import best_scaling, fast_plan, fast_width, prime, retrainings
from hashfed.learning.validation import Assessment, assess, brier, split

_UNASSESSED = Assessment(None, None, {})
LEAST_VALIDATION = 10
BLIND_EPOCHS = 30
"""Where too few rows can be spared to choose the length."""


def fit_mhns(job: Job, recipe: Recipe, w: Tensor) -> tuple[MhnModel, TrainingReport]:
    trainer = Trainer(job)
    fits = {name: _Fit(job, trainer, recipe, w, name).run() for name in job.features}
    scored = [fit.assessment for fit in fits.values() if fit.assessment.score is not None]
    longest = max((fit.outcome for fit in fits.values()), key=lambda outcome: outcome.epochs)
    report = TrainingReport(
        model="mhn",
        epochs=longest.epochs,
        score=float(np.mean([a.score or 0 for a in scored])) if scored else None,
        chance=float(np.mean([a.chance or 0 for a in scored])) if scored else None,
        by_class={name: fit.assessment.by_class for name, fit in fits.items()},
        losses=longest.losses,
    )
    return MhnModel({name: fit.mhn for name, fit in fits.items()}), report


@dataclass(frozen=True)
class _Fitted:
    mhn: Mhn
    outcome: Outcome
    assessment: Assessment = _UNASSESSED


class _Fit:
    """The training of one modality."""

    def __init__(self, job: Job, trainer: Trainer, recipe: Recipe, w: Tensor, modality: str) -> None:
        self.job, self.trainer, self.recipe, self.w = job, trainer, recipe, w
        self.views: Sequence[Matrix] = job.features[modality]
        self.labels = job.labels & np.any([present(view) for view in self.views], axis=0)[:, None]
        self.rows, self.held = np.flatnonzero(self.labels.any(axis=1)), self.labels.any(axis=0)
        if not len(self.rows):
            raise HashfedError(f"features: no labelled row has {modality!r}. Label some, or leave it out.")

    def run(self) -> _Fitted:
        return self._fast() if self.recipe.base == "fast" else self._paper()

    def _paper(self) -> _Fitted:
        """As published: raw features, and every row trains, so only training rows can calibrate."""
        given = self.job.training
        epochs, rate = given.epochs or 100, given.learning_rate or 1e-4
        plan = Plan(
            epochs=epochs,
            batch_size=given.batch_size or 64,
            rate=lambda elapsed: rate if elapsed <= 50 else rate / 10,
            betas=(0.5, 0.999),
        )
        scalings = [Scaling.identity(view) for view in self.views]
        network = self._network(given.width or 4096)
        outcome = self._train(network, self._feed(scalings, self.rows), plan, 1.0)
        sample = self._feed(scalings, self.rows[:: 1 + len(self.rows) // 5000])
        return _Fitted(Mhn(scalings, [network], self._calibrate(network, sample)[0]), outcome)

    def _fast(self) -> _Fitted:
        """Train while validation rows gain, and calibrate on them; then train that long on every row."""
        job = self.job
        train, check = split(self.labels, job.seed)
        scalings = [best_scaling(view, self.labels, self.rows, job.multi_label) for view in self.views]
        plan, network = fast_plan(len(train), job.training), self._fast_network()
        if len(check) < LEAST_VALIDATION:
            feed = self._feed(scalings, self.rows)
            outcome = self._train(network, feed, replace(plan, epochs=job.training.epochs or BLIND_EPOCHS), 1)
            return _Fitted(Mhn(scalings, [network], self._calibrate(network, feed)[0]), outcome)
        validation, truth = self._feed(scalings, check), self.labels[check]

        def error(candidate: nn.Module) -> float:
            return brier(self._calibrate(cast(HashingNetwork, candidate), validation)[1], truth)

        # A large set spares so small a share that training again would gain nothing.
        again = len(self.rows) < 8 * len(check)
        share, judge = 0.5 if again else 1, None if job.training.epochs else error
        outcome = self._train(network, self._feed(scalings, train), plan, share, judge)
        calibration, probabilities = self._calibrate(network, validation)
        networks = [network]
        if again:
            count = retrainings(outcome.epochs, len(self.rows), sum(view.shape[1] for view in self.views))
            feed, plan = self._feed(scalings, self.rows), replace(plan, epochs=outcome.epochs)
            networks.clear()
            for _ in range(count):
                networks.append(self._fast_network())
                outcome = self._train(networks[-1], feed, plan, share / count)
        return _Fitted(
            Mhn(scalings, networks, calibration), outcome, assess(probabilities, truth, job.classes)
        )

    def _fast_network(self) -> HashingNetwork:
        network = self._network(fast_width(self.labels, self.job.training))
        if isinstance(network.body, FastNetwork):
            prime(network.body, self.labels, self.job.multi_label, scores_classes=not network.gives_g)
        return network

    def _network(self, width: int) -> HashingNetwork:
        return HashingNetwork(self.recipe, [view.shape[1] for view in self.views], self.w, width)

    def _feed(self, scalings: Sequence[Scaling], rows: Rows) -> Feed:
        return Feed(self.views, scalings, self.labels, rows, self.job.device)

    def _train(
        self, network: HashingNetwork, feed: Feed, plan: Plan, share: float, judge: Judge | None = None
    ) -> Outcome:
        beta = self.job.training.beta
        if beta is None:
            beta = 0.01 if self.recipe.base == "paper" else 0.0
        loss = partial(network.loss, multi_label=self.job.multi_label, beta=beta)
        return self.trainer.run(network, loss, feed, plan, share / len(self.job.features), judge)

    @torch.no_grad()
    def _calibrate(self, network: HashingNetwork, feed: Feed) -> tuple[Calibration, NDArray[Any]]:
        scores = network.scores(outputs_of(network, feed))
        calibration = Calibration.fit(scores, self.labels[feed.rows], self.held, self.job.multi_label)
        return calibration, calibration(scores).cpu().numpy()
