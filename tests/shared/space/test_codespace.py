import numpy as np
import pytest

from hashfed import CodeSpace, HashfedError
from hashfed.storage import Format


def distances(space):
    q = space.class_codes.astype(np.float32)
    return ((space.bits - q.T @ q) / 2)[np.triu_indices(q.shape[1], 1)]


@pytest.mark.parametrize("bits", [8, 16, 24, 32, 40, 48, 56, 64, 96, 128, 256, 1024])
def test_up_to_as_many_classes_as_bits_are_half_a_code_apart(bits):
    assert set(distances(CodeSpace.build(bits, bits))) == {bits / 2}


@pytest.mark.parametrize(
    ("classes", "bits", "closest"), [(21, 16, 6), (255, 16, 4), (255, 64, 28), (80, 48, 18), (184, 184, 88)]
)
def test_without_a_hadamard_matrix_codes_are_neither_close_nor_opposite(classes, bits, closest):
    apart = distances(CodeSpace.build(classes, bits))
    assert closest <= apart.min() and apart.max() <= bits - closest


@pytest.mark.slow
def test_ten_thousand_classes_fit_in_128_bits():
    q = CodeSpace.build(10_000, 128).class_codes.astype(np.float32)
    assert np.sort(np.abs(q.T[::50] @ q), axis=1)[:, -2].max() == 16


@pytest.mark.parametrize("start", ["separated", "random"])
@pytest.mark.parametrize(("classes", "bits"), [(256, 8), (255, 16), (2, 8)])
def test_no_two_classes_share_a_code(classes, bits, start):
    space = CodeSpace.build(classes, bits, start=start)
    assert distances(space).min() > 0
    assert len(np.unique(space.encode_labels(np.eye(classes)), axis=0)) == classes


@pytest.mark.parametrize(("name", "classes", "closest"), [("coco80", 80, 28), ("nuswide21", 21, 32)])
def test_real_label_sets_build_and_their_codes_point_at_their_labels(public_data, name, classes, closest):
    labels = np.loadtxt(public_data / "labels" / f"{name}.txt", usecols=range(1, classes + 1)) > 0
    labels = labels[labels.any(axis=1)][:1000]
    space = CodeSpace.build(classes, labels=labels[:100])
    assert space.labels_per_item == labels[:100].sum(axis=1).mean() > 1
    assert distances(space).min() == closest
    for built in (space, CodeSpace.build(classes, labels=labels[:100], start="random")):
        decoded = built.decode(built.encode_labels(labels))
        assert labels[np.arange(len(labels)), decoded.argmax(axis=1)].mean() > 0.97


def test_labels_shape_w_only_from_a_random_start():
    labels = [[0, 1], [0, 1, 2], [3], [1, 4]] * 5
    for start, same in (("separated", True), ("random", False)):
        without, given = (CodeSpace.build(6, 32, start=start, labels=known).w for known in (None, labels))
        assert np.array_equal(without, given) == same


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": 257, "bits": 8}, "need at least 9.*16 bits"),
        ({"classes": 10**9, "bits": 16}, "need at least 30"),
        ({"classes": 10**9}, "from 2 to 20,000"),
        ({"classes": 1}, "from 2 to"),
        ({"classes": "cat"}, "list of names"),
        ({"classes": ["cat", " Cat"]}, "would name two classes"),
        ({"classes": ["a;b", "c"]}, "separates labels"),
        ({"classes": 3, "bits": 12}, "multiple of 8"),
        ({"classes": 3, "bits": 1032}, "multiple of 8"),
        ({"classes": 3, "seed": -1}, "seed"),
        ({"classes": 3, "coding": "grey"}, "'graded' or 'refined' or 'sign'"),
        ({"classes": 3, "labels_per_item": float("nan")}, "from 1 to 3"),
    ],
)
def test_an_impossible_request_is_refused_with_the_fix(settings, message):
    with pytest.raises(HashfedError, match=message):
        CodeSpace.build(**settings)


def test_the_fingerprint_covers_everything_and_a_seed_repeats():
    changes = [{}, {"seed": 1}, {"coding": "sign"}, {"scoring": "hamming"}, {"labels_per_item": 2}]
    spaces = {CodeSpace.build(names, **change) for names in (["a", "b"], ["b", "a"]) for change in changes}
    assert len(spaces) == 10
    assert CodeSpace.build(["a", "b"]) in spaces


def test_a_saved_space_comes_back_with_its_history(tmp_path):
    space = CodeSpace.build(["cat", "dog"], start="random").add_classes(["owl"]).rename_class("cat", "lynx")
    space.save(tmp_path / "space")
    loaded = CodeSpace.load(tmp_path / "space")
    assert (loaded, loaded.class_list, loaded.revisions) == (space, space.class_list, space.revisions)


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({"classes": ["x", "y", "z"]}, {}),
        ({"classes": 3}, {}),
        ({"earlier": [["f", 99]]}, {}),
        ({"labels_per_item": "many"}, {}),
        ({}, {"w": np.full((64, 3), np.nan, np.float32)}),
        ({}, {"w": np.float32(1)}),
    ],
)
def test_altered_bytes_are_refused(header, arrays):
    stored = Format("code space", 1)
    good_header, good_arrays = stored.unpack(CodeSpace.build(3).to_bytes(), "test")
    with pytest.raises(HashfedError, match="the message holds a damaged code space"):
        CodeSpace.from_bytes(stored.pack(good_header | header, good_arrays | arrays), "the message")


@pytest.mark.parametrize(
    "bad", [np.ones((2, 4)), [[np.nan, 0, 0]], [[-1, 2, 0]], [["a", "b", "c"]], [[1], []]]
)
def test_what_is_not_probabilities_is_refused(bad):
    for use in (CodeSpace.build(3).encode, CodeSpace.build(3).weights):
        with pytest.raises(HashfedError, match="probabilities"):
            use(bad)


def test_an_unlabelled_row_cannot_be_coded_from_its_labels():
    with pytest.raises(HashfedError, match="row 1 has no label"):
        CodeSpace.build(["cat", "dog"]).encode_labels(["cat", None])
