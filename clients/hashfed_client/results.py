"""What a search covers, and what it returns."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from hashfed.errors import HashfedError
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import DEFAULT_DEADLINE_SECONDS, MAX_DEADLINE_SECONDS

GAPS = {
    pb.GAP_NOT_READY: "not ready",
    pb.GAP_OFFLINE: "offline",
    pb.GAP_LATE: "too slow",
    pb.GAP_MALFORMED: "malformed answer",
    pb.GAP_FORBIDDEN: "refused by its policy",
    pb.GAP_RATE_LIMITED: "over its rate limit",
    pb.GAP_CAPPED: "capped by its policy",
    pb.GAP_TOO_LARGE: "answer too large",
}


def texts(values: object) -> list[str]:
    """One value or several, as text."""
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return [str(value) for value in values] if several and isinstance(values, Iterable) else [str(values)]


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which items a search ranks. Filters apply before the cut to k."""

    owners: str | Iterable[str] = ()
    modalities: str | Iterable[str] = ()
    where: Mapping[str, str | Iterable[str]] = field(default_factory=dict)
    """An item passes if each of these fields has one of the values given for it."""
    radius: int | None = None
    """The greatest Hamming distance. With it, the query is a code and not weights."""
    max_per_owner: int | None = None
    """Counted over all pages."""
    include_own: bool = False
    deadline: float = DEFAULT_DEADLINE_SECONDS
    """Seconds to wait for owners that hold their codes."""

    def __post_init__(self) -> None:
        for name, value, least in (("radius", self.radius, 0), ("max_per_owner", self.max_per_owner, 1)):
            if value is not None and not (isinstance(value, int) and least <= value < 2**32):
                raise HashfedError(f"{name} is {value!r}. Give a whole number from {least} up.")
        if not 0 < self.deadline <= MAX_DEADLINE_SECONDS:
            raise HashfedError(f"deadline is {self.deadline!r}. Give up to {MAX_DEADLINE_SECONDS:g} seconds.")


@dataclass(frozen=True)
class Hit:
    owner: str
    modality: str
    id: str
    score: float
    classes: tuple[str, ...]
    """The classes that its code suggests, likeliest first."""
    fields: dict[str, str]
    code: bytes


@dataclass(frozen=True)
class Result:
    """One query's hits, best first."""

    hits: list[Hit]
    missing: dict[str, str]
    """Each owner whose items are left out, wholly or in part, and why."""
    next: str | None
    """Give this as `after` for the next page. None on the last."""


def search_request(scope: Scope, k: int, after: Iterable[str]) -> pb.SearchRequest:
    """A request that lacks only its queries."""
    try:
        cursors = [pb.Cursor.FromString(base64.urlsafe_b64decode(text + "==")) for text in after]
        if not all(cursor.HasField("position") for cursor in cursors):
            raise ValueError("no position")
    except (ValueError, DecodeError):
        raise HashfedError(
            "`after` is not a page marker. Give the `next` of the page before, whole."
        ) from None
    return pb.SearchRequest(
        k=k,
        radius=scope.radius,
        owners=texts(scope.owners),
        modalities=texts(scope.modalities),
        where={name: pb.Values(values=texts(values)) for name, values in scope.where.items()},
        max_per_owner=scope.max_per_owner or 0,
        include_own=scope.include_own,
        after=cursors,
        deadline_seconds=scope.deadline,
    )


def results_of(response: pb.SearchResponse) -> list[Result]:
    missing = {owner: GAPS.get(gap, "no answer") for owner, gap in sorted(response.gaps.items())}
    return [
        Result(
            [
                Hit(h.owner, h.modality, h.id, h.score, tuple(h.classes), dict(h.fields), h.code)
                for h in ranking.hits
            ],
            missing,
            base64.urlsafe_b64encode(ranking.next.SerializeToString()).decode().rstrip("=")
            if ranking.HasField("next")
            else None,
        )
        for ranking in response.rankings
    ]
