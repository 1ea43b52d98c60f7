"""A real federation on this machine: TLS on loopback, and one process for each party."""

import shutil
import signal
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import httpx
import yaml

from hashfed.errors import HashfedError
from hashfed.runtime.children import Child
from hashfed.space.codespace import CodeSpace
from hashfed.storage import write_atomically
from hashfed_client.folder import CONFIG_FILE, OwnerFolder
from hashfed_client.link.gateway import join
from hashfed_server.authority.brokers import certify
from hashfed_server.broker.metrics import BrokerStatus
from hashfed_server.folder import SETTINGS_FILE, CoordinatorFolder
from hashfed_server.moving import chosen_database
from hashfed_server.settings import Settings
from hashfed_server.store.urls import PASSWORD_FILE

COORDINATOR, ADDED_BROKER = "coordinator", "added-broker"
_POLL_SECONDS = 0.1
_STOP_SECONDS = 5.0


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def write_owner(path: Path, config: Mapping[str, Any]) -> OwnerFolder:
    path.mkdir(parents=True, exist_ok=True)
    write_atomically(path / CONFIG_FILE, yaml.safe_dump(dict(config), sort_keys=False).encode())
    return OwnerFolder(path)


class Party(Child):
    """A `hashfed` command that runs until stopped, and never outlives this process."""

    def __init__(self, arguments: list[str], log_file: Path, env: Mapping[str, str]) -> None:
        self._log_file = log_file
        with log_file.open("ab") as output:
            self._log_start = output.tell()
            super().__init__("hashfed_sim.party", arguments, env, output)

    def log(self) -> str:
        return self._log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def ask_to_stop(self, how: int = signal.SIGTERM) -> None:
        self._process.send_signal(how)


def _check_running(parties: Mapping[str, Party]) -> None:
    for name, party in parties.items():
        if party.poll() is not None:
            raise HashfedError(f"{name} stopped. {party.log().rstrip().rpartition('Error: ')[2][-3000:]}")


def wait_for(
    condition: Callable[[], object], what: str, parties: Mapping[str, Party], seconds: float
) -> None:
    """Wait for `condition`. A party that has stopped by itself ends the wait, with its last words."""
    deadline = time.monotonic() + seconds
    while not condition():
        _check_running(parties)
        if time.monotonic() > deadline:
            logs = "".join(f"\n{name}: {party.log()[-500:]}" for name, party in parties.items())
            raise HashfedError(f"Waited {seconds:.0f} s for {what}. The parties' last words:{logs}")
        time.sleep(_POLL_SECONDS)


class LocalFederation:
    """Each party has a folder and a log under `root`, by its name."""

    def __init__(self, root: Path, space: CodeSpace, env: Mapping[str, str] = {}, **settings: Any) -> None:
        port, broker_port, self._added_port = free_ports(3)
        self.added_address = f"127.0.0.1:{self._added_port}"
        network = {"hosts": ["127.0.0.1"], "port": port, "broker_port": broker_port}
        self.root = root
        with chosen_database(settings.pop("database", None), root / COORDINATOR) as url:
            checked = Settings.model_validate(network | settings | {"database": url})
            self.coordinator = CoordinatorFolder.create(root / COORDINATOR, checked, space)
        self.owners: dict[str, OwnerFolder] = {}
        self.parties: dict[str, Party] = {}
        self._env = env

    def start(self, name: str) -> Party:
        """Start the coordinator, the added broker or an owner, without waiting for it."""
        command = {
            COORDINATOR: [COORDINATOR, "serve"],
            ADDED_BROKER: [COORDINATOR, "broker", "--host", "127.0.0.1", "--port", str(self._added_port)],
        }.get(name, ["owner", "run"])
        self.parties[name] = Party(
            [*command, "--dir", str(self.root / name)], self.root / f"{name}.log", self._env
        )
        return self.parties[name]

    def serve(self) -> None:
        """Start the coordinator, and wait until owners can join and publish. Flower takes longer."""
        self.start(COORDINATOR)
        self.wait(
            lambda: BrokerStatus.read(self.coordinator.state).is_fresh and self.answers("/healthz"),
            "the coordinator",
        )

    def add_broker(self) -> None:
        """As on another machine: its folder has the settings and the password, and no authority."""
        (self.root / ADDED_BROKER).mkdir()
        for name in (SETTINGS_FILE, PASSWORD_FILE):
            shutil.copy(self.coordinator.path / name, self.root / ADDED_BROKER)
        party = self.start(ADDED_BROKER)
        self.wait(lambda: "broker certify" in party.log(), "the added broker's key")
        certify(self.coordinator, *party.log().split()[-2:])
        self.wait(lambda: BrokerStatus.read(self.coordinator.state).brokers, "the added broker")

    def answers(self, path: str) -> bool:
        trust = ssl.create_default_context(cafile=self.coordinator.authority_file)
        try:
            url = f"https://127.0.0.1:{self.coordinator.settings.port}{path}"
            return httpx.get(url, verify=trust, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def admit(self, name: str, config: Mapping[str, Any]) -> OwnerFolder:
        """Write an owner's settings, and have it join."""
        self.owners[name] = write_owner(self.root / name, config)
        join(self.owners[name], self.coordinator.invite(name))
        return self.owners[name]

    def is_ready(self, name: str) -> bool:
        return " Ready, with " in self.parties[name].log()

    def wait_ready(self, *names: str, seconds: float = 300) -> None:
        self.wait(lambda: all(map(self.is_ready, names)), ", ".join(names), seconds)

    def wait(self, condition: Callable[[], object], what: str, seconds: float = 120) -> None:
        wait_for(condition, what, self.parties, seconds)

    def check_running(self) -> None:
        _check_running(self.parties)

    def kill(self, name: str) -> None:
        """As a power cut would."""
        self.parties.pop(name).stop()

    def stop(self, *names: str) -> None:
        parties = [self.parties.pop(name) for name in names]
        for party in parties:
            party.ask_to_stop()
        deadline = time.monotonic() + _STOP_SECONDS
        while any(party.poll() is None for party in parties) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 2)
        for party in parties:
            party.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.parties)
