import bz2
import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

X = np.random.default_rng(0).normal(size=(12, 2)).round(4)
Y = np.arange(12) % 3
FRAME = pd.DataFrame(
    {
        "id": [f"a{n:02}" for n in range(12)],
        "a": X[:, 0],
        "b": X[:, 1],
        "label": np.array(["cat", "dog", "bird"])[Y],
    }
)


def write_shards(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for number in range(12):
        FRAME[number : number + 1].to_parquet(path / f"part-{number}.parquet", index=False)


def write_arff(path):
    head = "% items\n@relation r\n@attribute id string\n@attribute a real\n@attribute b numeric\n"
    path.write_text(
        head + "@attribute label {cat,dog,bird}\n@data\n" + FRAME.to_csv(index=False, header=False)
    )


WRITERS = {
    "t.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "t.ods": lambda path: FRAME.to_excel(path, index=False, engine="odf"),
    "t.csv.gz": FRAME.to_csv,
    "t.tsv.xz": lambda path: FRAME.to_csv(path, sep="\t"),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "columns.json": FRAME.to_json,
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "table.json": lambda path: FRAME.to_json(path, orient="table"),
    "by-id.json": lambda path: FRAME.set_index("id").to_json(path, orient="index"),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.arff": write_arff,
    "shards": write_shards,
    "parted": lambda path: FRAME.to_parquet(path, partition_cols=["id"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_kind_of_table_gives_the_same_rows(tmp_path, load, name):
    WRITERS[name](tmp_path / name)
    rows = load(name, labels=f"{name}:label", ids=f"{name}:id")
    assert_allclose(rows.features["x"][0], X)
    assert (rows.ids, rows.labels.argmax(axis=1).tolist()) == (FRAME["id"].tolist(), Y.tolist())


@pytest.mark.parametrize("name", ["t.xlsx", "t.ods", "t.csv.gz", "records.json", "lines.json", "t.arff"])
def test_a_truncated_table_is_refused(tmp_path, save, refusal, name):
    WRITERS[name](tmp_path / name)
    assert "truncated" in refusal(save(name, (tmp_path / name).read_bytes()[:-12]))


def test_a_workbook_of_several_sheets_needs_a_name(tmp_path, load, refusal):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME[["id", "a", "b"]].to_excel(book, sheet_name="Values", index=False)
        FRAME[["id", "label"]][::-1].to_excel(book, sheet_name="Our labels", index=False)
    assert "one of Values, Our labels" in refusal("t.xlsx")
    for labels in ("t.xlsx:Our labels!label", {"file": "t.xlsx:label", "sheet": "our labels"}):
        assert load("t.xlsx:Values", labels=labels).labels.argmax(axis=1).tolist() == Y.tolist()


def test_coco_gives_each_picture_its_categories_and_captions(save, load):
    save("p/1.jpg", b"1"), save("p/2.jpg", b"2"), save("p/3.jpg", b"3")
    notes = [{"image_id": 7, "category_id": n} for n in (18, 17, 18)] + [{"image_id": 1, "caption": "A lawn"}]
    images = [{"id": n, "file_name": f"{file}.jpg"} for n, file in ((7, 2), (1, 3), (2, 1))]
    categories = [{"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}]
    save("c.json", json.dumps({"images": images, "annotations": notes, "categories": categories}))
    rows = load({"image": "p", "text": "c.json:caption"}, labels="c.json", extract=False)
    assert (rows.labels.sum(axis=1).tolist(), rows.raw["text"]) == ([0, 2, 0], ["", "", "A lawn"])


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_rows_keep_their_columns_though_a_later_file_uses_fewer(tmp_path, load, zero_based):
    for name, matrix in (("a.svm", X), ("b.txt", X * [1, 0]), ("c.svm", X * [0, 1])):
        dump_svmlight_file(sparse.csr_matrix(matrix), Y, str(tmp_path / name), zero_based=zero_based)
    train = load("a.svm", labels="a.svm")
    assert train.labels.argmax(axis=1).tolist() == Y.tolist()
    for name, kept in (("a.svm", [1, 1]), ("b.txt", [1, 0]), ("c.svm", [0, 1])):
        assert_allclose(load(name, like=train).features["x"][0].toarray(), X * kept)


@pytest.mark.parametrize("top", ["12 2\n", ""])
def test_word_vectors_keep_every_word(save, load, top):
    words = ["the", ",", '"', "name", "1", "nan", "www.a.com", "it's", "#", "id", "total", "mean"]
    save("w.vec", top + "".join(f"{word} {a} {b} \n" for word, (a, b) in zip(words, X, strict=True)))
    rows = load("w.vec", ids="w.vec:0")
    assert (rows.ids, rows.features["x"][0].tolist()) == (words, X.tolist())


def test_a_folder_of_one_array_an_item_is_a_matrix(save, load, refusal):
    for name, vector in zip(FRAME["id"], X, strict=True):
        save(f"v/{name}.npy", vector[None])
    rows = load("v", labels=save("y.csv", FRAME[["id", "label"]][::-1].to_csv(index=False)))
    assert (rows.features["x"][0].tolist(), rows.labels.argmax(axis=1).tolist()) == (X.tolist(), Y.tolist())
    assert "z.npy holds 3 numbers" in refusal(save("v/z.npy", np.ones(3))[0])


@pytest.mark.parametrize("wrap", [lambda content: content, lambda content: {"bytes": content, "path": None}])
def test_pictures_in_parquet_become_files_and_numbered_labels_their_names(tmp_path, load, wrap):
    described = {"info": {"features": {"label": {"names": ["bird", "cat"], "_type": "ClassLabel"}}}}
    columns = {"image": [wrap(b"\x89PNG1"), wrap(b"\x89PNG2"), None], "label": [0, 1, 1]}
    parquet.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps(described)}), tmp_path / "t.parquet"
    )
    rows = load("t.parquet:image", labels="t.parquet:label", extract=False)
    assert [file.read_bytes() for file in rows.raw["x"]] == [b"\x89PNG1", b"\x89PNG2"]
    assert (rows.kinds, rows.labels.argmax(axis=1).tolist()) == ({"x": "image"}, [2, 0])


@pytest.mark.slow
def test_small_files_that_unpack_to_huge_tables_are_refused(tmp_path, save, refusal):
    for name, pack in (("a.csv.gz", gzip.compress), ("a.jsonl.bz2", bz2.compress)):
        assert "unpacks to more than" in refusal(save(name, pack(b"0" * 2**20) * 4000))
    with zipfile.ZipFile(tmp_path / "far.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>')
    with zipfile.ZipFile(tmp_path / "runs.ods", "w") as archive:
        row = '<table:table-row table:number-rows-repeated="900000"><table:table-cell table:number-columns-'
        archive.writestr("content.xml", f'<table:table >{row}repeated="900" office:value-type="float"/>')
    save("keys.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(9000)))
    for name in ("far.xlsx", "runs.ods", "keys.jsonl"):
        assert "spans over 50,000,000 cells" in refusal(name)
    assert "Hash them into fewer" in refusal(save("wide.svm", "1 2000000000:1\n"))
