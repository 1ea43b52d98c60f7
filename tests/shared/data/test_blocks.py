import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import io

from hashfed.config.blocks import Block, Source
from hashfed.data.blocks import block_digest
from hashfed.data.classes import load_labels, read_classes
from hashfed.data.queries import read_query
from hashfed.errors import HashfedError

X = np.random.default_rng(0).random((12, 4)).round(4)
Y = np.arange(12) % 3
NAMES = np.array(["cat", "dog", "bird"])[Y]
IDS = np.array([f"{7 * row:03}" for row in range(12)])
SPLIT = np.where(np.arange(12) < 9, "train", "test")


def table(order=slice(None), **columns):
    rows = zip(*(np.asarray(column)[order] for column in columns.values()), strict=True)
    return "\n".join(",".join(map(str, row)) for row in (columns, *rows)) + "\n"


def test_items_stored_in_columns_are_recognised_from_the_labels(save, load):
    rows = load(save("x.npy", X.T), labels=save("y.npy", np.eye(3)[Y].T))
    assert_array_equal(rows.features["x"][0], X)
    assert_array_equal(load(save("more.npy", X[:7].T), like=rows).features["x"][0], X[:7])


@pytest.mark.parametrize("labels", [Y[None], np.eye(3)[Y].T, np.eye(3)[Y]])
def test_labels_load_on_their_own(tmp_path, save, labels):
    found = load_labels(Source(file=save("y.npy", labels)), tmp_path, read_classes(3, tmp_path), None, "sham")
    assert_array_equal(found, np.eye(3)[Y])


def test_a_square_matrix_needs_a_setting(save, load, refusal):
    assert "transpose: false" in refusal(save("x.npy", X[:4]), labels=save("y.npy", Y[:4]))
    assert_array_equal(load({"file": "x.npy", "transpose": True}, labels="y.npy").features["x"][0], X[:4].T)


@pytest.mark.parametrize(
    ("rows", "chosen"),
    [
        ("split == test", [9, 10, 11]),
        ("Split != 'TRAIN'", [9, 10, 11]),
        ("t.csv:year >= 2010", [10, 11]),
        ("year in 2001, 2003", [1, 3]),
        ("row % 5 == 4", [4, 9]),
        ("4::5", [4, 9]),
        ("not 2:", [0, 1]),
        ([5, 2], [5, 2]),
        ("numbers.txt", [3, 0]),
        ("mask.npy", [2, 5, 8, 11]),
        ("ids.txt", [1, 11]),
        ("matlab.mat:chosen", [0, 11]),
    ],
)
def test_rows_picks_the_same_rows_of_every_source(tmp_path, save, load, rows, chosen):
    save("t.csv", table(id=IDS, label=NAMES, split=SPLIT, year=2000 + np.arange(12)))
    save("numbers.txt", "3\n0\n"), save("mask.npy", Y == 2), save("ids.txt", "007\n077\n")
    io.savemat(tmp_path / "matlab.mat", {"chosen": [1.0, 12.0]})
    found = load(
        save("x.npy", X), labels="t.csv:label", ids="t.csv:id", fields={"s": "t.csv:split"}, rows=rows
    )
    assert_array_equal(found.numbers, chosen)
    assert_array_equal(found.features["x"][0], X[chosen])
    assert_array_equal(found.labels.argmax(axis=1), Y[chosen])
    assert (found.ids, found.fields["s"]) == (IDS[chosen].tolist(), SPLIT[chosen].tolist())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("split != tset", "Did you mean 'test'?"),
        ("splt == test", "Did you mean 'split'?"),
        ("0:13", "past the last of the 12 rows"),
        ("0-5", "Write 0:100"),
        ([12], "first_row: 1"),
        ("5:5", "picks none"),
        ("matlab.mat:chosen", "Set `first_row`"),
    ],
)
def test_doubtful_rows_are_refused(tmp_path, save, refusal, rows, message):
    io.savemat(tmp_path / "matlab.mat", {"chosen": [1.0, 5.0]})
    labels = save("t.csv", table(label=NAMES, split=SPLIT)) + ":label"
    assert message in refusal(save("x.npy", X), labels=labels, rows=rows)


def test_default_ids_and_first_class_come_from_the_whole_file(save, load, refusal):
    rows = load(save("x.npy", X), labels=save("y.npy", Y + 1), classes=3, rows=[1, 4])
    assert (rows.ids, rows.numbered, rows.labels.argmax(axis=1).tolist()) == (["1", "4"], True, [1, 1])
    assert "first_class" in refusal("x.npy", labels="y.npy", classes=5)


@pytest.mark.parametrize(("heading", "keys"), [("id", {}), ("id", {"ids": "y.csv:id"}), ("photo_id", {})])
def test_separate_tables_are_joined_by_id(save, load, heading, keys):
    save("x.csv", table(id=IDS, a=X[:, 0], b=X[:, 1]))
    save("y.csv", table(slice(None, None, -1), **{heading: IDS}, category=NAMES))
    rows = load("x.csv", labels="y.csv:category", **keys)
    assert_array_equal(rows.features["x"][0], X[:, :2])
    assert_array_equal(rows.labels.argmax(axis=1), Y)


def test_a_row_that_another_table_lacks_is_kept_without_it(save, load):
    save("x.csv", table(id=IDS, a=X[:, 0]))
    save("y.csv", table(slice(10), id=IDS, b=X[:, 1], label=NAMES))
    rows = load({"one": "x.csv", "two": "y.csv"}, labels="y.csv:label")
    assert rows.present("two").tolist() == rows.labels.any(axis=1).tolist() == [True] * 10 + [False] * 2
    assert rows.take([11, 0]).present("two").tolist() == [False, True]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["7", "0007", *IDS[2:]], "unclear which is which"),
        (IDS + "x", "none of the ids"),
    ],
)
def test_ids_that_do_not_match_are_refused(save, refusal, ids, message):
    save("y.csv", table(id=ids, label=NAMES))
    assert message in refusal(save("x.csv", table(id=IDS, a=X[:, 0], b=X[:, 1])), labels="y.csv:label")


@pytest.mark.parametrize(
    "column",
    [{"id": IDS}, {"sample": np.arange(12) + 100}, {"code": 10 * Y + 5}, {"target": Y % 2}],
)
def test_labels_and_ids_never_become_features_unnoticed(save, load, column):
    rows = load(save("x.csv", table(a=X[:, 0], **column, b=X[:, 1])), labels=save("y.npy", Y))
    assert_array_equal(rows.features["x"][0], X[:, :2])
    assert f"{next(iter(column))!r} is not a feature" in rows.notes[0]


def test_a_column_asked_for_by_name_stays_a_feature(save, load):
    source = {"file": save("x.csv", table(a=X[:, 0], code=Y)), "columns": ["a", "code"]}
    rows = load(source, labels=save("y.npy", Y))
    assert rows.features["x"][0].shape == (12, 2)
    assert "repeats the labels" in rows.notes[0]


def test_later_rows_get_the_training_columns(save, load, refusal):
    train = load(save("x.csv", table(a=X[:, 0], b=X[:, 1], y=Y)), labels="x.csv:y")
    assert json.loads(json.dumps(train.extractors)) == train.extractors
    items = load(save("items.csv", table(y=Y, B=X[:, 1], a=X[:, 0])), like=train)
    assert_array_equal(items.features["x"][0], X[:, :2])
    assert "lacks the columns b" in refusal(save("items.csv", table(a=X[:, 0], c=X[:, 1])), like=train)
    assert "has 4 columns of features, but the training rows have 2" in refusal(save("x.npy", X), like=train)


def test_only_a_whole_view_may_be_missing(save, load, refusal):
    holes = X.copy()
    holes[3] = np.nan
    assert "only NaN or empty cells: 3" in refusal(save("holes.npy", holes))
    assert load(["holes.npy", save("x.npy", X)]).present("x").all()
    holes[5, 2] = np.nan
    assert "row 5, column 2 (from 0) is NaN" in refusal([save("holes.npy", holes), "x.npy"])


def test_previews_lie_beside_their_table(tmp_path, save, load):
    save("data/a.png", b"picture")
    rows = load(save("data/t.csv", "a,picture\n1,a.png\n2,\n"), previews="data/t.csv:picture")
    assert rows.previews == [tmp_path / "data/a.png", None]


def test_a_query_may_be_a_vector_a_line_or_views_side_by_side(tmp_path, save, load):
    specs = load([save("a.npy", X[:, :3]), save("b.npy", X[:, 3:])]).extractors["x"]
    line = save("q.csv", ",".join(map(str, X[0])))
    for source in (save("q.npy", X[0]), line, [save("c.npy", X[0, :3]), save("d.npy", X[0, 3:])]):
        assert_array_equal(np.hstack(read_query(source, tmp_path, specs, [3, 1])), X[:1])
    with pytest.raises(HashfedError, match="training rows have 3"):
        read_query(save("q.npy", X[:2]), tmp_path, [None], [3])


def test_views_side_by_side_are_matched_by_their_columns_names(tmp_path, save, load):
    specs = load([save("a.csv", "red,green\n1.5,2.5\n"), save("b.csv", "size\n3.5\n")]).extractors["x"]
    views = read_query(save("q.csv", "Size,green,red\n3,2,1\n"), tmp_path, specs, [2, 1])
    assert [view.tolist() for view in views] == [[[1, 2]], [[3]]]


def test_the_digest_follows_settings_and_every_file_read(tmp_path, save):
    def digest(**keys):
        features = {"a": "t.csv:path", "b": "clips"}
        return block_digest(Block(features=features, rows="rows.txt", **keys), tmp_path)

    save("t.csv", "path,n\na.jpg,1\n"), save("a.jpg", b"1"), save("clips/a.wav", b"1"), save("rows.txt", "0")
    seen = [digest(), digest(first_class=1)]
    for name, content in (("a.jpg", b"2"), ("clips/a.wav", b"2"), ("clips/b.wav", b"1"), ("rows.txt", "1")):
        save(name, content)
        seen.append(digest())
    assert len(set(seen)) == len(seen)
    save("clips/.DS_Store", b"1")
    assert digest() == seen[-1]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("c.txt", "\ufeffno\r\n\r\n 007 \r\ncats,\xa0big\r\n"),
        ("c.csv:name", 'n,name\n1,no\n2,007\n3,"cats, big"'),
    ],
)
def test_classes_come_from_a_file_as_typed(tmp_path, save, source, text):
    save(source.partition(":")[0], text)
    assert read_classes(source, tmp_path).names == ("no", "007", "cats, big")


def test_a_huge_number_a_windows_path_and_no_rows_are_named_as_such(save, refusal):
    assert "number within ±" in refusal(save("huge.npy", np.array([[0.5, 1e60], [0.3, 0.1]])))
    assert "Write / between folders" in refusal("data\\x.npy")
    assert "[] picks none" in refusal(save("x.npy", np.full((3, 2), 0.5)), rows=[])


def test_names_without_brackets_are_not_only_reported_as_a_missing_file(load):
    with pytest.raises(HashfedError, match="needs brackets"):
        load("x.npy", classes="cat, dog")


def test_vectors_and_pairs_follow_the_rows_and_need_no_features(save, load, refusal):
    save("t.csv", table(id=IDS, photo=NAMES))
    save("v.csv", table(slice(None, None, -1), id=IDS, a=X[:, 0], b=X[:, 1]))
    rows = load({}, vectors={"image": "v.csv"}, pairs="t.csv:photo").take([0, 1])
    assert (rows.pairs, rows.kinds, rows.features) == (["bird", "dog"], {"image": "features"}, {})
    assert_array_equal(rows.vectors["image"], X[[11, 10], :2])
    assert rows.present("image").all()
    assert "v.npy, row 1, column 0" in refusal(
        {}, vectors={"x": save("v.npy", np.array([[1, 2], [np.inf, 1]]))}
    )


def test_a_bare_folder_is_listed_without_extraction(tmp_path, save, load):
    save("photos/a.jpg", b"1"), save("photos/b.png", b"2")
    rows = load("photos", extract=False)
    assert (rows.ids, rows.kinds, rows.features) == (["a.jpg", "b.png"], {"x": "image"}, {})
    assert rows.take([1]).raw == {"x": [tmp_path / "photos/b.png"]}
    assert rows.present("x").all()


@pytest.mark.parametrize("column", [{"legs": 2 * Y}, {"stage": Y}, {"size": Y + 0.5}])
def test_a_feature_that_predicts_the_label_is_kept(save, load, column):
    rows = load(save("x.csv", table(a=X[:, 0], **column, label=NAMES)), labels="x.csv:label")
    assert_array_equal(rows.features["x"][0][:, 1], *column.values())
