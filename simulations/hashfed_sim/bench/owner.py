"""`bench owner`: an idle federation, searches from the command line, single adds and retraining.

It uses only commands and the public API, so that it can measure another release in the same way.
"""

import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from hashfed.errors import HashfedError
from hashfed.tables import Table
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.local import COORDINATOR, Party, free_ports, wait_for, write_owner

PARTS = ("idle", "search", "adds")
Figures = Iterator[tuple[str, float]]

_CLASSES = ["bird", "boat", "car", "dog"]
_ROWS, _WIDTH = 1000, 128
_SOURCE_FOLDERS = ("shared", "server", "clients", "simulations")
_TIMED_ADDS = """
import statistics, sys, time
import numpy as np
from hashfed_client import connect

rows, times = np.load(sys.argv[1] + "/features.npy"), []
with connect(sys.argv[1]) as client:
    for number in range(int(sys.argv[2])):
        start = time.perf_counter()
        client.add([f"added-{time.time_ns()}"], rows[number : number + 1])
        times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""


class _Federation:
    """A coordinator, an owner of features and an owner of text, all run by one source folder's code."""

    def __init__(self, stack: ExitStack, source: Path | None) -> None:
        self.root, self._stack = Path(stack.enter_context(TemporaryDirectory())), stack
        paths = [str(source.resolve() / name) for name in _SOURCE_FOLDERS] if source else []
        self._env = {"PYTHONPATH": os.pathsep.join(paths)} if paths else {}
        self.parties: dict[str, Party] = {}
        ports = [f"--{key}={port}" for key, port in zip(("port", "broker-port"), free_ports(2), strict=True)]
        self.hashfed(COORDINATOR, COORDINATOR, "init", "--classes", ",".join(_CLASSES), *ports)
        self._start(COORDINATOR, COORDINATOR, "serve")
        for name in _write_owners(self.root):
            invite = self.root / f"{name}.invite"
            invite.write_text(self.hashfed(COORDINATOR, COORDINATOR, "invite", name))
            self._start(name, "owner", "run", "--invite-file", str(invite))
        owners = [party for name, party in self.parties.items() if name != COORDINATOR]
        wait_for(lambda: all(" Ready, with " in party.log() for party in owners), "owners", self.parties, 300)

    def python(self, *arguments: str) -> str:
        command = [sys.executable, "-P", *arguments]
        done = subprocess.run(command, env=os.environ | self._env, capture_output=True, text=True)
        if done.returncode:
            raise HashfedError(f"A step of the benchmark failed. {done.stderr[-2000:]}")
        return done.stdout

    def hashfed(self, name: str, *arguments: str) -> str:
        return self.python("-m", "hashfed", *arguments, "--dir", str(self.root / name))

    def seconds(self, name: str, *arguments: str) -> float:
        start = time.perf_counter()
        self.hashfed(name, *arguments)
        return time.perf_counter() - start

    def _start(self, name: str, *arguments: str) -> None:
        command = [*arguments, "--dir", str(self.root / name)]
        self.parties[name] = Party(command, self.root / f"{name}.log", self._env)
        self._stack.callback(self.parties[name].stop)


def _write_owners(root: Path) -> list[str]:
    rng, numbers = np.random.default_rng(0), np.arange(_ROWS) % len(_CLASSES)
    lines = [f"row-{row},{_CLASSES[k]},a {_CLASSES[k]} called n{row % 50}" for row, k in enumerate(numbers)]
    sources = {
        "photos": {"image": "features.npy"},
        "notes": {"text": {"file": "rows.csv:words", "kind": "text", "extractor": "tfidf"}},
    }
    for name, features in sources.items():
        block = {"features": features, "labels": "rows.csv:class", "ids": "rows.csv:id"}
        write_owner(root / name, {"train": block, "training": {"epochs": 1}})
        (root / name / "rows.csv").write_text("\n".join(["id,class,words", *lines]))
    rows = rng.normal(size=(len(_CLASSES), _WIDTH))[numbers] + rng.normal(size=(_ROWS, _WIDTH))
    np.save(root / "photos" / "features.npy", rows.astype(np.float32))
    return list(sources)


def _processor_seconds(party: Party) -> float:
    family = [process := psutil.Process(party.pid), *process.children(recursive=True)]
    return sum(sum(member.cpu_times()[:4]) for member in family)


def _idle(federation: _Federation, quick: bool) -> Figures:
    # Each owner is asked for its status every 30 seconds, once it has said that it is ready.
    settling, seconds = (0, 1) if quick else (5, 30)
    time.sleep(settling)
    before = {name: _processor_seconds(party) for name, party in federation.parties.items()}
    time.sleep(seconds)
    used = {name: _processor_seconds(party) - before[name] for name, party in federation.parties.items()}
    yield "An idle coordinator, CPU seconds a minute", used.pop(COORDINATOR) * 60 / seconds
    yield "An idle owner, CPU seconds a minute", statistics.mean(used.values()) * 60 / seconds


def _search(federation: _Federation, quick: bool) -> Figures:
    cases = [("photos", "--row", "3"), ("photos", "--class", "dog"), ("notes", "--text", "a small boat")]
    for number, (name, option, value) in enumerate(cases[:1] if quick else cases):
        first, *later = (federation.seconds(name, "search", option, value) for _ in range(2 if quick else 4))
        if number == 0:
            yield f"The first `search {option}`, s", first
        yield f"`search {option}`, s", statistics.median(later)


def _repeat_last_add(file: Path, total: int) -> None:
    """Store the last add again under new ids, until there are `total`. Making so many would take minutes."""
    with closing(sqlite3.connect(file, timeout=60)) as database, database:
        database.row_factory = sqlite3.Row
        item = dict(database.execute("SELECT * FROM items ORDER BY number DESC LIMIT 1").fetchone())
        count, last_batch = database.execute("SELECT count(*), max(id) FROM batches").fetchone()
        steps: Sequence[int] = range(1, total - count + 1)
        database.executemany(
            "INSERT INTO batches SELECT ?, content FROM batches WHERE id = ?",
            [(last_batch + step, item["batch"]) for step in steps],
        )
        database.executemany(
            f"INSERT INTO items VALUES ({', '.join(f':{name}' for name in item)})",
            [
                item
                | {"number": item["number"] + step, "id": f"copy-{count + step}", "batch": last_batch + step}
                for step in steps
            ],
        )
        database.execute("UPDATE head SET last = (SELECT max(number) FROM items)")


def _adds(federation: _Federation, quick: bool) -> Figures:
    folder, (timed, some, many) = federation.root / "photos", (3, 20, 50) if quick else (100, 10_000, 50_000)
    file = folder / "owner-state" / "collection.db"
    yield "One add, at first, ms", float(federation.python("-c", _TIMED_ADDS, str(folder), str(timed)))
    _repeat_last_add(file, some)
    yield f"`retrain` after {some:,} single adds, s", federation.seconds("photos", "owner", "retrain")
    _repeat_last_add(file, many)
    yield f"One add, after {many:,}, ms", float(federation.python("-c", _TIMED_ADDS, str(folder), str(timed)))


def _measure(options: BenchOptions, source: Path | None) -> dict[str, float]:
    figures = dict[str, float]()
    with ExitStack() as stack:
        say(f"Starting a federation of {source or 'this installation'}")
        federation = _Federation(stack, source)
        for part, measure in zip(PARTS, (_idle, _search, _adds), strict=True):
            if options.wants(part):
                say(part)
                figures.update(measure(federation, options.quick))
    return figures


def run(options: BenchOptions) -> list[Table]:
    if (other := options.against) and not all((other / name).is_dir() for name in _SOURCE_FOLDERS):
        raise HashfedError(f"{other} is not hashfed's source folder. Give the one that holds pyproject.toml.")
    own, theirs = _measure(options, None), _measure(options, other) if other else {}
    table = Table(
        "A coordinator and two running owners",
        ["Work", "This", *(("The other", "Ratio") if other else ())],
        note=f"Each owner has {_ROWS:,} rows. Searches, with the start of Python, and adds are medians.",
    )
    for work, figure in own.items():
        table.add(
            work, figure, *((theirs[work], figure / theirs[work] if theirs[work] else None) if other else ())
        )
    return [table]
