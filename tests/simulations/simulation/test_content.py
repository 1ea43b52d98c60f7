"""Simulations with detail codes: owners without labels, each match, and pairs."""

import csv
import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import pytrec_eval

from federating import BRIEF
from hashfed import HashfedError
from hashfed.learning import devices
from hashfed.pretrained.networks import BY_KIND
from hashfed.pretrained.texts import TextVectors
from hashfed.search import matches
from hashfed_sim.simulation import study
from hashfed_sim.simulation.plan import Planner
from hashfed_sim.simulation.sweep import variants
from simulating import owner, write_federation
from tiny_models import COLOURS, colour_model, colour_picture, sentence_model

pytestmark = pytest.mark.slow

CLASSES = list(COLOURS)
FLAGS = list(combinations(COLOURS, 2))


def simulate(file, *settings, out="out", **options):
    return study.run_study(file, variants(file, settings), file.parent / out, study.StudyOptions(**options))


def planned(file, *settings):
    return Planner(file, file.parent).plan(variants(file, settings)[0].config)


def directions(run):
    return {(d.query_modality, d.item_modality): d for d in run.outcome.directions}


def trec_eval(out, direction, qrels, measure):
    with (out / "qrels" / f"{direction}{qrels}").open() as file:
        relevant = pytrec_eval.parse_qrel(file)
    with (out / "runs" / f"{direction}.trec").open() as file:
        scores = pytrec_eval.RelevanceEvaluator(relevant, {measure}).evaluate(pytrec_eval.parse_run(file))
    return np.mean([score[measure.replace(".", "_")] for score in scores.values()])


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(study, "write_report", lambda *_: None)


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """Flags of two colours, as pictures and as texts. The column `wrong` has other flags' labels."""
    root = tmp_path_factory.mktemp("flags")
    colour_model(root / "model")
    lines = ["flag,photo,text,class,wrong"]
    for colours, others in zip(FLAGS, FLAGS[::-1], strict=True):
        name = "-".join(colours)
        colour_picture(root / f"{name}.png", *colours)
        lines.append(f"{name},{name}.png,A flag of {' and '.join(colours)},{';'.join(colours)},{others[0]}")
    (root / "flags.csv").write_text("\n".join(lines))
    return root


@pytest.fixture
def flags(media, tmp_path):
    """Two owners with items and no labels, and one with only queries."""

    def block(modality, column):
        source = {"file": f"flags.csv:{column}", "kind": modality}
        return {"features": {modality: source}, "labels": "flags.csv:class", "pairs": "flags.csv:flag"}

    photos, texts = block("image", "photo"), block("text", "text")
    owners = [
        {"name": "archive", "items": photos, "queries": photos},
        {"name": "library", "items": texts, "codes": "hold"},
        {"name": "visitor", "queries": texts},
    ]
    shared = {"base": str(media), "detail": "./model"}
    return write_federation(tmp_path, *(one | shared for one in owners), classes=CLASSES, bits=64)


@pytest.fixture
def vectors(tmp_path):
    """Vectors under an agreed model tell the rows apart. Other features tell their classes."""
    rng = np.random.default_rng(0)
    things = rng.normal(size=(24, 32))
    owners = []
    for name, modality, width in (("a", "image", 8), ("b", "text", 6)):
        np.save(tmp_path / f"{name}-vectors.npy", things + 1.2 * rng.normal(size=things.shape))
        entry = owner(tmp_path, name, modality, width, rows=160, detail="agreed", training=BRIEF)
        entry["queries"] |= {"vectors": {modality: f"{name}-vectors.npy"}, "pairs": "row"}
        owners.append(entry | {"items": entry["queries"]})
    return write_federation(tmp_path, *owners)


def test_owners_without_labels_find_the_very_item_and_its_classes(flags):
    results = simulate(flags, trec=True)
    (run,), out = json.loads(results.json())["runs"], flags.parent / "out"
    for d in run["directions"]:
        assert (d["match"], d["queries_with_pair"], d["queries_checked_with_broker"]) == ("both", 28, 28)
        assert d["recall_at_1"] > 0.9 and d["chance_at_1"] == pytest.approx(1 / 28)
        assert d["map"] > 0.9 > 0.6 > d["chance"] and d["items_coded_from_labels"] == 0
    assert [(o["items"], o["report"]["score"], o["report"]["rows"]) for o in run["owners"]] == [
        (28, None, 0),
        (28, None, 0),
        (0, None, 0),
    ]
    with (out / "figures" / "pairs.csv").open() as figures:
        assert [float(row["R@5"]) for row in csv.DictReader(figures)] == [
            d["recall_at_5"] for d in run["directions"]
        ]
    assert all("R@10" in text for text in (results.text(), (out / "report.html").read_text()))
    assert (out / "plots" / "pairs.pdf").exists() and not (out / "plots" / "convergence.pdf").exists()


def test_the_truth_teaches_nobody_unless_the_items_are_indexed_by_it(flags, no_report):
    def runs(out, *settings):
        found = simulate(flags, "match=class", *settings, out=out, trec=True).runs[0]
        return found.outcome.space, (flags.parent / out / "runs" / "text-to-image.trec").read_text()

    wrong = "items.labels=flags.csv:wrong", "queries.labels=flags.csv:wrong"
    space, true = runs("true")
    assert space.labels_per_item == 1 and runs("wrong", *wrong)[1] == true
    assert runs("taught", *wrong, "items.index_by=labels")[1] != true


def test_a_sweep_with_a_split_embeds_nothing_twice(flags, no_report, monkeypatch):
    read = Counter()
    for network in (TextVectors, BY_KIND["image"]):

        def extract(self, decoded, original=network.extract):
            read.update(one if isinstance(one, str) else np.asarray(one).tobytes() for one in decoded)
            return original(self, decoded)

        monkeypatch.setattr(network, "extract", extract)
    results = simulate(flags, "detail.bits=1,4", "owners.archive.split.owners=2", "match=content")
    assert set(read.values()) == {1} and sum(isinstance(one, bytes) for one in read) == 28
    for run, bits in zip(results.runs, (1, 4), strict=True):
        assert [entry.detail.bits for entry in run.outcome.config.owners] == [bits] * 3
        assert [one.items for one in run.outcome.owners] == [14, 14, 28, 0]
        assert run.outcome.mean_recalls[1] > 0.9


def test_a_text_is_a_query_with_the_models_query_prefix(tmp_path):
    sentence_model(tmp_path / "model", {"pooling_mode_mean_tokens": True}, prompts={"query": "q: "})
    (tmp_path / "texts.csv").write_text("text\nA red flag\nq: A red flag\n")
    texts = {"features": {"text": {"file": "texts.csv:text", "kind": "text"}}}
    file = write_federation(tmp_path, {"name": "a", "detail": "./model", "items": texts, "queries": texts})
    asked = planned(file).members[0].queries.vectors["text"]
    (tmp_path / "model" / "config_sentence_transformers.json").write_text("{}")
    plain = planned(file).members[0].queries.vectors["text"]
    assert asked[0] == pytest.approx(plain[1], abs=1e-5) and asked[0] != pytest.approx(plain[0], abs=1e-5)


def test_an_owner_with_a_few_labels_takes_part(flags, no_report):
    few = ["features.image.file=flags.csv:photo", "labels=flags.csv:class", "rows=0:28:3"]
    settings = [f"owners.archive.train.{setting}" for setting in few]
    (run,) = simulate(
        flags, *settings, "owners.archive.train.features.image.extractor=./model", "match=class"
    ).runs
    assert run.outcome.owners[0].report.rows == 10
    assert directions(run)["text", "image"].evaluation.map > 0.85


def test_each_match_is_swept_and_trec_eval_agrees(vectors):
    results = simulate(vectors, "match=class,content,both", trec=True)
    by_class, content, both = (directions(run)["image", "text"] for run in results.runs)
    assert [d.match for d in (by_class, content, both)] == ["class", "content", "both"]
    assert by_class.recall.found[0] < 0.3 < 0.5 < min(content.recall.found[0], both.recall.found[0])
    assert by_class.evaluation.map > both.evaluation.map > content.evaluation.map
    out = vectors.parent / "out"
    assert trec_eval(out / "match=both", "image-to-text", ".qrels", "map") == pytest.approx(
        both.evaluation.map
    )
    for cut, found in zip((1, 5, 10), content.recall.found, strict=True):
        judged = trec_eval(out / "match=content", "image-to-text", ".pairs.qrels", f"success.{cut}")
        assert judged == pytest.approx(found)
    summaries = [s for s in json.loads(results.json())["summary"] if s["direction"] == "image → text"]
    assert [s["recall_at_1"] for s in summaries] == [d.recall.found[0] for d in (by_class, content, both)]
    assert "R@10" in results.text() and (out / "plots" / "sweep-pairs.png").exists()


def test_items_of_another_model_match_by_class_or_are_never_found(vectors, no_report):
    settings = ["owners.b.detail=another", "owners.b.queries=null", "owners.b.codes=hold"]
    results = simulate(vectors, *settings, "match=class,both,content", trec=True)
    by_class, both, content = (directions(run)["image", "text"] for run in results.runs)
    assert (both.evaluation.map, both.recall) == (by_class.evaluation.map, by_class.recall)
    assert (by_class.without_details, both.without_details, content.without_details) == (0, 24, 24)
    assert (content.evaluation.map, content.recall.found) == (0, [0, 0, 0])
    assert not (vectors.parent / "out/match=content/runs/image-to-text.trec").read_text()


def test_by_default_each_asker_matches_by_what_it_has(vectors, no_report):
    found = directions(simulate(vectors, "owners.b.detail=null").runs[0])
    assert (found["image", "text"].match, found["text", "image"].match) == ("both", "class")
    assert (found["image", "image"].without_details, found["image", "text"].without_details) == (0, 24)


def test_pairs_are_scored_without_any_label(vectors):
    bare = [f"{key}.{name}=null" for key in ("items", "queries") for name in ("labels", "features")]
    results = simulate(vectors, "train=null", *bare, "owners.b.items.rows=0:12")
    found = directions(results.runs[0])["image", "text"]
    assert (found.match, found.evaluation, found.recall.queries) == ("content", None, 12)
    asked, held = (np.load(vectors.parent / f"{name}-vectors.npy")[:12] for name in "ab")
    by_floats = (asked @ held.T / np.linalg.norm(held, axis=1)).argmax(axis=1) == np.arange(12)
    assert found.recall.found[0] == pytest.approx(by_floats.mean(), abs=0.1)
    assert found.recall.chance[0] == pytest.approx(1 / 12)
    assert "Mean R@1" in (vectors.parent / "out" / "report.html").read_text()


def test_a_broker_that_scores_content_otherwise_stops_the_run(vectors, no_report, monkeypatch):
    judge = matches.judge
    monkeypatch.setattr(matches, "judge", lambda query, score, *rest: judge(query, score + 1, *rest))
    with pytest.raises(HashfedError, match="differ from the full ranking"):
        simulate(vectors)


def test_both_runtimes_give_the_same_rankings(flags, no_report):
    runs = []
    for runtime in ("inprocess", "processes"):
        simulate(flags, out=runtime, runtime=runtime, trec=True)
        runs.append({path.name: path.read_text() for path in (flags.parent / runtime / "runs").iterdir()})
    assert len(runs[0]) == 4 and runs[0] == runs[1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("owners.b.queries.vectors.text=narrow.npy", r"owners\[1\].queries.vectors.text: .*5 columns.* 32"),
        (
            "owners.b.items.vectors.text=narrow.npy owners.b.queries=null",
            r"owners\[1\]: .*5 columns, but a .*32",
        ),
        ("owners.b.queries.vectors.text=nan.npy", r"owners\[1\].queries.vectors.text.*(NaN|nan)"),
        ("owners.b.items.vectors.text=blank.npy", r"owners\[1\].items.vectors.text: .*row 3 .*NaN"),
        ("queries.pairs=null", "some items have `pairs`, but no queries"),
        ("items.pairs=null", "some queries have `pairs`, but no items"),
        ("items.pairs=a-queries.csv:id", "no query has the same value as any item"),
        ("match=content owners.b.detail=null", "match is content, but b has `queries` and no `detail`"),
        (
            "match=content owners.b.queries.vectors=null",
            r"owners\[1\].queries: .*24 text queries have no vector",
        ),
        ("match=class train=null", r"owners\[0\].queries: .*nothing can tell the classes"),
        ("match=nearest", "match: "),
        ("detail.bits=3", "detail.bits: "),
        ("owners.b.train=null owners.b.detail=null", r"owners\[1\]: .*or set `detail`"),
        ("owners.b.train=null owners.b.items.vectors=null", r"owners\[1\].items: nothing can code"),
        ("train=null items=null queries.pairs=null", "none has anything to find"),
        ("train=null items.labels=null split.owners=2 split.by=dirichlet", "for items: .*they have none"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_in_planning(vectors, settings, words):
    good = np.load(vectors.parent / "b-vectors.npy")
    np.save(vectors.parent / "narrow.npy", good[:, :5])
    for name, place in (("nan", (3, 4)), ("blank", 3)):
        good[place] = np.nan
        np.save(vectors.parent / f"{name}.npy", good)
    with pytest.raises(HashfedError, match=words):
        planned(vectors, *settings.split())


def test_planning_runs_models_on_the_owners_device(flags, monkeypatch):
    asked, resolve = set(), devices.resolve_device
    monkeypatch.setattr(devices, "resolve_device", lambda name: asked.add(name) or resolve(name))
    train = [
        "features.image.file=flags.csv:photo",
        "features.image.extractor=./model",
        "labels=flags.csv:class",
    ]
    planned(flags, "device=cpu", *(f"owners.archive.train.{setting}" for setting in train))
    assert asked == {"cpu"}
