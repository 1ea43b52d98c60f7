"""What one run of a federation measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, TypeVar

import numpy as np

from hashfed.config.federation import FederationConfig
from hashfed.learning.report import TrainingReport
from hashfed.metrics import Divisor, Evaluation, evaluate_scores, pair_recalls
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed.space.scoring import Codes
from hashfed_client.folder import OwnerFolder
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_sim.runtimes.owners import Links, report_of
from hashfed_sim.simulation.gathering import QueryRows, RankedItems, gather_items, gather_queries
from hashfed_sim.simulation.members import Member
from hashfed_sim.simulation.plan import Plan
from hashfed_sim.simulation.rankings import Ranking

T = TypeVar("T")

CUTS = (1, 5, 10)


class PairRecall(NamedTuple):
    """Of the `queries` that have a pair among the items, the share that find one, at each of the `CUTS`."""

    queries: int
    found: list[float]
    chance: list[float]


@dataclass(frozen=True, kw_only=True)
class Direction:
    query_modality: str
    item_modality: str
    queries: int
    items: int
    from_labels: int
    """How many items were coded from their labels, and not by an encoder."""
    unlabelled_queries: int
    unlabelled_items: int
    checked: int
    """How many queries also went through the broker, which gave the same hits."""
    evaluation: Evaluation | None
    """Of the labelled queries; None where no query or no item has a label."""
    by_class: dict[str, tuple[int, float]]
    """The count of each class's queries, and their MAP."""
    by_owner: dict[str, tuple[int, float]]
    """The same for each owner's queries."""
    recall: PairRecall | None
    match: str
    """What the queries matched by; several words where their owners differ."""
    without_details: int
    """How many items had no detail code for some of the content queries to compare with."""

    @property
    def name(self) -> str:
        return f"{self.query_modality} → {self.item_modality}"

    @property
    def is_across(self) -> bool:
        return self.query_modality != self.item_modality


@dataclass(frozen=True, kw_only=True)
class OwnerResult:
    name: str
    codes: str
    report: TrainingReport
    views: dict[str, list[str]]
    """The source of each view, by modality."""
    items: int
    from_labels: int
    sent: dict[str, int]
    """Bytes by kind of message, from the owner's ledger."""
    detail: str | None
    """Its detail model."""


class RoundScore(NamedTuple):
    """How far training had come after a round."""

    round: int
    bytes: int
    """Sent so far, by all owners together."""
    map: float


class Cut(NamedTuple):
    """How MAP@k and P@k are measured."""

    k: int = 100
    divisor: Divisor = "min"


def _across(scored: list[tuple[Direction, T]]) -> list[tuple[Direction, T]]:
    """The directions across modalities; those within one only where there are no others."""
    return [(d, figures) for d, figures in scored if d.is_across] or scored


def _means(directions: Iterable[Mapping[str, tuple[int, float]]]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for groups in directions:
        for name, (_, score) in groups.items():
            found.setdefault(name, []).append(score)
    return {name: fmean(scores) for name, scores in found.items()}


@dataclass(frozen=True, kw_only=True)
class SimulationResult:
    config: FederationConfig
    space: CodeSpace
    threads: int
    directions: list[Direction]
    owners: list[OwnerResult]
    codes: dict[str, tuple[Codes, Labels]]
    """For each modality, the codes of its queries or, where none has a label, of its items."""
    in_memory: bool = False
    progress: list[RoundScore] = field(default_factory=list)

    @property
    def headline(self) -> list[tuple[Direction, Evaluation]]:
        return _across([(d, d.evaluation) for d in self.directions if d.evaluation])

    @property
    def has_details(self) -> bool:
        return any(owner.detail for owner in self.owners)

    @property
    def mean_recalls(self) -> list[float]:
        """At each of the `CUTS`; empty without pairs."""
        found = _across([(d, d.recall.found) for d in self.directions if d.recall])
        return list(map(fmean, zip(*(figures for _, figures in found), strict=True)))

    @property
    def mean_map(self) -> float | None:
        return fmean(evaluation.map for _, evaluation in self.headline) if self.headline else None

    @property
    def owner_maps(self) -> dict[str, float]:
        """The MAP of each owner's queries, over the headline's directions."""
        return _means(d.by_owner for d, _ in self.headline)

    @property
    def class_maps(self) -> dict[str, float]:
        """The same for each class's queries, weakest first."""
        return dict(sorted(_means(d.by_class for d, _ in self.headline).items(), key=lambda pair: pair[1]))

    @property
    def mean_chance(self) -> float | None:
        return fmean(evaluation.chance for _, evaluation in self.headline) if self.headline else None


def rankings_of(items: Mapping[str, RankedItems], queries: Mapping[str, QueryRows]) -> list[Ranking]:
    return [Ranking(a, b, asked, held) for a, asked in queries.items() for b, held in items.items()]


def shown_codes(
    items: Mapping[str, RankedItems], queries: Mapping[str, QueryRows]
) -> dict[str, tuple[Codes, Labels]]:
    codes = {name: (held.codes, held.truth.labels) for name, held in items.items()}
    for name, asked in queries.items():
        coded = [(part.codes, part.truth.labels) for part in asked.parts if part.codes is not None]
        if any(labels.any() for _, labels in coded):
            codes[name] = np.vstack([rows for rows, _ in coded]), np.vstack([labels for _, labels in coded])
    return codes


def measure(plan: Plan, links: Links, cut: Cut) -> tuple[SimulationResult, list[Ranking]]:
    items, queries = gather_items(plan, links), gather_queries(plan, links)
    rankings, brokers = rankings_of(items, queries), {name: link for name, (_, link) in links.items()}
    outcome = SimulationResult(
        config=plan.config,
        space=plan.space,
        threads=plan.threads,
        directions=[direction_of(one, plan.space, cut, one.check(brokers, plan.space)) for one in rankings],
        owners=[_owner(member, links[member.name][0]) for member in plan.members],
        codes=shown_codes(items, queries),
    )
    return outcome, rankings


def _recall(ranking: Ranking) -> PairRecall:
    paired, pairs = np.array(list(ranking.pairs)), list(ranking.pairs.values())
    found, chance = pair_recalls(lambda rows: ranking.scores(paired[rows]), pairs, len(ranking.items), CUTS)
    return PairRecall(len(pairs), found.tolist(), chance.tolist())


def direction_of(ranking: Ranking, space: CodeSpace, cut: Cut, checked: int = 0) -> Direction:
    asked, items = ranking.asked.truth, ranking.items.truth
    labelled, evaluation, by_class, by_owner = asked.labels.any(axis=1), None, {}, {}
    if labelled.any() and items.labels.any():
        labels, numbers = asked.labels[labelled], np.flatnonzero(labelled)
        evaluation = evaluate_scores(
            lambda rows: ranking.scores(numbers[rows]), labels, items.labels, k=cut.k, divisor=cut.divisor
        )
        by_class = {
            name: (int(members.sum()), float(evaluation.average_precisions[members].mean()))
            for name, members in zip(space.classes, labels.T, strict=True)
            if members.any()
        }
        scores: dict[str, list[float]] = {}
        for number, score in zip(numbers.tolist(), evaluation.average_precisions.tolist(), strict=True):
            scores.setdefault(asked.keys[number][0], []).append(score)
        by_owner = {name: (len(own), fmean(own)) for name, own in scores.items()}
    return Direction(
        query_modality=ranking.query_modality,
        item_modality=ranking.item_modality,
        queries=len(asked.keys),
        items=len(items.keys),
        from_labels=ranking.items.from_labels,
        unlabelled_queries=int(np.sum(~labelled)),
        unlabelled_items=int(np.sum(~items.labels.any(axis=1))),
        checked=checked,
        evaluation=evaluation,
        by_class=by_class,
        by_owner=by_owner,
        recall=_recall(ranking) if ranking.pairs else None,
        match=", ".join(sorted({part.query.match for part in ranking.asked.parts})),
        without_details=ranking.without_details(),
    )


def _owner(member: Member, folder: OwnerFolder) -> OwnerResult:
    sent: dict[str, int] = {}
    for total in Ledger(folder).totals():
        sent[total.kind] = sent.get(total.kind, 0) + total.bytes
    tallies = Collection(folder).tallies()
    counts = sum(tally.items for tally in tallies), sum(tally.by_label for tally in tallies)
    return owner_result(member, report_of(folder), *counts, sent)


def owner_result(
    member: Member, report: TrainingReport, items: int, from_labels: int, sent: dict[str, int]
) -> OwnerResult:
    config = member.config
    block = config.train or config.items or config.queries
    assert block
    vectors = {name: (source,) for name, source in block.vectors.items() if name not in block.features}
    return OwnerResult(
        name=member.name,
        codes=config.codes,
        report=report,
        views={name: list(map(str, views)) for name, views in (block.features | vectors).items()},
        items=items,
        from_labels=from_labels,
        sent=sent,
        detail=config.detail.model if config.detail else None,
    )
