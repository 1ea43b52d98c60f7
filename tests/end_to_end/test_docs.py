"""The manual's `sh` and `python` blocks run as they are written, and its references hold."""

import os
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from typer.main import get_command

from hashfed import cli
from hashfed.config.blocks import Block
from hashfed.config.owner import OwnerConfig, Policy
from hashfed_server.settings import Settings
from hashfed_sim.local import free_ports

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(script, folder):
    """Run a script as a user's shell would, and stop whatever it leaves running."""
    port, broker_port = free_ports(2)
    script = script.replace("9443", str(port)).replace("9444", str(broker_port))
    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euxc", script],
            cwd=folder,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    text = (folder / "output").read_text()
    assert shell.returncode == 0 and "Traceback" not in text, text
    return text


def test_the_readmes_commands_are_the_makefiles():
    assert re.findall(r"^make (\w+)", blocks("README.md", "sh")[0], re.MULTILINE) == ["demo", "test"]
    plan = subprocess.check_output(["make", "-n", "demo", "test"], cwd=ROOT, text=True)
    assert "bin/hashfed demo" in plan and "bin/pytest" in plan


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(page, tmp_path):
    assert subprocess.check_output(
        [sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=tmp_path
    ).strip()


def test_the_simulation_tutorial_runs(tmp_path):
    follow("\n".join(blocks("docs/simulating.md", "sh")), tmp_path)
    assert (tmp_path / "hashfed-demo/report/report.html").exists()


def test_the_owner_and_search_tutorials_run(tmp_path):
    (tmp_path / "search.py").write_text("\n".join(blocks("docs/searching.md", "python")))
    steps = [*blocks("docs/owner.md", "sh"), *blocks("docs/searching.md", "sh"), "python search.py"]
    text = follow("\n".join(steps), tmp_path)
    assert re.search(r"\| bank +\| shadows +\| digit-\d+ .* seven", text) and "Removed 1 item" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_reference_has_every_key_and_command():
    words = set(
        re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", (ROOT / "docs/reference.md").read_text())))
    )
    root = get_command(cli.build()).commands
    commands = {*root, *root["owner"].commands, *root["coordinator"].commands}
    keys = {key for model in (OwnerConfig, Block, Policy, Settings) for key in model.model_fields}
    assert (commands | keys) - words == set()
