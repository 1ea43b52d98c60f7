from pathlib import Path

import numpy as np
import pytest

from hashfed import HashfedError, Index
from hashfed_sim.bench import search
from hashfed_sim.bench.options import BenchOptions
from hashfed_sim.bench.search_codes import random_codes


def test_the_quick_benchmark_times_every_part_beside_both_peers():
    speed, sizes, approximate = (
        table.records() for table in search.run(BenchOptions(Path("unused"), quick=True))
    )
    assert len(sizes) == len(search.PARTS) - 1
    assert len(speed) == 2 * len(sizes)
    assert all(row[name] > 0 for row in speed for name in ("faiss", "USearch", "Hamming", "weighted"))
    assert 0.66 < sizes[0]["encoder right"] < 0.74
    assert sizes[0]["distinct"] < sizes[-1]["distinct"] == 1
    recalls = [row["recall"] for row in approximate]
    assert recalls[0] == 1 and 0.3 < recalls[1] < recalls[4] and len(recalls) == 8


def test_the_benchmark_notices_a_missing_hit():
    workload = random_codes(500, 1)
    index = Index(workload.space)
    index.add(range(500), workload.codes)
    distances = np.sort(np.bitwise_count(workload.codes ^ workload.query_codes).sum(axis=1))[None, :100]
    for queries, check in (
        (workload.query_codes, lambda hits: search.check_hamming(hits, workload, distances, "numpy")),
        (workload.query_weights, lambda hits: search.check_weighted(hits, workload)),
    ):
        hits = index.search(queries, 100)
        check(hits)
        best = hits[0].ids[0]
        index.remove(best)
        with pytest.raises(HashfedError, match="hits differ"):
            check(index.search(queries, 100))
        index.add(best, workload.codes[best])
