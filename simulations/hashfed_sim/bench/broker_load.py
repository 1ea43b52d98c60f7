"""Load for the broker: clients that each make one call after another, on a TLS connection of their own."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import grpc
import numpy as np
import psutil

from hashfed.items import unstacked
from hashfed.space.scoring import Codes
from hashfed.trust.invites import address
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.broker_pb2_grpc import BrokerStub
from hashfed_client.identity import Identity
from hashfed_client.link.channels import channel_credentials, channel_options
from hashfed_sim.bench.broker_hub import EDITION, PUBLISHING, BenchHub, item_id
from hashfed_sim.bench.search_codes import Workload

K = 10
_PATIENCE_SECONDS = 900


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    """Calls that failed, or came back partial or short."""
    seconds: float = 0.0

    def percentiles_ms(self) -> list[float]:
        return [1000 * float(value) for value in np.percentile(self.latencies, [50, 99])]

    async def time(self, call: Awaitable[bool]) -> None:
        started = time.perf_counter()
        try:
            is_whole = await call
        except grpc.RpcError:
            is_whole = False
        self.errors += not is_whole
        self.latencies.append(time.perf_counter() - started)


@asynccontextmanager
async def connected(identity: Identity, port: int | None = None) -> AsyncIterator[Any]:
    host = identity.membership.host
    where = address(host, port or identity.membership.broker_port)
    async with grpc.aio.secure_channel(
        where, channel_credentials(identity), channel_options(host)
    ) as channel:
        yield BrokerStub(channel)


def requests(workload: Workload, *, k: int = K, batch: int = 1, **more: Any) -> Iterator[pb.SearchRequest]:
    """Distinct queries, which start again only when the workload has no more."""
    rows, space = workload.query_weights, workload.space.fingerprint
    for first in cycle(range(0, len(rows) - batch + 1, batch)):
        yield pb.SearchRequest(space=space, weights=rows[first : first + batch].ravel().tolist(), k=k, **more)


async def search(stub: Any, request: pb.SearchRequest) -> bool:
    response = await stub.Search(request, timeout=_PATIENCE_SECONDS)
    return not response.gaps and all(len(ranking.hits) == request.k for ranking in response.rankings)


async def apply_load(
    identity: Identity,
    searches: Iterator[pb.SearchRequest],
    ports: Sequence[int | None],
    seconds: float,
    pause: float = 0,
) -> Load:
    """One client for each entry of `ports`, in which None stands for the first broker."""
    load, started = Load(), time.perf_counter()

    async def client(port: int | None) -> None:
        async with connected(identity, port) as stub:
            await stub.Members(pb.MembersRequest(), timeout=_PATIENCE_SECONDS)
            while not load.latencies or time.perf_counter() < started + seconds:
                await load.time(search(stub, next(searches)))
                if pause:
                    await asyncio.sleep(pause)

    await asyncio.gather(*map(client, ports))
    load.seconds = time.perf_counter() - started
    return load


async def until(hub: BenchHub, condition: Callable[[], Awaitable[bool]], pause: float = 0.1) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while True:
            with suppress(grpc.RpcError):
                if await condition():
                    return
            hub.check_running()
            await asyncio.sleep(pause)


async def until_answering(
    hub: BenchHub, asker: Identity, workload: Workload, port: int | None = None
) -> None:
    async def answers() -> bool:
        async with connected(asker, port) as stub:
            return not (await stub.Search(next(requests(workload)))).gaps

    await until(hub, answers)


async def until_idle(hub: BenchHub) -> None:
    """So that what a broker does after a start, such as writing a snapshot, falls outside the measure."""

    async def is_idle() -> bool:
        before = cpu_seconds(hub.brokers())
        await asyncio.sleep(0.5)
        return cpu_seconds(hub.brokers()) - before < 0.05

    await until(hub, is_idle)


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@dataclass
class Uploader:
    """Sends one owner's changes as that owner would, but with no collection behind it."""

    space: str
    last: int
    edition: str = EDITION

    def adding(self, codes: Codes, *, complete: bool = True) -> pb.SyncRequest:
        rows = enumerate(unstacked(codes), self.last)
        return self._request(
            [pb.Item(modality="image", id=item_id(n), code=code) for n, code in rows], complete
        )

    def removing(self, row: int) -> pb.SyncRequest:
        return self._request([pb.Item(modality="image", id=item_id(row))], complete=True)

    def _request(self, changes: list[pb.Item], complete: bool) -> pb.SyncRequest:
        after, self.last = self.last, self.last + len(changes)
        return pb.SyncRequest(
            terms=PUBLISHING,
            edition=self.edition,
            after=after,
            last=self.last,
            spaces=[self.space],
            changes=changes,
            complete=complete,
        )


async def upload(stub: Any, request: pb.SyncRequest) -> bool:
    response = await stub.Sync(request, timeout=_PATIENCE_SECONDS)
    return bool(response.last == request.last and response.live == request.complete)


async def keep_uploading(
    owner: Identity, changes: Iterator[pb.SyncRequest], seconds: float, pause: float
) -> Load:
    load, end = Load(), time.perf_counter() + seconds
    async with connected(owner) as stub:
        while not load.latencies or time.perf_counter() < end:
            await asyncio.sleep(pause)
            await load.time(upload(stub, next(changes)))
    return load
