"""Search by content beside `faiss.IndexFlatIP`, on made-up vectors and one thread."""

from dataclasses import replace
from functools import partial

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hashfed.detail.quantizer import Quantizer
from hashfed.detail.reference import Reference
from hashfed.errors import HashfedError
from hashfed.items import ItemBatch
from hashfed.query import ClassWeights, Query
from hashfed.search.catalog import Catalog
from hashfed.search.matches import batch_scores
from hashfed.search.view import CatalogView
from hashfed.space.codespace import CodeSpace
from hashfed.tables import Table
from hashfed_sim.bench.content_data import Vectors
from hashfed_sim.bench.options import say
from hashfed_sim.bench.search import ROUNDS, Timed, best_milliseconds

_DIMENSION = 768
_SUBJECTS = 1000
_CLASSES = 20
_CHUNK = 10_000
_QUERIES = 8


def _draw(rng: np.random.Generator, subjects: Vectors, count: int) -> tuple[Vectors, NDArray[np.int64]]:
    """Unit vectors and their classes. As in a real model, half of each is common to all, and spreads vary."""
    chosen = rng.integers(len(subjects), size=count)
    rows = rng.standard_normal((count, _DIMENSION), np.float32)
    rows *= rng.uniform(0.6, 1, (count, 1)).astype(np.float32)
    rows += subjects[chosen]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), chosen % _CLASSES


def _probabilities(rng: np.random.Generator, classes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Those of an encoder that gives the true class about two thirds."""
    weights = rng.gamma(np.where(classes[:, None] == np.arange(_CLASSES), 2, 0.05))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def speed_table(quick: bool) -> Table:
    items, rng = _CHUNK if quick else 100 * _CHUNK, np.random.default_rng(0)
    sizes = np.arange(1, _DIMENSION + 1) ** -0.5
    subjects = (1 + 6 * sizes * rng.standard_normal((_SUBJECTS, _DIMENSION))).astype(np.float32)
    sample = _draw(rng, subjects, 1000)[0]
    quantizer, flat = Quantizer.fit(sample, "made-up", "image"), faiss.IndexFlatIP(_DIMENSION)
    say(f"Coding {items:,} vectors")
    coded, labelled = [], []
    for _ in range(items // _CHUNK):
        vectors, labels = _draw(rng, subjects, _CHUNK)
        flat.add(vectors)
        coded.append(quantizer.encode(vectors))
        labelled.append(labels)
    space = CodeSpace.build(_CLASSES, 64)
    class_codes = space.encode(_probabilities(rng, np.concatenate(labelled)))
    batch = ItemBatch("image", _CLASSES, range(items), class_codes, None, np.concatenate(coded))
    catalog = Catalog(space, {"": {"image": quantizer}})
    catalog.put("", batch)
    view, reference = catalog.view(), Reference.fit("made-up", {"image": sample}, ["image"])
    asked, asked_classes = _draw(rng, subjects, _QUERIES)
    # Half of the queries are about nothing in the collection, so that no item stands out.
    asked[::2] = _draw(rng, np.zeros_like(subjects), _QUERIES // 2)[0]
    by_content, by_both = [], []
    for vector, weights in zip(asked, space.weights(_probabilities(rng, asked_classes)), strict=True):
        content, rounded = reference.query(vector, "image"), ClassWeights.of(space, weights)
        by_content.append(Query(rounded, content=[content]))
        by_both.append(Query(rounded, content=[content.with_classes(rounded.scale[0])]))

    def searches(k: int) -> Timed:
        numbers = np.arange(_QUERIES)
        return {
            "faiss": (partial(flat.search, k=k), asked),
            "content": (lambda one: view.search(replace(by_content[one[0]], k=k)), numbers),
            "both": (lambda one: view.search(replace(by_both[one[0]], k=k)), numbers),
        }

    table = Table(
        f"One query at a time among {items:,} items of {_DIMENSION} dimensions, on one thread",
        ["match", "k", "faiss ms", "hashfed ms", "times the speed", "faiss bytes", "hashfed bytes"],
        note=f"Each time is the best of {ROUNDS} rounds, and bytes are for one detail code. faiss searches "
        "float vectors by content alone. hashfed's hits equalled those of scoring every code.",
    )
    with threadpool_limits(1):
        for query in (*by_content[:2], *by_both[:2]):
            _check(view, batch, quantizer, replace(query, k=100))
        for k in (10, 100):
            times = best_milliseconds(searches(k))
            peer = times.pop("faiss")
            for name, time in times.items():
                table.add(name, k, peer, time, peer / time, flat.code_size, quantizer.width)
    return table


def _check(view: CatalogView, batch: ItemBatch, quantizer: Quantizer, query: Query) -> None:
    scores = batch_scores(query, [0], batch, {"image": quantizer})[0]
    assert scores is not None
    if [match.score for match in view.search(query)[0]] != np.sort(scores[0])[: -query.k - 1 : -1].tolist():
        raise HashfedError("The scan missed a hit, so the timings are void. Report this.")
