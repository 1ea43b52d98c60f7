"""The parts of `bench broker` that load one broker, of this installation or of another."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Any

import numpy as np

from hashfed.items import unstacked
from hashfed.space.scoring import Codes
from hashfed.tables import Table
from hashfed.wire import broker_pb2 as pb
from hashfed_client.identity import Identity
from hashfed_server.folder import SNAPSHOT_FOLDER
from hashfed_sim.bench.broker_hub import HOLDING, BenchHub, bench_hub, item_id
from hashfed_sim.bench.broker_load import (
    K,
    Uploader,
    apply_load,
    connected,
    cpu_seconds,
    keep_uploading,
    requests,
    until,
    until_answering,
    until_idle,
)
from hashfed_sim.bench.options import BenchOptions
from hashfed_sim.bench.search_codes import Workload

CLIENTS, ADDED = 16, 100


def additions(workload: Workload, last: int) -> Iterator[pb.SyncRequest]:
    uploader = Uploader(workload.space.fingerprint, last)
    for first in count(0, ADDED):
        yield uploader.adding(workload.codes[first % len(workload.codes) :][:ADDED])


async def start(hub: BenchHub, asker: Identity, workload: Workload) -> None:
    """Serve, and wait until the broker has nothing left to do."""
    hub.serve()
    await until_answering(hub, asker, workload)
    await _snapshot_written(hub)
    await until_idle(hub)


async def _snapshot_written(hub: BenchHub) -> bool:
    """A broker makes the folder as soon as it means to write one."""

    async def is_there() -> bool:
        return any(folder.glob("[!.]*"))

    if (folder := hub.state / SNAPSHOT_FOLDER).exists():
        await until(hub, is_there)
    return folder.exists()


async def load(workload: Workload, options: BenchOptions) -> Table:
    table = Table(
        f"{CLIENTS} clients, distinct weighted queries with k = {K}, while one owner keeps adding",
        [
            "codes",
            "publishing owners",
            "queries a second",
            "p50 ms",
            "p99 ms",
            "broker's CPU ms a query",
            "errors",
            "items added",
            "queries audited",
        ],
        note="The clients, the adding owner and the broker share the machine. There is no result cache.",
    )
    seconds = 1 if options.quick else 10
    for owners in (2,) if options.quick else (1, 100):
        with bench_hub(workload.space, options.against) as hub:
            adder, *_ = (hub.admit(f"owner-{n}", workload.codes[n::owners]) for n in range(owners))
            await start(hub, asker := hub.admit("asker"), workload)
            before = cpu_seconds(hub.brokers())
            searches, added = await asyncio.gather(
                apply_load(asker, requests(workload), [None] * CLIENTS, seconds),
                keep_uploading(adder, additions(workload, len(workload.codes[::owners])), seconds, 0.1),
            )
            cpu, queries = cpu_seconds(hub.brokers()) - before, len(searches.latencies)
            table.add(
                len(workload.codes),
                owners,
                round(queries / searches.seconds),
                *searches.percentiles_ms(),
                1000 * cpu / queries,
                searches.errors + added.errors,
                ADDED * len(added.latencies),
                await _audited(hub, queries),
            )
    return table


async def _audited(hub: BenchHub, queries: int) -> int:
    """Less the one query that found the broker ready."""

    def total() -> int:
        with hub.tables("coordinator") as tables:
            return (
                int(tables.execute("SELECT total(count) FROM audit WHERE kind = 'search'").fetchone()[0]) - 1
            )

    async def is_whole() -> bool:
        return total() >= queries

    with suppress(TimeoutError):
        await asyncio.wait_for(until(hub, is_whole), 10)
    return total()


async def _hold(stub: Any, space: str, codes: Codes) -> None:
    """Give the same items to every question, so that all the work is the broker's."""
    items = [pb.Item(modality="image", id=item_id(n), code=code) for n, code in enumerate(unstacked(codes))]
    stream, answers = stub.Attach(), dict[int, pb.Answer]()
    async for question in stream:
        if k := question.search.k:
            if k not in answers:
                answers[k] = pb.Answer(spaces=[space], found=[pb.Items(items=items[:k])])
            answers[k].number = question.number
            await stream.write(answers[k])


async def scoring(workload: Workload, options: BenchOptions) -> Table:
    size = 3 if options.quick else 100
    table = Table(
        f"One client searching {size} holders whose answers are ready-made",
        ["k", "p50 ms", "broker's CPU ms a query", "errors"],
        note="The broker's time is that of asking, scoring the answers again and merging them.",
    )
    with bench_hub(workload.space, options.against) as hub:
        holders, asker = [hub.admit(f"holder-{n}", terms=HOLDING) for n in range(size)], hub.admit("asker")

        async def is_up() -> bool:
            async with connected(asker) as stub:
                return bool(await stub.Members(pb.MembersRequest()))

        hub.serve()
        await until(hub, is_up)
        async with AsyncExitStack() as stack:
            for number, holder in enumerate(holders):
                stub, codes = await stack.enter_async_context(connected(holder)), workload.codes[number::size]
                stack.callback(
                    asyncio.create_task(_hold(stub, workload.space.fingerprint, codes[:100])).cancel
                )
            await until_answering(hub, asker, workload)
            for k in (10, 100):
                before = cpu_seconds(hub.brokers())
                done = await apply_load(asker, requests(workload, k=k), [None], 0.3 if options.quick else 3)
                cpu = cpu_seconds(hub.brokers()) - before
                table.add(k, done.percentiles_ms()[0], 1000 * cpu / len(done.latencies), done.errors)
    return table


async def fairness(workload: Workload, options: BenchOptions) -> Table:
    seconds, batch = (1, 50) if options.quick else (8, 1000)
    with bench_hub(workload.space, options.against) as hub:
        publisher, heavy = hub.admit("publisher", workload.codes), hub.admit("heavy")
        await start(hub, asker := hub.admit("asker"), workload)
        removals = map(Uploader(workload.space.fingerprint, len(workload.codes)).removing, count())
        idle = await apply_load(asker, requests(workload), [None], seconds / 4, 0.005)
        idle_removal = await keep_uploading(publisher, removals, seconds / 8, 0.1)
        # Made beforehand, since making one would hold up this process's small searches.
        made = [next(each) for each in [requests(workload, k=100, batch=batch)] * 8]
        batches = asyncio.create_task(
            apply_load(heavy, (made[n % 8] for n in count()), [None] * 8, seconds + 1)
        )
        await asyncio.sleep(0.5)
        small, removal = await asyncio.gather(
            apply_load(asker, requests(workload), [None], seconds, 0.005),
            keep_uploading(publisher, removals, seconds, 0.25),
        )
        large = await batches
    usual, worst = idle.percentiles_ms()[0], small.percentiles_ms()[1]
    return Table(
        f"One owner's small searches and another's removals, beside a third's eight batches of {batch:,} "
        f"queries with k = 100, on {len(workload.codes):,} codes",
        [
            "idle p50 ms",
            "p99 ms beside them",
            "times the idle p50",
            "small searches",
            "idle removal ms",
            "slowest removal ms",
            "batches' queries a second",
            "errors",
        ],
        [
            (
                usual,
                worst,
                worst / usual,
                len(small.latencies),
                idle_removal.percentiles_ms()[0],
                1000 * max(removal.latencies),
                round(batch * len(large.latencies) / large.seconds),
                sum(done.errors for done in (idle, idle_removal, small, removal, large)),
            )
        ],
    )


async def restart(workload: Workload, options: BenchOptions) -> Table:
    owners = 2 if options.quick else 10
    items = owners * len(workload.codes)
    table = Table(
        "From starting a killed coordinator to its first whole answer",
        ["codes", "owners", "from", "seconds", "broker's MB", "bytes an item"],
        note="Ids have eight characters. The bytes leave out what an empty broker takes.",
    )
    with bench_hub(workload.space, options.against) as hub:
        await start(hub, hub.admit("asker"), workload)
        empty = hub.brokers()[0].memory_info().rss
    with bench_hub(workload.space, options.against) as hub:
        for number in range(owners):
            hub.admit(f"owner-{number}", np.roll(workload.codes, number, axis=0))
        asker = hub.admit("asker")
        for source in ("the database", "a snapshot"):
            started = time.monotonic()
            hub.serve()
            await until_answering(hub, asker, workload)
            seconds, has_snapshot = time.monotonic() - started, await _snapshot_written(hub)
            await apply_load(asker, requests(workload), [None], 0.2)
            memory = hub.brokers()[0].memory_info().rss
            table.add(items, owners, source, seconds, memory / 1e6, round((memory - empty) / items))
            hub.kill()
            if not has_snapshot:
                break
    return table
