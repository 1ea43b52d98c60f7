import pytest

from hashfed import HashfedError
from hashfed_sim.simulation import study
from hashfed_sim.simulation.sweep import variants
from simulating import owner, write_federation

pytestmark = pytest.mark.slow


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Three owners with no class in common."""
    monkeypatch.setattr(study, "write_report", lambda *_: None)
    split = {"owners": 3, "by": "classes"}
    file = write_federation(tmp_path, owner(tmp_path, "site", "image", 8, 200, split=split, cohort="sites"))

    return lambda *settings: study.run_study(file, variants(file, settings), tmp_path, study.StudyOptions())


def test_a_cohort_beats_training_alone(simulate):
    alone = simulate("cohort=null").runs[0].outcome
    together = simulate("cohort.rounds=12")
    assert together.runs[0].outcome.mean_map > max(0.78, alone.mean_map + 0.3)
    assert all("masked sums" in entry.sent for entry in together.runs[0].outcome.owners)
    assert "Validation alone" in together.text()


def test_too_small_a_cohort_is_refused(simulate):
    with pytest.raises(HashfedError, match="cohort sites: it has 2 members, and needs 3"):
        simulate("split.owners=2")


def test_a_cohort_that_fails_says_why(simulate):
    with pytest.raises(HashfedError, match=r"Cohort sites failed\. site-\d: .*max_megabytes"):
        simulate("cohort.max_megabytes=0.01")
