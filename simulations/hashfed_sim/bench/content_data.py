"""Pascal Sentences as vectors, and owners and askers made from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray

from hashfed.detail.quantizer import Quantizer
from hashfed.detail.query import SCORE_UNIT, ContentQuery, DetailScores, content_scores
from hashfed.detail.reference import Reference, covers_classes
from hashfed.detail.verdicts import chance_score
from hashfed.metrics import pair_recalls
from hashfed_sim.bench.datasets import data_file

Vectors = NDArray[np.float32]

MODEL = "google/siglip-base-patch16-224"


@dataclass(frozen=True)
class Pascal:
    """Row i of `items`' two kinds, and of `second_captions`, is about the same picture."""

    items: dict[str, Vectors]
    second_captions: Vectors
    absent: Vectors
    labels: NDArray[np.bool_]

    @classmethod
    def load(cls, folder: Path, step: int = 1) -> "Pascal":
        """Every `step`-th row."""
        with np.load(data_file(folder, "pascal/siglip.npz")) as file:
            image, text, second, absent = (
                file[name].astype(np.float32) for name in ("image", "caption", "second_caption", "absent")
            )
            labels = file["label"][::step, None] == np.unique(file["label"])
        return cls({"image": image[::step], "text": text[::step]}, second[::step], absent, labels)

    @property
    def held_out(self) -> NDArray[np.bool_]:
        """The rows whose queries took no part in choosing any setting."""
        return np.asarray(np.arange(len(self.labels)) % 5 >= 3)

    def reference(self, kinds: Sequence[str], rows: NDArray[np.bool_] | None = None) -> Reference:
        """That of an asker who has these kinds of item from these rows, or else from the training rows."""
        rows = ~self.held_out if rows is None else rows
        general = kinds if covers_classes(self.labels[rows]) else ()
        return Reference.fit(MODEL, {kind: self.items[kind][rows] for kind in kinds}, general)


class CodedItems:
    """Vectors of one kind, divided among owners who each fit a quantizer of their own."""

    def __init__(
        self, vectors: Vectors, kind: str, bits: int = 2, owners: NDArray[np.integer] | None = None
    ) -> None:
        self._owners = np.zeros(len(vectors), int) if owners is None else owners
        self.parts = []
        for owner in np.unique(self._owners):
            rows = (self._owners == owner).nonzero()[0]
            quantizer = Quantizer.fit(vectors[rows], MODEL, kind, bits)
            self.parts.append((rows, quantizer, quantizer.encode(vectors[rows])))

    def scores(self, queries: Sequence[ContentQuery]) -> DetailScores:
        scores = np.empty((len(queries), len(self._owners)), np.int64)
        for rows, quantizer, codes in self.parts:
            scores[:, rows] = content_scores(queries, quantizer, codes)
        return scores

    def all_weak(self, queries: Sequence[ContentQuery]) -> NDArray[np.bool_]:
        scores = self.scores(queries)
        weak = [scores[:, rows].max(axis=1) < chance_score(len(rows)) * SCORE_UNIT for rows, *_ in self.parts]
        return np.asarray(np.all(weak, axis=0))


def queries_of(reference: Reference, vectors: Vectors, kind: str) -> list[ContentQuery]:
    return [reference.query(vector, kind) for vector in vectors]


def cosines(queries: Vectors, items: Vectors) -> Vectors:
    """Every score (queries, items) of faiss's exact search."""
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(np.ascontiguousarray(items))
    found, rows = index.search(np.ascontiguousarray(queries), len(items))
    scores = np.empty((len(queries), len(items)), np.float32)
    np.put_along_axis(scores, rows, found, axis=1)
    return scores


def recall(scores: NDArray[np.number], k: int, wanted: NDArray[np.intp] | None = None) -> float:
    """How often a query's wanted item, by default that of its own row, is among the best k, over all ties."""
    pairs = (np.arange(len(scores)) if wanted is None else wanted)[:, None]
    return float(pair_recalls(scores.__getitem__, list(pairs), scores.shape[1], [k])[0][0])
