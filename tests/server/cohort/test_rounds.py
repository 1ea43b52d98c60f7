"""The ServerApp's part in a cohort, against real ClientApps in this process."""

import json
import threading
import time
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from cohorting import COHORT, cohort_of_encoder, new_coordinator, new_member, set_cohort
from hashfed import HashfedError
from hashfed_client.cohort.supervision import cohort_status, run_job_here
from hashfed_client.flower import app as client_app
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_server.cohort import rounds
from hashfed_server.commands import app
from hashfed_server.flower.app import coordinate
from hashfed_sim.runtimes.grid import DirectGrid


class Grid(DirectGrid):
    """Loses the last owner from the moment that `drops` is true."""

    def __init__(self, owners, drops):
        super().__init__(owners)
        self._drops = drops

    def get_nodes(self):
        return super().get_nodes()[: -1 if self._drops() else None]

    def push_messages(self, messages):
        return super().push_messages(messages) if messages[0].metadata.dst_node_id in self._ids() else [""]

    def _ids(self):
        return [node.node_id for node in self.get_nodes()]


@pytest.fixture
def coordinator(tmp_path, monkeypatch):
    monkeypatch.setattr(client_app, "await_job", run_job_here)
    monkeypatch.setattr(rounds, "_LATE_SECONDS", 0)
    return new_coordinator(tmp_path)


@contextmanager
def serving(coordinator, owners, drops=lambda: False):
    stop = threading.Event()
    thread = threading.Thread(target=coordinate, args=(Grid(owners, drops), coordinator, stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def wait(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ended(coordinator):
    wait(lambda: not coordinator.cohorts.get("scans").is_active)
    return coordinator.cohorts.get("scans")


def command(coordinator, *arguments):
    return (
        CliRunner()
        .invoke(app, ["cohort", *arguments, "-d", str(coordinator.path)], catch_exceptions=False)
        .stdout
    )


def kinds_sent(folder):
    return {entry.kind for entry in Ledger(folder).totals()}


def test_a_member_of_another_width_is_named_before_any_sum_and_can_be_left_out(coordinator):
    owners = [new_member(coordinator, name, width) for name, width in zip("abcd", (5, 7, 5, 5), strict=True)]
    with serving(coordinator, owners):
        command(coordinator, "start", "scans", *"abcd")
        assert "b has image 7, against image 5 at a, c and d" in ended(coordinator).describe()
        assert not any("masked sums" in kinds_sent(owner) for owner in owners)
        wait(lambda: cohort_status(owners[1]).state == "failed")
        before = Collection(owners[1]).trained()
        command(coordinator, "start", "scans", "--without", "b")
        assert ended(coordinator).state == "finished"
    assert ["masked sums" in kinds_sent(owner) for owner in owners] == [True, False, True, True]
    assert Collection(owners[1]).trained() == before


@pytest.mark.slow
def test_it_starts_again_without_a_dropout_where_all_agreed_whatever_their_own_training(coordinator):
    cohort = COHORT | {"allow_changes": True}
    owners = [new_member(coordinator, name, cohort=cohort, seed=ord(name)) for name in "abcd"]
    coordinator.cohorts.start("scans", list("abcd"))
    with serving(coordinator, owners, lambda: coordinator.cohorts.get("scans").step >= 3):
        wait(lambda: coordinator.cohorts.get("scans").waiting_for == {"d": "offline"})
        (status,) = json.loads(command(coordinator, "status", "--json"))
        assert (status["state"], status["step"]) == ("waiting", 3)
        command(coordinator, "start", "scans", "--without", "d")
        assert ended(coordinator).state == "finished"
    assert [cohort_of_encoder(owner).get("rows") for owner in owners] == [120, 120, 120, None]


def test_without_that_consent_it_can_only_wait_or_stop(coordinator):
    owners = [new_member(coordinator, name) for name in "abcd"]
    coordinator.cohorts.start("scans", list("abcd"))
    with serving(coordinator, owners, lambda: coordinator.cohorts.get("scans").step >= 2):
        wait(lambda: coordinator.cohorts.get("scans").waiting_for == {"d": "offline"})
        with pytest.raises(HashfedError, match="a, b, c and d did not agree"):
            coordinator.cohorts.start("scans", without=["d"])
        command(coordinator, "stop", "scans")
        wait(lambda: cohort_status(owners[0]).state == "failed")
    assert cohort_status(owners[3]).state != "failed"
    with serving(coordinator, owners):
        wait(lambda: cohort_status(owners[3]).state == "failed")
    assert cohort_of_encoder(owners[0]) == {}


@pytest.mark.slow
def test_it_waits_for_an_owner_that_has_not_opted_in_and_follows_new_classes(coordinator):
    owners = [new_member(coordinator, name, cohort=None if name == "c" else COHORT) for name in "abc"]
    coordinator.cohorts.start("scans", list("abc"))
    with serving(coordinator, owners):
        wait(lambda: coordinator.cohorts.get("scans").waiting_for == {"c": "outsider"})
        assert "to start for c (its settings do not name this cohort)" in command(coordinator, "status")
        assert not (owners[2].state / "cohort").exists()
        space = coordinator.roster.revise(lambda old: old.add_classes(["egg"]), "")
        wait(lambda: coordinator.cohorts.get("scans").space == space.fingerprint)
        set_cohort(owners[2])
        assert ended(coordinator).state == "finished"
    assert {Collection(owner).trained().space for owner in owners} == {space.fingerprint}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["start", "other", "ann", "bob", "bob"], "would have 2 members"),
        (["start", "other", "ann", "bob", "cyd"], "ann is in cohort scans"),
        (["start", "scans", "ann", "bob", "syd"], "Did you mean 'cyd'"),
        (["start", "scans", "--without", "eve"], "not a member"),
        (["start", "../x", "ann", "bob", "cyd"], "cannot name a cohort"),
        (["status", "scan"], "Did you mean 'scans'"),
    ],
)
def test_mistakes_in_a_command_are_explained(coordinator, arguments, complaint):
    for name in ("ann", "bob", "cyd"):
        coordinator.invite(name)
    started = coordinator.cohorts.start("scans", ["ann", "bob", "cyd"])
    with pytest.raises(HashfedError, match=complaint):
        command(coordinator, *arguments)
    assert coordinator.cohorts.all() == {"scans": started}
