"""Every item ranked for every query, exactly as the broker ranks its best few."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.query import SCORE_UNIT
from hashfed.errors import HashfedError
from hashfed.metrics import LEFT_OUT
from hashfed.query import ClassWeights
from hashfed.search.matches import batch_scores
from hashfed.space.codespace import CodeSpace
from hashfed.storage import Indices
from hashfed.wire import broker_pb2 as pb
from hashfed_client.link.broker import BrokerLink
from hashfed_client.results import GAPS, Scope, query_in, results_of
from hashfed_sim.simulation.gathering import Key, QueryPart, QueryRows, RankedItems

_CHUNK_CELLS = 1 << 22
_CHECKED_QUERIES = 50
_CHECKED_HITS = 20
_PATIENCE_SECONDS = 60


def _trec_names(keys: list[Key]) -> NDArray[np.object_]:
    return np.array([f"{owner}/{quote(name, safe='')}" for owner, name in keys], object)


@dataclass(frozen=True)
class Ranking:
    """One direction: a modality's queries against a modality's items."""

    query_modality: str
    item_modality: str
    asked: QueryRows
    items: RankedItems

    @property
    def name(self) -> str:
        return f"{self.query_modality}-to-{self.item_modality}"

    @cached_property
    def pairs(self) -> dict[int, Indices]:
        """The numbers of the items that each query is a pair with, for the queries that have any."""
        found = defaultdict(list)
        for number, value in enumerate(self.items.truth.pairs):
            if value:
                found[value].append(number)
        items = {value: np.array(numbers) for value, numbers in found.items()}
        return {number: items[value] for number, value in enumerate(self.asked.truth.pairs) if value in items}

    def without_details(self) -> int:
        """How many items have no detail code for some of the content queries to compare with."""
        queries = [part.query for part in self.asked.parts if part.query.content]
        return sum(
            len(batch.ids)
            for batch, quantizers, _ in self.items.parts
            if any(
                batch.details is None or not one.compares_with(quantizers[batch.modality]) for one in queries
            )
        )

    def scores(self, queries: Indices) -> NDArray[Any]:
        """The integer scores (queries, items) for these rising numbers of queries."""
        return np.vstack([self._scores(part, numbers) for part, numbers in self.asked.divided(queries)])

    def _scores(self, part: QueryPart, numbers: list[int]) -> NDArray[Any]:
        columns = []
        for batch, quantizers, _ in self.items.parts:
            scores, _ = batch_scores(part.query, numbers, batch, quantizers)
            columns.append(np.full((len(numbers), len(batch.ids)), LEFT_OUT) if scores is None else scores)
        return np.hstack(columns).take(self.items.order, axis=1)

    def _orders(self, part: QueryPart, numbers: list[int]) -> Iterator[tuple[Indices, NDArray[np.float64]]]:
        """For each query, the ranked items' numbers and their scores as people see them, best first."""
        step = max(1, _CHUNK_CELLS // len(self.items))
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            for number, scores in zip(some, self._scores(part, some), strict=True):
                scale = 1 / SCORE_UNIT if part.query.content else part.query.weights.scale[number]
                order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores != LEFT_OUT)]
                yield order, scores[order] * scale

    @cached_property
    def _item_names(self) -> NDArray[np.object_]:
        return _trec_names(self.items.truth.keys)

    def trec_run(self) -> Iterator[str]:
        """The text of the run, a query at a time."""
        ranks = [str(rank) for rank in range(1, len(self.items) + 1)]
        for part, numbers in self.asked.divided(np.arange(len(self.asked))):
            for query, (order, scores) in zip(
                _trec_names(part.truth.keys), self._orders(part, numbers), strict=True
            ):
                levels, places = np.unique(scores, return_inverse=True)
                shown = np.array([repr(level) for level in levels.tolist()], object)[places]
                lines = zip(self._item_names[order].tolist(), ranks, shown.tolist(), strict=False)
                yield "".join([f"{query} Q0 {item} {rank} {score} hashfed\n" for item, rank, score in lines])

    def trec_judgements(self) -> Iterator[str]:
        """The text of the qrels, which list the relevant items."""
        held = self.items.truth.labels
        return self._qrels(enumerate(held[:, labels].any(axis=1) for labels in self.asked.truth.labels))

    def trec_pairs(self) -> Iterator[str]:
        """The text of the qrels in which only a query's pairs are relevant."""
        return self._qrels(self.pairs.items())

    def _qrels(self, relevant: Iterable[tuple[int, Any]]) -> Iterator[str]:
        queries = _trec_names(self.asked.truth.keys)
        for number, items in relevant:
            yield "".join([f"{queries[number]} 0 {item} 1\n" for item in self._item_names[items].tolist()])

    def check(self, links: Mapping[str, BrokerLink], space: CodeSpace) -> int:
        """Put some of each owner's queries to the broker, which must agree. Returns how many."""
        scope = Scope(modalities=self.item_modality, include_own=True, deadline=_PATIENCE_SECONDS)
        checked = 0
        for part in self.asked.parts:
            whole = part.query
            numbers = list(range(0, len(whole), -(-len(whole) // _CHECKED_QUERIES)))
            content = [whole.content[number] for number in numbers if whole.content]
            weights = ClassWeights.of(space, whole.weights.rows[numbers])
            query = query_in(scope, weights, _CHECKED_HITS, content=content)
            results = results_of(query, links[part.truth.keys[0][0]].search(query), space)
            for result, (order, scores) in zip(results, self._orders(part, numbers), strict=True):
                best = zip(order[:_CHECKED_HITS], scores, strict=False)
                expected = [(*self.items.truth.keys[item], score) for item, score in best]
                if [(hit.owner, hit.id, hit.score) for hit in result.hits] != expected:
                    absent = ", ".join(
                        f"{name} was {why}"
                        for name, why in result.missing.items()
                        if why != GAPS[pb.GAP_NO_DETAIL]
                    )
                    raise HashfedError(
                        f"The broker's hits for {self.name} differ from the full ranking, so nothing is "
                        f"reported. {f'{absent}: run it again' if absent else 'Please report this bug'}."
                    )
            checked += len(numbers)
        return checked
