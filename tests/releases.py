"""The code of an earlier release, taken from the repository's history and run in processes of its own."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from federating import hashfed_process
from hashfed_sim.local import Party


class Release:
    """Leave a released party's folder to its commands, because today's code would migrate it."""

    def __init__(self, commit, folder):
        archive = ["git", "archive", "--output", folder / "source.zip", commit]
        if subprocess.run(archive, cwd=Path(__file__).parents[1], capture_output=True).returncode:
            pytest.skip(f"the released commit {commit[:7]} is not in this clone")
        with zipfile.ZipFile(folder / "source.zip") as source:
            source.extractall(folder)
        _write_entry_points(folder)
        parts = [folder / part for part in ("shared", "server", "clients", "simulations")]
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, [folder, *parts, os.environ["PYTHONPATH"]]))}
        where = [sys.executable, "-c", "import hashfed; print(hashfed.__file__)"]
        assert subprocess.check_output(where, env=os.environ | self.env, text=True).startswith(str(folder))

    def hashfed(self, *arguments, **options):
        return hashfed_process(*arguments, env=os.environ | self.env, **options)

    def start(self, federation, name, *arguments):
        """Run a command as the federation's party of that name, in the folder of that name."""
        command = [*map(str, arguments), "--dir", str(federation.root / name)]
        federation.parties[name] = Party(command, federation.root / f"{name}.log", self.env)

    def start_owner(self, federation, name, config):
        """Have a released owner join and run. `federation.wait_ready(name)` waits for it."""
        folder = federation.root / name
        folder.mkdir(exist_ok=True)
        (folder / "owner.yaml").write_text(yaml.safe_dump(config))
        (folder / "invite").write_text(federation.coordinator.invite(name).token())
        self.start(federation, name, "owner", "run", "--invite-file", folder / "invite")


def _write_entry_points(folder):
    """The release finds its commands in its own metadata, which hides that of today's installation."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    metadata = folder / f"hashfed-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: hashfed\nVersion: {project['version']}\n")
    commands = [f"{name} = {target}" for name, target in project["entry-points"]["hashfed.commands"].items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[hashfed.commands]", *commands]))
