import numpy as np
import pytest

from hashfed import CodeSpace, HashfedError
from hashfed.space.revisions import restrict, suggested_classes


def probabilities(classes):
    return np.random.default_rng(0).dirichlet(np.full(classes, 0.3), 50)


@pytest.mark.parametrize("start", ["separated", "random"])
@pytest.mark.parametrize(("classes", "bits"), [(10, 64), (60, 64), (14, 16), (16, 16), (40, 24), (252, 8)])
def test_adding_classes_moves_no_code_and_changes_no_old_query(classes, bits, start):
    first = CodeSpace.build(classes, bits, start=start)
    second = first.add_classes(["a", "b", "c"])
    third = second.add_classes("last")
    assert np.array_equal(third.w[:, :classes], first.w)
    assert len(np.unique(third.class_codes.T, axis=0)) == classes + 4
    weights = first.weights(probabilities(classes))
    for count in third.revisions.values():
        assert np.array_equal(restrict(third, weights, count), weights)
    assert list(third.revisions) == [first.fingerprint, second.fingerprint, third.fingerprint]


def test_added_classes_are_as_far_apart_as_if_they_had_been_there_from_the_start():
    for classes, overlap in ((60, 0), (64, 8)):
        q = (
            CodeSpace.build(classes, seed=3)
            .add_classes(["a", "b"])
            .add_classes(["c"])
            .class_codes.astype(int)
        )
        assert np.abs(np.triu(q.T @ q, 1)).max() == overlap


@pytest.mark.parametrize("start", ["separated", "random"])
def test_a_new_query_scores_old_codes_on_the_old_classes_only(start):
    old = CodeSpace.build(10, start=start)
    new, p = old.add_classes(["a", "b"]), probabilities(12)
    assert restrict(new, new.weights(p), 10) == pytest.approx(old.weights(p[:, :10]), abs=1e-5)


def test_a_query_for_a_new_class_alone_has_no_opinion_on_old_codes():
    new = CodeSpace.build(10).add_classes(["a"])
    assert not restrict(new, new.weights(np.eye(11)[10]), 10).any()


def test_renaming_changes_the_name_and_the_fingerprint_only():
    old = CodeSpace.build(["cat", "dog"])
    new = old.rename_class(" CAT", "lynx")
    assert (new.classes, new.revision, list(new.revisions.values())) == (("lynx", "dog"), 2, [2, 2])
    assert np.array_equal(new.w, old.w)
    assert new.rename_class("lynx", "cat").fingerprint != old.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda space: space.add_classes(["Dog"]), "two classes"),
        (lambda space: space.add_classes(["cat"]), "former names stay valid"),
        (lambda space: space.add_classes([]), "no classes to add"),
        (lambda space: space.add_classes(map(str, range(255))), "16 bits"),
        (lambda space: space.rename_class("dgo", "wolf"), "Did you mean 'dog'"),
        (lambda space: space.rename_class("dog", "lynx"), "two classes"),
        (lambda space: space.rename_class("dog", "dog"), "already named"),
    ],
)
def test_a_change_that_would_confuse_classes_is_refused(change, message):
    with pytest.raises(HashfedError, match=message):
        change(CodeSpace.build(["cat", "dog"], 8).rename_class("cat", "lynx"))


def test_a_code_suggests_its_likely_classes_within_its_revision():
    space = CodeSpace.build(["a", "b", "c", "d"])
    codes = space.encode([[0, 0, 1, 0], [0.38, 0.6, 0.01, 0.01]])
    assert suggested_classes(space, codes, 4) == [["c"], ["b", "a"]]
    assert suggested_classes(space, codes, 2) == [[], ["b", "a"]]
