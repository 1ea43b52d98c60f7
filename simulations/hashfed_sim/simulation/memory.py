"""A run whose owners are only rows in memory: training by any method, then the usual rankings."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.data.assembly.parts import located
from hashfed.items import ItemBatch
from hashfed.metrics import evaluate_scores
from hashfed.query import ClassWeights, Query
from hashfed.runtime.logs import log
from hashfed.space.labels import Labels
from hashfed_sim.methods.alone import train_alone
from hashfed_sim.methods.outputs import Learned, Listing, Outputs, listings
from hashfed_sim.methods.pooled import pools_of, train_pooled
from hashfed_sim.methods.strategies import train_by_strategy
from hashfed_sim.methods.sums import train_by_sums
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.simulation.gathering import ItemPart, QueryPart, QueryRows, RankedItems, Truth
from hashfed_sim.simulation.members import Member, labels_of
from hashfed_sim.simulation.outcome import (
    Cut,
    RoundScore,
    SimulationResult,
    direction_of,
    owner_result,
    rankings_of,
    shown_codes,
)
from hashfed_sim.simulation.plan import Plan
from hashfed_sim.simulation.rankings import Ranking

_PROGRESS_QUERIES = 300


def trains_for_any_length(plan: Plan) -> bool:
    """Whether its models give class probabilities without a look at W, and so serve every code length."""
    return (
        plan.in_memory
        and plan.space.coding != "sign"
        and all(member.config.recipe == "fast" and not member.config.training.beta for member in plan.members)
    )


def train_in_memory(plan: Plan, engine: Engine) -> list[Learned]:
    space, baseline = plan.space, plan.config.baseline
    if baseline and baseline.name != "alone":
        with located(f"The baseline {baseline.name} could not train", ". "):
            return [train_pooled(baseline, pool, space) for pool in pools_of(plan.members)]
    learned = [train_alone([member for member in plan.members if not member.config.cohort], space, engine)]
    for name, members in plan.cohorts.items():
        cohort = members[0].config.cohort
        assert cohort
        log.info("Cohort %s is training.", name)
        with located(f"Cohort {name} failed", ". "):
            if cohort.strategy:
                learned.append(train_by_strategy(cohort, members, space, engine))
            else:
                learned.append(train_by_sums(cohort, members, space))
    return learned


def _coding_labels(member: Member, classes: int) -> Labels:
    """Those that code the owner's items. Where the training rows are the items, they may be wrong."""
    assert member.train is not None and member.items is not None
    if member.config.items is None:
        return labels_of(member.train, classes)
    return labels_of(member.items, classes) & (member.config.items.index_by == "labels")


class _Gatherer:
    """Each modality's items, and its queries, as one part for all owners."""

    def __init__(self, plan: Plan) -> None:
        self._space, classes = plan.space, len(plan.space.classes)
        given = {member.name: _coding_labels(member, classes) for member in plan.members}
        self._groups: dict[str, list[Listing]] = {}
        self.items, self.from_labels = Counter[str](), Counter[str]()
        truths, labels = dict[str, list[Truth]](), dict[str, list[Labels]]()
        for one in listings(plan.members):
            rows, numbers = one.rows, one.numbers.tolist()
            names = [rows.ids[n] if one.block == "items" else str(rows.numbers[n]) for n in numbers]
            self._groups.setdefault(one.key, []).append(one)
            truths.setdefault(one.key, []).append(
                Truth.of([(one.owner, n) for n in names], rows, numbers, classes)
            )
            if one.block == "items":
                labels.setdefault(one.key, []).append(own := given[one.owner][numbers])
                self.items[one.owner] += len(numbers)
                self.from_labels[one.owner] += int(own.any(axis=1).sum())
        self._truths = {key: Truth.joined(parts) for key, parts in truths.items()}
        self._labels = {key: np.vstack(parts) for key, parts in labels.items()}

    def gather(self, outputs: Outputs) -> tuple[dict[str, RankedItems], dict[str, QueryRows]]:
        space, items, queries = self._space, {}, {}
        for key, (first, *others) in self._groups.items():
            values, truth = (
                np.vstack([outputs[one.owner][key] for one in (first, *others)]),
                self._truths[key],
            )
            codes = values if first.needs_codes(space) else space.encode(values)
            if first.block == "queries":
                asked = codes if space.scoring == "hamming" else space.weights(values)
                queries[first.modality] = QueryRows(
                    [QueryPart(Query(ClassWeights.of(space, asked)), codes, truth)]
                )
                continue
            if (labelled := self._labels[key].any(axis=1)).any():
                codes[labelled] = space.encode_labels(self._labels[key][labelled])
            batch = ItemBatch(first.modality, len(space.classes), [item for _, item in truth.keys], codes)
            items[first.modality] = RankedItems([ItemPart(batch, {}, truth)], int(labelled.sum()))
        return items, queries


def _sampled_map(ranking: Ranking) -> float:
    labelled = np.flatnonzero(ranking.asked.truth.labels.any(axis=1))
    numbers = np.sort(np.random.default_rng(0).permutation(labelled)[:_PROGRESS_QUERIES])

    def scores(rows: slice) -> NDArray[Any]:
        return ranking.scores(numbers[rows])

    return evaluate_scores(scores, ranking.asked.truth.labels[numbers], ranking.items.truth.labels).map


def _progress(learned: Sequence[Learned], gatherer: _Gatherer, outcome: SimulationResult) -> list[RoundScore]:
    """Cohorts count as training side by side. The curve starts when each of them has a model."""
    staged, points = [part.stages for part in learned if part.stages], []
    headline = {(d.query_modality, d.item_modality) for d, _ in outcome.headline}
    final = {name: own for part in learned for name, own in part.outputs.items()}
    for number in sorted({stage.round for stages in staged for stage in stages}) if headline else ():
        if all(stages[0].round <= number for stages in staged):
            latest = [[stage for stage in stages if stage.round <= number][-1] for stages in staged]
            outputs = final | {name: own for stage in latest for name, own in stage.outputs.items()}
            rankings = rankings_of(*gatherer.gather(outputs))
            score = fmean(
                _sampled_map(r) for r in rankings if (r.query_modality, r.item_modality) in headline
            )
            points.append(RoundScore(number, sum(stage.bytes for stage in latest), score))
    return points


def measure_in_memory(
    plan: Plan, learned: Sequence[Learned], cut: Cut
) -> tuple[SimulationResult, list[Ranking]]:
    gatherer, owners = _Gatherer(plan), []
    parts = {name: part for part in learned for name in part.outputs}
    items, queries = gatherer.gather({name: part.outputs[name] for name, part in parts.items()})
    for member in plan.members:
        name, part = member.name, parts[member.name]
        counts = gatherer.items[name], gatherer.from_labels[name]
        codes = {"codes": counts[0] * plan.space.bits // 8} if member.config.codes == "publish" else {}
        owners.append(owner_result(member, part.reports[name], *counts, part.sent.get(name, {}) | codes))
    rankings = rankings_of(items, queries)
    outcome = SimulationResult(
        config=plan.config,
        space=plan.space,
        threads=plan.threads,
        directions=[direction_of(ranking, plan.space, cut) for ranking in rankings],
        owners=owners,
        codes=shown_codes(items, queries),
        in_memory=True,
    )
    outcome.progress.extend(_progress(learned, gatherer, outcome))
    return outcome, rankings
