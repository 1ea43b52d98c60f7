"""`hashfed bench cohort`: cohorts beside training alone, FedAvg and pooled rows."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hashfed import CodeSpace, Encoder, Training
from hashfed.config.cohort import CohortConfig
from hashfed.learning.cohort.fitting import Setting
from hashfed.learning.cohort.learner import learn
from hashfed.learning.cohort.sums import Seat
from hashfed.learning.model import Rows
from hashfed.tables import Table
from hashfed_sim.bench import datasets
from hashfed_sim.bench.cohort_fedavg import BATCHES, RATES, fedavg
from hashfed_sim.bench.cohort_members import Cost, together, with_processes
from hashfed_sim.bench.options import Options, say
from hashfed_sim.bench.quality_pairs import Pair
from hashfed_sim.splits import Way, split_rows

PARTS = ("accuracy", "processes")

_OWNERS, _BITS, _ALPHA, _QUICK_ROUNDS = 5, 64, 0.3, 4
_SPLITS: dict[str, Way] = {"even": "even", f"Dirichlet {_ALPHA}": "dirichlet", "disjoint classes": "classes"}
_NOTE = (
    "Held-out rows are dealt evenly to the owners, whose encoders code them as queries and items. MAP is the "
    "mean of both directions. Rounds and MB, for each member, are the most of the two views; seconds are for "
    f"both views and all owners, in one process. FedAvg takes one local pass a round. Its rate {RATES}, "
    f"batch {BATCHES}, rounds and temperature are tuned on pooled validation rows for each view and split; "
    "its seconds include that tuning, but its rounds and MB do not."
)

Result = tuple[NDArray[Any], Cost]
"""The class probabilities of one view's held-out rows, and what they cost."""


class _Study:
    def __init__(self, pair: Pair, options: Options) -> None:
        self.pair, self.data = pair, pair.data
        self.space = CodeSpace.build(self.data.labels.shape[1], _BITS)
        self.config = (
            CohortConfig(name="bench", rounds=_QUICK_ROUNDS) if options.quick else CohortConfig(name="bench")
        )
        self._training = Training(epochs=1) if options.quick else None

    def parts(self, way: Way) -> list[Rows]:
        return split_rows(self.data.train_labels, _OWNERS, way, alpha=_ALPHA)

    def alone(self, parts: Sequence[Rows], view: str) -> Result:
        start, features, labels = time.perf_counter(), self.data.train(view), self.data.train_labels
        encoders = [Encoder(self.space, training=self._training).fit(features[r], labels[r]) for r in parts]
        return self._dealt(encoders, view), Cost(0, 0, time.perf_counter() - start)

    def averaged(self, parts: Sequence[Rows], view: str) -> Result:
        start, data = time.perf_counter(), self.data
        result = fedavg(data.train(view), data.train_labels, parts, data.test(view), self.config.rounds)
        return result.probabilities, Cost(result.rounds, result.bytes_sent, time.perf_counter() - start)

    def cohort(self, parts: Sequence[Rows], view: str) -> Result:
        features, labels = self.data.train(view), self.data.train_labels
        agreed = self.config.model_dump(include={"rounds", "width", "seed"})
        setting = partial(Setting, space=self.space, device=torch.device("cpu"), **agreed)
        members = [
            learn(features[r], labels[r], setting(seat=Seat(n, len(parts)))) for n, r in enumerate(parts)
        ]
        learned, cost = together(members)
        return self._dealt([member.encoder(self.config.name, []) for member in learned], view), cost

    def _dealt(self, encoders: Sequence[Encoder], view: str) -> NDArray[Any]:
        probabilities = np.empty(self.data.test_labels.shape, np.float32)
        for encoder, rows in zip(encoders, split_rows(self.data.test_labels, len(encoders)), strict=True):
            probabilities[rows] = encoder.probabilities(self.data.test(view)[rows])
        return probabilities

    def measure(
        self, method: Callable[[Sequence[Rows], str], Result], parts: Sequence[Rows]
    ) -> tuple[float, Cost]:
        results = {view: method(parts, view) for view in self.data.views}
        queries = {view: self.space.weights(probabilities) for view, (probabilities, _) in results.items()}
        items = {view: self.space.encode(probabilities) for view, (probabilities, _) in results.items()}
        costs = [cost for _, cost in results.values()]
        return float(np.mean(self.pair.maps(queries, items, self.data.test_labels))), Cost(
            max(cost.rounds for cost in costs),
            max(cost.bytes_sent for cost in costs),
            sum(cost.seconds for cost in costs),
        )


def _accuracy(study: _Study) -> Table:
    table = Table(
        f"{study.data.name}: five owners a modality, {_BITS} bits",
        ["Split", "Method", "MAP", "Of pooled", "Rounds", "MB sent", "Seconds"],
        note=_NOTE,
    )
    pooled, cost = study.measure(study.alone, [np.arange(len(study.data.train_labels))])
    table.add("none", "pooled", pooled, 1.0, 0, 0.0, cost.seconds)
    for split, way in _SPLITS.items():
        for name, method in {"alone": study.alone, "FedAvg": study.averaged, "cohort": study.cohort}.items():
            say(f"{study.data.name}, {split}: {name}")
            score, cost = study.measure(method, study.parts(way))
            table.add(split, name, score, score / pooled, cost.rounds, cost.bytes_sent / 1e6, cost.seconds)
    return table


def _processes(study: _Study) -> Table:
    say("Starting a coordinator and five owners")
    data, view = study.data, list(study.data.views)[-1]
    cost = with_processes(
        study.space, data.train(view), data.train_labels, study.parts("classes"), study.config.rounds
    )
    table = Table(
        f"One cohort of five with real processes: {data.name}'s wider view, disjoint classes",
        ["Rounds", "MB sent", "Target", "Seconds", "Target seconds"],
        note="From listing the members until all have installed the encoder. MB is the largest ledger total.",
    )
    table.add(cost.rounds, cost.bytes_sent / 1e6, 50, cost.seconds, 300)
    return table


def run(options: Options) -> list[Table]:
    scene, tables = _Study(Pair.load(datasets.scene15, options), options), []
    if options.wants("accuracy"):
        tables += [_accuracy(scene), _accuracy(_Study(Pair.load(datasets.wiki, options), options))]
        tables[0].title += ". Target with disjoint classes: MAP 0.60, and 0.97 of pooled"
    if options.wants("processes"):
        tables.append(_processes(scene))
    return tables
