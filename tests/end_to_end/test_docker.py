"""The Docker files, as far as they can be checked without a Docker engine."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from federating import hashfed
from hashfed_sim.local import Party, free_ports, wait_for

DOCKER = Path(__file__).parents[2] / "docker"


def compose_file(**variables):
    text = (DOCKER / "compose.yaml").read_text()
    return yaml.safe_load(re.sub(r"\$\{(\w+):-([^}]*)\}", lambda m: str(variables.get(m[1], m[2])), text))


def test_the_dockerfiles_pass_hadolint():
    hadolint = Path(sysconfig.get_path("scripts")) / "hadolint"
    files = sorted(DOCKER.glob("*.Dockerfile"))
    done = subprocess.run([hadolint, *files], capture_output=True, text=True)
    assert (len(files), done.returncode) == (2, 0), done.stdout


def test_compose_accepts_the_file_and_only_the_coordinator_and_its_broker_publish_ports():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    command = ["docker-compose", "-f", DOCKER / "compose.yaml", "--profile=setup", "--profile=postgres"]
    services = json.loads(subprocess.check_output([*command, "config", "--format=json"]))["services"]
    published = {
        name: [port["target"] for port in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {"coordinator": [9443, 9444], "broker": [9445]}
    assert {service["user"] for service in services.values()} == {"10001", "postgres"}


def test_the_postgres_profiles_broker_serves_from_the_coordinators_volume(tmp_path, postgres):
    def local(name):
        return [word.replace("=/coordinator", f"={tmp_path}") for word in services[name]["command"][1:]]

    (port,) = free_ports(1)
    hosts = dict.fromkeys(("HASHFED_HOST", "HASHFED_ADDED_HOST"), "127.0.0.1")
    services = compose_file(HASHFED_ADDED_PORT=port, **hosts)["services"]
    hashfed(*local("init"))
    hashfed("coordinator", "move-database", postgres.new_database(), "-d", tmp_path)
    check = [sys.executable, *services["broker"]["healthcheck"]["test"][2:]]
    assert subprocess.run(check, capture_output=True).returncode
    party = Party(local("broker"), tmp_path / "broker.log", {})
    try:
        wait_for(lambda: " is ready " in party.log(), "the broker", {"broker": party}, 60)
        subprocess.run(check, check=True)
    finally:
        party.stop()


def test_the_compose_files_own_commands_bring_up_a_federation(tmp_path):
    port, broker_port = free_ports(2)
    compose = compose_file(HASHFED_HOST="127.0.0.1", HASHFED_PORT=port, HASHFED_BROKER_PORT=broker_port)
    services = compose["services"]
    (tmp_path / "secrets").mkdir()

    def local(name, words):
        """A command as the container would see it: each mount leads to a folder or file of the test's."""
        places = {}
        for source, target, *_ in (volume.split(":") for volume in services[name]["volumes"]):
            if source in compose["volumes"]:
                places[target] = tmp_path / source
                places[target].mkdir(exist_ok=True)
            else:
                shutil.copy(DOCKER / source, places[str(Path(target).parent)] / Path(target).name)
        for secret in services[name].get("secrets", ()):
            places[f"/run/secrets/{secret['target']}"] = (
                tmp_path / compose["secrets"][secret["source"]]["file"]
            )
        return [re.sub(r"(?<![^=])/.*", lambda m: str(places[m[0]]), word) for word in words]

    def run(name, words):
        program, *arguments = local(name, words)
        start = [sys.executable] if program == "python" else [sys.executable, "-m", program]
        return subprocess.run([*start, *arguments], capture_output=True).returncode

    def is_healthy(name):
        return run(name, services[name]["healthcheck"]["test"][1:]) == 0

    assert [run(name, services[name]["command"]) for name in ("init", "sample-data")] == [0, 0]
    for name in ("archive", "bank"):
        token = hashfed("coordinator", "invite", name, "-d", tmp_path / "coordinator").stdout
        (tmp_path / "secrets" / name).write_text(token)
    names = ("archive", "bank", "coordinator")
    assert not is_healthy("archive") and not is_healthy("coordinator")
    parties = {
        name: Party(local(name, services[name]["command"])[1:], tmp_path / f"{name}.log", {})
        for name in names
    }
    try:
        wait_for(
            lambda: all(" Ready, " in parties[name].log() for name in names[:2]), "the owners", parties, 300
        )
        assert all(map(is_healthy, names))
        (result,) = json.loads(
            hashfed("search", "--class", "seven", "--json", "-d", tmp_path / "archive").stdout
        )
        assert [(hit["owner"], hit["classes"]) for hit in result["hits"]] == [("bank", ["seven"])] * 10
    finally:
        for party in parties.values():
            party.stop()
