"""`hashfed bench cohort`: cohorts beside training alone, FedAvg and pooled rows."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hashfed import CodeSpace, Encoder, Training
from hashfed.config.cohort import CohortConfig, SimulatedCohort
from hashfed.config.federation import SimulatedOwner, Way
from hashfed.data.rows import LoadedBlock
from hashfed.learning.cohort.fitting import MemberSettings
from hashfed.learning.cohort.learner import learn
from hashfed.learning.cohort.sums import Summation
from hashfed.storage import Indices
from hashfed.tables import Table
from hashfed_sim.bench import datasets
from hashfed_sim.bench.cohort_members import together, with_processes
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ViewPair
from hashfed_sim.methods.strategies import train_by_strategy
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.simulation.members import Member
from hashfed_sim.splits import split_rows

PARTS = ("accuracy", "processes")

_OWNERS, _BITS, _ALPHA, _QUICK_ROUNDS = 5, 64, 0.3, 24
_SPLITS: dict[str, Way] = {"even": "even", f"Dirichlet {_ALPHA}": "dirichlet", "disjoint classes": "classes"}
_NOTE = (
    "Held-out rows are spread evenly over the owners, who code them as queries and items. MAP is the "
    "mean of both directions. Rounds and MB, for each member, are the most of the two views; seconds are for "
    "both views and all owners, in one process. FedAvg is `cohort: {strategy: FedAvg}`, with its defaults."
)

Measured = tuple[NDArray[Any], int, int]
"""The class probabilities of one view's held-out rows, the rounds, and the bytes that each member sent."""


class _Comparison:
    def __init__(self, pair: ViewPair, options: BenchOptions) -> None:
        self.pair, self.data = pair, pair.data
        self.space = CodeSpace.build(self.data.labels.shape[1], _BITS)
        self.config = CohortConfig(name="bench")
        if options.quick:
            self.config = CohortConfig(name="bench", rounds=_QUICK_ROUNDS, width=32)
        # A cohort trains only a network, so it is set beside networks.
        short = Training(epochs=_QUICK_ROUNDS // 2, width=32, kernel=False)
        self._training = short if options.quick else Training(kernel=False)

    def parts(self, way: Way) -> list[Indices]:
        return split_rows(self.data.train_labels, _OWNERS, way, alpha=_ALPHA)

    def alone(self, parts: Sequence[Indices], view: str) -> Measured:
        features, labels = self.data.train(view), self.data.train_labels
        encoders = [Encoder(self.space, training=self._training).fit(features[r], labels[r]) for r in parts]
        return self._divided(encoders, view), 0, 0

    def averaged(self, parts: Sequence[Indices], view: str) -> Measured:
        x, labels, test = self.data.train(view), self.data.train_labels, self.data.test(view)
        cohort = SimulatedCohort(name="bench", strategy="FedAvg", rounds=self.config.rounds)
        train = {"features": {"x": view}, "labels": "labels"}
        config = SimulatedOwner.model_validate({"name": "bench", "train": train})
        asked, members = LoadedBlock(list(map(str, range(test.shape[0]))), {"x": [test]}), []
        for number, rows in enumerate(parts):
            own = LoadedBlock(list(map(str, rows)), {"x": [x[rows]]}, labels[rows])
            members.append(Member(str(number), "bench", config, own, None if number else asked, None))
        learned = train_by_strategy(cohort, members, self.space, Engine())
        return learned.outputs["0"]["items/x"], cohort.rounds, sum(learned.sent["0"].values())

    def cohort(self, parts: Sequence[Indices], view: str) -> Measured:
        x, labels = self.data.train(view), self.data.train_labels
        agreed = self.config.model_dump(include={"rounds", "width", "seed"})
        setting = partial(MemberSettings, space=self.space, device=torch.device("cpu"), **agreed)
        members = [learn(x[r], labels[r], setting(sums=Summation(n, _OWNERS))) for n, r in enumerate(parts)]
        learned, cost = together(members)
        return self._divided([member.encoder(self.config.name, []) for member in learned], view), *cost[:2]

    def _divided(self, encoders: Sequence[Encoder], view: str) -> NDArray[Any]:
        probabilities = np.empty(self.data.test_labels.shape, np.float32)
        for encoder, rows in zip(encoders, split_rows(self.data.test_labels, len(encoders)), strict=True):
            probabilities[rows] = encoder.probabilities(self.data.test(view)[rows])
        return probabilities

    def measure(self, method: Callable[..., Measured], parts: Sequence[Indices]) -> list[float]:
        """MAP, rounds, megabytes and seconds."""
        start = time.perf_counter()
        found, rounds, sent = zip(*(method(parts, view) for view in self.data.views), strict=True)
        seconds, by_view = time.perf_counter() - start, dict(zip(self.data.views, found, strict=True))
        return [self.pair.coded_map(self.space, by_view), max(rounds), max(sent) / 1e6, seconds]


def _accuracy(comparison: _Comparison) -> Table:
    table = Table(
        f"{comparison.data.name}: five owners a modality, {_BITS} bits",
        ["Split", "Method", "MAP", "Of pooled", "Rounds", "MB sent", "Seconds"],
        note=_NOTE,
    )
    pooled, *cost = comparison.measure(comparison.alone, [np.arange(len(comparison.data.train_labels))])
    table.add("none", "pooled", pooled, 1.0, *cost)
    methods = {"alone": comparison.alone, "FedAvg": comparison.averaged, "cohort": comparison.cohort}
    for (split, way), (name, method) in product(_SPLITS.items(), methods.items()):
        say(f"{comparison.data.name}, {split}: {name}")
        score, *cost = comparison.measure(method, comparison.parts(way))
        table.add(split, name, score, score / pooled, *cost)
    return table


def _processes(comparison: _Comparison) -> Table:
    say("Starting a coordinator and five owners")
    data, view, parts = comparison.data, list(comparison.data.views)[-1], comparison.parts("classes")
    rounds = comparison.config.rounds
    cost = with_processes(comparison.space, data.train(view), data.train_labels, parts, rounds)
    table = Table(
        f"One cohort of five with real processes: {data.name}'s wider view, disjoint classes",
        ["Rounds", "MB sent", "Target", "Seconds", "Target seconds"],
        note="From listing the members until all have installed the encoder. MB is the largest ledger total.",
    )
    table.add(cost.rounds, cost.bytes_sent / 1e6, 50, cost.seconds, 300)
    return table


def run(options: BenchOptions) -> list[Table]:
    scene, tables = _Comparison(ViewPair.load(datasets.scene15, options), options), []
    if options.wants("accuracy"):
        tables += [_accuracy(scene), _accuracy(_Comparison(ViewPair.load(datasets.wiki, options), options))]
        tables[0].title += ". Target with disjoint classes: MAP 0.60, and 0.97 of pooled"
    if options.wants("processes"):
        tables.append(_processes(scene))
    return tables
