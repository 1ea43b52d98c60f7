"""One search, from the asker's message to the merged rankings."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.search.matches import Match, merge, rescore
from hashfed.search.requests import Request, make_request
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import suggested_classes
from hashfed.wire import broker_pb2 as pb
from hashfed.wire import protocol
from hashfed.wire.changes import classes_of, received_classes

_MOST_REMEMBERED = 100_000


class Share(NamedTuple):
    """One owner's best matches for each query."""

    matches: list[list[Match]]
    max_k: int | None
    """The most that its policy gives one query."""


@dataclass(frozen=True)
class Search:
    message: pb.SearchRequest
    space: CodeSpace
    request: Request
    """What to ask of each owner."""
    scale: NDArray[np.float64]

    @classmethod
    def parse(cls, message: pb.SearchRequest, space: CodeSpace) -> "Search":
        classes = classes_of(space, message.space)
        width = space.bits // 8 if message.codes else space.bits
        count, rest = divmod(len(message.codes or message.weights), width)
        if rest or (message.codes and message.weights):
            raise HashfedError(f"Give each query as {space.bits} weights or as a code of {space.bits} bits.")
        protocol.check_search(count, message.k)
        if not 0 <= message.deadline_seconds <= protocol.MAX_DEADLINE_SECONDS:
            raise HashfedError(f"The deadline must be from 0 to {protocol.MAX_DEADLINE_SECONDS:g} seconds.")
        queries = (
            np.frombuffer(message.codes, np.uint8)
            if message.codes
            else np.array(message.weights[:], np.float32)
        )
        request, scale = make_request(
            space,
            queries.reshape(count, width),
            classes,
            k=min(message.k, message.max_per_owner or message.k),
            radius=message.radius if message.HasField("radius") else None,
            modalities=message.modalities,
            where={name: wanted.values for name, wanted in message.where.items()},
            after=[(cursor.position.score, cursor.position.tie) for cursor in message.after] or None,
        )
        return cls(message, space, request, scale)

    @property
    def deadline(self) -> float:
        return self.message.deadline_seconds or protocol.DEFAULT_DEADLINE_SECONDS

    def request_within(self, max_k: int | None) -> Request:
        return (
            self.request
            if max_k is None or max_k >= self.request.k
            else replace(self.request, k=max(max_k, 1))
        )

    def held(self) -> pb.HeldSearch:
        request = self.request
        return pb.HeldSearch(
            weights={classes: rows.astype("<i2").tobytes() for classes, rows in request.weights.items()},
            hamming=request.hamming,
            k=request.k,
            radius=request.radius,
            modalities=request.modalities,
            where=self.message.where,
            after=[cursor.position for cursor in self.message.after],
        )

    def share_in(self, owner: str, answer: pb.Answer) -> Share:
        """A holder's answer, scored again here from its codes. Raises where it breaks the request."""
        if len(answer.found) != len(self.request):
            raise HashfedError("It answered another number of queries.")
        matches = []
        for query, found in enumerate(answer.found):
            if (
                not len({(item.modality, item.id) for item in found.items})
                == len(found.items)
                <= self.request.k
            ):
                raise HashfedError("It repeated an item, or gave too many.")
            counts = received_classes(self.space, answer.spaces, found.items)
            scored = [
                match
                for item, classes in zip(found.items, counts, strict=True)
                if (
                    match := rescore(
                        self.request, query, owner, item.modality, item.id, item.code, classes, item.fields
                    )
                )
            ]
            if len(scored) != len(found.items):
                raise HashfedError("It gave an item that the query rules out.")
            matches.append(merge([scored], len(scored)))
        return Share(matches, answer.max_k if answer.HasField("max_k") else None)

    def respond(self, shares: dict[str, Share], gaps: "dict[str, pb.Gap.ValueType]") -> pb.SearchResponse:
        response = pb.SearchResponse(gaps=gaps)
        k, per_owner = self.message.k, self.message.max_per_owner or None
        limits = {
            owner: min(limit for limit in (share.max_k, per_owner) if limit is not None)
            for owner, share in shares.items()
            if share.max_k is not None or per_owner
        }
        for query, scale in enumerate(self.scale.tolist()):
            given = dict(self.message.after[query].given) if self.message.after else {}
            room = {owner: max(0, limit - given.get(owner, 0)) for owner, limit in limits.items()}
            best = merge((share.matches[query][: room.get(owner)] for owner, share in shares.items()), k)
            ranking = response.rankings.add()
            add_hit = ranking.hits.add
            for match, classes in zip(best, _suggestions(self.space, best), strict=True):
                add_hit(
                    owner=match.owner,
                    modality=match.modality,
                    id=match.id,
                    score=match.score * scale,
                    code=match.code,
                    classes=classes,
                    fields=match.fields or None,
                )
            owners = [match.owner for match in best]
            for owner, left in room.items():
                if taken := owners.count(owner):
                    given[owner] = given.get(owner, 0) + taken
                if taken == left < k and limits[owner] != per_owner:
                    response.gaps[owner] = pb.GAP_CAPPED
            if len(best) == k:
                score, tie = best[-1].position
                ranking.next.CopyFrom(pb.Cursor(position=pb.Position(score=score, tie=tie), given=given))
        return response


@lru_cache(maxsize=8)
def _suggested_so_far(space: CodeSpace, classes: int) -> dict[bytes, list[str]]:
    return {}


def _suggestions(space: CodeSpace, matches: list[Match]) -> list[list[str]]:
    """The classes that each match's code suggests. Hits share few codes, so each is decoded once."""
    found: dict[int, dict[bytes, list[str] | None]] = {}
    for classes in {match.classes for match in matches}:
        known = _suggested_so_far(space, classes)
        names = found[classes] = {m.code: known.get(m.code) for m in matches if m.classes == classes}
        if new := [code for code, suggested in names.items() if suggested is None]:
            packed = np.frombuffer(b"".join(new), np.uint8).reshape(len(new), -1)
            decoded = dict(zip(new, suggested_classes(space, packed, classes), strict=True))
            if len(known) > _MOST_REMEMBERED:
                known.clear()
            known.update(decoded)
            names.update(decoded)
    return [found[match.classes][match.code] or [] for match in matches]
