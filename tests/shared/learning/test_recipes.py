import copy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from blobs import accuracy, blobs
from hashfed import CodeSpace, Encoder, HashfedError, Recipe, Training
from hashfed.learning import networks
from hashfed.learning.losses import mhn_loss

SPACE = CodeSpace.build(4, bits=32)
PUBLISHED = CodeSpace.build(4, bits=32, start="random", coding="sign", scoring="hamming")
SMALL = Training(epochs=10, width=64, learning_rate=0.003)
X, Y = blobs()


def test_the_loss_is_equations_11_to_13_term_by_term():
    rng = np.random.default_rng(0)
    g, w, y = (
        rng.normal(size=(5, 8)),
        rng.normal(size=(8, 3)),
        np.array([[1, 0, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [0, 0, 1]]),
    )
    likelihood = 0
    for i, j in np.ndindex(5, 5):
        gamma = g[i] @ np.sign(w @ y[j]) / 2
        likelihood += np.log(1 + np.exp(gamma)) - (y[i] @ y[j] > 0) * gamma
    expected = (0.3 * likelihood + 0.7 * np.sum((g @ w - y) ** 2)) / 5
    tensors = (torch.tensor(array, dtype=torch.float32) for array in (g, y, w))
    assert mhn_loss(*tensors, beta=0.3).item() == pytest.approx(expected, rel=1e-5)


def test_published_codes_are_the_signs_of_the_output():
    encoder = Encoder(PUBLISHED, recipe="paper", training=SMALL).fit(X, Y)
    (network,) = encoder._trained.model.mhns["features"].networks
    outputs = network([torch.tensor(X, dtype=torch.float32)]).detach().numpy()
    assert np.allclose(np.linalg.norm(outputs, axis=1), 1)
    assert np.array_equal(encoder.encode(X), np.packbits(outputs >= 0, axis=1))
    assert np.array_equal(encoder.query(X), encoder.encode(X))
    assert np.mean(PUBLISHED.decode(encoder.encode(X)).argmax(axis=1) == Y) > 0.95


@pytest.mark.parametrize("recipe", ["fast", "paper", "softmax"])
def test_every_recipe_learns_and_heeds_beta(recipe):
    plain = Encoder(SPACE, recipe=recipe, training=SMALL).fit(X, Y)
    mixed = Encoder(SPACE, recipe=recipe, training=replace(SMALL, beta=0.5)).fit(X, Y)
    assert accuracy(plain, X, Y) > 0.9
    assert len(plain.report.losses) == 10
    assert mixed.report.losses[0] > 2 * plain.report.losses[0]


@pytest.mark.parametrize("bits", [8, 1024])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_loss_is_finite_at_any_length_and_training_stops_when_it_is_not(recipe, bits):
    space = CodeSpace.build(4, bits=bits)
    sound = Encoder(space, recipe=recipe, training=Training(epochs=1, width=16, beta=1)).fit(X, Y)
    assert np.isfinite(sound.report.losses).all()
    with pytest.raises(HashfedError, match=r"loss became nan in epoch 1.*learning_rate"):
        Encoder(space, recipe=recipe, training=Training(width=16, learning_rate=1e30)).fit(X, Y)


@pytest.mark.parametrize("form", [torch.Tensor.clone, torch.Tensor.to_sparse])
def test_keeping_a_gradients_memory_does_not_change_it(form, monkeypatch):
    network, rows = networks.PaperNetwork([5, 7], 8, width=16), torch.tensor(X, dtype=torch.float32)

    def gradients(part):
        loss = network([form(rows[part, :5]), rows[part, 5:]])[:, 0].sum()
        return copy.deepcopy(torch.autograd.grad(loss, list(network.parameters())))

    expected = gradients(slice(10))
    monkeypatch.setattr(networks, "_MAPPED_WEIGHTS", 1)
    gradients(slice(10, 20))
    torch.testing.assert_close(gradients(slice(10)), expected)


def test_the_example_recipe_learns_and_its_file_imports_nothing(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "simulations" / "examples")
    encoder = Encoder(SPACE, recipe="own_recipe:residual", training=Training(epochs=5)).fit(X, Y)
    assert accuracy(encoder, *blobs(seed=1)) > 0.9
    encoder.save(tmp_path / "encoder")
    del sys.modules["own_recipe"]
    with pytest.raises(HashfedError, match="recipe of your own"):
        Encoder.load(tmp_path / "encoder")
    assert "own_recipe" not in sys.modules
    loaded = Encoder.load(tmp_path / "encoder", recipe="own_recipe:residual")
    assert np.array_equal(loaded.encode(X), encoder.encode(X))
    with pytest.raises(HashfedError, match="does not fit the recipe's network"):
        Encoder.load(tmp_path / "encoder", recipe=Recipe(network=nn.Linear, loss=mhn_loss))


def test_a_network_or_a_loss_plugs_in_alone():
    def normalised(columns, bits):
        return nn.Sequential(nn.BatchNorm1d(columns), nn.Linear(columns, bits))

    def wrong_class(outputs, labels, w):
        return mhn_loss(outputs, labels.roll(1, dims=1), w)

    lone_last_row = replace(SMALL, batch_size=23)
    assert (
        accuracy(Encoder(SPACE, recipe=Recipe(network=normalised), training=lone_last_row).fit(X, Y), X, Y)
        > 0.9
    )
    shifted = Encoder(PUBLISHED, recipe=Recipe(loss=wrong_class, base="paper"), training=SMALL).fit(X, Y)
    assert np.mean(PUBLISHED.decode(shifted.encode(X)).argmax(axis=1) == (Y + 1) % 4) > 0.9


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("no_such_module:recipe", "cannot be loaded"),
        ("math:pi", "is not a Recipe"),
        (Recipe(network=lambda columns, bits: nn.Linear(columns, 3)), "must give 32 values a row"),
        (Recipe(loss=lambda outputs, labels, w: outputs), "one number"),
    ],
)
def test_a_faulty_recipe_is_named(recipe, message):
    with pytest.raises(HashfedError, match=message):
        Encoder(SPACE, recipe=recipe).fit(X, Y)


def test_a_joint_loss_sees_the_rows_that_have_every_modality_and_its_encoder_loads(tmp_path):
    def both(outputs, labels, w):
        assert not labels[:, 0].any()
        return (
            nn.functional.cross_entropy(outputs["a"] @ w, labels)
            + (outputs["b"] - outputs["a"]).square().mean()
        )

    recipe, mirrored = Recipe(joint_loss=both), np.where((Y == 0)[:, None], np.nan, -X)
    encoder = Encoder(SPACE, recipe=recipe, training=replace(SMALL, epochs=None, learning_rate=0.01)).fit(
        {"a": X[:150], "b": mirrored[:150]}, Y[:150]
    )
    encoder.save(tmp_path / "encoder")
    found = Encoder.load(tmp_path / "encoder", recipe=recipe).probabilities({"b": -X[Y > 0]})
    # Only its agreement with "a" has taught "b" the classes.
    assert np.mean(found.argmax(axis=1) == Y[Y > 0]) > 0.9
    with pytest.raises(HashfedError, match="two or more modalities"):
        Encoder(SPACE, recipe=recipe).fit(X, Y)
