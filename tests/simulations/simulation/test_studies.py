"""What a simulation can be asked to do, in this process."""

import json
import shutil
import socket
import statistics
import threading
from pathlib import Path

import pytest

from federating import BRIEF
from hashfed import HashfedError
from hashfed_server.broker import merging
from hashfed_sim.simulation import study
from hashfed_sim.simulation.sweep import variants
from simulating import owner, write_federation, write_rows

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "simulations" / "examples"


def simulate(file, *settings, **options):
    return study.run_study(file, variants(file, settings), file.parent / "out", study.StudyOptions(**options))


def directions(results):
    return {(d.query_modality, d.item_modality): d for d in results.runs[0].outcome.directions}


def worst_map(outcome):
    """A mean would hide one owner that learned nothing."""
    return min(direction.evaluation.map for direction in outcome.directions)


@pytest.fixture
def no_report(monkeypatch):
    """Plots take longer than these simulations do."""
    monkeypatch.setattr(study, "write_report", lambda *_: None)


@pytest.fixture
def pair(tmp_path):
    a, b = owner(tmp_path, "a", "image", 8, training=BRIEF), owner(tmp_path, "b", "text", 6, training=BRIEF)
    return write_federation(tmp_path, a, b)


def test_in_process_nothing_listens_or_connects_and_no_thread_is_left(pair, no_report, monkeypatch):
    used, before = [], set(threading.enumerate())
    for method in ("bind", "connect"):
        monkeypatch.setattr(socket.socket, method, lambda _, address: used.append(address))
    assert worst_map(simulate(pair, "codes=hold").runs[0].outcome) > 0.78
    assert not used
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


def test_a_broker_that_disagrees_with_the_ranking_stops_the_run(pair, monkeypatch):
    add = merging.Rankings.add
    monkeypatch.setattr(merging.Rankings, "add", lambda own, n, hits, held: add(own, n, hits[::-1], held))
    with pytest.raises(HashfedError, match="differ from the full ranking"):
        simulate(pair)
    assert {path.name for path in (pair.parent / "out").iterdir()} <= {".hashfed-cache"}


def test_a_sweep_gives_means_and_deviations_over_seeds(pair):
    results = simulate(pair, "bits=8,64", "seed=0,1", "training.epochs=4", trec=True)
    assert [run.outcome.space.bits for run in results.runs] == [8, 8, 64, 64]
    summary = next(s for s in json.loads(results.json())["summary"] if s["direction"] == "mean")
    maps = [run.outcome.mean_map for run in results.runs[:2]]
    assert (summary["set"], summary["seeds"]) == ({"bits": "8"}, 2)
    assert (summary["map"], summary["deviation"]) == (statistics.fmean(maps), statistics.stdev(maps))
    assert summary["deviation"] > 0
    assert f"{summary['deviation']:.3f}" in results.text()
    out = pair.parent / "out"
    assert (out / "bits=64,seed=1" / "runs" / "image-to-text.trec").exists()
    assert (out / "plots" / "sweep.pdf").exists()
    assert len((out / "figures" / "quality.csv").read_text().splitlines()) == 1 + 4 * 4


def test_what_has_no_labels_is_ranked_but_not_scored(tmp_path):
    photos, articles = owner(tmp_path, "photos", "image", 8), owner(tmp_path, "articles", "text", 6)
    del articles["queries"]["labels"]
    articles["items"] = articles["queries"]
    results = simulate(write_federation(tmp_path, photos, articles), trec=True)
    assert [pair for pair, d in directions(results).items() if d.evaluation] == [("image", "image")]
    assert len((tmp_path / "out/runs/text-to-image.trec").read_text().splitlines()) == 24 * 120
    assert "24 text queries have no label" in results.text()


def test_an_owner_without_queries_is_only_searched_and_may_lack_a_class(tmp_path, no_report):
    silent = owner(tmp_path, "silent", "text", 6)
    del silent["queries"]
    silent["train"]["rows"] = "row % 4 != 0"
    found = directions(simulate(write_federation(tmp_path, owner(tmp_path, "a", "image", 8), silent)))
    assert list(found) == [("image", "image"), ("image", "text")]
    assert found["image", "text"].evaluation.without_relevant == 6
    assert found["image", "text"].by_class["bird"] == (6, 0)


def test_a_federation_without_queries_still_gets_a_report(pair):
    assert "No owner has `queries`" in simulate(pair, "queries=null").text()
    assert "No owner has" in (pair.parent / "out" / "report.html").read_text()


def test_an_owner_of_several_modalities_asks_with_each_and_with_both(tmp_path, no_report):
    museum = owner(tmp_path, "museum", "image", 8, index_as={"text": ["text"], "both": ["image", "text"]})
    for seed, (key, rows) in enumerate({"train": 120, "queries": 24}.items()):
        for name, width in (("topics", 5), ("words", 7)):
            write_rows(tmp_path, f"{name}-{key}", width, rows, seed)
        museum[key]["features"]["text"] = [f"topics-{key}.npy", f"words-{key}.npy"]
    results = simulate(write_federation(tmp_path, museum), "training.epochs=20")
    found = directions(results)
    assert set(found) == {(asked, held) for asked in ("image", "text", "both") for held in ("text", "both")}
    image, text, both = (found[asked, "text"].evaluation.map for asked in ("image", "text", "both"))
    assert min(image, text) > 0.7 and both > max(image, text) + 0.02
    assert all(
        words in results.text() for words in ("What each view adds", "words-train.npy", "(α) by class")
    )


def test_a_recipe_beside_the_file_is_used(pair, no_report):
    shutil.copy(EXAMPLES / "own_recipe.py", pair.parent / "recipe_beside.py")
    runs = simulate(pair, "owners.a.recipe=fast,recipe_beside:residual", "training.epochs=20").runs
    assert worst_map(runs[1].outcome) > 0.78
    changed = [
        a.report.losses != b.report.losses for a, b in zip(*(r.outcome.owners for r in runs), strict=True)
    ]
    assert changed == [True, False]


def test_a_failure_in_training_names_the_owner(pair):
    with pytest.raises(HashfedError, match=r"b could not train\. .*finite"):
        simulate(pair, "owners.b.training.learning_rate=1e30")


@pytest.fixture
def example(public_data, tmp_path, no_report):
    def place(name):
        text = (EXAMPLES / name).read_text().replace("../../data", str(public_data))
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return place


def test_wiki_reaches_its_targets(example):
    found = directions(simulate(example("wiki.yaml")))
    assert found["image", "text"].evaluation.map >= 0.39
    assert found["text", "image"].evaluation.map >= 0.76


def test_six_views_of_mfeat_find_each_other(example):
    outcome = simulate(example("mfeat.yaml"), "training.epochs=6").runs[0].outcome
    assert len(outcome.headline) == 30
    assert outcome.mean_map >= 0.82 and worst_map(outcome) > 0.55


def test_the_published_protocol_runs_with_a_narrow_network(example):
    found = directions(simulate(example("dchn.yaml"), "training.width=256", "training.epochs=10"))
    assert found["text", "image"].from_labels == 0
    assert found["text", "text"].evaluation.map > 0.53
    # Chance is about 0.11. Only the directions across modalities show that the owners' codes agree.
    assert min(found[pair].evaluation.map for pair in [("image", "text"), ("text", "image")]) > 0.18
