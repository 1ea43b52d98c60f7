"""One search, from the asker's message to the merged rankings."""

from collections import Counter
from dataclasses import dataclass, replace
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
            given = Counter(dict(self.message.after[query].given) if self.message.after else None)
            room = {owner: max(0, limit - given[owner]) for owner, limit in limits.items()}
            best = merge((share.matches[query][: room.get(owner)] for owner, share in shares.items()), k)
            ranking = response.rankings.add()
            for match, classes in zip(best, self._suggestions(best), strict=True):
                ranking.hits.add(
                    owner=match.owner,
                    modality=match.modality,
                    id=match.id,
                    score=match.score * scale,
                    code=match.code,
                    classes=classes,
                    fields=match.fields or None,
                )
            taken = Counter(match.owner for match in best if match.owner in limits)
            for owner, left in room.items():
                if taken[owner] == left < k and limits[owner] != per_owner:
                    response.gaps[owner] = pb.GAP_CAPPED
            if len(best) == k:
                ranking.next.position.score, ranking.next.position.tie = best[-1].position
                ranking.next.given.update(given + taken)
        return response

    def _suggestions(self, matches: list[Match]) -> list[list[str]]:
        names: dict[tuple[int, bytes], list[str]] = {}
        for classes in {match.classes for match in matches}:
            codes = list({match.code for match in matches if match.classes == classes})
            packed = np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), -1)
            suggested = suggested_classes(self.space, packed, classes)
            names.update(((classes, code), found) for code, found in zip(codes, suggested, strict=True))
        return [names[match.classes, match.code] for match in matches]
