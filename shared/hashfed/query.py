"""A batch of queries. The asker makes it once, and the broker, holders and catalogs read the same value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.detail.query import ContentQuery
from hashfed.errors import HashfedError
from hashfed.filters import Filter, passing
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import Revision, latest, restrict
from hashfed.space.scoring import integer_queries

DEFAULT_DEADLINE_SECONDS = 5.0

_LOWEST_CLASS_SCORE = -(2**30)

Matching = Literal["class", "content", "both"]


class Cursor(NamedTuple):
    """Where the page before ended: its last hit's score and tie."""

    score: int
    tie: int
    given: Mapping[str, int] = MappingProxyType({})
    """The hits so far from each owner whose hits are limited."""
    absent: frozenset[str] = frozenset()
    """The owners that were left out of an earlier page. Only the asker reads it."""


@dataclass(frozen=True, eq=False)
class ClassWeights:
    """What is compared with class codes, in integers, so that every party gets the same scores."""

    rounded: Mapping[int, NDArray[np.int16]]
    """The queries (n, L), for the codes of each revision by its class count; all on one scale."""
    hamming: bool
    """Whether every weight is +1 or -1."""
    scale: NDArray[np.float64]
    """For each query, what turns an integer score into the score that people see."""
    rows: NDArray[Any]
    """The float weights or packed codes that were rounded, which are what the asker sends."""
    revision: Revision
    """The revision that made them."""

    @classmethod
    def of(cls, space: CodeSpace, rows: ArrayLike, revision: Revision | None = None) -> "ClassWeights":
        made, given = integer_queries(rows, space.bits), np.array(rows, copy=None, ndmin=2)
        revision = revision or latest(space)
        rounded = dict.fromkeys(space.revisions.values(), made.weights)
        for count in rounded:
            # A Hamming distance is between whole codes, whatever their revisions.
            if count < revision.classes and not made.hamming:
                early = restrict(space, given.astype(float) / (made.scale * space.bits)[:, None], count)
                rounded[count] = np.rint(early).clip(-32767, 32767).astype(np.int16)
        return cls(rounded, made.hamming, made.scale, given, revision)

    @property
    def bits(self) -> int:
        return int(self.rounded[self.revision.classes].shape[1])


@dataclass(frozen=True)
class Query:
    weights: ClassWeights
    k: int = 10
    radius: int | None = None
    """The greatest Hamming distance of a hit."""
    modalities: frozenset[str] = frozenset()
    """The modalities to search; all of them if empty."""
    where: Filter = field(default_factory=dict)
    after: Sequence[Cursor | None] = ()
    """Empty for the first page, or else one for each query."""
    content: Sequence[ContentQuery] = ()
    """What is compared with detail codes: empty to match by class, or else one for each query."""
    # Only the broker reads the rest.
    owners: Sequence[str] = ()
    max_per_owner: int | None = None
    include_own: bool = False
    deadline: float = DEFAULT_DEADLINE_SECONDS

    def __post_init__(self) -> None:
        check_whole("k", self.k, 1)
        if self.radius is not None:
            check_whole("radius", self.radius, 0)
            if not self.weights.hamming:
                raise HashfedError(
                    "radius is a Hamming distance, but these queries are weights. "
                    "Search with packed codes, as Encoder.encode makes them, or leave radius out."
                )
        if len(self.after) not in (0, len(self)):
            raise HashfedError(
                f"after has {len(self.after)} positions for {len(self)} queries. Give one for each."
            )
        if (
            self.after
            and not self.content
            and any(cursor and abs(cursor.score) > -_LOWEST_CLASS_SCORE for cursor in self.after)
        ):
            raise HashfedError(
                "`after` is the page marker of a search by content. Give it with the same query and match."
            )
        if not self.content:
            return
        sorts = {
            (one.model, one.dimension, not one.class_factor, not one.class_alone_factor)
            for one in self.content
        }
        if len(self.content) != len(self) or len(sorts) > 1 or self.radius is not None:
            raise HashfedError(
                "Give each query one content query, all of one model and match, and no radius."
            )

    @property
    def match(self) -> Matching:
        return "class" if not self.content else "both" if self.content[0].class_alone_factor else "content"

    def compares_with(self, quantizer: Quantizer | None) -> bool:
        return bool(self.content and quantizer and self.content[0].compares_with(quantizer))

    def by_class_alone(self) -> "Query":
        """What `match: both` asks of items without a comparable detail code, in class scores."""
        after = []
        for cursor, content in zip(self.after, self.content, strict=False):
            if cursor:
                score, rest = divmod(cursor.score, content.class_alone_factor)
                score = min(max(score + bool(rest), _LOWEST_CLASS_SCORE), -_LOWEST_CLASS_SCORE)
                cursor = Cursor(score, 2**64 - 1 if rest else cursor.tie)
            after.append(cursor)
        return replace(self, content=(), after=after) if self.content else self

    def __len__(self) -> int:
        return len(self.weights.scale)

    def part(self, numbers: range) -> "Query":
        """Some consecutive queries of the batch."""
        if len(numbers) == len(self):
            return self
        some, old = slice(numbers.start, numbers.stop), self.weights
        rounded = {count: rows[some] for count, rows in old.rounded.items()}
        weights = replace(old, rounded=rounded, scale=old.scale[some], rows=old.rows[some])
        return replace(self, weights=weights, after=self.after[some], content=self.content[some])

    def at_most(self, k: int | None) -> "Query":
        return self if k is None or k >= self.k else replace(self, k=max(k, 1))

    def cursor(self, number: int) -> Cursor | None:
        return self.after[number] if self.after else None

    @property
    def least_score(self) -> int:
        """No hit scores less. At Hamming distance d the score is L - 2d."""
        if self.radius is None:
            return -(2**62) if self.content else _LOWEST_CLASS_SCORE
        return self.weights.bits - 2 * min(int(self.radius), self.weights.bits)


def listed(values: object) -> list[object]:
    """Several values, or a single one, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def texts(values: object) -> list[str]:
    return list(map(str, listed(values)))


def check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or int(value) < least:
        raise HashfedError(f"{name} is {value!r}. Give a whole number from {least} up.")


def filter_of(where: Mapping[str, object] | None) -> Filter:
    """`where` gives each field a value or several, or a mapping from signs such as ">=" to those."""
    if not isinstance(where, Mapping | None):
        raise HashfedError(f"where is {where!r}. Give a mapping, such as {{'year': ['1990', '1991']}}.")
    found = {}
    for name, wanted in (where or {}).items():
        # Any other mapping, such as a Counter, stands for its keys.
        has_signs = isinstance(wanted, Mapping) and any(
            key and set(str(key)) <= set("=!<>") for key in wanted
        )
        signed = wanted if isinstance(wanted, Mapping) and has_signs else {"=": wanted}
        pairs = [(str(sign), value) for sign, values in signed.items() for value in texts(values)]
        found[str(name)] = passing(str(name), pairs)
    return found
