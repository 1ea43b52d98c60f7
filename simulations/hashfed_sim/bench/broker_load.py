"""Load for the broker: clients that each send one query after another, on a TLS connection of their own."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import grpc
import numpy as np

from hashfed.trust.invites import address
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.broker_pb2_grpc import BrokerStub
from hashfed_client.identity import Identity
from hashfed_client.link.channels import channel_credentials, channel_options


@dataclass
class Load:
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    """Calls that failed, or came back partial or short."""
    seconds: float = 0.0

    def percentiles_ms(self) -> list[float]:
        return [1000 * float(value) for value in np.percentile(self.latencies, [50, 99])]


def apply_load(
    identity: Identity, requests: Iterator[pb.SearchRequest], clients: int, seconds: float
) -> Load:
    """Send each request once, until they or the time run out."""
    load = Load()
    where = address(identity.membership.host, identity.membership.broker_port)

    async def client(channel: grpc.aio.Channel, end: float) -> None:
        search = BrokerStub(channel).Search
        for request in requests:
            started = time.perf_counter()
            try:
                response = await search(request, timeout=30)
                load.errors += bool(response.gaps) or len(response.rankings[0].hits) != request.k
            except grpc.RpcError:
                load.errors += 1
            load.latencies.append(time.perf_counter() - started)
            if started > end:
                break

    async def all_clients() -> None:
        channels = [
            grpc.aio.secure_channel(
                where, channel_credentials(identity), channel_options(identity.membership.host)
            )
            for _ in range(clients)
        ]
        await asyncio.gather(*(channel.channel_ready() for channel in channels))
        started = time.perf_counter()
        await asyncio.gather(*(client(channel, started + seconds) for channel in channels))
        load.seconds = time.perf_counter() - started
        await asyncio.gather(*(channel.close() for channel in channels))

    asyncio.run(all_clients())
    return load
