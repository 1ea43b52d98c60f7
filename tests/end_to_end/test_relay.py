"""`hashfed search` beside a running owner gives what it gives alone."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from federating import CLASSES, admit_trained, blobs, hashfed, hashfed_process, running_here
from hashfed import CodeSpace
from hashfed_client.commands import opening
from hashfed_client.relay import sending
from hashfed_client.relay.channel import Channel, socket_name
from hashfed_client.store.ledger import Ledger
from hashfed_sim.local import LocalFederation


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("relay")
    with (
        LocalFederation(root, CodeSpace.build(CLASSES, 32)) as federation,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sending, "_BUSY_SECONDS", 120)
        federation.serve()
        folder = admit_trained(federation, "photos", "image", 8, training={"epochs": 3})
        np.save(root / "asked.npy", blobs(8, 3, seed=1)[0])
        with running_here(folder):
            hashfed("owner", "ready", "--wait", 60, "--dir", folder.path)
            yield SimpleNamespace(root=root, folder=folder)


def search(world, *options, ok=True):
    """What the command prints, its exit code and the queries that it adds to the ledger."""

    def sent():
        totals = [(s.messages, s.bytes) for s in Ledger(world.folder).totals() if s.kind == "queries"]
        return np.array(totals or [(0, 0)])

    before = sent()
    done = hashfed("search", "--dir", "photos", "--include-own", *options, ok=ok, cwd=world.root)
    return done.stdout, done.stderr, done.returncode, (sent() - before).tolist()


def forbid_searching_here(patch):
    patch.setattr(opening, "start_logging", lambda **_: pytest.fail("It searched by itself."))


def searchers(world):
    found = [
        (child, " ".join(child.cmdline()))
        for child in psutil.Process().children()
        if child.status() != "zombie"
    ]
    return [child for child, line in found if f"relay.searching {world.folder.path}" in line]


@pytest.mark.parametrize(
    ("options", "ok"),
    [
        (["--row", 1, "--row", 2, "--json"], True),
        (["--class", "dog", "-k", 3, "--modality", "imago", "--where", "year=0"], True),
        (["--file", "asked.npy", "--format", "csv"], True),
        (["--item", "car-2", "--hamming"], True),
        (["--file", "absent.npy"], False),
        (["--text", "a dog"], False),
        (["--class", "dog", "--owner", "nobody"], False),
        ([], False),
    ],
)
def test_the_output_errors_and_ledger_are_the_same(world, monkeypatch, options, ok):
    with monkeypatch.context() as patch:
        forbid_searching_here(patch)
        relayed = search(world, *options, ok=ok)
    monkeypatch.setattr(sending, "HAS_RELAY", False)
    assert relayed == search(world, *options, ok=ok)


def test_the_command_imports_nothing_heavy_and_the_encoder_is_not_read_again(world):
    expected = search(world, "--row", 1)[0]
    (file,) = (file for file in world.folder.state.glob("encoder-*") if file.name.count(".") == 1)
    file.rename(away := world.root / "away")
    try:
        traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = hashfed_process("search", "--include-own", "--row", 1, cwd=world.folder.path, env=traced)
    finally:
        away.rename(file)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == expected and "typer" in imported
    assert not imported & {"numpy", "pydantic", "grpc", "sqlalchemy", "torch"}


def test_a_retraining_reaches_the_next_search(world, monkeypatch):
    before = search(world, "--row", 1, "--json")
    world.folder.config_file.write_text(world.folder.config_file.read_text() + "seed: 7\n")
    hashfed("owner", "retrain", "--dir", world.folder.path)
    relayed = search(world, "--row", 1, "--json")
    monkeypatch.setattr(sending, "HAS_RELAY", False)
    assert before != relayed == search(world, "--row", 1, "--json")


@pytest.mark.parametrize(("name", "value"), [("installation", "0.0.1"), ("files_seen", [[1, 2, True]])])
def test_the_command_searches_by_itself_where_the_owner_has_other_code_or_files(
    world, monkeypatch, name, value
):
    expected = search(world, "--file", "asked.npy")
    monkeypatch.setattr(sending, name, lambda *_: value)
    assert search(world, "--file", "asked.npy") == expected
    forbid_searching_here(monkeypatch)
    with pytest.raises(pytest.fail.Exception):
        search(world, "--file", "asked.npy")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_gets_no_answer(world):
    knock = (
        "import os, socket; os.setuid(65534); s = socket.socket(socket.AF_UNIX); "
        f"s.connect({socket_name(world.folder)!r}); print(s.recv(100))"
    )
    assert subprocess.check_output([sys.executable, "-c", knock], text=True, timeout=60) == "b''\n"


def test_neither_side_talks_to_another_users_process(monkeypatch):
    own, other = socket.socketpair()
    with own, other:
        Channel(own)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(PermissionError):
            Channel(own)


def test_a_search_process_that_hangs_or_dies_costs_no_search(world, monkeypatch):
    expected = search(world, "--class", "dog")
    (searcher,) = searchers(world)
    searcher.suspend()
    with monkeypatch.context() as patch:
        patch.setattr(sending, "_BUSY_SECONDS", 0.1)
        assert search(world, "--class", "dog") == expected
    searcher.kill()
    assert search(world, "--class", "dog") == expected
    forbid_searching_here(monkeypatch)
    assert search(world, "--class", "dog") == expected
