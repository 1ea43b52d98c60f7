import json

import numpy as np
import pytest
import yaml
from scipy import io
from typer.testing import CliRunner

from hashfed.cli import build
from hashfed.config.blocks import Block
from hashfed.config.loading import parse, read_yaml
from hashfed.data.blocks import load_block
from hashfed.data.classes import read_classes
from hashfed.data.drafts import draft_owner

X = np.random.default_rng(0).random((12, 8)).round(4)
Y = np.arange(12) % 3


def lines(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.fixture
def collections(tmp_path, save):
    io.savemat(tmp_path / "a.mat", {"X_te": X[:5], "L_te": Y[:5], "X_tr": X, "L_tr": Y})
    save("plain.csv", lines(*X.T, Y))
    save("named.csv", "id,class,a,b,c,d,e,f,g,h\n" + lines(range(50, 62), Y, *X.T))
    save("arrays/features.npy", X), save("arrays/labels.npy", Y)
    save("tables/features.csv", "id,a,b,c,d,e,f,g,h\n" + lines(range(12), *X.T))
    save("tables/labels.csv", "id,label\n" + lines(range(11, -1, -1), Y[::-1]))


@pytest.mark.parametrize("name", ["a.mat", "plain.csv", "named.csv", "arrays", "tables"])
def test_a_draft_loads_as_it_is(tmp_path, collections, load, name):
    (tmp_path / "owner").mkdir()
    draft = yaml.safe_load(draft_owner(tmp_path / name, "no", tmp_path / "owner"))
    rows = load(**draft["train"], classes=3, base=tmp_path / "owner")
    assert draft["name"] == "no"
    assert [view.tolist() for views in rows.features.values() for view in views] == [X.tolist()]
    assert rows.labels.argmax(axis=1).tolist() == Y.tolist()


def test_a_folder_for_each_class_is_drafted(tmp_path, save):
    for name in ("cat/1", "cat/2", "dog/1", "dog/2"):
        save(f"photos/{name}.JPG", b"picture")
    draft = yaml.safe_load(draft_owner(tmp_path / "photos", "zoo", tmp_path))
    assert draft["train"] == {
        "features": {"image": {"file": "photos", "kind": "image"}},
        "labels": "photos:folder",
    }


def test_a_year_beside_captions_is_not_drafted_as_a_modality(tmp_path, save):
    rows = [f"a picture of thing {row},{1990 + row},{'ab'[row % 2]}" for row in range(8)]
    save("captions.csv", "\n".join(["caption,year,class", *rows]))
    draft = yaml.safe_load(draft_owner(tmp_path / "captions.csv", None, tmp_path))
    text = {"file": "captions.csv:caption", "separator": ",", "header": True, "kind": "text"}
    assert draft == {"train": {"features": {"text": text}, "labels": "captions.csv:class"}}


def test_inspect_lists_sources_that_load(tmp_path, collections, load):
    def listed(name):
        result = CliRunner().invoke(build("inspect"), ["inspect", str(tmp_path / name), "--json"])
        return {row["Source"]: row["Shape"] for row in json.loads(result.stdout)[0]["rows"]}

    assert listed("a.mat")[f"{tmp_path}/a.mat:X_te"] == "5 × 8"
    (features, shape), (labels, _) = listed("plain.csv").items()
    assert load(features, labels=labels).features["x"][0].shape == (12, 8)
    assert shape == "12 × 8"
    shown = CliRunner().invoke(build("inspect"), ["inspect", str(tmp_path / "named.csv")]).stdout
    assert "separator: ',', header: true, decimal: ., id: id}" in " ".join(shown.split())


@pytest.mark.parametrize(("name", "held_out"), [("wiki", 693), ("scene15", 897), ("mfeat", 400)])
def test_the_examples_load(request, tmp_path, public_data, name, held_out):
    (tmp_path / "data").symlink_to(public_data)
    (base := tmp_path / "simulations/examples").mkdir(parents=True)
    document = read_yaml(request.config.rootpath / f"simulations/examples/{name}.yaml")
    block = parse(Block, document["owners"][-1]["queries"], name)
    rows = load_block(block, base, read_classes(document["classes"], base), origin=name)
    assert rows.labels.sum() == len(rows) == held_out


def test_a_draft_writes_down_the_layout_and_the_join_and_loading_obeys_them(tmp_path, save, load, refusal):
    ids = np.array([f"s{n}" for n in range(12)])
    values = lines(ids, *X.T).replace(",", ";").replace(".", ",")
    save("data/values.csv", "Spring survey\n\nsample;a;b;c;d;e;f;g;h\n" + values)
    save("data/tags.csv", "photo,label\n" + lines(ids[::-1] + ".JPG", np.array(["cat", "dog|bird"] * 6)))
    block = yaml.safe_load(draft_owner(tmp_path / "data", None, tmp_path))["train"]
    layout = {"separator": ";", "header": True, "skip": 1, "decimal": ",", "id": "sample", "kind": "features"}
    assert block["features"] == {"values": {"file": "data/values.csv:1:9", **layout}}
    rows = load(**block)
    assert (rows.features["values"][0].tolist(), rows.labels.sum(axis=1).tolist()) == (X.tolist(), [2, 1] * 6)
    joined = next(source for source in (block["ids"], block["labels"]) if "join" in source)
    assert (joined["id"], joined["join"], block["labels"]["label_separator"]) == ("photo", "loose", "|")
    joined["join"] = "exact"
    assert "none of the ids" in refusal(**block)


def test_pictures_beside_a_bare_list_are_drafted_in_numeric_order(tmp_path, save, load):
    for number in range(12):
        save(f"data/pictures/im{number}.png", b"picture")
    save("data/labels.txt", "\n".join(np.array(["cat", "dog", "bird"])[Y]))
    block = yaml.safe_load(draft_owner(tmp_path / "data", None, tmp_path))["train"]
    rows = load(**block, extract=False)
    assert (rows.ids[2], rows.labels.argmax(axis=1).tolist()) == ("im2.png", Y.tolist())


def test_a_table_of_only_ids_and_captions_is_drafted(tmp_path, save, load):
    save("c.csv", "id,caption\n" + lines(["a", "a", "b"], ["A cat", "It sleeps", "A dog"]))
    rows = load(**yaml.safe_load(draft_owner(tmp_path / "c.csv", None, tmp_path))["items"], extract=False)
    assert (rows.ids, rows.raw) == (["a", "b"], {"text": ["A cat\nIt sleeps", "A dog"]})


def test_check_shows_items_as_understood_and_how_each_source_was_matched(tmp_path, save):
    save("x.csv", "id,a,b\na,0.5,1\nb,2.5,3\nc,4.5,5\n")
    save("y.csv", "name,label\nC,Katze\nZ,cat\nA,dog\n")
    train = {"features": {"x": "x.csv"}, "labels": "y.csv:label", "ids": "x.csv:id"}
    save("owner.yaml", yaml.safe_dump({"train": train, "class_words": {"cat": ["Katze"]}}))
    result = CliRunner().invoke(
        build("owner"), ["owner", "check", "--classes", "cat,dog", "--dir", str(tmp_path)]
    )
    shown = " ".join(result.stdout.split())
    assert "| b | | unlabelled | 2.5, 3 | | c | Katze | cat | 4.5, 5 |" in shown
    assert "By id: 'name' here is 'id' in x.csv, spelt loosely ('A' is 'a')" in shown
    assert "1 of its rows are left out, since x.csv lacks their ids: Z." in shown
