"""`hashfed simulate` as a user runs it, in both runtimes."""

import csv
import json
import re
from collections import defaultdict
from urllib.parse import unquote

import numpy as np
import pytest
import pytrec_eval

from federating import hashfed
from hashfed.items import tie_hashes
from simulating import owner, write_federation, write_rows

DIRECTIONS = ["image-to-image", "image-to-text", "text-to-image", "text-to-text"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """`photos` publishes its training rows, and `articles` holds other rows, which its encoder codes."""
    folder = tmp_path_factory.mktemp("federation")
    write_rows(folder, "new", 6, 40, seed=5)
    items = {"features": {"text": "new.npy"}, "labels": "new.csv:class", "ids": "new.csv:id"}
    articles = owner(folder, "articles", "text", 6, items=items, codes="hold", policy={"max_k": 1})
    return write_federation(folder, owner(folder, "photos", "image", 8), articles, name="<b>both</b>", seed=4)


def simulate(file, runtime):
    out = file.parent / runtime
    done = hashfed("simulate", file, "--out", out, "--runtime", runtime, "--json", "--trec", "-k", 10)
    return out, json.loads(done.stdout)["runs"][0]


@pytest.fixture(scope="module")
def inprocess(file):
    return simulate(file, "inprocess")


@pytest.fixture(scope="module")
def processes(file):
    return simulate(file, "processes")


def read_run(path):
    rankings = defaultdict(list)
    for line in path.read_text().splitlines():
        query, q0, item, rank, score, tag = line.split(" ")
        rankings[query].append((item, float(score)))
        assert (q0, int(rank), tag) == ("Q0", len(rankings[query]), "hashfed")
    return rankings


def test_every_direction_is_scored_and_says_how_its_items_were_coded(inprocess):
    directions = inprocess[1]["directions"]
    assert [f"{d['query_modality']}-to-{d['item_modality']}" for d in directions] == DIRECTIONS
    for d in directions:
        assert d["chance"] < 0.35 and 0.55 < d["map"] <= 1
        assert (d["queries"], d["queries_checked_with_broker"], d["without_relevant"]) == (24, 24, 0)
        coded = (d["items_coded_from_labels"], d["items_coded_by_encoder"])
        assert coded == {"image": (120, 0), "text": (0, 40)}[d["item_modality"]]
    assert inprocess[1]["mean_map"] == pytest.approx((directions[1]["map"] + directions[2]["map"]) / 2)


def test_the_same_seed_gives_the_same_rankings_in_both_runtimes(inprocess, processes):
    assert inprocess[1]["directions"] == processes[1]["directions"]
    for name in DIRECTIONS:
        first, second = ((out / "runs" / f"{name}.trec").read_bytes() for out, _ in (inprocess, processes))
        assert first == second


def test_a_holder_sends_hits_and_a_publisher_codes(inprocess, processes):
    for _, run in (inprocess, processes):
        photos, articles = (set(entry["sent"]) & {"codes", "hits", "status"} for entry in run["owners"])
        assert (photos, articles) == ({"codes", "status"}, {"hits", "status"})


def test_a_run_ranks_every_item_for_every_query_with_ties_in_the_brokers_order(inprocess):
    assert sorted(path.stem for path in (inprocess[0] / "runs").iterdir()) == DIRECTIONS
    rankings = read_run(inprocess[0] / "runs" / "text-to-image.trec")
    assert list(rankings) == [f"articles/{row}" for row in range(24)]
    for ranking in rankings.values():
        assert {item for item, _ in ranking} == {f"photos/{row}" for row in range(120)}
        assert len({score for _, score in ranking}) <= 4
        places = [(-score, tie_hashes("photos", "image", [item.split("/")[1]])[0]) for item, score in ranking]
        assert places == sorted(places)


def test_ids_are_percent_encoded(inprocess):
    items = {item for item, _ in read_run(inprocess[0] / "runs" / "image-to-text.trec")["photos/0"]}
    assert "articles/bird%20%C3%A9%2F0" in items
    assert {unquote(item).rpartition("/")[2] for item in items} == set(map(str, range(40)))


def with_ties_shuffled(ranking, rng):
    items, scores = zip(*ranking, strict=True)
    return dict(
        zip(items, np.unique(scores, return_inverse=True)[1] + rng.random(len(items)) / 2, strict=True)
    )


def test_trec_eval_finds_the_reported_map_over_random_orders_of_ties(inprocess):
    out, run = inprocess
    with (out / "qrels" / "image-to-text.qrels").open() as file:
        judge = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(file), {"map"})
    rankings = read_run(out / "runs" / "image-to-text.trec")
    rng, maps = np.random.default_rng(0), []
    for _ in range(200):
        scores = judge.evaluate(
            {query: with_ties_shuffled(ranking, rng) for query, ranking in rankings.items()}
        )
        maps += [score["map"] for score in scores.values()]
    assert np.mean(maps) == pytest.approx(run["directions"][1]["map"], abs=0.001)


def test_the_report_is_self_contained_and_its_plots_and_figures_are_files(inprocess):
    out, run = inprocess
    page = (out / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^,"]*)', page)
    assert sources == ["data:image/png;base64"] * 8
    assert len(list((out / "plots").glob("*.pdf"))) == len(list((out / "plots").glob("*.png"))) == 8
    assert "&lt;b&gt;both" in page
    assert "<b>both" not in page
    assert all(words in page for words in ("seed: 4", "torch 2.", run["fingerprint"]))
    with (out / "figures" / "quality.csv").open() as figures:
        assert [float(row["MAP"]) for row in csv.DictReader(figures)] == [d["map"] for d in run["directions"]]


def test_no_key_is_left_among_the_results(processes):
    files = [path for path in processes[0].rglob("*") if path.is_file()]
    assert files
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)


def test_bad_data_is_refused_before_any_process_starts(file, tmp_path):
    wrong = "owners.articles.train.labels=new.csv:class"
    done = hashfed("simulate", file, "--out", tmp_path, "--runtime", "processes", "--set", wrong, ok=False)
    assert done.stderr.startswith(f"Error: {file}: owners[1].train")
    assert not done.stdout
    assert {path.name for path in tmp_path.iterdir()} <= {".hashfed-cache"}
