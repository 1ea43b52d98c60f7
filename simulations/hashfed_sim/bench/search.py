"""`hashfed bench search`: hashfed's index beside faiss's and USearch's, on one thread."""

import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from time import process_time
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from hashfed.errors import HashfedError
from hashfed.search.index import Hits, Index
from hashfed.space.scoring import integer_queries, integer_scores
from hashfed.tables import Table
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.search_codes import BITS, CLASSES, Workload, random_codes, trained_codes

PARTS = ("trained", "multi-label", "random", "approximate", "trained-10m", "multi-label-10m")

_K = 100
_QUERIES = 256
_BATCH = 64
ROUNDS = 3
# A flat scan takes as long for any query, so a peer is given only as many as scan this many codes.
_FAISS_CODES = 320_000_000
_USEARCH_CODES = 20_000_000
_WEIGHTED_CHECKS = 4
_APPROXIMATE = ("BIVF{lists}", "nprobe", (1, 4, 16, 64)), ("BHNSW16", "efSearch", (32, 128, 512))

Search = Callable[[NDArray[Any]], object]
Timed = dict[str, tuple[Search, NDArray[Any]]]
"""Searches by name, each with its queries."""


def run(options: BenchOptions) -> list[Table]:
    speed = Table(
        f"Exact search of {BITS}-bit codes, k = {_K}: milliseconds a query, on one thread",
        ["codes", "items", "calls", "faiss", "USearch", "Hamming", "weighted", "Hamming ×", "weighted ×"],
        note=f"× is faiss.IndexBinaryFlat's time over hashfed's. A batch has up to {_BATCH} queries. "
        f"Each figure is the best of {ROUNDS} rounds. The peers answer Hamming queries with row numbers, "
        "and hashfed with string ids. Its Hamming distances equalled theirs, and its weighted scores "
        "those of a full scan.",
    )
    sizes = Table(
        f"The codes, of {CLASSES} classes, and their index",
        ["codes", "items", "encoder right", "distinct", "build seconds", "bytes an item"],
        note="Bytes include the ids, and are traced for the smaller size only.",
    )
    small, large = (5_000, 20_000) if options.quick else (1_000_000, 10_000_000)
    queries = 8 if options.quick else _QUERIES
    for kind in ("trained", "multi-label", "random"):
        parts = {kind: small, f"{kind}-10m": large}
        counts = [count for part, count in parts.items() if part in PARTS and options.wants(part)]
        if not counts:
            continue
        say(f"Making {counts[-1]:,} {kind} codes")
        if kind == "random":
            workload = random_codes(counts[-1], queries)
        else:
            workload = trained_codes(counts[-1], queries, multi_label=kind == "multi-label")
        for count in counts:
            say(f"Searching {count:,} of them")
            # One limit for the BLAS and OpenMP pools of numpy and faiss alike.
            with threadpool_limits(1):
                _measure(kind, replace(workload, codes=workload.codes[:count]), count == small, speed, sizes)
    if not options.wants("approximate"):
        return [speed, sizes]
    say(f"Building faiss's approximate indexes of {small:,} trained codes")
    return [*(table for table in (speed, sizes) if table.rows), _approximate(trained_codes(small, queries))]


def _approximate(workload: Workload) -> Table:
    table = Table(
        f"Approximate search of {len(workload.codes):,} trained codes: Hamming, k = {_K}, one thread",
        ["index", "setting", "build seconds", "milliseconds a query", "recall"],
        note="Recall is the share of the hits that are no further than the true k-th hit, so any order of "
        "ties counts as right. Queries come one at a time. Building is timed in CPU seconds.",
    )
    codes, asked = workload.codes, workload.query_codes
    started = process_time()
    index = _built(workload, list(map(str, range(len(codes)))))
    seconds = process_time() - started
    flat = faiss.IndexBinaryFlat(BITS)
    flat.add(codes)
    furthest = flat.search(asked, _K)[0][:, -1:]

    def add(name: str, setting: str, seconds: float, search: Search, rows: NDArray[np.int64]) -> None:
        near = np.bitwise_count(codes[rows] ^ asked[:, None]).sum(axis=2) <= furthest
        with threadpool_limits(1):
            milliseconds = best_milliseconds({name: (search, asked)})[name]
        table.add(name, setting, seconds, milliseconds, float(np.mean(near & (rows >= 0))))

    found = np.array([_rows(hits) for hits in index.search(asked, _K)])
    add("hashfed", "exact", seconds, partial(index.search, k=_K), found)
    for name, setting, values in _APPROXIMATE:
        started = process_time()
        peer = faiss.index_binary_factory(BITS, name.format(lists=round(len(codes) ** 0.5)))
        peer.train(codes[:100_000])
        peer.add(codes)
        seconds = process_time() - started
        for value in values:
            setattr(getattr(peer, "hnsw", peer), setting, value)
            search = partial(peer.search, k=_K)
            add(f"faiss {type(peer).__name__}", f"{setting} {value}", seconds, search, search(asked)[1])
    return table


def _measure(kind: str, workload: Workload, trace: bool, speed: Table, sizes: Table) -> None:
    codes, asked = workload.codes, workload.query_codes
    ids = list(map(str, range(len(codes))))
    ordered = np.sort(codes.view(np.uint64)[:, 0])
    distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
    item_bytes = _item_bytes(workload, ids) if trace else None
    started = process_time()
    index = _built(workload, ids)
    sizes.add(
        kind, len(codes), workload.accuracy, distinct / len(codes), process_time() - started, item_bytes
    )

    flat = faiss.IndexBinaryFlat(BITS)
    flat.add(codes)
    for_faiss = asked[: min(_BATCH, _FAISS_CODES // len(codes))]
    for_usearch = asked[: _USEARCH_CODES // len(codes)]
    check_hamming(index.search(for_faiss, _K), workload, flat.search(for_faiss, _K)[0], "faiss")
    check_weighted(index.search(workload.query_weights[:_WEIGHTED_CHECKS], _K), workload)
    searches: Timed = {
        "faiss": (lambda rows: flat.search(rows, _K), for_faiss),
        "Hamming": (lambda rows: index.search(rows, _K), asked),
        "weighted": (lambda rows: index.search(rows, _K), workload.query_weights),
    }
    if find_spec("usearch"):
        from usearch.index import MetricKind, search

        def usearch(rows: NDArray[np.uint8]) -> Any:
            return search(codes, rows, _K, MetricKind.Hamming, exact=True, threads=1)

        check_hamming(index.search(for_usearch, _K), workload, usearch(for_usearch).distances, "USearch")
        searches["USearch"] = usearch, for_usearch
    else:
        say("USearch is left out. To compare with it, install hashfed[bench].")

    for calls, batch in (("single", 1), ("batch", _BATCH)):
        best = best_milliseconds(searches, batch)
        peers, ours = (best["faiss"], best.get("USearch")), (best["Hamming"], best["weighted"])
        speed.add(kind, len(codes), calls, *peers, *ours, *(best["faiss"] / time for time in ours))


def _built(workload: Workload, ids: Sequence[str]) -> Index:
    index = Index(workload.space)
    index.add(ids, workload.codes)
    index.search(workload.query_codes[:1])
    return index


def _item_bytes(workload: Workload, ids: Sequence[str]) -> float:
    tracemalloc.start()
    index = _built(workload, ids)
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return traced / len(index)


def best_milliseconds(searches: Timed, batch: int = 1) -> dict[str, float]:
    """For a query of each. Taking turns spreads any drift in the machine's speed over all of them."""
    best = dict.fromkeys(searches, np.inf)
    for _, (name, (search, queries)) in product(range(ROUNDS), searches.items()):
        started = process_time()
        for first in range(0, len(queries), batch):
            search(queries[first : first + batch])
        best[name] = min(best[name], (process_time() - started) * 1000 / len(queries))
    return best


def check_hamming(hits: Sequence[Hits], workload: Workload, distances: NDArray[Any], peer: str) -> None:
    """Ties may fall differently, so compare how far the hits' codes are from the query."""
    for found, query, expected in zip(hits, workload.query_codes, distances, strict=False):
        apart = np.bitwise_count(workload.codes[_rows(found)] ^ query).sum(axis=1)
        _agree(found, apart, expected, peer)


def check_weighted(hits: Sequence[Hits], workload: Workload) -> None:
    weights = integer_queries(workload.query_weights[: len(hits)], BITS).weights
    for found, scores in zip(hits, integer_scores(weights, workload.codes), strict=True):
        _agree(found, scores[_rows(found)], np.sort(np.partition(scores, -_K)[-_K:])[::-1], "a full scan")


def _rows(found: Hits) -> list[int]:
    return list(map(int, found.ids))


def _agree(found: Hits, values: NDArray[Any], expected: NDArray[Any], peer: str) -> None:
    if len(set(found.ids)) != _K or not np.array_equal(values, expected):
        raise HashfedError(
            f"hashfed's hits differ from those of {peer}, so the timings are void. Report this."
        )
