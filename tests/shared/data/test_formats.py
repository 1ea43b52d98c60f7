import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from safetensors.numpy import save_file
from scipy import io, sparse

X = np.arange(15.0).reshape(5, 3) ** 2
NAMES = ["cat", "dog", "bird", "dog", "cat"]
CLASSES = [0, 1, 2, 1, 0]


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["train/x"], file["train/y"] = X, NAMES


def write_mat(path):
    views = np.empty(2, object)
    views[:] = np.ones((5, 2)), sparse.csc_array(X.T)
    io.savemat(path, {"data": {"views": views, "y": np.array(NAMES, object)}})


def write_mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        matrix, group = sparse.csc_array(X), file.create_group("data/x")
        group["data"], group["ir"], group["jc"] = matrix.data, matrix.indices, matrix.indptr
        group.attrs["MATLAB_sparse"] = len(X)
        for number, name in enumerate(NAMES):
            file[f"#refs#/{number}"] = np.array([[ord(letter)] for letter in name], np.uint16)
            file[f"#refs#/{number}"].attrs["MATLAB_class"] = np.bytes_("char")
        file["y"] = np.array([[file[f"#refs#/{number}"].ref for number in range(5)]], h5py.ref_dtype)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_parquet(path):
    parquet.write_table(pa.table({"x": X.tolist(), "y": [[name] for name in NAMES]}), path)


FILES = {
    "a.npz": (lambda path: np.savez(path, x=X, y=np.array(NAMES, "S")), ":x", ":y"),
    "a.npy": (lambda path: np.save(path, np.c_[X, CLASSES]), "", ":-1"),
    "a.h5": (write_hdf5, ":train/x", ":/train/y"),
    "a.mat": (write_mat, ":data.views.1", ":data.y"),
    "b.mat": (write_mat73, ":data.x", ":y"),
    "a.parquet": (write_parquet, ":x", ":y"),
    "a.safetensors": (lambda path: save_file({"x": X, "y": np.array(CLASSES)}, path), ":x", ":y"),
}


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_rows(tmp_path, load, name):
    write, features, labels = FILES[name]
    write(tmp_path / name)
    rows = load(name + features, labels=name + labels)
    assert_array_equal(dense(rows.features["x"][0]), X)
    assert rows.labels.argmax(axis=1).tolist() == CLASSES


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(tmp_path, save, refusal, name):
    write, features, labels = FILES[name]
    write(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    assert "truncated" in refusal(
        save(name, content[: len(content) * 2 // 3]) + features, labels=name + labels
    )


def test_large_and_sparse_matrices_are_not_expanded(tmp_path, save, load):
    sparse.save_npz(tmp_path / "words.npz", sparse.coo_array(X))
    mapped, words = load([save("x.npy", X), "words.npz"], rows="1:4").features["x"]
    assert isinstance(mapped, np.memmap)
    assert_array_equal(words.toarray(), X[1:4])


def test_pickles_are_refused_unread(tmp_path, save, refusal):
    objects = np.array([{"a": 1}])
    np.savez(tmp_path / "a.npz", x=objects)
    for name in ("a.npz", save("a.npy", objects), save("b.npy", pickle.dumps(X)), save("a.pt", b"PK")):
        assert "pickled" in refusal(name)


def test_more_data_than_memory_holds_is_refused_unread(tmp_path, refusal):
    shape = (10**7, 10**6)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, "f8", chunks=(8, 8))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    for name in ("a.h5", "a.npz"):
        assert "declares 80,000.0 GB" in refusal(name)


def test_a_missing_file_or_variable_gets_a_suggestion(tmp_path, refusal):
    np.savez(tmp_path / "data.npz", I_tr=X, I_te=X[:3], L_tr=CLASSES)
    assert "Did you mean 'data.npz'?" in refusal("date.npz")
    assert "Did you mean 'I_tr'?" in refusal("data.npz:I_trn")
    assert "Did you mean data.npz:I_tr?" in refusal("data.npz:I_te", labels="data.npz:L_tr")


def test_reading_arrays_loads_no_heavy_library():
    code = "import sys, hashfed.data.blocks; print({'torch', 'pandas', 'pyarrow', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("features", "labels", "classes", "shape"),
    [
        ("wiki/wikiData.mat:I_te", "wiki/wikiData.mat:L_te", "wiki/categories.list", (693, 128)),
        ("wiki/wiki_roph.mat:data.X2", "wiki/wiki_roph.mat:data.Y", 10, (2866, 100)),
        ("scene15/Scene-15.mat:X.1", "scene15/Scene-15.mat:Y", 15, (4485, 59)),
        ("mfeat/mfeat-fac.csv", "mfeat/mfeat-mor.csv:-1", 10, (2000, 216)),
        ("formats/emotions_v73.mat:data.1", "formats/emotions_v73.mat:target", 6, (593, 64)),
        ("formats/3-sources.mat:X.0", "formats/3-sources.mat:Y", 6, (169, 3560)),
        ("formats/LandUse_multilabels.mat", "formats/LandUse_Multilabeled.txt", 17, (2100, 17)),
        ("mirflickr25k/mirflickr25k-yall.mat", "mirflickr25k/mirflickr25k-lall.mat", 24, (20015, 1386)),
    ],
)
def test_public_files_are_read_as_they_are(public_data, load, features, labels, classes, shape):
    rows = load(features, labels=labels, classes=classes, base=public_data)
    assert rows.features["x"][0].shape == shape
    assert rows.labels.any(axis=0).all() and rows.labels.any(axis=1).all()


@pytest.mark.parametrize(("name", "classes"), [("coco80.txt", 80), ("nuswide21.txt", 21)])
def test_public_lists_of_paths_give_labels_and_ids(public_data, save, load, name, classes):
    path = public_data / "labels" / name
    expected = np.loadtxt(path, usecols=range(1, classes + 1))
    rows = load(
        save("x.npy", np.ones((len(expected), 2))), labels=str(path), ids=f"{path}:0", classes=classes
    )
    assert_array_equal(rows.labels, expected)
    assert rows.ids[0].endswith(".jpg")
