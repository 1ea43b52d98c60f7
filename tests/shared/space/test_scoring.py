import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hashfed import HashfedError
from hashfed.space.scoring import integer_queries, integer_scores, pack, unpack

CODES = arrays(np.uint8, (5, 2))


@given(CODES)
def test_codes_score_one_minus_twice_their_relative_distance(codes):
    assert np.array_equal(pack(unpack(codes)), codes)
    queries = integer_queries(codes, 16)
    distance = np.bitwise_count(codes[:, None] ^ codes).sum(axis=2)
    assert queries.hamming
    assert np.array_equal(integer_scores(queries.weights, codes) * queries.scale[:, None], 1 - distance / 8)


@given(arrays(np.float32, (3, 16), elements=st.floats(-(2.0**100), 2.0**100, width=32)), CODES)
def test_rounded_scores_are_close_to_the_real_ones_at_any_size(weights, codes):
    queries = integer_queries(weights, 16)
    shown = integer_scores(queries.weights, codes) * queries.scale[:, None]
    error = np.abs(shown - weights.astype(float) @ unpack(codes).T / 16)
    assert (error <= np.abs(weights).max(axis=1, keepdims=True).astype(float) / 2**14).all()


def test_scores_are_exact_for_the_longest_codes_and_largest_weights():
    rng = np.random.default_rng(0)
    codes = np.packbits(rng.random((1200, 1024)) < 0.99, axis=1)
    weights = integer_queries(rng.uniform(0.99, 1, (4, 1024)), 1024).weights
    assert np.array_equal(integer_scores(weights, codes), weights.astype(int) @ unpack(codes).astype(int).T)


@pytest.mark.parametrize(
    ("queries", "message"),
    [(np.ones((1, 8)), "8 columns"), (np.ones((1, 3), np.uint8), "rows of 2"), ([np.nan] * 16, "NaN")],
)
def test_queries_of_the_wrong_kind_are_refused(queries, message):
    with pytest.raises(HashfedError, match=message):
        integer_queries(queries, 16)
