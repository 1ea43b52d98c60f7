"""A `Query` as the asker sends it to the broker, and as the broker sends it to a holder."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from hashfed.detail.query import ContentQuery
from hashfed.errors import HashfedError
from hashfed.filters import Condition, passing
from hashfed.query import DEFAULT_DEADLINE_SECONDS, ClassWeights, Cursor, Query
from hashfed.space.codespace import CodeSpace
from hashfed.space.revisions import latest, with_fingerprint
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import MAX_DEADLINE_SECONDS, check_search


def cursor_message(cursor: Cursor) -> pb.Cursor:
    return pb.Cursor(position=pb.Position(score=cursor.score, tie=cursor.tie), given=cursor.given)


def received_cursor(message: pb.Cursor) -> Cursor:
    return Cursor(
        message.position.score, message.position.tie, dict(message.given), frozenset(message.absent)
    )


def _values_message(values: Container[str]) -> pb.Values:
    if isinstance(values, Condition):
        return pb.Values(comparisons=[pb.Comparison(sign=s, value=v) for s, v in sorted(values.comparisons)])
    assert isinstance(values, Iterable)
    return pb.Values(values=sorted(values))


def _received_values(name: str, message: pb.Values) -> Container[str]:
    equal = [("=", value) for value in message.values]
    return passing(name, [*equal, *((one.sign, one.value) for one in message.comparisons)])


def _common_parts(query: Query) -> dict[str, Any]:
    where = {name: _values_message(values) for name, values in query.where.items()}
    return {
        "k": query.k,
        "radius": query.radius,
        "modalities": sorted(query.modalities),
        "where": where,
        "content": [content.to_bytes() for content in query.content],
    }


def _received_common_parts(message: pb.SearchRequest | pb.HeldSearch) -> dict[str, Any]:
    return {
        "k": message.k,
        "radius": message.radius if message.HasField("radius") else None,
        "modalities": frozenset(message.modalities),
        "where": {name: _received_values(name, wanted) for name, wanted in message.where.items()},
        "content": list(map(ContentQuery.from_bytes, message.content)),
    }


def search_request(query: Query) -> pb.SearchRequest:
    weights = query.weights
    return pb.SearchRequest(
        space=weights.revision.fingerprint,
        codes=weights.rows.tobytes() if weights.hamming else b"",
        weights=None if weights.hamming else weights.rows.ravel().tolist(),
        after=[cursor_message(cursor) for cursor in query.after if cursor],
        owners=query.owners,
        max_per_owner=query.max_per_owner or 0,
        include_own=query.include_own,
        deadline_seconds=query.deadline,
        **_common_parts(query),
    )


def received_request(space: CodeSpace, message: pb.SearchRequest) -> Query:
    revision = with_fingerprint(space, message.space)
    width = space.bits // 8 if message.codes else space.bits
    count, rest = divmod(len(message.codes or message.weights), width)
    if rest or (message.codes and message.weights):
        raise HashfedError(f"Give each query as {space.bits} weights or as a code of {space.bits} bits.")
    check_search(count, message.k)
    if not 0 <= message.deadline_seconds <= MAX_DEADLINE_SECONDS:
        raise HashfedError(f"The deadline must be from 0 to {MAX_DEADLINE_SECONDS:g} seconds.")
    rows = np.frombuffer(message.codes, np.uint8) if message.codes else np.array(message.weights[:], "f4")
    return Query(
        ClassWeights.of(space, rows.reshape(count, width), revision),
        after=list(map(received_cursor, message.after)),
        owners=list(dict.fromkeys(message.owners)),
        max_per_owner=message.max_per_owner or None,
        include_own=message.include_own,
        deadline=message.deadline_seconds or DEFAULT_DEADLINE_SECONDS,
        **_received_common_parts(message),
    )


def held_search(query: Query) -> pb.HeldSearch:
    return pb.HeldSearch(
        weights={classes: rows.astype("<i2").tobytes() for classes, rows in query.weights.rounded.items()},
        hamming=query.weights.hamming,
        after=[cursor_message(cursor).position for cursor in query.after if cursor],
        **_common_parts(query),
    )


def received_held_search(space: CodeSpace, message: pb.HeldSearch) -> Query:
    """A holder gets the weights as the broker rounded them, and has no use for their scale."""
    counts, revision = set(space.revisions.values()), latest(space)
    sizes = {len(message.weights.get(count, b"")) for count in counts}
    queries, rest = divmod(sizes.pop(), 2 * space.bits)
    if sizes or rest:
        raise HashfedError("The broker sent a search that does not fit this owner's code space.")
    check_search(queries, message.k)
    rounded = {count: np.frombuffer(message.weights[count], "<i2").reshape(queries, -1) for count in counts}
    return Query(
        ClassWeights(rounded, message.hamming, np.ones(queries), rounded[revision.classes], revision),
        after=[Cursor(position.score, position.tie) for position in message.after],
        **_received_common_parts(message),
    )
