"""Splits by a column, and training rows that are made worse on purpose."""

import numpy as np
import pytest

from hashfed import HashfedError
from hashfed_sim.simulation.plan import Planner
from hashfed_sim.simulation.sweep import variants
from simulating import paired_owner, write_federation


@pytest.fixture
def planned(tmp_path):
    file = write_federation(tmp_path, paired_owner(tmp_path))
    for key, places in {"train": ["Oslo", "New York", " oslo"], "queries": ["Oslo", "Lima"]}.items():
        table = tmp_path / f"image-{key}.csv"
        head, *lines = table.read_text().splitlines()
        lines = [f"{line},{places[row % len(places)]}" for row, line in enumerate(lines)]
        table.write_text("\n".join([f"{head},place", *lines]))
    return lambda *options: Planner(file, tmp_path).plan(variants(file, options)[0].config).members


def test_a_column_gives_each_of_its_values_an_owner_in_every_block_that_has_it(planned):
    def sizes(*options):
        return {m.name.lower(): (len(m.train), len(m.queries)) for m in planned("split.by=column", *options)}

    assert sizes("split.column=place") == {
        "site-lima": (0, 12),
        "site-new_york": (40, 0),
        "site-oslo": (80, 12),
    }
    assert sizes("split.column=image-train.csv:place") == {"site-new_york": (40, 12), "site-oslo": (80, 12)}
    assert sizes("split.column=place", "split.owners=2") == {"site-1": (80, 24), "site-2": (40, 0)}
    with pytest.raises(HashfedError, match=r"owners\[0\].split, for train: column: .*place"):
        sizes("split.column=plaec")
    with pytest.raises(HashfedError, match="3 different values, and needs 4"):
        sizes("split.column=place", "split.owners=4")


def test_labels_are_hidden_or_confused_and_modalities_dropped_in_the_shares_asked_for(planned):
    (true,), (few,), (fewer,) = planned(), planned("label_share=0.5"), planned("label_share=0.1")
    assert (few.train.labels.sum(), fewer.train.labels.sum()) == (60, 12)
    assert (fewer.train.labels <= few.train.labels).all() and (few.train.labels <= true.train.labels).all()
    (noisy,) = planned("label_noise=0.25", "missing_modalities=0.5")
    assert (noisy.train.labels != true.train.labels).any(axis=1).sum() == 30
    assert set(noisy.train.labels.sum(axis=1)) == {1}
    has = np.array([noisy.train.present(name) for name in ("image", "text")])
    assert np.bincount(has.sum(axis=0)).tolist() == [0, 60, 60] and has.sum(axis=1).max() < 105
    assert (noisy.queries.labels == true.queries.labels).all() and noisy.queries.present("text").all()
