"""Ctrl-C and SIGTERM end the commands that start other processes or threads, and leave nothing behind."""

import signal

import psutil
import pytest
import yaml

from federating import CLASSES, assert_stops, owner_files
from hashfed_sim.local import Party, wait_for


@pytest.mark.parametrize(("runtime", "how"), [("inprocess", signal.SIGINT), ("processes", signal.SIGTERM)])
def test_a_simulation_stops_in_mid_training(tmp_path, runtime, how):
    owner = owner_files(tmp_path, "image", 8) | {"name": "slow", "training": {"epochs": 100_000}}
    (tmp_path / "federation.yaml").write_text(yaml.safe_dump({"classes": CLASSES, "owners": [owner]}))
    (tmp_path / "scratch").mkdir()
    command = [
        "simulate",
        str(tmp_path / "federation.yaml"),
        "--out",
        str(tmp_path / "out"),
        "--runtime",
        runtime,
    ]
    party = Party(command, tmp_path / "log", {"TMPDIR": str(tmp_path / "scratch")})
    wait_for(
        lambda: list(tmp_path.glob("scratch/**/checkpoint.safetensors")), "training", {"simulate": party}, 200
    )
    assert bool(psutil.Process(party.pid).children()) == (runtime == "processes")
    assert_stops(party, how)
    assert "Traceback" not in party.log()
    assert not list(tmp_path.glob("scratch/**/*.key"))
