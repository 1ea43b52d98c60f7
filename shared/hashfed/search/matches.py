"""Hits with exact integer scores, and the one order in which every party ranks them."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.search.requests import Position, Request
from hashfed.space.scoring import integer_scores

Id = str | int
"""A federation has only strings as ids; an `Index` takes whole numbers too."""


class Match(NamedTuple):
    score: int
    tie: int
    owner: str
    modality: str
    id: str
    code: bytes
    classes: int
    """The class count of the revision that made the code."""
    fields: Mapping[str, str]

    @property
    def position(self) -> Position:
        return self.score, self.tie


def tie_hashes(owner: str, modality: str, ids: Iterable[Id]) -> NDArray[np.uint64]:
    """Numbers that order equal scores, lowest first, so that no owner wins ties by its name.

    Parties with different releases must agree on them, so they can never change.
    """
    prefix = f"{owner}/{modality}/"
    digests = [blake2b(f"{prefix}{id}".encode(), digest_size=8).digest() for id in ids]
    return np.frombuffer(b"".join(digests), "<u8")


def tie_hash(owner: str, modality: str, id: str) -> int:
    return int(tie_hashes(owner, modality, [id])[0])


def merge(lists: Iterable[Iterable[Match]], k: int) -> list[Match]:
    """The best k matches of all the lists."""
    return sorted(chain.from_iterable(lists), key=lambda match: (-match.score, match.tie))[:k]


def rescore(
    request: Request,
    query: int,
    owner: str,
    modality: str,
    id: str,
    code: bytes,
    classes: int,
    fields: Mapping[str, str],
) -> Match | None:
    """The match for an item that a holder returned, or None if it is malformed or ruled out."""
    weights = request.weights.get(classes)
    if weights is None or len(code) * 8 != weights.shape[1]:
        return None
    if request.modalities and modality not in request.modalities:
        return None
    if any(fields.get(name) not in values for name, values in request.where.items()):
        return None
    score = int(integer_scores(weights[query : query + 1], np.frombuffer(code, np.uint8)[None])[0, 0])
    tie = tie_hash(owner, modality, id)
    after = request.position(query)
    if score < request.least_score or (after and (-score, tie) <= (-after[0], after[1])):
        return None
    return Match(score, tie, owner, modality, id, code, classes, fields)
