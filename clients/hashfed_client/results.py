"""What a search covers, and what it returns."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import isfinite
from numbers import Real

from google.protobuf.message import DecodeError

from hashfed.detail.query import ContentQuery
from hashfed.detail.verdicts import class_cut
from hashfed.errors import HashfedError, did_you_mean
from hashfed.filters import has_conditions
from hashfed.query import DEFAULT_DEADLINE_SECONDS, ClassWeights, Query, filter_of, texts
from hashfed.space.codespace import CodeSpace
from hashfed.tables import Table
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_DEADLINE_SECONDS
from hashfed.wire.queries import received_cursor

GAPS = {
    pb.GAP_NOT_READY: "not ready",
    pb.GAP_OFFLINE: "offline",
    pb.GAP_LATE: "too slow",
    pb.GAP_MALFORMED: "malformed answer",
    pb.GAP_FORBIDDEN: "refused by its policy",
    pb.GAP_RATE_LIMITED: "over its rate limit",
    pb.GAP_CAPPED: "capped by its policy",
    pb.GAP_TOO_LARGE: "answer too large",
    pb.GAP_NO_DETAIL: "items without detail codes of this model",
    pb.GAP_OLD_FILTERS: "too old to filter by a range or by !=",
}
NOTHING_MATCHES = "Nothing matches well."
_OLD_BROKER = "The coordinator is too old to match by content"


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which items a search ranks. Filters apply before the cut to k.

    Args:
        owners: Only these owners; all of them if empty.
        modalities: Only these modalities; all of them if empty.
        where: An item passes if each of these fields has one of the values given for it, or passes the
            comparisons, as in {"year": {">=": 1990, "!=": [1994, 1995]}}.
        radius: The greatest Hamming distance. With it, the query is a code and not weights.
        max_per_owner: The most hits from one owner, counted over all pages.
        include_own: Whether the asker's own items are ranked too.
        deadline: Seconds to wait for owners that hold their codes.
        min_score: The lowest score of a hit.
    """

    owners: str | Iterable[str] = ()
    modalities: str | Iterable[str] = ()
    where: Mapping[str, str | Iterable[str] | Mapping[str, object]] = field(default_factory=dict)
    radius: int | None = None
    max_per_owner: int | None = None
    include_own: bool = False
    deadline: float = DEFAULT_DEADLINE_SECONDS
    min_score: float | None = None

    def __post_init__(self) -> None:
        for name, value, least in (("radius", self.radius, 0), ("max_per_owner", self.max_per_owner, 1)):
            if value is not None and not (isinstance(value, int) and least <= value < 2**32):
                raise HashfedError(f"{name} is {value!r}. Give a whole number from {least} up.")
        if self.min_score is not None and not (isinstance(self.min_score, Real) and isfinite(self.min_score)):
            raise HashfedError(f"min_score is {self.min_score!r}. Give a number, such as 0.5.")
        if not 0 < self.deadline <= MAX_DEADLINE_SECONDS:
            raise HashfedError(f"deadline is {self.deadline!r}. Give up to {MAX_DEADLINE_SECONDS:g} seconds.")


@dataclass(frozen=True)
class Hit:
    """An item that a search found.

    Attributes:
        owner: The owner that has it.
        modality: Its modality, as that owner names it.
        id: Its id at that owner.
        score: How well it matches; higher is better.
        classes: The classes that its code suggests, likeliest first.
        fields: The fields that its owner sends with it.
        code: Its class code.
        matched: What it matched by: "content", "class" or "both".
        weak: Whether an unrelated item could have matched as well.
        title, link, text: What its owner shares of it, if the search asked for `previews`.
    """

    owner: str
    modality: str
    id: str
    score: float
    classes: tuple[str, ...]
    fields: dict[str, str]
    code: bytes
    matched: str = "class"
    weak: bool = False
    title: str | None = None
    link: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Result:
    """What one query found.

    Attributes:
        hits: The hits, best first.
        missing: Each owner whose items are left out, wholly or in part, and why.
        next: The page marker to give as `after` for the next page; None on the last.
        notices: What to tell the person first, such as "Nothing matches well."
    """

    hits: list[Hit]
    missing: dict[str, str]
    next: str | None
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class ItemLabel:
    """An item's label.

    Attributes:
        id: The item's id.
        modality: Its modality.
        classes: Its classes; none if it is unlabelled.
        source: "file" where the owner's files gave them, "collection" where `label` or `add` did, or else "".
        file_classes: What the files say instead, where they disagree.
    """

    id: str
    modality: str
    classes: tuple[str, ...]
    source: str
    file_classes: tuple[str, ...]


def _marker(cursor: pb.Cursor) -> str:
    return base64.urlsafe_b64encode(cursor.SerializeToString()).decode().rstrip("=")


def _cursor(marker: str) -> pb.Cursor:
    with suppress(ValueError, DecodeError):
        if (cursor := pb.Cursor.FromString(base64.urlsafe_b64decode(marker + "=="))).HasField("position"):
            return cursor
    raise HashfedError("`after` is not a page marker. Give the `next` of the page before, whole.")


def first_hits(result: Result, k: int) -> Result:
    """The first k of a result that was asked for one more, so that a page marker always leads to a hit."""
    if len(result.hits) <= k or result.next is None:
        return result
    # Ties are whole numbers, so this is the place just before the extra hit.
    cursor, owner = _cursor(result.next), result.hits[k].owner
    cursor.position.tie = max(0, cursor.position.tie - 1)
    if owner in cursor.given:
        cursor.given[owner] -= 1
    return replace(result, hits=result.hits[:k], next=_marker(cursor))


def unknown_modalities(modalities: Iterable[str], members: Iterable[pb.Member]) -> list[str]:
    """Notices and not errors, since the owner of a modality may only be offline."""
    offered = {name for member in members for name in member.counts}
    return [
        f"No owner offers the modality {name!r}.{did_you_mean(name, offered)}"
        for name in modalities
        if name not in offered
    ]


def hit_table(results: Sequence[Result], previews: bool) -> Table:
    fields = sorted({name for result in results for hit in result.hits for name in hit.fields})
    before = ["query", "rank", "owner", "modality", "id", "score", "classes"]
    after = ["matched", "weak", *(("title", "link", "text") if previews else ())]
    table = Table("", [*before, *(f"field:{n}" if n in before + after else n for n in fields), *after])
    for query, result in enumerate(results):
        for rank, hit in enumerate(result.hits, 1):
            table.add(
                *(query, rank, hit.owner, hit.modality, hit.id, hit.score, ";".join(hit.classes)),
                *map(hit.fields.get, fields),
                *(hit.matched, "yes" if hit.weak else "no"),
                *((hit.title, hit.link, hit.text) if previews else ()),
            )
    return table


def query_in(
    scope: Scope,
    weights: ClassWeights,
    k: int,
    after: Iterable[str] = (),
    content: Sequence[ContentQuery] = (),
) -> Query:
    return Query(
        weights,
        k=k,
        radius=scope.radius,
        modalities=frozenset(texts(scope.modalities)),
        where=filter_of(scope.where),
        after=[received_cursor(_cursor(marker)) for marker in after],
        content=content,
        owners=texts(scope.owners),
        max_per_owner=scope.max_per_owner,
        include_own=scope.include_own,
        deadline=scope.deadline,
    )


def results_of(
    query: Query,
    response: pb.SearchResponse,
    space: CodeSpace,
    min_score: float | None = None,
    warnings: Sequence[str] = (),
) -> list[Result]:
    """`warnings` is empty or has one for each query."""
    ignored = query.content and not response.by_content
    if ignored and query.match == "content":
        raise HashfedError(f"{_OLD_BROKER}. Ask its operator to upgrade hashfed, or match by class.")
    if has_conditions(query.where) and not response.compared:
        raise HashfedError(
            "The coordinator is too old to filter by a range or by !=. "
            "Ask its operator to upgrade hashfed, or list the values that you want."
        )
    absent = {owner for owner, gap in response.gaps.items() if gap != pb.GAP_CAPPED}
    missing = {owner: GAPS.get(gap, "no answer") for owner, gap in sorted(response.gaps.items())}
    cut, results = class_cut(space), []
    for number, ranking in enumerate(response.rankings):
        found = [_hit(hit, cut) for hit in ranking.hits]
        hits = [hit for hit in found if min_score is None or hit.score >= min_score]
        has_more = ranking.HasField("next") and len(hits) == len(ranking.hits)
        earlier = cursor.absent if (cursor := query.cursor(number)) else frozenset()
        end = pb.Cursor(
            position=ranking.next.position, given=ranking.next.given, absent=sorted(earlier | absent)
        )
        notices = [] if query.after else _verdicts(found, hits, min_score)
        if back := ", ".join(sorted(earlier - absent)):
            notices.append(f"Earlier pages left out {back}, whose better hits were missed. Search again.")
        if warnings and warnings[number]:
            notices.append(warnings[number])
        if ignored:
            notices.append(f"{_OLD_BROKER}, so these hits match by class.")
        results.append(Result(hits, missing, _marker(end) if has_more else None, tuple(notices)))
    return results


def _hit(h: pb.Hit, cut: float) -> Hit:
    """The broker judges only the hits of a content query. Any other is weak below `cut`."""
    matched, weak = (h.matched, h.weak) if h.matched else ("class", h.score < cut)
    return Hit(h.owner, h.modality, h.id, h.score, tuple(h.classes), dict(h.fields), h.code, matched, weak)


def _verdicts(found: list[Hit], kept: list[Hit], min_score: float | None) -> list[str]:
    """On a first page, of which only the hits that are `kept` reach `min_score`."""
    notices = [NOTHING_MATCHES] if found and all(hit.weak for hit in kept or found) else []
    if found and not kept:
        notices.append(f"No hit reaches a score of {min_score:g}; the best has {found[0].score:.3f}.")
    return notices
