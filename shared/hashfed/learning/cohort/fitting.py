"""One MHN for a cohort: a trial on four fifths of the rows chooses, then all rows train as it chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from hashfed.learning.calibration import Calibration
from hashfed.learning.cohort.descent import Descent, FlatNetwork, weight_count
from hashfed.learning.cohort.statistics import Census, scalings
from hashfed.learning.cohort.sums import FIELD_BYTES, Exchange, Floats, Seat
from hashfed.learning.devices import seeded
from hashfed.learning.feed import Feed
from hashfed.learning.fitting import LEAST_VALIDATION
from hashfed.learning.loop import outputs_of
from hashfed.learning.matrices import present
from hashfed.learning.mhn import HashingNetwork, Mhn
from hashfed.learning.model import Labels, Matrix, Rows, nest, unnest
from hashfed.learning.networks import FastNetwork
from hashfed.learning.recipes import Recipe
from hashfed.learning.scaling import Scaling
from hashfed.space.codespace import CodeSpace

_GRADIENT_BOUND = 16
_SLOPES = (0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 1.0, 1.15, 1.35, 1.6, 2.0, 3.0)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What one member trains under. All but `seat` and `device` are the same at every member."""

    space: CodeSpace
    seat: Seat
    device: torch.device
    rounds: int
    """The most rounds of gradients for one modality: half for the trial, and half on all rows."""
    width: int
    seed: int
    dropout: float = 0.35


@dataclass(frozen=True)
class Fitted:
    mhn: Mhn
    losses: list[float]
    checked: NDArray[Any] | None
    """The trial network's probabilities for this member's validation rows."""


@dataclass(frozen=True)
class _Choice:
    error: float
    way: int
    steps: int
    slope: float
    weights: Floats


class Fit:
    """The training of one modality. `count` comes first, then `run`."""

    def __init__(self, setting: Setting, views: Sequence[Matrix], labels: Labels, held_out: Labels) -> None:
        self._setting, self._seat, self._views, self._labels = setting, setting.seat, views, labels
        usable = labels.any(axis=1) & np.any([present(view) for view in views], axis=0)
        self._rows, self._train = np.flatnonzero(usable), np.flatnonzero(usable & ~held_out)
        self.validation = np.flatnonzero(usable & held_out)
        self._steps, self._multi_label = setting.rounds // 2, setting.space.multi_label

    def count(self) -> Exchange[None]:
        own = [len(self._rows), len(self.validation), *self._labels[self._rows].sum(axis=0)]
        total = yield from self._seat.counts(lambda: np.array(own))
        self.all_rows, self._all_validation, self.class_rows = int(total[0]), int(total[1]), total[2:]
        self._censuses = []
        for view in self._views:
            self._censuses.append((yield from Census.take(self._seat, view, self._rows)))
        self._ways = 1 if all(census.is_sparse for census in self._censuses) else 2

    def message_sizes(self) -> list[int]:
        """The bytes of each round of gradients, if none is saved by stopping early."""
        columns = sum(len(census.learned) for census in self._censuses)
        size = FIELD_BYTES * weight_count(columns, self._setting.width, len(self.class_rows))
        return [self._ways * size, size] * self._steps

    def run(self) -> Exchange[Fitted]:
        yield from self._prepare()
        choice, checked = _Choice(0, 0, self._steps, 1, self._start), None
        if LEAST_VALIDATION <= self._all_validation <= self.all_rows / 2:
            choice = yield from self._trial()
            scores = self._scores(choice.weights, self._feed(choice.way, self.validation))
            checked = self._calibration(choice.slope)(scores).cpu().numpy()
        feed, descent, losses = self._feed(choice.way, self._rows), Descent(self._start, self._steps), []
        while descent.taken < choice.steps:
            share = partial(self._gradient, descent, feed, self.all_rows)
            total = yield from self._seat.means(share, _GRADIENT_BOUND)
            losses.append(float(total[0]) * len(self.class_rows))
            descent.step(total[1:])
        network = self._flat.holding(descent.weights)
        return Fitted(
            Mhn(self._scalings[choice.way], [network], self._calibration(choice.slope)), losses, checked
        )

    def _prepare(self) -> Exchange[None]:
        setting, shares = self._setting, (self.class_rows + 0.5) / (self.all_rows + 1)
        prior = special.logit(shares) if self._multi_label else np.log(shares)
        arrays = {"prior": prior, "centre": np.array(prior[self.class_rows > 0].mean())}
        for number, (view, census) in enumerate(zip(self._views, self._censuses, strict=True)):
            both = yield from scalings(self._seat, view, self._rows, census)
            for way in range(self._ways):
                arrays |= nest(f"{way}.{number}", both[way].arrays())
        agreed: dict[str, Any] = yield from self._seat.agreed(arrays)
        self._centre = float(agreed["centre"])
        self._scalings = [
            [
                Scaling(**dict[str, Any](unnest(f"{way}.{number}", agreed)))
                for number in range(len(self._views))
            ]
            for way in range(self._ways)
        ]
        with seeded(setting.seed, setting.device):
            columns, w = [view.shape[1] for view in self._views], torch.tensor(setting.space.w)
            network = HashingNetwork(Recipe(), columns, w, setting.width).to(setting.device)
        if isinstance(network.body, FastNetwork):
            network.body.dropout = setting.dropout
        self._flat = FlatNetwork(network, [census.learned for census in self._censuses])
        self._start = self._flat.first_weights(setting.seed, agreed["prior"])

    def _trial(self) -> Exchange[_Choice]:
        """Train each way of scaling side by side, until it has gained nothing for a third of the steps."""
        descents = {way: Descent(self._start, self._steps) for way in range(self._ways)}
        feeds = {way: (self._feed(way, self._train), self._feed(way, self.validation)) for way in descents}
        best = {way: _Choice(np.inf, way, 0, 1, self._start) for way in descents}

        def share() -> Floats:
            rows, parts = self.all_rows - self._all_validation, []
            for way, descent in descents.items():
                train, validation = feeds[way]
                parts += [self._errors(descent.weights, validation), self._gradient(descent, train, rows)]
            return np.concatenate(parts)

        while descents:
            totals = yield from self._seat.means(share, _GRADIENT_BOUND)
            for (way, descent), total in zip(
                list(descents.items()), np.split(totals, len(descents)), strict=True
            ):
                errors = total[: len(_SLOPES)]
                if descent.taken and errors.min() < best[way].error:
                    best[way] = _Choice(
                        errors.min(), way, descent.taken, _SLOPES[errors.argmin()], descent.weights
                    )
                descent.step(total[len(_SLOPES) + 1 :])
                if descent.taken == self._steps or descent.taken > best[way].steps + 1 + self._steps // 3:
                    del descents[way]
        return min(best.values(), key=lambda choice: choice.error)

    def _gradient(self, descent: Descent, feed: Feed, rows: int) -> Floats:
        setting = self._setting
        seed = np.random.SeedSequence([setting.seed, self._seat.number, descent.taken]).generate_state(1)
        with seeded(int(seed[0]), setting.device):
            return self._flat.gradient(descent.weights, feed, rows, self._multi_label)

    def _errors(self, weights: Floats, feed: Feed) -> Floats:
        """This member's part of the validation rows' Brier score, under each slope of calibration."""
        scores = self._scores(weights, feed)
        truth = torch.from_numpy(self._labels[feed.rows]).to(scores)
        errors = [float((self._calibration(slope)(scores) - truth).square().sum()) for slope in _SLOPES]
        # Over the classes too, where each can be wrong, to stay within the bound.
        return np.asarray(
            np.divide(errors, self._all_validation * (truth.shape[1] if self._multi_label else 1))
        )

    def _scores(self, weights: Floats, feed: Feed) -> torch.Tensor:
        if not len(feed):
            return torch.empty(0, len(self.class_rows))
        return outputs_of(self._flat.holding(weights), feed)

    def _calibration(self, slope: float) -> Calibration:
        """With multiple labels the slope turns about the typical class's prior score."""
        offset = np.array(self._centre * (1 - slope)) if self._multi_label else None
        return Calibration(np.array(float(slope)), self.class_rows > 0, offset)

    def _feed(self, way: int, rows: Rows) -> Feed:
        return Feed(self._views, self._scalings[way], self._labels, rows, self._setting.device)
