import numpy as np
import pytest
from scipy.linalg import solve_sylvester

from hashfed import CodeSpace
from hashfed.space import sham


@pytest.fixture(params=[(16, 5, 0), (16, 5, 40), (8, 30, 6)])
def problem(request):
    bits, classes, known = request.param
    rng = np.random.default_rng(0)
    labels = (rng.random((known, classes)) < 0.3).astype(float)
    return sham.random_start(bits, classes, rng), labels, np.hstack([np.eye(classes), labels.T])


def test_the_steps_are_those_of_the_paper_with_s_written_out(problem):
    start, labels, s = problem
    q = sham.solve_q(start, labels)
    assert np.array_equal(q, sham.sign(2 * np.linalg.solve(start @ start.T + np.eye(len(q)), start @ s)))
    w = sham.solve_w(q, labels)
    assert w == pytest.approx(solve_sylvester(q @ q.T, s @ s.T, 2 * q @ s.T))
    assert sham.objective(w, q, labels) == pytest.approx(
        np.sum((s - w.T @ q) ** 2) + np.sum((w @ s - q) ** 2)
    )


def test_the_alternation_lowers_the_objective_and_leaves_no_class_empty(problem):
    start, labels, _ = problem
    w = sham.sham(start, labels)
    before, after = (sham.objective(each, sham.solve_q(each, labels), labels) for each in (start, w))
    assert after < before
    assert np.linalg.norm(w, axis=0).min() > 0.01


def test_a_separated_w_is_what_the_alternation_gives_from_its_codes():
    space = CodeSpace.build(10, 32)
    assert space.w == pytest.approx(sham.sham(space.class_codes / np.sqrt(32), np.zeros((0, 10))))


def test_sign_codes_of_labels_are_equation_9():
    space = CodeSpace.build(6, 16, start="random", coding="sign", labels_per_item=2)
    labels = np.array([[1, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 0]])
    assert np.array_equal(space.encode_labels(labels), np.packbits(labels @ space.w.T >= 0, axis=1))
