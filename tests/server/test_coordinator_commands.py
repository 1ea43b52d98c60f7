"""The coordinator's commands that need nothing running."""

import pytest
import yaml
from typer.testing import CliRunner

from federating import hashfed
from hashfed import HashfedError
from hashfed_server.commands import app
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.settings import Settings


def coordinator(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_init_takes_a_count_names_or_a_file_and_never_replaces_a_federation(tmp_path):
    (tmp_path / "classes.txt").write_text("Cat\r\n\r\nDog\r\n")
    for number, (classes, names) in enumerate(
        [("2", "0\n1\n"), ("Cat, Dog", "Cat\nDog\n"), (tmp_path / "classes.txt", "Cat\nDog\n")]
    ):
        coordinator("init", "--classes", classes, "-d", tmp_path / str(number))
        assert coordinator("classes", "list", "-d", tmp_path / str(number)) == names
    assert (
        "already holds"
        in hashfed("coordinator", "init", "--classes", 5, "-d", tmp_path / "0", ok=False).stderr
    )
    assert coordinator("classes", "list", "-d", tmp_path / "0") == "0\n1\n"


def test_a_few_labels_set_the_labels_per_item(tmp_path):
    (tmp_path / "few.csv").write_text("labels\na;b\nb;c\na;c\n")
    labels = f"{tmp_path / 'few.csv'}:labels"
    coordinator(
        "init", "--classes", "a,b,c", "--labels", labels, "--m", 2, "--start", "random", "-d", tmp_path
    )
    assert CoordinatorFolder(tmp_path).roster.space().labels_per_item == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--bits", 12], "multiple of 8"),
        (["--host", "a.example:80"], "without a port"),
        (["--port", 9444], "its own"),
    ],
)
def test_a_bad_option_is_named_and_leaves_nothing_behind(tmp_path, options, cause):
    with pytest.raises(HashfedError, match=cause):
        coordinator("init", "--classes", 3, *options, "-d", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_status_and_audit_follow_invites_and_revocations(tmp_path):
    coordinator("init", "--classes", 3, "--host", "hub.example", "-d", tmp_path)
    assert yaml.safe_load((tmp_path / "coordinator.yaml").read_text())["hosts"] == ["hub.example"]
    coordinator("invite", "radio", "-d", tmp_path)
    assert "| radio | invited |" in coordinator("status", "-d", tmp_path)
    with pytest.raises(HashfedError, match="No owner is named 'radoi'"):
        coordinator("revoke", "radoi", "-d", tmp_path)
    coordinator("revoke", "radio", "-d", tmp_path)
    assert "radio" not in coordinator("status", "-d", tmp_path)
    assert "revocation" in coordinator("audit", "--owner", "radio", "-d", tmp_path)


def test_it_listens_beyond_loopback_only_when_it_has_a_public_name():
    hosts = [["localhost"], ["::1"], ["localhost", "hub.example"]]
    assert [Settings(hosts=names).interface for names in hosts] == ["127.0.0.1", "::1", "0.0.0.0"]
