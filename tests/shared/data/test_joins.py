from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from hashfed.errors import HashfedError

NAMES = ("cat", "dog", "bird")
ORDER = np.random.default_rng(1).permutation(12).tolist()
X = np.random.default_rng(0).random((12, 2)).round(4)


def table(header, line, rows=range(12)):
    return "\n".join([header, *(line(place, n) for place, n in enumerate(rows))]).strip() + "\n"


def labels_of(rows):
    return [";".join(NAMES[at] for at in np.flatnonzero(row)) for row in rows.labels]


OWN = [NAMES[n % 3] for n in range(12)]
STEMS = [lambda n: f"{n + 1}", lambda n: f"{7 * n + 101}", lambda n: f"{n:03}", lambda n: f"scan a{n:02}"]
SPELLINGS = [
    str,
    str.upper,
    lambda name: f"{name}.JPG",
    lambda name: f"{name}.0",
    lambda name: f"P-{name}",
    lambda name: name.lstrip("0") or "0",
    lambda name: name.zfill(9),
    lambda name: name.replace(" ", "_"),
    lambda name: f"D:\\my scans\\{name}.png",
    lambda name: f"https://example.org/a/{name.replace(' ', '%20')}.png?size=2",
]
sides = st.tuples(
    st.permutations(range(12)),
    st.sampled_from(SPELLINGS),
    st.sampled_from(["id", "ID", "name", "patient_id", "PatientID", "image", "subject"]),
    st.sampled_from([None, "", "Unnamed: 0", "index"]),
    st.integers(10, 12),
)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400, derandomize=True)
@given(st.sampled_from(STEMS), sides, sides)
def test_each_item_gets_its_own_label_or_the_read_stops(save, load, stem, ours, theirs):
    def write(file, header, cell, order, spell, heading, index, count):
        def line(place, n):
            return f"{place}," * (index is not None) + f"{spell(stem(n))},{cell(n)}"

        return save(
            file, table(f"{index}," * (index is not None) + f"{heading},{header}", line, order[:count])
        )

    write("x.csv", "value", lambda n: n + 0.5, *ours)
    write("y.csv", "label", str, *theirs)
    with suppress(HashfedError):
        rows = load("x.csv:value", labels="y.csv:label", classes=12, first_class=0)
        event("joined")
        for (value,), found in zip(rows.features["x"][0], rows.labels, strict=True):
            assert np.flatnonzero(found).tolist() == [int(value)] * (int(value) in theirs[0][: theirs[-1]])


@pytest.mark.parametrize("spell", [SPELLINGS[at] for at in (1, 2, 7, 8, 9)])
@pytest.mark.parametrize("heading", ["id", "photo"])
def test_respelt_ids_are_joined_and_row_numbers_are_not(save, load, spell, heading):
    save("x.csv", table(",id,a,b", lambda at, n: f"{at},scan a{n:02},{X[n, 0]},{X[n, 1]}"))
    save("y.csv", table(f",{heading},label", lambda at, n: f"{at},{spell(f'scan a{n:02}')},{OWN[n]}", ORDER))
    rows = load("x.csv", labels="y.csv:label")
    assert (labels_of(rows), rows.features["x"][0].tolist()) == (OWN, X.tolist())
    assert "spelt loosely" in rows.matches["labels (y.csv:label)"]


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (
            ("id", "a{n}"),
            ("name", "b{n}"),
            "y.csv:name (b8, b11, b4) has none of the ids in x.csv:id (a0, a1",
        ),
        (("subject", "5{n:02}"), ("name", "S{n}"), "none of the ids"),
        (("id", "{n}"), ("id", "{m}"), "counts from 0 and the other from 1"),
        (("id,a_id", "{n},{n}"), ("id,b_id", "{at},{n}"), "or differently"),
        (("id,name", "{at},a{n}"), ("id,file", "{at},img-{n}.jpg"), "in different orders"),
        (("id", "10{n:02}"), ("id", "1E+3"), "differ"),
        (("", "{at}"), ("id", "{n}"), "only row numbers"),
    ],
)
def test_doubtful_ids_stop_the_read_until_a_setting_decides(save, load, refusal, ours, theirs, message):
    save("x.csv", table(f"{ours[0]},a", lambda at, n: ours[1].format(at=at, n=n) + f",{X[n, 0]}"))
    line = theirs[1] + ",{label}"
    save(
        "y.csv",
        table(f"{theirs[0]},label", lambda at, n: line.format(at=at, n=n, m=n + 1, label=OWN[n]), ORDER),
    )
    assert message in refusal("x.csv:a", labels="y.csv:label")
    assert labels_of(load("x.csv:a", labels={"file": "y.csv:label", "id": "none"})) == [OWN[n] for n in ORDER]


def test_an_id_of_two_columns_is_asked_for_and_obeyed(save, load, refusal):
    save("x.csv", table("patient,visit,a", lambda _, n: f"p{n // 3},{n % 3},{X[n, 0]}"))
    save("y.csv", table("patient,visit,label", lambda _, n: f"p{n // 3},{n % 3},{OWN[n]}", ORDER))
    assert "`id: patient+visit`" in refusal("x.csv:a", labels="y.csv:label")
    features, labels = ({"file": file, "id": "patient+visit"} for file in ("x.csv", "y.csv:label"))
    rows = load(features, labels=labels)
    assert (labels_of(rows), rows.widths) == (OWN, {"x": (1,)})


def test_ids_in_an_array_join_a_table(tmp_path, save, load):
    ids = np.array([f"a{n}" for n in range(12)])
    np.savez(tmp_path / "x.npz", x=X, filenames=ids)
    labels = save("y.csv", table("id,label", lambda _, n: f"a{n},{OWN[n]}", ORDER)) + ":label"
    assert labels_of(load("x.npz:x", labels=labels)) == OWN
    assert labels_of(load(save("x.npy", X), ids=save("ids.npy", ids), labels=labels)) == OWN


def test_a_table_is_joined_through_another(save, load):
    save("x.csv", table("file,a", lambda _, n: f"f{n}.jpg,{X[n, 0]}"))
    save("y.csv", table("case_id,label", lambda _, n: f"c{n},{OWN[n]}", ORDER))
    save("m.csv", table("file,case_id", lambda _, n: f"f{n}.jpg,c{n}", ORDER[::-1]))
    assert labels_of(load("x.csv", labels="y.csv:label", fields={"case": "m.csv:case_id"})) == OWN


@pytest.fixture
def photos(save):
    for n in range(12):
        save(f"photos/{'ab'[n // 6]} side/im{n % 6 + 6}.png", b"picture")
    return [f"{'ab'[n // 6]} side/im{n % 6 + 6}.png" for n in range(12)]


def test_a_bare_list_of_labels_needs_the_order_of_the_files(save, load, refusal, photos):
    labels = save("y.txt", "\n".join(OWN))
    assert "`order: numeric`" in refusal("photos", labels=labels, extract=False)
    for order, files in (("numeric", photos), ("alphabetical", sorted(photos))):
        rows = load({"file": "photos", "order": order}, labels=labels, extract=False)
        assert (rows.ids, labels_of(rows)) == (files, OWN)


def test_vectors_beside_a_folder_and_a_table_in_another_order_are_not_guessed(save, refusal):
    for n in range(12):
        save(f"photos/{n:02}.png", b"picture")
    save("y.csv", table("file,label", lambda _, n: f"{n:02}.png,{OWN[n]}", ORDER))
    keys = {"labels": "y.csv:label", "vectors": {"x": save("v.npy", X)}, "extract": False}
    assert "name it as the source" in refusal("photos", **keys)


@pytest.mark.parametrize("start", ["", "photos/", "/home/ann/raw/", "C:\\data\\"])
def test_paths_find_their_files_and_never_a_namesake(tmp_path, save, load, photos, start):
    save("y.csv", table("file,label", lambda _, n: f"{start}{photos[n]},{OWN[n]}", range(11, 0, -1)))
    rows = load({"file": "photos", "order": "numeric"}, labels="y.csv:label", ids="y.csv:file", extract=False)
    assert (labels_of(rows), rows.ids[0]) == (["", *OWN[1:]], photos[0])
    listed = load("y.csv:file", extract=False)
    assert listed.raw["x"] == [tmp_path / "photos" / file for file in photos[:0:-1]]
    assert "left out: 1 (.png)" in listed.notes[0]


def test_a_name_that_two_folders_hold_is_not_guessed(save, load, refusal, photos):
    save("y.csv", "file,label\nim6.png,cat\nim7.png,dog\n")
    assert "unclear which is which" in refusal("photos", labels="y.csv:label", extract=False)
    assert "could be photos/a side/im" in refusal("y.csv:file", extract=False)
    assert len(load({"file": "y.csv:file", "folder": "photos/b side"}, extract=False)) == 2


def test_an_items_rows_give_it_all_their_captions_and_labels(save, load, refusal):
    save("p/a.jpg", b"1"), save("p/b.jpg", b"2")
    save("t.csv", "image,caption,label\np/b.jpg,A dog,dog\np/a.jpg,A cat,cat\np/b.jpg,It sees a bird,bird\n")
    for image, ids in (("p", {}), ("t.csv:image", {"ids": "t.csv:image"})):
        rows = load({"i": image, "t": "t.csv:caption"}, labels="t.csv:label", extract=False, **ids)
        found = sorted(zip((p.name for p in rows.raw["i"]), rows.raw["t"], labels_of(rows), strict=True))
        assert found == [("a.jpg", "A cat", "cat"), ("b.jpg", "A dog\nIt sees a bird", "dog;bird")]
    assert "repeats an id" in refusal("t.csv:caption", labels="t.csv:label", ids="t.csv:image", extract=False)
    assert "(line 2, line 4)" in refusal("p", fields={"f": "t.csv:label"}, extract=False)
