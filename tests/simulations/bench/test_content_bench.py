from pathlib import Path

import numpy as np
import pytest

from hashfed import HashfedError
from hashfed.search.plan import ScanPlan
from hashfed_sim.bench import content
from hashfed_sim.bench.content_data import recall
from hashfed_sim.bench.options import BenchOptions


def records(data, *parts, quick=False):
    return [table.records() for table in content.run(BenchOptions(data, quick, parts))]


def test_detail_codes_keep_their_accuracy_on_pascal(public_data):
    (_, _, two_bits, _), (floats, *askers) = records(public_data, "recall", "mixed")
    assert two_bits["bytes"] <= 200
    assert min(two_bits["text→image fraction"], two_bits["image→text fraction"]) >= 0.95
    assert floats["R@10 pictures"] == 0
    for asker in askers[:2]:
        assert asker["R@10 pictures"] >= 0.9 and asker["R@10 texts"] >= 0.6
        assert asker["no picture: captions"] <= 0.05 and asker["nothing: absent"] >= 0.8


def test_the_quick_benchmark_measures_classes_owners_and_disclosure(public_data):
    both, owners, reveals = records(public_data, "both", "owners", "reveals", quick=True)
    assert both[3]["text→image MAP"] > both[2]["text→image MAP"]
    assert min(row["R@1"] for row in owners) > 0.9 * owners[0]["R@1"]
    assert reveals[2]["own caption"] > 3 * reveals[1]["own caption"]


def test_the_speed_part_needs_no_data_and_notices_a_missed_hit(monkeypatch):
    (rows,) = records(Path("unused"), "speed", quick=True)
    assert all(row["hashfed ms"] > 0 and row["hashfed bytes"] < row["faiss bytes"] / 6 for row in rows)
    best = ScanPlan.best_of_details
    monkeypatch.setattr(ScanPlan, "best_of_details", lambda *arguments: best(*arguments)[1:])
    with pytest.raises(HashfedError, match="missed a hit"):
        records(Path("unused"), "speed", quick=True)


def test_recall_counts_tied_items_at_their_expected_value():
    assert recall(np.array([[1, 1, 1, 1, 2]]), 3) == 0.5
