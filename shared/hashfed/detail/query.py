"""A content query in whole numbers, and the scores that every party gets from it alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from struct import Struct
from struct import error as StructError
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.detail.quantizer import SCALE_UNIT, Quantizer, centres_of, is_name, scales_of
from hashfed.detail.vectors import MAX_DIMENSION, VECTOR_UNIT, padded
from hashfed.errors import HashfedError
from hashfed.space.scoring import Codes

DetailScores = NDArray[np.int64]

SCORE_UNIT = 2**36
"""The integer score that people see as 1."""
QUERY_UNIT = 2**10
"""The length of a query's vector. Its product with a code's points stays exact in float32."""
COSINE_UNIT = QUERY_UNIT * SCALE_UNIT
GAIN_UNIT = 2**10
MAX_GAIN = 64 * GAIN_UNIT
MAX_KINDS = 16

CHANCE_SCORE = 0.5
"""The content score of the best of a thousand unrelated items."""

# Chosen on validation rows. The class term stops growing at a class score of ½, and the content score is
# steeper from just under chance, so that classes sort the middle of a list without disturbing its top.
_CLASS_WEIGHT = 0.36
_MOST_CLASS_TERM = round(_CLASS_WEIGHT / 2 * SCORE_UNIT)
_CLASS_ALONE_WEIGHT = 0.6
_KNEE = SCORE_UNIT * 3 // 8
_STEEPNESS = 3
_SHIFT = (COSINE_UNIT * GAIN_UNIT // SCORE_UNIT).bit_length() - 1
_LINEAR_CHANCE = (_KNEE + (CHANCE_SCORE * SCORE_UNIT - _KNEE) / _STEEPNESS) / SCORE_UNIT
_MAX_CLASS_FACTOR = 2**36
_CHUNK = 256
_VERSION = 1
_HEADER = Struct("<BHBBqqq")
_SCALE = Struct("<qi")


class Scale(NamedTuple):
    """Turns a cosine into a content score: (cosine - level) × gain, and steeper above ⅜."""

    level: int
    """The cosine that scores 0, in `COSINE_UNIT`."""
    gain: int
    """In `GAIN_UNIT`."""

    @classmethod
    def of(cls, level: float, room: float) -> "Scale":
        """The scale on which the cosine `level` scores 0, and `level + room` scores `CHANCE_SCORE`."""
        gain = round(_LINEAR_CHANCE * GAIN_UNIT / max(room, 1e-6))
        return cls(round(min(max(level, -1), 1) * COSINE_UNIT), min(gain, MAX_GAIN))

    @property
    def room(self) -> int:
        return int(_LINEAR_CHANCE * GAIN_UNIT * COSINE_UNIT) // self.gain

    def scores(self, cosines: DetailScores) -> DetailScores:
        linear = (cosines - self.level) * self.gain >> _SHIFT
        return np.asarray(linear + (_STEEPNESS - 1) * np.maximum(linear - _KNEE, 0))

    def near(self, unrelated: int) -> "Scale":
        """This scale, moved only as far as it must to start at or a little under that cosine."""
        return Scale(max(min(self.level, unrelated), unrelated - self.room // 4), self.gain)


@dataclass(frozen=True, eq=False)
class ContentQuery:
    """What an asker sends to be compared with detail codes. `Reference.query` makes one."""

    model: str
    dimension: int
    vector: NDArray[np.int16]
    """Rotated, in `QUERY_UNIT`."""
    scales: Mapping[str, Scale]
    """For each kind of item that the asker has a sample of; the query's own kind comes first."""
    other: Scale
    """For items of any other kind."""
    typical: NDArray[np.int16] | None
    """The mean of all sorts of queries of this kind, if the asker knows it; like `vector`."""
    within: int
    """The cosine of two unrelated things of the query's kind, in `COSINE_UNIT`."""
    class_factor: int = 0
    """What `class_terms` multiplies an integer class score by; 0 under `match: content`."""
    class_alone_factor: int = 0
    """The same for an item that has no comparable detail code, and so no content score."""

    def with_classes(self, class_scale: float) -> "ContentQuery":
        """The query for `match: both`. `class_scale` turns its integer class scores into people's scores."""
        beside, alone = (
            min(max(round(weight * class_scale * SCORE_UNIT), 1), _MAX_CLASS_FACTOR)
            for weight in (_CLASS_WEIGHT, _CLASS_ALONE_WEIGHT)
        )
        return replace(self, class_factor=beside, class_alone_factor=alone)

    def compares_with(self, quantizer: Quantizer) -> bool:
        return (self.model, self.dimension) == (quantizer.model, quantizer.dimension)

    def scale_for(self, quantizer: Quantizer) -> Scale:
        if not self.compares_with(quantizer):
            raise HashfedError("The query and the detail codes come from different models. Search by class.")
        if quantizer.kind in self.scales:
            return self.scales[quantizer.kind]
        kind, own = next(iter(self.scales.items()))
        if self.typical is None:
            # One query lies further from a mean than other means do, so its cosine counts for more.
            cosine = int(centre_cosines(self.vector, quantizer)[0]) * 3 // 2
            surely_apart = {kind, quantizer.kind} == {"text", "image"}
            return self.other if has_gap(self.within, 0 if surely_apart else cosine) else own
        level = int(centre_cosines(self.typical, quantizer)[0])
        if has_gap(self.within, level):
            return self.other.near(level)
        return own if abs(level - self.within) < own.room // 3 else Scale(level, own.gain)

    def formula(self, quantizer: Quantizer) -> tuple[int, ...]:
        """The numbers in `Scale.scores` and `class_terms`, for the kernel, which does the same sums."""
        return *self.scale_for(quantizer), _SHIFT, _KNEE, _STEEPNESS, self.class_factor, _MOST_CLASS_TERM

    def class_terms(self, class_scores: ArrayLike) -> DetailScores:
        """What these integer class scores add to content scores. A higher one never adds less."""
        return np.minimum(np.asarray(class_scores, np.int64) * self.class_factor, _MOST_CLASS_TERM)

    def class_alone_scores(self, class_scores: ArrayLike) -> DetailScores:
        """The whole scores of items that have only a class code. Their order and their ties are kept."""
        return np.asarray(class_scores, np.int64) * self.class_alone_factor

    def to_bytes(self) -> bytes:
        general = self.typical is not None
        vectors = [self.vector] if self.typical is None else [self.vector, self.typical]
        factors = self.class_factor, self.class_alone_factor
        return b"".join(
            [
                _HEADER.pack(_VERSION, self.dimension, len(self.scales), general, self.within, *factors),
                *(_SCALE.pack(*scale) for scale in (self.other, *self.scales.values())),
                np.array(vectors, "<i2").tobytes(),
                "\n".join([self.model, *self.scales]).encode(),
            ]
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "ContentQuery":
        """The query in `content`, which need not be trusted."""
        if content and content[0] > _VERSION:
            raise HashfedError(
                f"The content query has format {content[0]}; this hashfed reads up to {_VERSION}. "
                "Upgrade hashfed."
            )
        try:
            version, dimension, kinds, general, within, *factors = _HEADER.unpack_from(content)
            start = _HEADER.size + _SCALE.size * (kinds + 1)
            other, *scales = map(Scale._make, _SCALE.iter_unpack(content[_HEADER.size : start]))
            rows = np.frombuffer(content, "<i2", (1 + general) * padded(dimension), start)
            model, *names = content[start + rows.nbytes :].decode().split("\n")
            vector, *typical = rows = rows.reshape(1 + general, -1)
            if not (
                version == _VERSION
                and general <= 1
                and abs(within) <= COSINE_UNIT
                and 2 <= dimension <= MAX_DIMENSION
                and 1 <= kinds == len(names) == len(set(names)) <= MAX_KINDS
                and all(map(is_name, [model, *names]))
                and all(0 <= factor <= _MAX_CLASS_FACTOR for factor in factors)
                and all(abs(s.level) <= 4 * COSINE_UNIT and 0 < s.gain <= MAX_GAIN for s in (other, *scales))
                and np.linalg.norm(vector) >= 0.95 * QUERY_UNIT
                and np.linalg.norm(rows, axis=1).max() <= 1.05 * QUERY_UNIT
            ):
                raise ValueError("its parts do not agree")
        except (StructError, ValueError) as error:
            raise HashfedError("The content query is damaged. Make it again.") from error
        known = dict(zip(names, scales, strict=True))
        return cls(model, dimension, vector, known, other, typical[0] if typical else None, within, *factors)


def has_gap(within: int, across: int) -> bool:
    """Whether the model keeps two kinds apart, given the cosines of unrelated things in `COSINE_UNIT`.

    They may be one kind under two names. And if one kind's vectors have little in common, no gap is there.
    """
    return within >= COSINE_UNIT // 4 and 4 * across < 3 * within


def centre_cosines(vector: NDArray[np.int16], quantizer: Quantizer) -> DetailScores:
    """A query vector's product with each of the centres, in `COSINE_UNIT`."""
    return np.asarray(quantizer.centres @ vector.astype(float), np.int64) * (SCALE_UNIT // VECTOR_UNIT)


def content_scores(queries: Sequence[ContentQuery], quantizer: Quantizer, codes: Codes) -> DetailScores:
    """The exact content scores (queries, codes), in `SCORE_UNIT`, of codes that have been checked."""
    scales = [query.scale_for(quantizer) for query in queries]
    vectors = np.array([query.vector for query in queries], np.float32).reshape(
        -1, padded(quantizer.dimension)
    )
    scores = np.empty((len(queries), len(codes)), np.int64)
    for start in range(0, len(codes), _CHUNK):
        scores[:, start : start + _CHUNK] = vectors @ quantizer.points(codes[start : start + _CHUNK]).T
    scores *= scales_of(codes)
    for row, query, scale in zip(scores, queries, scales, strict=True):
        row[:] = scale.scores(row + centre_cosines(query.vector, quantizer)[centres_of(codes)])
    return scores
