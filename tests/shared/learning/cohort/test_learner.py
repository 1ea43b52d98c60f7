import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hashfed import CodeSpace, Encoder, Training
from hashfed.learning.cohort import descent, statistics
from hashfed.learning.cohort.fitting import MemberSettings
from hashfed.learning.cohort.learner import TooLargeError, learn
from hashfed.learning.cohort.sums import Summation
from hashfed_sim.bench.cohort_members import together

ROWS = 240
SINGLE, MULTI = CodeSpace.build(6, 32), CodeSpace.build(6, 32, labels_per_item=2)


def planted(multi_label=False, noise=1.0):
    rng = np.random.default_rng(0)
    labels = np.eye(6, dtype=bool)[np.arange(ROWS) % 6]
    labels |= multi_label & (rng.random(labels.shape) < 0.2)
    return labels @ rng.normal(size=(6, 9)) * 2 + noise * rng.normal(size=(ROWS, 9)), labels


def members(views, labels, holder, space=SINGLE, most_bytes=np.inf, **changes):
    """`views` are of one modality, or a dict of several; `holder` says who has each row."""
    count, options = max(3, int(holder.max()) + 1), {"rounds": 40, "width": 24, "seed": 0} | changes
    named = views if isinstance(views, dict) else {"image": views}
    return [
        learn(
            {name: [view[holder == number] for view in own] for name, own in named.items()},
            labels[holder == number],
            MemberSettings(space=space, sums=Summation(number, count), device=torch.device("cpu"), **options),
            most_bytes,
        )
        for number in range(count)
    ]


def encoders(*arguments, **options):
    return [learned.encoder("c", []) for learned in together(members(*arguments, **options))[0]]


def by_class():
    return np.arange(ROWS) % 6 // 2


def accuracy(encoder, features, labels):
    return np.mean(encoder.probabilities(features).argmax(axis=1) == labels.argmax(axis=1))


@pytest.mark.slow
@settings(max_examples=10)
@given(st.booleans(), st.integers(3, 6), st.sampled_from([0.05, 1, 100]), st.integers(0, 999))
def test_the_encoder_does_not_depend_on_how_rows_and_classes_are_divided(multi_label, count, alpha, seed):
    (features, labels), rng = planted(multi_label, noise=2), np.random.default_rng(seed)
    contributions, order = rng.dirichlet(np.full(count, alpha), 6), rng.permutation(ROWS)
    holder = np.array([rng.choice(count, p=contributions[row % 6]) for row in order])
    options = {"space": MULTI if multi_label else SINGLE, "dropout": 0, "rounds": 24}
    divided = encoders([features[order]], labels[order], holder, **options)[-1]
    pooled = encoders([features], labels, np.zeros(ROWS, int), **options)[0]
    assert divided.probabilities(features) == pytest.approx(pooled.probabilities(features), abs=2e-3)
    assert (
        pooled.probabilities(features)[labels].mean() > pooled.probabilities(features)[~labels].mean() + 0.2
    )


def test_a_member_learns_classes_that_it_never_saw_and_is_compared_with_itself(tmp_path):
    features, labels = planted()
    learned = together(members([features], labels, by_class()))[0][0]
    own_score = learned.score_alone(lambda: Encoder(SINGLE, training=Training(epochs=5)))
    learned.encoder("scans", ["a", "b", "c"], own_score).save(tmp_path / "encoder")
    encoder = Encoder.load(tmp_path / "encoder")
    assert accuracy(encoder, features, labels) > 0.95
    assert min(own_score, encoder.report.score) > 0.9
    assert "learned 6 classes from 240 rows; this owner alone has 2" in " ".join(encoder.report.lines())


def test_members_whose_machines_round_differently_end_with_the_same_bits(monkeypatch):
    rng, eigh, gradient = np.random.default_rng(0), np.linalg.eigh, descent.FlatNetwork.gradient
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: eigh(matrix * (1 + 1e-5 * rng.random())))
    monkeypatch.setattr(
        descent.FlatNetwork, "gradient", lambda *given: gradient(*given) * (1 + 1e-5 * rng.random())
    )
    features, labels = planted()
    first, *others = (e.probabilities(features) for e in encoders([features], labels, by_class()))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(("scale", "shift"), [(1e30, 0), (1e-20, 0), (1, -1.7e9)])
def test_unscaled_features_neither_overflow_nor_vanish(scale, shift):
    features, labels = planted()
    features = np.column_stack([features * scale + shift, np.full(ROWS, 0.1 * scale)])
    assert accuracy(encoders([features], labels, by_class())[0], features, labels) > 0.95


def test_a_wide_sparse_view_sends_only_its_commonest_columns(monkeypatch):
    monkeypatch.setattr(statistics, "MOST_SPARSE_COLUMNS", 30)
    _, labels = planted()
    rare = sparse.random_array((ROWS, 5000), density=0.002, rng=0)
    features = sparse.hstack([rare, sparse.csr_array(labels.astype(float))], format="csr")
    learned, cost = together(members([features], labels, by_class()))
    assert accuracy(learned[1].encoder("c", []), features, labels) > 0.95
    assert cost.bytes_sent < 500_000 < 5000 * 24 * 4 * 2


def test_several_modalities_and_views_with_missing_rows_and_unlabelled_ones():
    features, labels = planted(noise=0.3)
    gappy, known = features[:, :4].copy(), labels.copy()
    gappy[::7], known[::11] = np.nan, False
    views = {"text": [features[:, ::2]], "image": [gappy, features[:, 4:]]}
    encoder = encoders(views, known, by_class())[2]
    assert encoder.widths == {"image": (4, 5), "text": (5,)}
    assert all(accuracy(encoder, {name: own}, labels) > 0.9 for name, own in views.items())


def test_too_few_rows_to_validate_still_train():
    features, labels = planted(noise=0.1)
    learned = together(members([features[:12]], labels[:12], by_class()[:12]))[0][0]
    encoder = learned.encoder("c", [], learned.score_alone(lambda: Encoder(SINGLE)))
    assert accuracy(encoder, features, labels) == 1
    assert "too few validation rows" in encoder.report.lines()[-1]


def test_a_budget_that_is_too_small_is_refused_with_the_size_needed():
    features, labels = planted()
    with pytest.raises(TooLargeError, match=r"0\.2 MB, but cohort.max_megabytes is 0\.1"):
        together(members([features], labels, by_class(), most_bytes=100_000))
