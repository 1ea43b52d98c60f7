from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from blobs import accuracy, blobs
from hashfed import CodeSpace, Encoder, HashfedError, Training, evaluate
from hashfed.learning import checkpoint
from hashfed.learning.report import TrainingReport

SPACE = CodeSpace.build(4, bits=32)
SHORT = Training(epochs=4, width=32)
X, Y = blobs()


@pytest.fixture(scope="module")
def encoder():
    return Encoder(SPACE).fit(X, Y)


def test_owners_with_unpaired_rows_find_each_other(encoder):
    other = Encoder(SPACE, training=SHORT, seed=1).fit(*blobs(200, columns=30, seed=1))
    (queries, asked), (items, held) = blobs(40, seed=2), blobs(80, columns=30, seed=3)
    codes = other.encode(items)
    assert (codes.dtype, codes.shape) == (np.uint8, (80, 4))
    assert evaluate(encoder.query(queries), codes, np.eye(4)[asked], np.eye(4)[held]).map > 0.95


def test_the_seed_alone_decides_the_result_and_the_callers_generator_is_untouched():
    before = torch.get_rng_state()
    first, other = (Encoder(SPACE, training=SHORT, seed=s).fit(X, Y).probabilities(X) for s in (0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(3)
    with torch.no_grad():
        assert np.array_equal(Encoder(SPACE, training=SHORT).fit(X, Y).probabilities(X), first)
    assert not np.array_equal(first, other)


def test_a_row_does_not_depend_on_its_batch(encoder):
    alone = np.vstack([encoder.probabilities(X[row : row + 1]) for row in range(20)])
    assert np.allclose(alone, encoder.probabilities(X)[:20], atol=1e-5)
    assert encoder.encode(X[:0]).shape == (0, 4)


@pytest.mark.parametrize("recipe", ["fast", "paper", "softmax"])
def test_a_saved_encoder_gives_the_same_codes(recipe, tmp_path):
    saved = Encoder(SPACE, recipe=recipe, training=SHORT).fit({"image": X}, Y)
    saved.save(tmp_path / "encoder")
    loaded = Encoder.load(tmp_path / "encoder")
    assert np.array_equal(loaded.encode(X), saved.encode(X))
    assert (loaded.space, loaded.report, loaded.widths) == (SPACE, saved.report, {"image": (12,)})


def test_unlabelled_placeholders_are_left_out_and_counted():
    labels = [None if row % 3 == 0 else int(label) for row, label in enumerate(Y)]
    kept = np.arange(len(Y)) % 3 > 0
    mixed = Encoder(SPACE, training=SHORT).fit(np.where(kept[:, None], X, 1e6), labels)
    assert (mixed.report.rows, mixed.report.unlabelled) == (200, 100)
    assert "100 unlabelled left out" in mixed.report.lines()[0]
    assert accuracy(mixed, X, Y) > 0.9
    assert TrainingReport.from_dict(mixed.report.as_dict()) == mixed.report


def test_modalities_answer_alone_or_together_and_may_be_missing():
    text = blobs(columns=20, seed=1)[0]
    text[:30] = np.nan
    both = Encoder(SPACE, training=SHORT, model="mhn").fit({"image": [X[:, :5], X[:, 5:]], "text": text}, Y)
    image = both.probabilities({"image": [X[:, :5], X[:, 5:]]})
    together = both.probabilities({"image": [X[:, :5], X[:, 5:]], "text": text})
    assert np.allclose(together[:30], image[:30])
    assert np.allclose(together[30:], (image[30:] + both.probabilities({"text": text[30:]})) / 2)
    with pytest.raises(HashfedError, match="trained on 'image', 'text'"):
        both.encode(X)


class Killed(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "killed_at"), [("fast", 0.04), ("fast", 0.75), ("paper", 0.5)])
def test_a_killed_fit_resumes_to_the_same_result(recipe, killed_at, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda self: True)
    training = Training(width=32, epochs=6 if recipe == "paper" else None)
    whole, resumed, path = [], [], tmp_path / "checkpoint"

    def fit(progress, path=None):
        encoder = Encoder(SPACE, recipe=recipe, training=training)
        return encoder.fit(*blobs(spread=4), progress=progress, checkpoint=path)

    def kill(done):
        if done > killed_at:
            raise Killed

    expected = fit(whole.append)
    with pytest.raises(Killed):
        fit(kill, path)
    assert np.array_equal(fit(resumed.append, path).probabilities(X), expected.probabilities(X))
    assert resumed[0] > killed_at
    assert whole == sorted(whole) and whole[-1] == 1
    assert not path.exists()


def test_a_checkpoint_of_other_data_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda self: True)
    monkeypatch.setattr(checkpoint.Checkpoint, "discard", lambda self: None)
    Encoder(SPACE, training=SHORT).fit(-X, Y, checkpoint=tmp_path / "checkpoint")
    encoder = Encoder(SPACE, training=SHORT).fit(X, Y, checkpoint=tmp_path / "checkpoint")
    assert np.array_equal(encoder.encode(X), Encoder(SPACE, training=SHORT).fit(X, Y).encode(X))


def spoiled(value):
    features = X.copy()
    features[7, 3] = value
    return features


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (X, Y[:-1], "labels has 299 rows but features has 300"),
        ([X, X[:-1]], Y, r"features\[1\] has 299 rows but features\[0\] has 300"),
        (spoiled(np.nan), Y, "NaN at row 7, column 3"),
        (sparse.csr_array(spoiled(np.nan)), Y, "NaN at row 7, column 3"),
        ({"image": spoiled(np.inf)}, Y, r"features\['image'\] has inf at row 7"),
        (np.full((300, 2), np.nan), Y, "row 0 .* only NaN"),
        (X[0], Y, "one row an item"),
        (X.astype(str), Y, "real numbers"),
        ([[1, 2], [3]], [0, 1], "equal length"),
        (X, [None] * 300, "no row has a label"),
    ],
)
def test_bad_training_input_is_named(features, labels, message):
    with pytest.raises(HashfedError, match=message):
        Encoder(SPACE).fit(features, labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trained: trained.encode(X[:, :5]), "5 columns, but the encoder was trained on 12"),
        (lambda trained: trained.query([X, X]), "2 views, but the encoder was trained on 1"),
        (lambda _: Encoder(SPACE).encode(X), "not trained"),
        (lambda _: Encoder(SPACE, recipe="fsat"), "Did you mean 'fast'"),
        (lambda _: Encoder(SPACE, device="gpu"), "Use auto, cpu, cuda"),
        (lambda _: Encoder(SPACE, device="cuda:99"), "finds . GPUs"),
        (lambda _: Encoder(SPACE, seed=-1), "seed is -1"),
        (lambda _: Training(epochs=0), "training.epochs is 0"),
        (lambda _: Training(beta=2), "training.beta is 2"),
        (lambda _: Encoder.load(__file__), "not a hashfed encoder"),
    ],
)
def test_misuse_is_named(encoder, call, message):
    with pytest.raises(HashfedError, match=message):
        call(encoder)


def test_encoding_many_rows_at_once_in_two_threads_leaves_the_callers_thread_pools_as_they_were(encoder):
    rows = np.tile(X, (10_000 // len(X) + 1, 1))
    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = [found["num_threads"] for found in threadpool_info()]
        first, second = pool.map(encoder.encode, [rows, rows])
        assert [found["num_threads"] for found in threadpool_info()] == before
    assert np.array_equal(first, second)
