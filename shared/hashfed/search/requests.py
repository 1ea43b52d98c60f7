"""A batch of queries in the form that every party scores alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.errors import HashfedError
from hashfed.search.scan.planes import Query, prepare
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import restrict
from hashfed.space.scoring import integer_queries

# Preparing a query takes kilobytes, so a large batch is prepared in parts.
_PREPARED = 256

Position = tuple[int, int]
"""A hit's place in a ranking: its score, then its tie."""

Where = Mapping[str, object]
"""For each field, a value or several; they are compared as text."""


@dataclass(frozen=True)
class Request:
    weights: Mapping[int, NDArray[np.int16]]
    """The queries (n, L), for the codes of each revision by its class count; all on one scale."""
    hamming: bool
    """Whether every weight is +1 or -1."""
    k: int
    radius: int | None = None
    """The greatest Hamming distance of a hit."""
    modalities: frozenset[str] = frozenset()
    """The modalities to search; all of them if empty."""
    where: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """A hit has one of the listed values in each of these fields."""
    after: Sequence[Position | None] | None = None
    """For each query, the last hit of the page before."""

    _latest_parts: dict[int, tuple[int, list[Query]]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __len__(self) -> int:
        return len(next(iter(self.weights.values())))

    def prepared(self, classes: int, query: int) -> Query:
        """One query, ready to scan the codes of one revision. Every catalog that is asked shares the work."""
        part, number = divmod(query, _PREPARED)
        latest = self._latest_parts.get(classes)
        if latest is None or latest[0] != part:
            weights = self.weights[classes][part * _PREPARED :][:_PREPARED]
            latest = self._latest_parts[classes] = part, prepare(weights, self.hamming)
        return latest[1][number]

    def position(self, query: int) -> Position | None:
        return None if self.after is None else self.after[query]

    @property
    def least_score(self) -> int:
        """No hit scores less. At Hamming distance d the score is L - 2d."""
        if self.radius is None:
            return -(2**30)
        bits = int(next(iter(self.weights.values())).shape[1])
        return bits - 2 * min(self.radius, bits)


def make_request(
    space: CodeSpace,
    queries: ArrayLike,
    classes: int | None = None,
    *,
    k: int = 10,
    radius: int | None = None,
    modalities: Iterable[str] = (),
    where: Where | None = None,
    after: Sequence[Position | None] | None = None,
) -> tuple[Request, NDArray[np.float64]]:
    """The request for float weights or packed codes, and for each query the scale of its scores.

    `classes` is the class count of the revision that made the queries; the latest if None.
    """
    rounded = integer_queries(queries, space.bits)
    _check_whole("k", k, 1)
    if radius is not None:
        _check_whole("radius", radius, 0)
        if not rounded.hamming:
            raise HashfedError(
                "radius is a Hamming distance, but these queries are weights. "
                "Search with packed codes, as Encoder.encode makes them, or leave radius out."
            )
    if after is not None and len(after) != len(rounded.weights):
        raise HashfedError(
            f"after has {len(after)} positions for {len(rounded.weights)} queries. Give one for each."
        )
    asker = len(space.classes) if classes is None else classes
    weights = dict.fromkeys(space.revisions.values(), rounded.weights)
    for count in weights:
        # A Hamming distance is between whole codes, whatever their revisions.
        if count < asker and not rounded.hamming:
            scaled = np.atleast_2d(np.asarray(queries, float)) / (rounded.scale * space.bits)[:, None]
            weights[count] = np.rint(restrict(space, scaled, count)).clip(-32767, 32767).astype(np.int16)
    request = Request(
        weights,
        rounded.hamming,
        int(k),
        None if radius is None else int(radius),
        frozenset(modalities),
        {} if where is None else _filters(where),
        after,
    )
    return request, rounded.scale


def listed(values: object) -> list[object]:
    """Several values, or a single one, as a list."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or int(value) < least:
        raise HashfedError(f"{name} is {value!r}. Give a whole number from {least} up.")


def _filters(where: Where) -> dict[str, frozenset[str]]:
    if not isinstance(where, Mapping):
        raise HashfedError(f"where is {where!r}. Give a mapping, such as {{'year': ['1990', '1991']}}.")
    return {str(name): frozenset(map(str, listed(values))) for name, values in where.items()}
