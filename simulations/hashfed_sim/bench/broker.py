"""`hashfed bench broker`: a real coordinator on loopback, under load, with policy and audit on."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.children import Child
from hashfed.space.scoring import Codes
from hashfed.tables import Table
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space, received_space
from hashfed_sim.bench import broker_costs
from hashfed_sim.bench.broker_load import K, apply_load, requests
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.search_codes import CLASSES, Workload, trained_codes
from hashfed_sim.local import COORDINATOR, LocalFederation

PARTS = ("load", "scoring", "fairness", "restart", "brokers", "bulk", "holders", "owners")

_POLICY = {"allow": ["asker"], "max_k": 1000, "queries_per_minute": 10_000_000}
_PER_PROCESS = 25
_ANY_RELEASE = {
    "load": broker_costs.load,
    "scoring": broker_costs.scoring,
    "fairness": broker_costs.fairness,
    "restart": broker_costs.restart,
}


def run(options: BenchOptions) -> list[Table]:
    if options.against and not (options.against / "server" / "hashfed_server").is_dir():
        raise HashfedError(f"{options.against} is not hashfed's source folder. Give a clone's top folder.")
    parts = list(filter(options.wants, PARTS))
    say("Training an encoder and coding its items")
    if options.quick or set(parts) <= {"scoring", "owners"}:
        workload = trained_codes(4_000 if options.quick else 10_000, 500)
    else:
        workload = trained_codes(options.items, 100_000)
    tables = []
    for name in parts:
        say(f"Measuring: {name}")
        tables.append(_measure(name, workload, replace(options, against=None)))
        if options.against and name in _ANY_RELEASE:
            other = _measure(name, workload, options)
            tables.append(replace(other, title=f"The same for the release in {options.against}", note=""))
    return tables


def _measure(part: str, workload: Workload, options: BenchOptions) -> Table:
    if part in _ANY_RELEASE:
        return asyncio.run(_ANY_RELEASE[part](workload, options))
    if part in ("brokers", "bulk"):
        from hashfed_sim.bench.broker_postgres import brokers, bulk

        return asyncio.run((brokers if part == "brokers" else bulk)(workload, options))
    with (
        tempfile.TemporaryDirectory(prefix="hashfed-bench-") as root,
        LocalFederation(Path(root), workload.space, {"OMP_NUM_THREADS": "1"}) as federation,
    ):
        federation.serve()
        federation.admit("asker", {"codes": "publish"})
        return (_holders if part == "holders" else _owners)(federation, workload, options.quick)


def _stock(folder: OwnerFolder, codes: Codes) -> None:
    entries = (Item("image", f"{row:08}", code.tobytes(), CLASSES) for row, code in enumerate(codes))
    Collection(folder).add([(None, entries)])


def _wait_until_ready(federation: LocalFederation) -> None:
    federation.wait(lambda: federation.answers("/readyz"), "the coordinator", 600)


def _megabytes(processes: Sequence[psutil.Process | None]) -> float:
    return float(sum(process.memory_info().rss for process in processes if process)) / 1e6


@contextmanager
def _running(federation: LocalFederation, names: Sequence[str]) -> Iterator[None]:
    with ExitStack() as stack, (federation.root / "owners.log").open("ab") as log:
        for first in range(0, len(names), _PER_PROCESS):
            paths = [str(federation.owners[name].path) for name in names[first : first + _PER_PROCESS]]
            stack.callback(
                Child("hashfed_sim.bench.broker_owners", paths, {"OMP_NUM_THREADS": "1"}, log).stop
            )
        yield


def _holders(federation: LocalFederation, workload: Workload, quick: bool) -> Table:
    sizes = (2,) if quick else (2, 5, 10, 20, 50)
    names = [f"holder-{number}" for number in range(max(sizes))]
    each = len(workload.codes) // 50
    table = Table(
        f"One client searching owners that each hold {each:,} codes, k = {K}",
        ["holding owners", "p50 ms", "p99 ms", "errors"],
        note=f"The owners share this machine, {_PER_PROCESS} to a process, so their work adds up instead of "
        "overlapping.",
    )
    for number, name in enumerate(names):
        _stock(
            federation.admit(name, {"codes": "hold", "policy": _POLICY}),
            workload.codes[number * each :][:each],
        )
    asker = federation.owners["asker"]
    with _running(federation, names), closing(BrokerLink(asker)) as link:
        federation.wait(
            lambda: sum(bool(member.counts) for member in link.members()) == len(names), "the holders", 600
        )
        for size in sizes:
            searches = requests(workload, owners=names[:size])
            load = asyncio.run(apply_load(read_identity(asker), searches, [None], 1 if quick else 5))
            table.add(size, *load.percentiles_ms(), load.errors)
    return table


def _owners(federation: LocalFederation, workload: Workload, quick: bool) -> Table:
    names = [f"light-{number}" for number in range(3 if quick else 100)]
    folders = [federation.admit(name, {"codes": "publish"}) for name in names]
    for folder in folders:
        _stock(folder, workload.codes[:1000])
    _wait_until_ready(federation)

    def seconds_until(condition: Callable[[OwnerFolder], object], what: str) -> float:
        started = time.monotonic()
        federation.wait(lambda: all(map(condition, folders)), what, 600)
        return time.monotonic() - started

    with _running(federation, names):
        first = seconds_until(received_space, "W")
        federation.wait(
            lambda: len(federation.coordinator.codes.live_owners()) == len(names), "their codes", 600
        )
        federation.coordinator.roster.revise(lambda space: space.add_classes(["new"]), "added new")
        second = seconds_until(lambda folder: read_space(folder).revision == 2, "the new revision")
        coordinator = psutil.Process(federation.parties[COORDINATOR].pid)
        memory = _megabytes([coordinator, *coordinator.children(recursive=True)])
    return Table(
        f"One coordinator and light owners, {_PER_PROCESS} to a process, each publishing 1,000 codes",
        [
            "owners",
            "seconds from their start until all have W",
            "seconds until all have a new revision",
            "coordinator's MB",
        ],
        [(len(names), first, second, memory)],
        note="Memory is the sum of the resident sizes of all of the coordinator's processes.",
    )
