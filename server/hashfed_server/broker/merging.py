"""From the publishers' and the holders' best matches to the asker's rankings."""

from collections.abc import Generator, Iterable, Mapping
from functools import lru_cache

from hashfed.detail.verdicts import class_cut
from hashfed.filters import has_conditions
from hashfed.items import Item, stacked
from hashfed.query import Query
from hashfed.search.matches import Match, merge
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import suggested_classes
from hashfed.wire import broker_pb2 as pb
from hashfed_server.broker.rescoring import HeldAnswers

Gaps = dict[str, "pb.Gap.ValueType"]
ByOwner = Mapping[str, list[Match]]

_MOST_REMEMBERED = 100_000
_RESCORED_A_STEP = 2000


class Rankings:
    """The answer to one search, built query by query."""

    def __init__(
        self,
        space: CodeSpace,
        query: Query,
        max_k: Mapping[str, int],
        counts: Mapping[str, Mapping[str, int]],
    ) -> None:
        """`max_k` is from the publishers' policies, and `counts` has their items by modality."""
        self.malformed: set[str] = set()
        self._space, self._query, self._max_k, self._counts = space, query, max_k, counts
        self._class_cut = class_cut(space) if query.content else 0.0
        self._limits: dict[str, int] = {}
        self._answers: Mapping[str, pb.Answer] = {}
        self._message = pb.SearchResponse(
            by_content=bool(query.content), compared=has_conditions(query.where)
        )

    def limits_of(self, publishers: frozenset[str]) -> Mapping[str, int]:
        """The most hits over all pages, for each of these whose limit may cut this page short."""
        query = self._query
        suspects: Iterable[str] = publishers
        if not query.max_per_owner and min(self._max_k.values(), default=query.k) >= query.k:
            suspects = {owner for cursor in query.after if cursor for owner in cursor.given} & publishers
        self._limits = {owner: limit for owner in suspects if (limit := self._limit(owner)) is not None}
        return dict(self._limits)

    def _limit(self, owner: str) -> int | None:
        answer, per_owner = self._answers.get(owner), self._query.max_per_owner
        max_k = answer.max_k if answer and answer.HasField("max_k") else self._max_k.get(owner)
        return per_owner if max_k is None else min(max_k, per_owner or max_k)

    def _room(self, number: int) -> dict[str, int]:
        given = cursor.given if (cursor := self._query.cursor(number)) else {}
        return {owner: max(0, limit - given.get(owner, 0)) for owner, limit in self._limits.items()}

    def rescored(self, held: HeldAnswers) -> Generator[None, None, list[ByOwner]]:
        """Returns the holders' matches for each query, and yields where other searches may have a turn."""
        self._answers = held.sound
        self._limits |= {owner: limit for owner in held.sound if (limit := self._limit(owner)) is not None}
        found: list[ByOwner] = []
        work = 0
        while held.sound and len(found) < len(self._query):
            if (work := work + (sound := len(held.sound)) * self._query.k) > _RESCORED_A_STEP and found:
                work = 0
                yield
            found.append(held.matches(len(found), self._room(len(found))))
            if len(held.sound) < sound:
                found.clear()
        self.malformed = held.owners - held.sound.keys()
        for owner in self.malformed:
            self._limits.pop(owner, None)
        return found or [{}] * len(self._query)

    def add(self, number: int, published: list[Match], held: ByOwner) -> list[Match]:
        """Add the next query's ranking, and return its hits. `published` are within their owners' limits."""
        query, scale = self._query, float(self._query.weights.scale[number])
        given = dict(cursor.given) if (cursor := query.cursor(number)) else {}
        room = self._room(number)
        best = published
        if held:
            best = merge([published, *(own[: room.get(owner)] for owner, own in held.items())], query.k)
        ranking = self._message.rankings.add()
        add_hit = ranking.hits.add
        for match, classes in zip(
            best, _suggestions(self._space, [match.item for match in best]), strict=True
        ):
            item = match.item
            hit = add_hit(
                owner=match.owner,
                modality=item.modality,
                id=item.id,
                score=match.score * scale,
                code=item.code,
                classes=classes,
                fields=item.fields or None,
            )
            if query.content:
                answer = self._answers.get(match.owner)
                items = (answer.counts if answer else self._counts[match.owner]).get(item.modality, 0)
                verdict = match.verdict(query.content[number], scale, items, self._class_cut)
                hit.score, hit.matched, hit.weak = verdict
        taken: dict[str, int] = {}
        for match in best:
            taken[match.owner] = taken.get(match.owner, 0) + 1
        for owner, count in taken.items():
            if owner in self._max_k or owner in room:
                given[owner] = given.get(owner, 0) + count
        for owner, left in room.items():
            if taken.get(owner, 0) == left < query.k and self._limits[owner] != query.max_per_owner:
                self._message.gaps[owner] = pb.GAP_CAPPED
        if len(best) == query.k:
            position = ranking.next.position
            position.score, position.tie = best[-1].score, best[-1].tie
            for owner, count in given.items():
                ranking.next.given[owner] = count
        return best

    def response(self, gaps: Gaps, lacking_details: Iterable[str]) -> pb.SearchResponse:
        partial = [*lacking_details, *(owner for owner, own in self._answers.items() if own.lacks_details)]
        named = (
            dict.fromkeys(partial, pb.GAP_NO_DETAIL) | gaps | dict.fromkeys(self.malformed, pb.GAP_MALFORMED)
        )
        for owner, gap in named.items():
            self._message.gaps.setdefault(owner, gap)
        return self._message


@lru_cache(maxsize=8)
def _suggested_so_far(space: CodeSpace, classes: int) -> dict[bytes, list[str]]:
    return {}


def _suggestions(space: CodeSpace, items: list[Item]) -> list[list[str]]:
    """The classes that each item's code suggests. Hits have few distinct codes, so each is decoded once."""
    if not items:
        return []
    if len(counts := {item.classes for item in items}) > 1:
        each = {
            count: iter(_suggestions(space, [i for i in items if i.classes == count])) for count in counts
        }
        return [next(each[item.classes]) for item in items]
    known = _suggested_so_far(space, classes := counts.pop())
    names = {item.code: known.get(item.code) for item in items}
    if new := [code for code, suggested in names.items() if suggested is None]:
        decoded = dict(zip(new, suggested_classes(space, stacked(new), classes), strict=True))
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        known.update(decoded)
        names.update(decoded)
    return [names[item.code] or [] for item in items]
