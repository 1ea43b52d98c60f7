import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hashfed import HashfedError
from hashfed_sim.splits import split_rows

LABELS = np.eye(12, dtype=bool)[np.repeat(np.arange(12), 50)]


@given(st.sampled_from(["even", "dirichlet", "classes"]), st.integers(1, 6), st.integers(0, 99))
def test_every_row_goes_to_one_owner_even_with_several_labels_or_none(by, owners, seed):
    labels = np.random.default_rng(seed).random((200, 8)) < 0.2
    parts = split_rows(labels, owners, by, seed=seed)
    assert len(parts) == owners
    assert all(map(len, parts))
    assert sorted(np.concatenate(parts)) == list(range(200))
    assert all(map(np.array_equal, parts, split_rows(labels, owners, by, seed=seed)))


def held(by, **options):
    return np.array([LABELS[rows].sum(axis=0) for rows in split_rows(LABELS, 4, by, **options)])


def test_an_even_split_deals_every_class_evenly():
    assert set(held("even").ravel()) == {12, 13}
    assert set(held("even").sum(axis=1)) == {150}


def test_a_split_by_classes_leaves_no_class_in_common():
    assert ((held("classes") > 0).sum(axis=0) == 1).all()
    assert ((held("classes") > 0).sum(axis=1) == 3).all()


def test_a_smaller_alpha_gives_more_of_each_class_to_one_owner():
    assert held("dirichlet", alpha=0.1).max(axis=0).mean() > 35
    assert held("dirichlet", alpha=100).max(axis=0).mean() < 16


def test_a_hundred_owners_under_a_small_alpha_may_have_no_rows():
    sizes = list(map(len, split_rows(LABELS, 100, "dirichlet", alpha=0.05)))
    assert (len(sizes), min(sizes), sum(sizes)) == (100, 0, 600)


def test_a_split_by_sizes_leaves_the_classes_mixed():
    counts = held("sizes", alpha=0.5, min_rows=60)
    assert counts.sum(axis=1).max() > 2 * counts.sum(axis=1).min() >= 120 and counts.min() > 0


@pytest.mark.parametrize(
    ("owners", "by", "words"), [(13, "classes", "12 classes"), (40, "dirichlet", "fewer than 5 rows")]
)
def test_an_impossible_split_is_refused(owners, by, words):
    with pytest.raises(HashfedError, match=words):
        split_rows(LABELS, owners, by, alpha=0.001, min_rows=5)
