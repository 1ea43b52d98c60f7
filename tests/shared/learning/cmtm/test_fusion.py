"""CMTM as an `Encoder` trains it, with both recipes."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse

from hashfed import CodeSpace, Encoder, HashfedError, Training, evaluate
from hashfed.learning import checkpoint
from hashfed.learning.cmtm import paper
from hashfed_sim.bench.fusion import planted

pytestmark = pytest.mark.slow

SPACE = CodeSpace.build(4, bits=32)
SHORT = {"fast": Training(epochs=8, width=32), "paper": Training(epochs=4)}
both_recipes = pytest.mark.parametrize("recipe", ["fast", "paper"])


def rows(count, seed):
    """Each modality has one view for each bit of the class. Images also have a useless view."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 4

    def view(bit, width):
        return generator.normal(size=(count, width)) + 2 * bit[:, None]

    low, high = labels % 2, labels // 2
    return {
        "image": [view(low, 5), view(high, 6), view(0 * low, 3)],
        "text": [view(high, 4), view(low, 7)],
    }, labels


def fit(recipe, features, labels, space=SPACE, device="cpu", **options):
    return Encoder(space, recipe=recipe, training=SHORT[recipe], device=device).fit(
        features, labels, **options
    )


@cache
def trained(recipe):
    return fit(recipe, *rows(300, 0))


def accuracy(encoder, features, labels):
    return np.mean(encoder.probabilities(features).argmax(axis=1) == labels)


def words(labels, seed):
    """A bag of words in which each class favours its own quarter of the vocabulary."""
    own = np.arange(400) % 4 == labels[:, None]
    return sparse.csr_array(np.random.default_rng(seed).random(own.shape) < 0.005 + 0.15 * own, dtype=float)


@pytest.mark.parametrize(
    ("recipe", "rank", "low", "high"),
    [("paper", None, 0.9, 1), ("fast", None, 0.9, 1), ("paper", 0, 0.4, 0.6)],
)
def test_a_product_of_two_views_is_learned_where_the_linear_term_is_at_chance(recipe, rank, low, high):
    data = planted(1500, 4)
    training = Training(rank=rank, width=64, epochs=20)
    encoder = Encoder(CodeSpace.build(2), recipe=recipe, training=training)
    encoder.fit([data.train("a"), data.train("b")], data.train_labels)
    assert low < accuracy(encoder, [data.test("a"), data.test("b")], data.test_labels.argmax(axis=1)) <= high


@both_recipes
def test_an_owner_searches_its_own_collection_across_modalities(recipe):
    encoder, (features, labels) = trained(recipe), rows(200, 1)
    image, text = {"image": features["image"]}, {"text": features["text"]}
    for queries, items in (image, text), (text, image), (features, text), (image, features):
        assert evaluate(encoder.query(queries), encoder.encode(items), labels, labels).map > 0.9


@both_recipes
def test_a_fused_owner_and_an_mhn_owner_find_each_other(recipe):
    fused, (features, labels) = trained(recipe), rows(200, 1)
    plain = Encoder(SPACE, training=SHORT["fast"]).fit(words(labels, 0), labels)
    assert (fused.report.model, plain.report.model) == ("cmtm", "mhn")
    assert evaluate(fused.query(features), plain.encode(words(labels, 1)), labels, labels).map > 0.9
    assert evaluate(plain.query(words(labels, 1)), fused.encode(features), labels, labels).map > 0.9


@both_recipes
def test_the_report_shows_which_views_add_something(recipe):
    report = trained(recipe).report
    low, high, useless = report.view_gains["image"]
    assert min(low, high) > 0.2 > 0.05 > abs(useless)
    assert "What each view of text adds" in "\n".join(report.lines())
    assert "α of image in each class is 0: " in "\n".join(report.lines())


def test_the_penalties_come_from_the_papers_grid_and_are_heavier_for_noise():
    features, labels = rows(300, 0)
    noise = list(np.random.default_rng(0).normal(size=(2, 300, 60)))
    light, heavy = (fit("paper", views, labels).report for views in (features["text"], noise))
    assert light.penalties["lambda"] in paper.FACTOR_PENALTIES
    assert light.penalties["gamma"] in paper.LINEAR_PENALTIES
    assert light.penalties["lambda"] < heavy.penalties["lambda"]
    assert all(later <= earlier * (1 + 1e-6) for earlier, later in pairwise(light.losses))


def test_an_owner_is_warned_of_a_view_that_does_harm():
    generator, labels = np.random.default_rng(0), np.arange(400) % 4
    views = [generator.normal(size=(400, 4)) + 2 * np.eye(4)[labels], generator.normal(size=(400, 300))]
    (warning,) = fit("fast", views, labels).report.warnings
    assert warning.startswith("View 2 of 'features' lowers the validation score")


@both_recipes
def test_alpha_favours_the_modality_that_knows_each_class(recipe):
    generator, labels = np.random.default_rng(0), np.arange(800) % 4
    marks = generator.normal(size=(800, 4)) + 4 * np.eye(4)[labels]
    features = {"first": marks[:, :2], "second": marks[:, 2:]}
    encoder = fit(recipe, features, labels)
    first, second = (np.array([*encoder.report.alpha[name].values()]) for name in features)
    np.testing.assert_allclose(first + second, 1, atol=1e-5)
    assert first[:2].min() > first[2:].max()
    alone = max(accuracy(encoder, {name: view}, labels) for name, view in features.items())
    assert accuracy(encoder, features, labels) > alone + 0.15


@both_recipes
def test_rows_that_lack_a_view_or_a_modality_are_trained_on_and_coded_by_what_they_have(recipe):
    features, labels = rows(400, 0)
    features["audio"] = [words(labels, 0).toarray()]
    # No row is complete: each lacks a whole modality, and some a view besides.
    for number, views in enumerate(features.values()):
        for view in views:
            view[np.arange(400) % 3 == number] = np.nan
    features["image"][0][::7] = np.nan
    encoder = fit(recipe, features, labels)
    assert encoder.report.rows == 400
    assert accuracy(encoder, features, labels) > 0.95

    new, labels = rows(200, 1)
    no_text = {"image": new["image"], "text": [np.full_like(view, np.nan) for view in new["text"]]}
    np.testing.assert_array_equal(encoder.encode(no_text), encoder.encode({"image": new["image"]}))
    new["image"][0][:] = np.nan
    assert np.mean(encoder.probabilities({"image": new["image"]}).argmax(axis=1) // 2 == labels // 2) > 0.95


@both_recipes
def test_a_modality_is_trusted_only_for_the_classes_that_it_has_seen(recipe):
    features, labels = rows(400, 0)
    for view in features["text"]:
        view[labels == 3] = np.nan
    encoder, (new, labels) = fit(recipe, features, labels), rows(200, 1)
    assert not encoder.probabilities({"text": new["text"]})[:, 3].any()
    assert encoder.report.alpha["text"]["3"] < 0.01
    assert np.mean(encoder.probabilities(new)[labels == 3].argmax(axis=1) == 3) > 0.6


@both_recipes
def test_sparse_and_memory_mapped_views_give_what_plain_arrays_give(recipe, tmp_path):
    features, labels = rows(200, 0)
    np.save(tmp_path / "view.npy", features["text"][0])
    stored = [np.load(tmp_path / "view.npy", mmap_mode="r"), words(labels, 0)]
    plain = [features["text"][0], words(labels, 0).toarray()]
    encoder = fit(recipe, stored, labels)
    np.testing.assert_array_equal(encoder.encode(stored), fit(recipe, plain, labels).encode(plain))
    assert accuracy(encoder, [rows(200, 1)[0]["text"][0], words(labels, 1)], labels) > 0.9


@both_recipes
def test_each_of_several_labels_gets_its_own_probability(recipe):
    generator = np.random.default_rng(0)
    labels = generator.random((600, 4)) < 0.5
    marks = generator.normal(size=(600, 4)) + 5 * labels
    views = [marks[:, :2], marks[:, 2:]]
    space = CodeSpace.build(4, labels_per_item=2)
    encoder = fit(recipe, {"one": [v[:400] for v in views], "two": marks[:400]}, labels[:400], space)
    assert np.mean((encoder.probabilities({"one": [v[400:] for v in views]}) > 0.5) == labels[400:]) > 0.93


@both_recipes
def test_where_the_views_tell_nothing_the_probabilities_are_the_classes_shares(recipe):
    labels = np.digitize(np.arange(600) % 10, [6, 8, 9])
    views = np.random.default_rng(0).normal(size=(2, 2, 600, 2))
    probabilities = fit(recipe, list(views[0]), labels).probabilities(list(views[1]))
    np.testing.assert_allclose(probabilities.mean(axis=0), [0.6, 0.2, 0.1, 0.1], atol=0.05)


@both_recipes
def test_a_dozen_views_train(recipe):
    labels = np.arange(300) % 4
    views = np.random.default_rng(0).normal(size=(12, 300, 4)) + 1.5 * np.eye(4)[labels]
    encoder = fit(recipe, list(views[:, :200]), labels[:200])
    assert accuracy(encoder, list(views[:, 200:]), labels[200:]) > 0.9


@both_recipes
def test_rows_too_few_to_validate_still_train(recipe):
    features, labels = rows(12, 0)
    encoder = Encoder(SPACE, recipe=recipe).fit(features, labels)
    assert encoder.report.score is None
    assert accuracy(encoder, features, labels) > 0.9


@both_recipes
def test_a_saved_encoder_gives_the_same_probabilities(recipe, tmp_path):
    trained(recipe).save(tmp_path / "encoder")
    features, _ = rows(50, 1)
    loaded = Encoder.load(tmp_path / "encoder", "cpu")
    for given in features, {"text": features["text"]}:
        np.testing.assert_array_equal(loaded.probabilities(given), trained(recipe).probabilities(given))
    assert loaded.report == trained(recipe).report


@both_recipes
def test_a_fit_that_is_killed_again_and_again_ends_with_the_same_model(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda _: True)
    features, labels = rows(300, 0)
    heard = []

    def kill_at(contribution):
        def progress(done):
            heard.append(done)
            if done > contribution:
                raise InterruptedError

        return progress

    for contribution in 0.05, 0.5, 0.985 if recipe == "paper" else 0.93:
        with pytest.raises(InterruptedError):
            fit(recipe, features, labels, progress=kill_at(contribution), checkpoint=tmp_path / "checkpoint")
    heard.clear()
    resumed = fit(recipe, features, labels, progress=kill_at(1), checkpoint=tmp_path / "checkpoint")
    assert heard == sorted(heard)
    assert 0.8 < heard[0] < heard[-1] == 1
    np.testing.assert_array_equal(resumed.probabilities(features), trained(recipe).probabilities(features))
    assert resumed.report.view_gains == trained(recipe).report.view_gains


def test_a_view_that_no_labelled_row_has_is_refused():
    features, labels = rows(40, 0)
    features["text"][1][:] = np.nan
    with pytest.raises(HashfedError, match="view 2 of 'text' is missing from every labelled row"):
        fit("fast", features, labels)


def test_the_published_recipe_refuses_more_than_it_can_hold(monkeypatch):
    monkeypatch.setattr(paper, "_MOST_VALUES", 999)
    with pytest.raises(HashfedError, match="Use the recipe fast"):
        fit("paper", *rows(40, 0))


@both_recipes
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_gives_the_same_probabilities_on_a_cpu(recipe, tmp_path):
    features, labels = rows(300, 0)
    features["text"].append(words(labels, 0))
    features["image"][0][::5] = np.nan
    encoder = fit(recipe, features, labels, device="cuda")
    assert accuracy(encoder, features, labels) > 0.95
    encoder.save(tmp_path / "encoder")
    on_cpu = Encoder.load(tmp_path / "encoder", "cpu").probabilities(features)
    np.testing.assert_allclose(on_cpu, encoder.probabilities(features), atol=1e-3)
