import tracemalloc
from itertools import permutations

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from hashfed import HashfedError, evaluate
from hashfed.metrics import LEFT_OUT, evaluate_scores, pair_recalls


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=6), st.integers(1, 7))
def test_ties_count_as_the_mean_over_every_order(items, k):
    scores, relevant = map(np.array, zip(*items, strict=True))
    got = evaluate_scores(lambda _: scores[None], ["a"], np.where(relevant, "a", "b"), k=k)
    orders = np.array(list(permutations(range(len(items)))))
    hits, total, k = relevant[orders], max(relevant.sum(), 1), min(k, len(items))
    precision = hits.cumsum(axis=1) / np.arange(1, len(items) + 1)
    assert got.chance == pytest.approx((precision * hits).sum(axis=1).mean() / total)
    ranked = (np.diff(scores[orders]) <= 0).all(axis=1)
    hits, precision = hits[ranked], precision[ranked]
    assert got.map == pytest.approx((precision * hits).sum(axis=1).mean() / total)
    assert got.map_at_k == pytest.approx((precision * hits)[:, :k].sum(axis=1).mean() / min(total, k))
    for divisor, count in {"relevant": total, "found": hits[:, :k].sum(axis=1).clip(1)}.items():
        other = evaluate_scores(
            lambda _: scores[None], ["a"], np.where(relevant, "a", "b"), k=k, divisor=divisor
        )
        assert other.map_at_k == pytest.approx(((precision * hits)[:, :k].sum(axis=1) / count).mean())
    assert got.precision_at_k == pytest.approx(precision[:, k - 1].mean())
    assert got.precision == pytest.approx(precision.mean(axis=0)[got.ranks - 1])
    assert got.recall == pytest.approx(hits.cumsum(axis=1).mean(axis=0)[got.ranks - 1] / total)


def test_without_ties_the_figures_are_trec_evals():
    rng = np.random.default_rng(0)
    scores = rng.permutation(20 * 300).reshape(20, 300)
    asked, held = np.eye(6, dtype=bool)[rng.integers(6, size=20)], rng.random((300, 6)) < 0.1
    relevant = asked @ held.T
    truth, run = (
        {str(q): {str(i): kind(value) for i, value in enumerate(row)} for q, row in enumerate(table)}
        for table, kind in ((relevant, int), (scores, float))
    )
    trec = pytrec_eval.RelevanceEvaluator(truth, {"map", "map_cut.10", "P.10"}).evaluate(run)
    ap, cut, precision = (np.array([trec[q][name] for q in run]) for name in ("map", "map_cut_10", "P_10"))
    got = evaluate_scores(lambda rows: scores[rows], asked, held, k=10)
    assert got.average_precisions == pytest.approx(ap)
    assert got.precision_at_k == pytest.approx(precision.mean())
    assert got.map_at_k == pytest.approx(np.mean(cut * relevant.sum(axis=1) / 10))
    got = evaluate_scores(lambda rows: scores[rows], asked, held, k=10, divisor="relevant")
    assert got.map_at_k == pytest.approx(cut.mean())


def test_a_file_sorted_by_class_gains_nothing():
    same = np.zeros((32, 1), np.uint8)
    for labels in ([1] * 16 + [2] * 16, [2] * 16 + [1] * 16):
        assert evaluate(same[:1], same, [1], labels).map == pytest.approx(0.549, abs=5e-4)


def test_a_query_with_nothing_relevant_counts_as_zero_and_is_reported():
    codes = np.array([[0], [255], [15]], np.uint8)
    got = evaluate(codes, codes, ["cat", "owl", None], ["Cat;dog", "dog", None])
    assert (got.average_precisions.tolist(), got.without_relevant) == ([1, 0, 0], 2)
    assert got.map == pytest.approx(1 / 3)
    assert evaluate(codes, codes, [None] * 3, [None] * 3).without_relevant == 3


@pytest.mark.parametrize("bits", [12, 16])
def test_codes_made_elsewhere_score_alike_in_every_form(bits):
    rng = np.random.default_rng(0)
    ones, labels = rng.random((60, bits)) < 0.5, rng.integers(3, size=60)
    signs, weights = ones * 2 - 1, rng.integers(-9, 9, (60, bits)) / 4
    expected = evaluate_scores(lambda rows: signs[rows] @ signs.T, labels, labels).map
    weighted = evaluate_scores(lambda rows: weights[rows] @ signs.T, labels, labels).map
    for codes in (ones, ones * 1.0, ones.astype(np.uint8), signs, signs.tolist()):
        assert evaluate(codes, codes, labels, np.eye(3)[labels]).map == pytest.approx(expected)
        assert evaluate(weights, codes, labels, labels).map == pytest.approx(weighted)
    packed = np.packbits(ones, axis=1)
    assert evaluate(packed, packed, labels, labels).map == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_labels": [1, 2, 3]}, "item_labels has 3 rows for 2"),
        ({"items": np.full((2, 8), 0.5)}, "take signs"),
        ({"queries": np.ones((2, 16))}, "16 columns"),
        ({"query_labels": np.eye(2), "item_labels": np.eye(2, 3)}, "query_labels has 2 columns"),
        ({"items": np.zeros((0, 1), np.uint8), "item_labels": []}, "0 items"),
        ({"k": 0}, "k is 0"),
    ],
)
def test_mismatched_input_is_refused(change, message):
    codes = np.array([[3], [7]], np.uint8)
    good = {"queries": codes, "items": codes, "query_labels": [1, 2], "item_labels": [1, 2]}
    with pytest.raises(HashfedError, match=message):
        evaluate(**good | change)


@pytest.mark.slow
def test_the_papers_largest_evaluation_stays_far_under_a_gigabyte():
    rng = np.random.default_rng(0)
    codes, labels = rng.integers(256, size=(188_321, 8), dtype=np.uint8), rng.random((188_321, 21)) < 0.1
    tracemalloc.start()
    got = evaluate(codes[:2100], codes, labels[-2100:], labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert got.map == pytest.approx(got.chance, abs=1e-3)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=5), st.integers(0, 2))
def test_recall_of_pairs_is_the_mean_over_every_order_of_ties(others, own):
    scores, is_pair = map(np.array, zip((own, True), *others, strict=True))
    orders = np.array(list(permutations(range(len(scores)))))
    ranked = orders[(np.diff(scores[orders]) <= 0).all(axis=1)]
    found = pair_recalls(lambda _: scores[None], [np.flatnonzero(is_pair)], len(scores), (1, 3, 10))
    for figures, possible in zip(found, (ranked, orders), strict=True):
        assert figures == pytest.approx([is_pair[possible[:, :cut]].any(axis=1).mean() for cut in (1, 3, 10)])


def test_an_item_that_is_left_out_is_relevant_but_never_found():
    scores = np.array([[5, 3, LEFT_OUT]])
    assert evaluate_scores(lambda _: scores, ["a"], ["b", "a", "a"]).map == 1 / 2 / 2
    assert pair_recalls(lambda _: scores, [np.array([2])], 3, (10,))[0] == [0]
