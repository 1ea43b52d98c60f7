import math

import numpy as np
import pytest
import torch

from hashfed_sim.methods.cca import canonical_directions, itq_rotation
from hashfed_sim.methods.losses import hash_centre_loss, pairwise_likelihood_loss


def test_canonical_correlations_are_the_singular_values_of_the_whitened_views():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(500, 2))
    views = [common @ rng.normal(size=(2, width)) + rng.normal(size=(500, width)) for width in (3, 5)]
    views = [view - view.mean(axis=0) for view in views]
    (a, b), correlations = canonical_directions(views, 0)
    expected = np.linalg.svd(np.linalg.qr(views[0])[0].T @ np.linalg.qr(views[1])[0], compute_uv=False)
    assert correlations == pytest.approx(expected, abs=1e-4)
    assert np.corrcoef(views[0] @ a[:, 0], views[1] @ b[:, 0])[0, 1] == pytest.approx(expected[0], abs=1e-4)


def test_itq_turns_a_rotated_square_back():
    rng = np.random.default_rng(0)
    points = rng.choice([-1.0, 1.0], (200, 2)) @ np.linalg.qr(rng.normal(size=(2, 2)))[0]
    assert np.abs(points @ itq_rotation(points, 2, rng)) == pytest.approx(1)


def test_the_pairwise_loss_is_the_formula_worked_by_hand():
    outputs = {"image": torch.tensor([[2.0], [-1.0]]), "text": torch.tensor([[1.0], [-3.0]])}
    likelihood = sum(math.log1p(math.exp(t)) - s * t for t, s in [(1, 1), (-3, 0), (-0.5, 0), (1.5, 1)]) / 4
    found = pairwise_likelihood_loss(outputs, torch.eye(2), None, quantization=2, balance=3)
    assert found.item() == pytest.approx(likelihood + 2 * (1 + 0 + 0 + 4) / 4 + 3 * (0.25 + 1) / 2)


def test_the_hash_centre_loss_is_the_formula_worked_by_hand():
    w, h = torch.tensor([[0.3, -0.3], [-0.3, -0.3]]), (1 + math.tanh(0.5)) / 2
    found = hash_centre_loss(torch.full((1, 2), 0.5), torch.tensor([[1.0, 0.0]]), w, quantization=2)
    assert found.item() == pytest.approx(-math.log(h * (1 - h)) / 2 + 2 * math.log(math.cosh(2 * h - 2)))
