"""A PostgreSQL server of its own on loopback, for the soak, the benchmarks and the tests."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import psutil

from hashfed.errors import HashfedError
from hashfed.runtime.children import Child, run_as_child
from hashfed_server.store.databases import NEEDS_EXTRA
from hashfed_sim.local import free_ports, wait_for

try:
    import psycopg
except ImportError as error:
    raise HashfedError(NEEDS_EXTRA) from error

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


def programs_folder() -> Path | None:
    # Debian keeps them off the PATH.
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class LocalPostgres:
    """It never outlives this process. Without `durable`, it survives a kill but not a power cut."""

    def __init__(self, *, durable: bool = False) -> None:
        if (programs := programs_folder()) is None:
            raise HashfedError("This needs PostgreSQL's programs. Install them, and put initdb on the PATH.")
        self.password, self._numbers = secrets.token_hex(12), count(1)
        (self.port,) = free_ports(1)
        self._root = Path(tempfile.mkdtemp(prefix="hashfed-postgres-"))
        (self._root / "password").write_text(self.password)
        if _USER:
            for path in (self._root, self._root / "password"):
                shutil.chown(path, _USER)
        options = ["--username=hashfed", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        initdb = [str(programs / "initdb"), *options, "--no-locale", "--no-sync", "data"]
        subprocess.run(initdb, cwd=self._root, user=_USER, check=True, stdout=subprocess.DEVNULL)
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",
            "fsync": durable,
        }
        self._command = [str(programs / "postgres"), "-D", str(self._root / "data")]
        self._command += [f"--{name}={value}" for name, value in settings.items()]
        self._child: Child | None = None
        self.start()

    def new_database(self) -> str:
        """The URL of an empty one, with the password."""
        name = f"federation_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return self._url(name)

    def _url(self, name: str) -> str:
        return f"postgresql://hashfed:{self.password}@127.0.0.1:{self.port}/{name}"

    def connect(self, url: str = "") -> psycopg.Connection[Any]:
        return psycopg.connect(url or self._url("postgres"), password=self.password, autocommit=True)

    def start(self) -> None:
        def answers() -> bool:
            if self._child is None or self._child.poll() is not None:
                # It refuses to start until the system has cleared away the last of a killed one.
                with (self._root / "log").open("ab") as log:
                    self._child = Child(__name__, self._command, output=log)
            with suppress(psycopg.OperationalError), self.connect():
                return True
            return False

        wait_for(answers, f"PostgreSQL, whose log is {self._root / 'log'}", {}, 60)

    def processes(self) -> list[psutil.Process]:
        return psutil.Process(self._child.pid).children(recursive=True) if self._child else []

    def kill(self) -> None:
        """The server's way to stop at once: it writes nothing more, and recovers at its next start."""
        if running := self.processes():
            running[0].send_signal(signal.SIGQUIT)
            psutil.wait_procs(running[:1], 10)
        if self._child:
            self._child.stop()
        self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self._root, ignore_errors=True)


if __name__ == "__main__":
    run_as_child(lambda: subprocess.run(sys.argv[1:], cwd="/", user=_USER, stdin=subprocess.DEVNULL))
