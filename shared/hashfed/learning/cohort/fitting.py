"""One MHN for a cohort: a trial on four fifths of the rows chooses, then all rows train as it chose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import special

from hashfed.learning.calibration import Calibration
from hashfed.learning.cohort.descent import FlatNetwork, FullBatchAdamW, weight_count
from hashfed.learning.cohort.statistics import ColumnCounts, scalings
from hashfed.learning.cohort.sums import FIELD_BYTES, Exchange, Summation
from hashfed.learning.devices import seeded
from hashfed.learning.loader import Loader
from hashfed.learning.loop import outputs_of
from hashfed.learning.matrices import any_present
from hashfed.learning.mhn import HashingNetwork, Mhn
from hashfed.learning.modality import LEAST_VALIDATION
from hashfed.learning.model import View, nest, unnest
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.scaling import Scaling
from hashfed.learning.validation import Assessment, assess
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed.storage import Floats, Indices

_GRADIENT_BOUND = 16
_SLOPES = (0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 1.0, 1.15, 1.35, 1.6, 2.0, 3.0)


@dataclass(frozen=True, kw_only=True)
class MemberSettings:
    """What one member trains under. All but `sums`, `device` and `watch` are the same at every member."""

    space: CodeSpace
    sums: Summation
    device: torch.device
    rounds: int
    """The most rounds of gradients for one modality: half for the trial, and half on all rows."""
    width: int
    seed: int
    dropout: float = 0.35
    watch: Callable[[str, Callable[[], Mhn]], None] = lambda *_: None
    """Told a modality, and a function for its best MHN so far. That MHN changes with the next round."""


@dataclass(frozen=True)
class _Choice:
    error: float
    variant: int
    steps: int
    slope: float
    weights: Floats


class CohortFit:
    """The training of one modality. `count` comes first, then `run`."""

    def __init__(self, setting: MemberSettings, views: Sequence[View], labels: Labels, held_out: Labels):
        self._setting, self._sums, self._views, self._labels = setting, setting.sums, views, labels
        usable = labels.any(axis=1) & any_present(views)
        self._rows, self._train = np.flatnonzero(usable), np.flatnonzero(usable & ~held_out)
        self.validation = np.flatnonzero(usable & held_out)
        self._steps, self._multi_label = setting.rounds // 2, setting.space.multi_label

    def count(self) -> Exchange[None]:
        own = [len(self._rows), len(self.validation), *self._labels[self._rows].sum(axis=0)]
        total = yield from self._sums.counts(lambda: np.array(own))
        self.all_rows, self._all_validation, self.class_rows = int(total[0]), int(total[1]), total[2:]
        self._counts = []
        for view in self._views:
            self._counts.append((yield from ColumnCounts.gather(self._sums, view, self._rows)))
        self._variants = 1 if all(counted.is_sparse for counted in self._counts) else 2

    def message_sizes(self) -> list[int]:
        """The bytes of each round of gradients, if none is saved by stopping early."""
        columns = sum(len(counted.learned) for counted in self._counts)
        size = FIELD_BYTES * weight_count(columns, self._setting.width, len(self.class_rows))
        return [self._variants * size, size] * self._steps

    def run(self, modality: str) -> Exchange[tuple[Mhn, Assessment, list[float]]]:
        """The MHN, the trial network's scores on this member's validation rows, and each round's loss."""
        yield from self._prepare()
        choice, assessment, losses = _Choice(0, 0, self._steps, 1, self._start), Assessment(), []
        if LEAST_VALIDATION <= self._all_validation <= self.all_rows / 2:
            choice = yield from self._trial(modality)
            scores = self._scores(choice.weights, self._loader(choice.variant, self.validation))
            checked = self._calibration(choice.slope)(scores).cpu().numpy()
            assessment = assess(checked, self._labels[self.validation], self._setting.space.classes)
        loader, descent = self._loader(choice.variant, self._rows), FullBatchAdamW(self._start, self._steps)
        while descent.taken < choice.steps:
            contribution = partial(self._gradient, descent, loader, self.all_rows)
            total = yield from self._sums.means(contribution, _GRADIENT_BOUND)
            losses.append(float(total[0]) * len(self.class_rows))
            descent.step(total[1:])
        final = partial(self._mhn, replace(choice, weights=descent.weights))
        self._setting.watch(modality, final)
        return final(), assessment, losses

    def _mhn(self, choice: _Choice) -> Mhn:
        network = self._flat.with_weights(choice.weights)
        return Mhn(self._scalings[choice.variant], [network], self._calibration(choice.slope))

    def _prepare(self) -> Exchange[None]:
        setting, priors = self._setting, (self.class_rows + 0.5) / (self.all_rows + 1)
        prior = special.logit(priors) if self._multi_label else np.log(priors)
        arrays = {"prior": prior, "centre": np.array(prior[self.class_rows > 0].mean())}
        for number, (view, counted) in enumerate(zip(self._views, self._counts, strict=True)):
            both = yield from scalings(self._sums, view, self._rows, counted)
            for variant in range(self._variants):
                arrays |= nest(f"{variant}.{number}", vars(both[variant]))
        agreed = yield from self._sums.agreed(arrays)
        self._centre = float(agreed["centre"])
        self._scalings = [
            [Scaling(**unnest(f"{variant}.{number}", agreed)) for number in range(len(self._views))]
            for variant in range(self._variants)
        ]
        with seeded(setting.seed, setting.device):
            columns, w = [view.shape[1] for view in self._views], torch.tensor(setting.space.w)
            network = HashingNetwork(Recipe(), columns, w, setting.width).to(setting.device)
        if isinstance(network.body, FastNetwork):
            network.body.dropout = setting.dropout
        self._flat = FlatNetwork(network, [counted.learned for counted in self._counts])
        self._start = self._flat.first_weights(setting.seed, agreed["prior"])

    def _trial(self, modality: str) -> Exchange[_Choice]:
        """Train under each scaling side by side, until it has gained nothing for a third of the steps."""
        descents = {variant: FullBatchAdamW(self._start, self._steps) for variant in range(self._variants)}
        loaders = [(self._loader(k, self._train), self._loader(k, self.validation)) for k in descents]
        best = {variant: _Choice(np.inf, variant, 0, 1, self._start) for variant in descents}

        def contribution() -> Floats:
            rows, parts = self.all_rows - self._all_validation, []
            for variant, descent in descents.items():
                train, validation = loaders[variant]
                parts += [self._errors(descent.weights, validation), self._gradient(descent, train, rows)]
            return np.concatenate(parts)

        while descents:
            totals = yield from self._sums.means(contribution, _GRADIENT_BOUND)
            for variant, total in zip(list(descents), np.split(totals, len(descents)), strict=True):
                descent, errors = descents[variant], total[: len(_SLOPES)]
                if descent.taken and errors.min() < best[variant].error:
                    slope = _SLOPES[errors.argmin()]
                    best[variant] = _Choice(errors.min(), variant, descent.taken, slope, descent.weights)
                descent.step(total[len(_SLOPES) + 1 :])
                if descent.taken == self._steps or descent.taken > best[variant].steps + 1 + self._steps // 3:
                    del descents[variant]
            leader = min(best.values(), key=lambda choice: choice.error)
            self._setting.watch(modality, partial(self._mhn, leader))
        return leader

    def _gradient(self, descent: FullBatchAdamW, loader: Loader, rows: int) -> Floats:
        setting = self._setting
        seed = np.random.SeedSequence([setting.seed, self._sums.number, descent.taken]).generate_state(1)
        with seeded(int(seed[0]), setting.device):
            return self._flat.gradient(descent.weights, loader, rows, self._multi_label)

    def _errors(self, weights: Floats, loader: Loader) -> Floats:
        """This member's part of the validation rows' Brier score, under each slope of calibration."""
        scores = self._scores(weights, loader)
        truth = torch.from_numpy(self._labels[loader.rows]).to(scores)
        errors = [float((self._calibration(slope)(scores) - truth).square().sum()) for slope in _SLOPES]
        # Over the classes too, where each can be wrong, to stay within the bound.
        return np.asarray(np.divide(errors, self._all_validation * truth.shape[1] ** self._multi_label))

    def _scores(self, weights: Floats, loader: Loader) -> torch.Tensor:
        if not len(loader):
            return torch.empty(0, len(self.class_rows))
        return outputs_of(self._flat.with_weights(weights), loader)

    def _calibration(self, slope: float) -> Calibration:
        """With multiple labels the slope turns about the typical class's prior score."""
        offset = np.array(self._centre * (1 - slope)) if self._multi_label else None
        return Calibration(np.array(float(slope)), self.class_rows > 0, offset)

    def _loader(self, variant: int, rows: Indices) -> Loader:
        return Loader(self._views, self._scalings[variant], self._labels, rows, self._setting.device)
