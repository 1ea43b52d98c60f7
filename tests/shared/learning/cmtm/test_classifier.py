import numpy as np
import pytest

from hashfed import CMTM, CodeSpace, Encoder, HashfedError, Training

QUICK = Training(epochs=3)
KINDS = np.arange(90) % 3
VIEWS = list(np.random.default_rng(0).normal(size=(3, 90, 3)) + 8 * np.eye(3)[KINDS])


def model():
    return CMTM(recipe="paper", training=QUICK)


@pytest.mark.parametrize("classes", [("Cat", "Dog", "Eel"), (-1, 2, 10), (False, True)])
def test_predictions_are_the_labels_as_they_were_given(classes):
    labels = np.array(classes)[(2 - KINDS) % len(classes)]
    fitted = model().fit(VIEWS, labels)
    assert fitted.classes == classes
    np.testing.assert_array_equal(fitted.predict(VIEWS), labels)


def test_several_labels_are_predicted_as_a_matrix():
    fitted = model().fit(VIEWS, [["a;b", "b", "c"][kind] for kind in KINDS])
    np.testing.assert_array_equal(fitted.predict(VIEWS), np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]])[KINDS])


def test_a_loaded_model_keeps_its_alpha_its_answers_and_its_settings(tmp_path):
    features = {"image": VIEWS[:2], "text": VIEWS[2]}
    fitted = model().fit(features, np.eye(3)[KINDS])
    fitted.save(tmp_path / "model")
    loaded = CMTM.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.alpha["image"], fitted.alpha["image"])
    np.testing.assert_allclose(loaded.alpha["image"] + loaded.alpha["text"], np.ones(3), atol=1e-6)
    np.testing.assert_array_equal(loaded.predict({"text": VIEWS[2]}), KINDS)
    np.testing.assert_array_equal(
        loaded.fit(features, KINDS).probabilities(features), fitted.probabilities(features)
    )


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(HashfedError, match="Did you mean 'paper'"):
        CMTM(recipe="papr")
    for name in "classes", "alpha":
        with pytest.raises(HashfedError, match="not trained"):
            getattr(CMTM(), name)
    with pytest.raises(HashfedError, match="labels has 89 rows"):
        model().fit(VIEWS, KINDS[1:])
    Encoder(CodeSpace.build(3), training=QUICK).fit(VIEWS[0], KINDS).save(tmp_path / "mhn")
    with pytest.raises(HashfedError, match="holds an MHN"):
        CMTM.load(tmp_path / "mhn")
