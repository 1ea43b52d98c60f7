"""Strategies and baselines, with owners held in memory."""

import sys

import pytest
import yaml

from hashfed import HashfedError
from hashfed.config.loading import parse
from hashfed.config.owner import OwnerConfig
from hashfed_sim.simulation import running, study
from hashfed_sim.simulation.sweep import variants
from manual import blocks
from simulating import owner, paired_owner, write_federation

pytestmark = pytest.mark.slow

STEPS = "cohort.batch_size=10", "cohort.width=64", "cohort.rounds=6"


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Four owners of two modalities, with one class each."""
    monkeypatch.setattr(study, "write_report", lambda *_: None)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    cohort = {"name": "all", "rounds": 10, "width": 16}
    site = paired_owner(tmp_path, split={"owners": 4, "by": "classes"}, cohort=cohort)
    return write_federation(tmp_path, site)


def simulate(file, *settings, **options):
    results = study.run_study(
        file, variants(file, settings), file.parent / "out", study.StudyOptions(**options)
    )
    return [run.outcome for run in results.runs]


@pytest.mark.parametrize("method", ["pooled", "cca-itq", "dcmh", "csq"])
def test_a_baseline_with_pooled_rows_learns(file, method):
    (outcome,) = simulate(file, f"method={method}", "training.learning_rate=0.01", "training.epochs=12")
    assert outcome.mean_map > outcome.mean_chance + 0.1
    assert outcome.space.scoring == ("weighted" if method == "pooled" else "hamming")


def test_owners_of_one_class_each_learn_together_round_by_round(file):
    for outcome in simulate(file, "method=cohort,FedAvg,FedAdam", "cohort.width=48"):
        first, *_, last = outcome.progress
        assert outcome.mean_map > max(first.map, outcome.mean_chance + 0.1)
        assert last.map == pytest.approx(outcome.mean_map)
        assert last.bytes == sum(sum(one.sent.values()) - one.sent["codes"] for one in outcome.owners)
    assert [point.round for point in outcome.progress] == [1, 2, 4, 7, 10]


def test_a_fraction_of_the_members_trains_and_the_seed_decides_which(file):
    def sent(*settings):
        (outcome,) = simulate(file, "cohort.strategy=fedavg", "cohort.rounds=3", *settings)
        return [one.sent["model weights"] for one in outcome.owners]

    some = sent("cohort.fraction=0.25")
    assert 4 * sum(some) == sum(sent()) and some == sent("cohort.fraction=0.25")


def test_local_epochs_lower_an_owners_loss_and_a_proximal_term_holds_it_back(file):
    settings = (
        "method=FedProx",
        "cohort.rounds=1",
        "cohort.local_epochs=1,6",
        "cohort.options.proximal_mu=0,8",
    )
    once, _, free, held = (outcome.owners[0].report.losses[0] for outcome in simulate(file, *settings))
    assert free < held < once


def test_owners_in_memory_rank_as_owners_with_folders_do(file):
    def rankings(*settings):
        (outcome,) = simulate(file, *settings, trec=True)
        return outcome.in_memory, [path.read_text() for path in sorted(file.parent.glob("out/runs/*"))]

    write_federation(file.parent, paired_owner(file.parent), owner(file.parent, "other", "text", 6))
    (is_held, held), (is_too, live) = rankings("baseline=alone"), rankings()
    assert is_held and not is_too and len(held) == 4 and held == live


def test_owners_with_few_rows_or_none_still_search_and_are_found(file):
    split = "split.by=dirichlet", "split.alpha=0.05", "split.owners=26", "split.min_rows=0"
    quick = "training.epochs=1", "training.kernel=false", "cohort.rounds=4"
    for outcome in simulate(file, *split, *quick, "method=alone,FedAvg,cohort"):
        assert {0, 1} <= {one.report.rows for one in outcome.owners}
        assert {(d.queries, d.items) for d in outcome.directions} == {(24, 24)}
        assert len(outcome.owner_maps) == 24


def test_wrong_labels_code_the_items_but_true_ones_score_them(file):
    settings = "method=FedAvg", "split.by=even", "items=null", "missing_modalities=0.3", "label_share=0.5"
    right, wrong = simulate(file, *settings, *STEPS, "label_noise=0,1")
    assert right.mean_map > 0.6 > wrong.mean_map
    assert sum(one.items for one in wrong.owners) == 2 * 120 - 36
    assert sum(one.report.rows for one in wrong.owners) == 60


def test_one_training_serves_every_code_length_and_every_split_of_pooled_rows(file, monkeypatch):
    (apart,), trained, train = simulate(file, "method=pooled", "bits=64"), [], running.train_in_memory
    monkeypatch.setattr(running, "train_in_memory", lambda *given: trained.append(1) or train(*given))
    runs = simulate(file, "method=pooled", "bits=8,64", "split.by=even,classes")
    assert len(trained) == 1 and runs[0].mean_map != runs[2].mean_map == runs[3].mean_map == apart.mean_map


def test_a_stopped_sweep_goes_on_from_its_finished_runs_unless_their_data_changed(file, monkeypatch):
    settings, train, seeds = ("method=FedAvg", "cohort.rounds=2", "seed=0,1"), running.train_in_memory, []

    def stopping(plan, engine):
        seeds.append(plan.config.seed)
        if len(seeds) in (2, 4):
            raise KeyboardInterrupt
        return train(plan, engine)

    def report():
        found = study.run_study(
            file, variants(file, settings), file.parent / "out", study.StudyOptions(trec=True)
        )
        return (
            found.figures()["quality"],
            found.figures()["progress"],
            sorted(file.parent.glob("out/*/runs/*")),
        )

    monkeypatch.setattr(running, "train_in_memory", stopping)
    labels = file.parent / "image-train.csv"
    for text in (labels.read_text(), labels.read_text().replace("é", "e")):
        labels.write_text(text)
        with pytest.raises(KeyboardInterrupt):
            report()
    assert report() == report()
    assert seeds == [0, 1, 0, 1, 1, 0, 1]


def test_the_manuals_method_runs_beside_fedavg(file):
    (file.parent / "mine.py").write_text(blocks("docs/adding-a-method.md", "python")[0])
    file.write_text(file.read_text() + blocks("docs/adding-a-method.md", "yaml")[0])
    _, mine = simulate(file, "split.by=sizes", *STEPS)
    (flat,) = simulate(file, "split.by=sizes", *STEPS, "method=Mine", "cohort.options.power=0")
    assert mine.mean_map > 0.6 and mine.owners[0].report.losses != flat.owners[0].report.losses


def test_the_file_can_hold_the_sweep_and_set_overrides_it(file):
    sweep = {
        "sweep": {"bits": [8, 16], "seed": "0, 1"},
        "methods": {"a": None, "b": {"cohort": {"width": 4}}},
    }
    file.write_text(file.read_text() + yaml.safe_dump(sweep))
    found = [(v.config.bits, v.config.owners[0].cohort.width) for v in variants(file, ["seed=5"])]
    assert found == [(8, 16), (8, 4), (16, 16), (16, 4)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("method=alone,FedAvgg", "no method 'FedAvgg'. Did you mean 'FedAvg'"),
        ("cohort.strategy=FedAvg,FedPox", "no strategy 'FedPox'. Did you mean 'FedProx'"),
        ("cohort.strategy=nowhere:Mine", "cannot be loaded"),
        ("cohort.strategy=fractions:Fraction", "is not a flwr"),
        ("method=FedProx cohort.options.proximal=1", "Did you mean 'proximal_mu'"),
        ("method=FedProx cohort.options.proximal_mu=much", "Give a number"),
        ("method=FedAvg cohort.options.min_train_nodes=5", "more than the 4 members"),
        ("method=FedAvg cohort.fraction=0", "cohort.fraction: should be greater than 0"),
        ("cohort.local_epochs=2", "`local_epochs` is a setting of a strategy"),
        ("baseline=csq baseline.options.quantisation=1", "Did you mean 'quantization'"),
        ("baseline=pooled,dcmh missing_modalities=1", "two or more modalities.*This is with baseline=dcmh"),
        ("label_share=1,0.001", "leaves no labelled row"),
        ("label_noise=1.5", "label_noise: should be less than or equal to 1"),
        ("method=FedAvg detail=some/model", "`detail` cannot be simulated together with `strategy`"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_run_trains(file, monkeypatch, settings, words):
    monkeypatch.setattr(study, "run_plans", lambda *_: pytest.fail("a run began"))
    with pytest.raises(HashfedError, match=words):
        simulate(file, *settings.split())


def test_live_owners_refuse_a_strategy(file):
    with pytest.raises(HashfedError, match=r"sends model weights.*Live owners cannot"):
        simulate(file, "method=FedAvg", runtime="processes")
    with pytest.raises(HashfedError, match=r"owner\.yaml: cohort: a Flower strategy sends model weights"):
        parse(OwnerConfig, {"cohort": {"name": "all", "strategy": "FedAvg", "fraction": 0.5}}, "owner.yaml")
