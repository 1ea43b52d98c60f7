"""The parts of `bench broker` that set PostgreSQL, and a second broker, beside SQLite."""

import asyncio
import time
from contextlib import closing
from itertools import cycle, islice

from hashfed.query import ClassWeights, Query
from hashfed.tables import Table
from hashfed.trust import certificates
from hashfed.wire.protocol import FIRST_BROKER, MAX_CHANGES
from hashfed_client import identity as files
from hashfed_client.identity import Identity
from hashfed_client.link.broker import BrokerLink
from hashfed_sim.bench.broker_costs import ADDED, CLIENTS, additions, start
from hashfed_sim.bench.broker_hub import BenchHub, bench_hub
from hashfed_sim.bench.broker_load import (
    K,
    Load,
    Uploader,
    apply_load,
    connected,
    cpu_seconds,
    requests,
    search,
    until,
    until_answering,
    until_idle,
    upload,
)
from hashfed_sim.bench.options import BenchOptions
from hashfed_sim.bench.search_codes import Workload
from hashfed_sim.local import write_owner
from hashfed_sim.postgres import LocalPostgres

_PAGE = MAX_CHANGES // 4


class _CpuMeter:
    def __init__(self, hub: BenchHub, server: LocalPostgres) -> None:
        self._hub, self._server, self._last = hub, server, (0.0, 0.0)
        self.read()

    def read(self, scale: float = 1) -> list[float]:
        """The seconds that the brokers, and PostgreSQL, have used since the last call, times `scale`."""
        before = self._last
        self._last = cpu_seconds(self._hub.brokers()), cpu_seconds(self._server.processes())
        return [scale * (now - then) for now, then in zip(self._last, before, strict=True)]


async def brokers(workload: Workload, options: BenchOptions) -> Table:
    table = Table(
        f"CPU time on {len(workload.codes):,} codes: {CLIENTS} clients with k = {K}, then uploads of {ADDED}",
        [
            "database",
            "brokers",
            "queries a second",
            "brokers' ms a query",
            "PostgreSQL's ms a query",
            "brokers' ms an upload",
            "PostgreSQL's ms an upload",
            "seconds to fail over",
            "errors",
        ],
        note="The clients and the uploads are shared among the brokers, and the brokers' times are summed. "
        "Failing over is the first search after the asker's broker is killed.",
    )
    seconds, uploads = (0.5, 4) if options.quick else (4, 100)
    with bench_hub(workload.space) as hub, LocalPostgres(durable=True) as server:
        publisher, asker = hub.admit("publisher", workload.codes), hub.admit("asker")
        changes, queries = additions(workload, len(workload.codes)), requests(workload)

        async def measure(database: str, *ports: int) -> None:
            meter, sent = _CpuMeter(hub, server), Load()
            asked = await apply_load(asker, queries, ports * (CLIENTS // len(ports)), seconds)
            searching = meter.read(1000 / len(asked.latencies))
            async with connected(publisher, ports[0]) as one, connected(publisher, ports[-1]) as other:
                for stub in islice(cycle([one, other]), uploads):
                    await sent.time(upload(stub, next(changes)))
                for stub in (one, other):
                    await search(stub, next(queries))
            uploading, rate = meter.read(1000 / uploads), round(len(asked.latencies) / asked.seconds)
            failover = await asyncio.to_thread(_fail_over, hub, asker, workload) if ports[1:] else None
            table.add(
                database, len(ports), rate, *searching, *uploading, failover, asked.errors + sent.errors
            )

        await start(hub, asker, workload)
        await measure("SQLite", hub.broker_port)
        hub.kill()
        hub.move_to(server.new_database())
        await start(hub, asker, workload)
        await measure("PostgreSQL", hub.broker_port)
        hub.add_broker()
        await until_answering(hub, asker, workload, hub.added_port)

        async def is_listed() -> bool:
            async with connected(asker) as stub:
                return bool((await stub.Search(next(queries))).brokers)

        await until(hub, is_listed)
        await until_idle(hub)
        await measure("PostgreSQL", hub.broker_port, hub.added_port)
    return table


def _fail_over(hub: BenchHub, asker: Identity, workload: Workload) -> float:
    folder = write_owner(hub.root / "asker", {})
    (folder.state / files.KEY_FILE).write_bytes(certificates.key_to_pem(asker.key))
    (folder.state / files.CERTIFICATE_FILE).write_bytes(certificates.to_pem(asker.certificate))
    (folder.state / files.AUTHORITY_FILE).write_bytes(certificates.to_pem(asker.authority))
    asker.membership.save(folder.state)
    query = Query(ClassWeights.of(workload.space, workload.query_weights[:1]), K)
    with closing(BrokerLink(folder)) as link:
        link.search(query)
        started = time.perf_counter()
        hub.brokers()[link.brokers()[0] != FIRST_BROKER].kill()
        link.search(query)
        return time.perf_counter() - started


async def bulk(workload: Workload, options: BenchOptions) -> Table:
    codes = workload.codes
    table = Table(
        f"Uploading a new edition of {len(codes):,} codes, {_PAGE:,} to a call, until it is searched",
        [
            "database",
            "seconds",
            "broker's CPU seconds",
            "PostgreSQL's CPU seconds",
            "disk bytes an item",
            "errors",
        ],
        note="Both databases write through to the disk.",
    )
    uploader = Uploader(workload.space.fingerprint, 0, "new")
    pages = [
        uploader.adding(codes[first : first + _PAGE], complete=first + _PAGE >= len(codes))
        for first in range(0, len(codes), _PAGE)
    ]
    with LocalPostgres(durable=True) as server:
        for database, url in {"SQLite": None, "PostgreSQL": server.new_database()}.items():
            with bench_hub(workload.space) as hub:
                publisher, sent = hub.admit("publisher"), Load()
                if url:
                    hub.move_to(url)
                await start(hub, publisher, workload)
                meter = _CpuMeter(hub, server)
                async with connected(publisher) as stub:
                    for page in pages:
                        await sent.time(upload(stub, page))
                cpu, size = meter.read(), (hub.state / "codes.db").stat().st_size if url is None else 0
                if url:
                    with server.connect(url) as connection:
                        (size,) = next(
                            connection.execute("SELECT pg_total_relation_size('hashfed_codes.items')")
                        )
                table.add(database, sum(sent.latencies), *cpu, round(size / len(codes)), sent.errors)
    return table
