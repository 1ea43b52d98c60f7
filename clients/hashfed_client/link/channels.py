"""An owner's connections to the brokers that it knows, and the order in which it tries them."""

import threading
import zlib
from collections.abc import Sequence
from typing import Any

import grpc

from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed.wire.broker_pb2_grpc import BrokerStub
from hashfed.wire.protocol import FIRST_BROKER, GRPC_OPTIONS
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import Identity, read_identity, update_membership
from hashfed_client.link.proxies import grpc_proxy_options

# Despite their names, these limit the wait for a connection, which is otherwise 20 s.
_HASTY_OPTIONS = [("grpc.min_reconnect_backoff_ms", 1000), ("grpc.initial_reconnect_backoff_ms", 1000)]


def channel_options(host: str) -> list[tuple[str, int | str]]:
    # A pool of its own lets a new channel try at once, where a shared one would wait out an old failure.
    return [*GRPC_OPTIONS, ("grpc.use_local_subchannel_pool", 1), *grpc_proxy_options(host)]


def channel_credentials(identity: Identity) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        certificates.to_pem(identity.authority),
        certificates.key_to_pem(identity.key),
        certificates.to_pem(identity.certificate),
    )


class Channels:
    """Thread-safe. It connects on first use, and again after a `drop`, with the credentials then on disk."""

    def __init__(self, folder: OwnerFolder, stub: Any = None) -> None:
        self._folder, self._direct = folder, stub
        self._open: dict[str, tuple[Any, grpc.Channel]] = {}
        self._added: list[str] = []
        self._order: list[str] = [FIRST_BROKER] if stub else []
        self._lock = threading.Lock()
        self.closings = 0

    def in_order(self) -> list[str]:
        """The one that answered last comes first. At the start, owners are spread by their names."""
        return self._order or self.read_again()

    def read_again(self) -> list[str]:
        identity = read_identity(self._folder)
        self._added = identity.membership.brokers
        known = [FIRST_BROKER, *self._added]
        start = zlib.crc32(identity.name.encode()) % len(known)
        self._order = order = known[start:] + known[:start]
        return order

    def answered(self, broker: str, added: Sequence[str] | None = None) -> None:
        """Prefer `broker` from now on. `added` is the list of brokers that it sent, if any."""
        if added is not None:
            self.learn(added)
        if broker in (order := self._order)[1:]:
            self._order = sorted(order, key=lambda other: other != broker)

    def learn(self, added: Sequence[str]) -> None:
        if not self._direct and added != self._added:
            update_membership(self._folder, brokers=list(added))
            self.read_again()

    def stub(self, broker: str, *, hasty: bool = False) -> Any:
        """A `hasty` connection gives up after a second, since there are other brokers to try."""
        with self._lock:
            if not (self._direct or broker in self._open):
                identity = read_identity(self._folder).unexpired()
                where = broker or address(identity.membership.host, identity.membership.broker_port)
                options = [*channel_options(where.rpartition(":")[0].strip("[]")), *_HASTY_OPTIONS * hasty]
                channel = grpc.secure_channel(f"dns:///{where}", channel_credentials(identity), options)
                self._open[broker] = BrokerStub(channel), channel
            return self._direct or self._open[broker][0]

    def drop(self, broker: str, stub: Any) -> None:
        with self._lock:
            if broker in self._open and self._open[broker][0] is stub:
                self._open.pop(broker)[1].close()

    def close(self) -> None:
        self.closings += 1
        for broker, (stub, _) in list(self._open.items()):
            self.drop(broker, stub)
