"""The default encoder, on awkward data, with nothing set."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score

from blobs import accuracy, blobs
from hashfed import CodeSpace, Encoder, Training
from hashfed.learning import loader
from hashfed.learning.validation import assess, split

SPACE = CodeSpace.build(4)
SHORT = Training(epochs=4, width=32)


def test_a_hundred_rows_of_six_unscaled_columns_are_enough():
    def unscaled(seed):
        features, labels = blobs(100, columns=6, spread=0.5, seed=seed)
        return np.c_[features * [1e-6, 1, 1e9, 1, 1e3, 1] + [0, 1e12, 0, 0, 0, 0], np.ones(100)], labels

    encoder = Encoder(SPACE).fit(*unscaled(0))
    assert accuracy(encoder, *unscaled(1)) > 0.95
    assert not encoder.report.warnings


@pytest.mark.parametrize("rows", [1, 2, 8])
def test_too_few_rows_to_validate_still_train(rows):
    features, labels = blobs(rows)
    encoder = Encoder(SPACE).fit(features, labels)
    assert encoder.report.score is None
    assert accuracy(encoder, features, labels) == 1


def words(rows, columns, seed):
    """Twenty words a row, of which four belong to its class."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 4
    chosen = np.c_[
        rng.integers(10, size=(rows, 4)) + 10 * labels[:, None], rng.integers(columns, size=(rows, 16))
    ]
    return sparse.coo_array(
        (np.ones(chosen.size), (np.repeat(np.arange(rows), 20), chosen.ravel())), (rows, columns)
    ), labels


def test_twenty_thousand_sparse_columns_never_become_dense(monkeypatch):
    toarray = sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda m: pytest.fail("made dense") if 20_000 in m.shape else toarray(m)
    )
    encoder = Encoder(SPACE, training=SHORT).fit(*words(400, 20_000, 0))
    assert accuracy(encoder, *words(200, 20_000, 1)) > 0.9


def test_it_does_not_matter_whether_words_are_stored_sparse():
    counts, labels = words(200, 500, 0)
    encoders = [Encoder(SPACE, training=SHORT).fit(form, labels) for form in (counts, counts.toarray())]
    assert np.array_equal(encoders[0].encode(counts.toarray()), encoders[1].encode(counts))


@pytest.mark.parametrize("features", [blobs()[0], words(300, 500, 0)[0]], ids=["dense", "sparse"])
def test_streaming_changes_nothing(features, monkeypatch):
    resident = Encoder(SPACE, training=SHORT).fit(features, blobs()[1]).probabilities(features)
    monkeypatch.setattr(loader, "HOST_BYTES", 10_000)
    streamed = Encoder(SPACE, training=SHORT).fit(features, blobs()[1]).probabilities(features)
    assert np.allclose(streamed, resident, atol=1e-4)


@pytest.mark.slow
def test_a_memory_mapped_file_is_never_read_whole(tmp_path, monkeypatch):
    features, labels = blobs(80_000, columns=128)
    np.save(tmp_path / "rows.npy", features)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    monkeypatch.setattr(loader, "HOST_BYTES", 2**23)
    tracemalloc.start()
    encoder = Encoder(SPACE, training=Training(epochs=1, width=32)).fit(mapped, labels)
    codes, peak = encoder.encode(mapped), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 3
    assert np.mean(SPACE.decode(codes).argmax(axis=1) == labels) > 0.99


def test_probabilities_are_calibrated():
    encoder = Encoder(SPACE).fit(*blobs(1500, spread=4))
    features, labels = blobs(4000, spread=4, seed=1)
    probabilities = encoder.probabilities(features)
    sure, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    for part in np.array_split(np.argsort(sure), 4):
        assert sure[part].mean() == pytest.approx(right[part].mean(), abs=0.07)
    assert not encoder.report.warnings


def test_shuffled_labels_stop_early_with_a_warning():
    features, labels = blobs(400)
    report = Encoder(SPACE).fit(features, np.random.default_rng(0).permutation(labels)).report
    assert "near chance" in report.warnings[0]
    assert report.epochs < 30


def test_classes_that_an_owner_lacks_get_nothing_and_rare_ones_are_learned_and_named():
    space, (features, labels) = CodeSpace.build(list("abcdef")), blobs(400, spread=0.5)
    kept = (labels < 3) | (np.arange(400) < 12)
    encoder = Encoder(space).fit(features[kept], np.array(list("abdf"))[labels[kept]])
    probabilities = encoder.probabilities(features[~kept])
    assert not probabilities[:, [2, 4]].any()
    assert np.mean(probabilities.argmax(axis=1) == 5) > 0.8
    assert "well: f." in encoder.report.warnings[0]


def test_several_labels_each_get_their_own_probability():
    features = np.random.default_rng(0).normal(size=(900, 8))
    labels = features[:, :4] > 0
    encoder = Encoder(CodeSpace.build(4, labels_per_item=2), training=Training(epochs=10))
    probabilities = encoder.fit(features[:600], labels[:600]).probabilities(features[600:])
    assert np.mean((probabilities > 0.5) == labels[600:]) > 0.9
    assert "labels_per_item" in Encoder(SPACE, training=SHORT).fit(features, labels).report.warnings[-1]


def test_validation_takes_a_fifth_of_each_class_and_no_unlabelled_row():
    labels = np.eye(4, 3, dtype=bool)[np.repeat([0, 1, 2, 3], [50, 10, 4, 6])]
    train, validation = split(labels, 0)
    assert labels[validation].sum(axis=0).tolist() == [10, 2, 0]
    assert sorted([*train, *validation]) == list(range(64))


def test_the_score_is_average_precision_and_chance_is_its_mean_under_shuffling():
    rng, labels = np.random.default_rng(0), np.eye(2, dtype=bool)[[0] * 4 + [1] * 16]
    tied = rng.integers(5, size=(20, 2)) / 4
    assert assess(tied, labels, "ab").score == pytest.approx(average_precision_score(labels, tied))
    shuffled = [assess(rng.random((20, 2)), labels, "ab") for _ in range(2000)]
    assert np.mean([one.score for one in shuffled]) == pytest.approx(shuffled[0].chance, abs=0.006)
