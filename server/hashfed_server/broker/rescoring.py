"""Holders' answers, checked and scored again from their codes, so that no holder can raise its own hits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.items import Item, ItemBatch, stacked, tie_hashes
from hashfed.query import Query
from hashfed.search.matches import Match, batch_scores, matches_from, merge
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import integer_scores
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.items import received_items, received_quantizers


class HeldAnswers:
    def __init__(self, space: CodeSpace, query: Query, answers: Mapping[str, pb.Answer]) -> None:
        self._space, self._query = space, query
        self.owners, self.sound = set(answers), dict(answers)
        """The answers in which nothing has been found that breaks the query."""
        self._quantizers, most = {}, query.at_most(query.max_per_owner).k
        for owner, answer in answers.items():
            try:
                self._quantizers[owner] = received_quantizers(answer.quantizers)
                if len(answer.found) != len(query) or any(len(one.items) > most for one in answer.found):
                    raise HashfedError("It answered another number of queries, or gave too many items.")
            except HashfedError:
                del self.sound[owner]

    def matches(self, number: int, room: Mapping[str, int]) -> dict[str, list[Match]]:
        """Each holder's best matches for one query. `room` has the most that some of them may give.

        A holder that breaks the query leaves `sound`. All results before that are void, since its items
        may have crowded out others'.
        """
        offered = {owner: list(answer.found[number].items) for owner, answer in self.sound.items()}
        scores = self._class_scores(number, offered)
        takeable = [np.sort(own)[::-1][: room.get(owner)] for owner, own in scores.items()]
        least = -(2**62)
        if not self._query.content and sum(map(len, takeable)) > (k := self._query.k):
            least = np.partition(np.concatenate(takeable), -k)[-k]
        found = {}
        for owner, own in scores.items():
            # Checking an item takes far longer than scoring it, so only those that can be hits are checked.
            items = list(compress(offered[owner], (chosen := own >= least).tolist()))
            try:
                found[owner] = self._checked(number, owner, items, own[chosen])
            except HashfedError:
                del self.sound[owner]
        return found

    def _class_scores(
        self, number: int, offered: Mapping[str, Sequence[pb.Item]]
    ) -> dict[str, NDArray[np.int64]]:
        """All the holders' codes are scored at once, for each revision's weights."""
        revisions, width, codes, classes = self._space.revisions, self._space.bits // 8, [], []
        for owner, items in offered.items():
            counts = {place: revisions.get(name, 0) for place, name in enumerate(self.sound[owner].spaces)}
            own = [item.code for item in items]
            own_classes = [counts.get(item.space, 0) for item in items]
            if 0 in own_classes or set(map(len, own)) - {width}:
                del self.sound[owner]
            else:
                codes += own
                classes += own_classes
        scores = np.zeros(len(codes), np.int64)
        for count in set(classes):
            weights = self._query.weights.rounded[count][number : number + 1]
            np.copyto(scores, integer_scores(weights, stacked(codes))[0], where=np.equal(classes, count))
        ends = np.cumsum([len(offered[owner]) for owner in self.sound], dtype=int)
        return dict(zip(self.sound, np.split(scores, ends), strict=False))

    def _checked(
        self, number: int, owner: str, messages: Sequence[pb.Item], scores: NDArray[np.int64]
    ) -> list[Match]:
        if not messages:
            return []
        query, quantizers = self._query, self._quantizers[owner]
        items = received_items(self._space, self.sound[owner].spaces, messages, quantizers)
        if len({item.key for item in items}) < len(items) or not all(_passes(query, item) for item in items):
            raise HashfedError("It repeated an item, or gave one that the filters rule out.")
        matches = []
        by_modality: defaultdict[str, list[tuple[int, Item, int | None]]] = defaultdict(list)
        if query.content:
            for batch in ItemBatch.grouped(items):
                whole, by_class = batch_scores(query, [number], batch, quantizers)
                if whole is None:
                    raise HashfedError("It gave an item that has no content score.")
                parts = [None] * len(batch.ids) if by_class is None else by_class[0].tolist()
                by_modality[batch.modality] += zip(whole[0].tolist(), batch.items(), parts, strict=True)
        else:
            for score, item in zip(scores.tolist(), items, strict=True):
                by_modality[item.modality].append((score, item, None))
        for modality, rows in by_modality.items():
            wholes, own, parts = zip(*rows, strict=True)
            ties = tie_hashes(owner, modality, [item.id for item in own]).tolist()
            matches += matches_from(wholes, ties, [owner] * len(own), own, parts)
        matches = merge([matches], len(matches))
        after, first = query.cursor(number), matches[0]
        if matches[-1].score < query.least_score or (
            after and (-first.score, first.tie) <= (-after.score, after.tie)
        ):
            raise HashfedError("It gave an item beyond the radius, or from an earlier page.")
        return matches


def _passes(query: Query, item: Item) -> bool:
    return item.modality in (query.modalities or [item.modality]) and all(
        name in item.fields and item.fields[name] in values for name, values in query.where.items()
    )
