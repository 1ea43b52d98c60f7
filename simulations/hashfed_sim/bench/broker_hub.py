"""A coordinator to measure. Its folder is filled in the first release's format, which any release opens."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path

import psutil
import yaml

from hashfed.errors import HashfedError
from hashfed.items import unstacked
from hashfed.runtime.database import Database
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes
from hashfed.trust import certificates
from hashfed.wire import broker_pb2 as pb
from hashfed_client.identity import Identity, Membership
from hashfed_server.authority import Authority
from hashfed_server.authority.files import write_authority
from hashfed_server.folder import SETTINGS_FILE, STATE_FOLDER, CoordinatorFolder
from hashfed_server.moving import move_to_postgres
from hashfed_server.store.databases import MIGRATIONS
from hashfed_sim.local import Party, free_ports

EDITION = "bench"
PUBLISHING = pb.Terms(policy=pb.Policy(deny=["nobody"], max_k=1000, queries_per_minute=10_000_000))
HOLDING = pb.Terms(hold=True)


def item_id(row: int) -> str:
    return f"{row:08}"


class BenchHub:
    """Admit every owner, and then `serve`. From then on, only the measured release opens the folder."""

    def __init__(self, root: Path, space: CodeSpace, source: Path | None) -> None:
        """`source` is the folder of another release, to run in place of this one."""
        self.root, self.space, self.state = root, space, root / STATE_FOLDER
        self.port, self.broker_port, self.added_port = free_ports(3)
        # The broker may use every core, whatever this process was told.
        self._env = {"OMP_NUM_THREADS": str(os.cpu_count())}
        if source:
            parts = (source.resolve() / part for part in ("shared", "server", "clients", "simulations"))
            self._env["PYTHONPATH"] = os.pathsep.join(map(str, parts))
        self._authority = Authority.create()
        self._running: dict[str, Party] = {}
        self.state.mkdir()
        write_authority(self.state, self._authority)
        network = {"hosts": ["127.0.0.1"], "port": self.port, "broker_port": self.broker_port}
        (root / SETTINGS_FILE).write_text(yaml.safe_dump(network))
        for part in ("coordinator", "codes"):
            (root / part).mkdir()
            shutil.copy(next((MIGRATIONS / part).glob("0001_*.py")), root / part)
            Database(self.state / f"{part}.db", root / part).close()
        with self.tables("coordinator") as tables:
            tables.execute("INSERT INTO spaces VALUES (?, ?)", (space.revision, space.to_bytes()))

    @contextmanager
    def tables(self, part: str) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.state / f"{part}.db")) as connection, connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
            yield connection

    def admit(self, name: str, codes: Codes | None = None, terms: pb.Terms = PUBLISHING) -> Identity:
        """An owner whose `codes` are published already, as changes 1 to n of `EDITION`."""
        key = certificates.new_key()
        certificate = self._authority.certify_owner(name, key.public_key(), 1)
        pems = certificates.public_pem(key), certificates.to_pem(certificate)
        with self.tables("coordinator") as tables:
            row = name, *pems, certificate.not_valid_after_utc.timestamp()
            tables.execute("INSERT INTO owners VALUES (?, ?, ?, ?, 0, NULL, NULL)", row)
        with self.tables("codes") as tables:
            tables.execute("INSERT INTO terms VALUES (?, ?)", (name, terms.SerializeToString()))
            if not terms.hold:
                rows = [] if codes is None else unstacked(codes)
                edition = "INSERT INTO editions VALUES (NULL, ?, ?, ?, 1)"
                number = tables.execute(edition, (name, EDITION, len(rows))).lastrowid
                tables.executemany(
                    f"INSERT INTO items VALUES (?, 'image', ?, ?, {len(self.space.classes)}, NULL)",
                    zip(repeat(number), map(item_id, range(len(rows))), rows),
                )
        membership = Membership(
            federation="bench",
            host="127.0.0.1",
            port=self.port,
            broker_port=self.broker_port,
            classes=list(self.space.classes),
            numbered=self.space.numbered,
        )
        return Identity(membership, key, certificate, self._authority.certificate)

    def move_to(self, url: str) -> None:
        move_to_postgres(CoordinatorFolder(self.root), url)

    def serve(self) -> None:
        """Flower takes no part in a search, so it is left out."""
        self._start("serve", "--own-flower")

    def add_broker(self) -> None:
        self._start("broker", "--port", str(self.added_port))

    def _start(self, name: str, *options: str) -> None:
        command = ["coordinator", name, *options, "--dir", str(self.root)]
        self._running[name] = Party(command, self.root / "log", self._env)

    def check_running(self) -> None:
        if any(child.poll() is not None for child in self._running.values()):
            raise HashfedError(f"The coordinator stopped. {(self.root / 'log').read_text()[-2000:]}")

    def brokers(self) -> list[psutil.Process]:
        first = self._running["serve"].descendant("broker.service")
        added = self._running.get("broker")
        return [*filter(None, [first]), *([psutil.Process(added.pid)] if added else [])]

    def kill(self) -> None:
        while self._running:
            self._running.popitem()[1].stop()


@contextmanager
def bench_hub(space: CodeSpace, source: Path | None = None) -> Iterator[BenchHub]:
    with tempfile.TemporaryDirectory(prefix="hashfed-bench-") as root:
        hub = BenchHub(Path(root), space, source)
        try:
            yield hub
        finally:
            hub.kill()
