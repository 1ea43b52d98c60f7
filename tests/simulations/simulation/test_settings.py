from pathlib import Path

import numpy as np
import pytest

from hashfed import HashfedError
from hashfed_sim.simulation.plan import Planner
from hashfed_sim.simulation.sweep import variants
from simulating import owner, write_federation

EXAMPLES = Path(__file__).parents[3] / "simulations" / "examples"


def planned(file, *options):
    return Planner(file, file.parent).plan(variants(file, options)[0].config)


@pytest.fixture
def file(tmp_path):
    return write_federation(
        tmp_path, owner(tmp_path, "a", "image", 8), owner(tmp_path, "b", "text", 6, seed=7)
    )


def test_set_makes_every_combination_and_reaches_all_owners_or_one(file):
    found = variants(
        file, ["bits=16,64", "training.beta=0,0.5", "owners.b.recipe=paper", "sham.start=random"]
    )
    assert [(v.config.bits, v.config.owners[0].training.beta) for v in found] == [
        (16, 0),
        (16, 0.5),
        (64, 0),
        (64, 0.5),
    ]
    last = found[-1].config
    assert [(o.recipe, o.training.beta, o.training.epochs) for o in last.owners] == [
        ("fast", 0.5, 8),
        ("paper", 0.5, 8),
    ]
    assert last.sham.start == "random"


def test_null_removes_a_key(file):
    assert [v.config.owners[0].training.epochs for v in variants(file, ["training.epochs=3,null"])] == [
        3,
        None,
    ]


def test_the_federations_seed_is_each_owners_default(file):
    assert [member.config.seed for member in planned(file, "seed=3").members] == [3, 7]


def test_labels_per_item_is_worked_out_from_the_labelled_training_rows(tmp_path):
    file = write_federation(tmp_path, owner(tmp_path, "a", "image", 8, rows=4))
    (tmp_path / "a-train.csv").write_text("id,class\n1,bird;boat\n2,car\n3,\n4,dog;car;bird\n")
    assert planned(file).space.labels_per_item == 2
    assert planned(file, "labels_per_item=3").space.labels_per_item == 3


def test_a_split_divides_training_rows_as_asked_and_queries_evenly(file):
    *parts, whole = planned(file, "owners.a.split.owners=2", "split.by=classes", "train.rows=20:100").members
    assert [member.name for member in (*parts, whole)] == ["a-1", "a-2", "b"]
    assert sorted(int(row) for part in parts for row in part.train.ids) == list(range(20, 100))
    assert np.sum([part.train.labels.any(axis=0) for part in parts], axis=0).tolist() == [1, 1, 1, 1]
    assert [part.queries.labels.sum(axis=0).tolist() for part in parts] == [[3, 3, 3, 3]] * 2


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("bits", "KEY=VALUE"),
        ("bist=16", "Did you mean 'bits'"),
        ("bits=12", "federation.yaml: bits is 12"),
        ("bits=many", "federation.yaml with bits=many: bits: should be"),
        ("training.betta=1", r"owners\[0\].training.betta: unknown key. Did you mean 'beta'"),
        ("owners.c.recipe=paper", "one of a, b"),
        ("owners.b.name=A", "2 of them are named 'a'"),
        ("owners.b.name=coordinator", "reserved"),
        ("owners.b.recipe=papr", r"federation.yaml: owners\[1\]: recipe is 'papr'"),
        ("owners.b.train.labels=null", r"owners\[1\]: .*`labels`"),
        ("owners.b.train.labels=b-queries.csv:class", r"federation.yaml: owners\[1\].train.*24"),
        (
            "owners.b.queries.features.text=a-queries.npy",
            r"federation.yaml: owners\[1\].queries.features.text",
        ),
        ("split.owners=130", r"owners\[0\].split, for train: 120 rows"),
        ("seed=" + ",".join(map(str, range(1001))), "1,001 runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_before_anything_runs(file, option, words):
    with pytest.raises(HashfedError, match=words):
        planned(file, option)


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_is_a_federation(example):
    assert sum(len(entry.names) for entry in variants(example, [])[0].config.owners) > 1


def test_the_dchn_example_is_the_published_protocol():
    [(_, config)] = variants(EXAMPLES / "dchn.yaml", [])
    assert (config.sham.start, config.coding, config.scoring) == ("random", "sign", "hamming")
    for entry in config.owners:
        assert (entry.recipe, entry.items, entry.items.index_by) == ("paper", entry.train, "encoder")
