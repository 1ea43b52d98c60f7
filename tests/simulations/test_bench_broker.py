from pathlib import Path

import pytest

from hashfed_sim.bench import broker
from hashfed_sim.bench.options import BenchOptions


@pytest.mark.slow
def test_every_part_runs_without_errors_and_every_query_is_audited():
    tables = broker.run(BenchOptions(Path(), quick=True))
    parts = {part: table.records() for part, table in zip(broker.PARTS, tables, strict=True)}
    assert {row.get("errors", 0) for rows in parts.values() for row in rows} == {0}
    assert parts["load"][0]["queries audited"] > 16
    assert (parts["restart"][0]["codes"], parts["owners"][0]["owners"]) == (8000, 3)
    assert [bool(row["seconds to fail over"]) for row in parts["brokers"]] == [False, False, True]
