"""The owner's connection to the broker. All that it sends passes through here, and into the ledger."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from hashfed.errors import HashfedError
from hashfed.query import Query
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.broker_pb2_grpc import BrokerStub
from hashfed.wire.protocol import GRPC_OPTIONS, VERSION, VERSION_HEADER
from hashfed.wire.queries import search_request
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import Identity, ShutOutError, read_identity
from hashfed_client.link.gateway import UnreachableError, greet
from hashfed_client.link.proxies import grpc_proxy_options
from hashfed_client.link.renewal import keep_renewal, renewal_request
from hashfed_client.standing import note_refusal
from hashfed_client.store.ledger import Ledger

_METADATA = ((VERSION_HEADER, str(VERSION)),)
_CALL_SECONDS = 30.0
# The upload that completes an edition waits while the broker indexes all of it.
_SYNC_SECONDS = 900.0


def channel_options(host: str) -> list[tuple[str, int | str]]:
    # A pool of its own lets a new channel try at once, where a shared one would wait out an old failure.
    return [*GRPC_OPTIONS, ("grpc.use_local_subchannel_pool", 1), *grpc_proxy_options(host)]


def channel_credentials(identity: Identity) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        certificates.to_pem(identity.authority),
        certificates.key_to_pem(identity.key),
        certificates.to_pem(identity.certificate),
    )


def _never_connected(error: grpc.RpcError) -> bool:
    """gRPC tells this only in its text. A call that failed otherwise may have reached the broker."""
    causes = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
    return error.code() == grpc.StatusCode.UNAVAILABLE and (error.details() or "").startswith(causes)


class BrokerLink:
    """Thread-safe. It connects on first use, and again after a failure, with the credentials then on disk."""

    def __init__(self, folder: OwnerFolder, stub: Any = None) -> None:
        """`stub` stands in for gRPC where the broker runs in this process."""
        self._folder = folder
        self._ledger = Ledger(folder)
        self.stamp = ""
        """The state of the owner's folder that the broker was last found to have heard from."""
        self._stub = stub
        self._channel: grpc.Channel | None = None
        self._lock = threading.Lock()

    def search(self, query: Query) -> pb.SearchResponse:
        request, seconds = search_request(query), query.deadline + _CALL_SECONDS
        response: pb.SearchResponse = self._call(
            "Search", request, "content queries" if query.content else "queries", seconds
        )
        return response

    def sync(self, request: pb.SyncRequest) -> pb.SyncResponse:
        detailed = request.quantizers or any(item.detail for item in request.changes)
        kind = "class and detail codes" if detailed else "codes" if request.changes else "terms"
        response: pb.SyncResponse = self._call("Sync", request, kind, _SYNC_SECONDS)
        return response

    def preview(self, request: pb.PreviewRequest) -> pb.PreviewResponse:
        response: pb.PreviewResponse = self._call("Preview", request, "preview requests")
        return response

    def members(self) -> list[pb.Member]:
        return list(self._call("Members", pb.MembersRequest()).members)

    def leave(self) -> None:
        self._call("Leave", pb.LeaveRequest(), "notice of leaving", _SYNC_SECONDS)

    def renew_if_due(self) -> bool:
        if (request := renewal_request(read_identity(self._folder))) is None:
            return False
        keep_renewal(self._folder, self._call("Renew", request))
        return True

    def attach(self, answers: Iterator[tuple[pb.Answer, str, str]]) -> Iterator[pb.Question]:
        """The broker's questions, until the stream breaks. Each answer comes with its kind and recipient."""

        def recorded() -> Iterator[pb.Answer]:
            for answer, kind, recipient in answers:
                self._ledger.record(kind, answer.ByteSize(), recipient)
                yield answer

        with self._connected() as stub:
            yield from stub.Attach(recorded(), metadata=_METADATA)

    def close(self) -> None:
        self._drop(self._stub)

    def _call(
        self, method: str, request: Any, kind: str | None = None, seconds: float = _CALL_SECONDS
    ) -> Any:
        with self._connected() as stub:
            entry = self._ledger.record(kind, request.ByteSize()) if kind else None
            try:
                return getattr(stub, method)(request, timeout=seconds, metadata=_METADATA)
            except grpc.RpcError as error:
                if entry and _never_connected(error):
                    self._ledger.retract(entry)
                raise

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        with self._lock:
            stub = self._stub = self._stub or self._connect()
        try:
            yield stub
        except grpc.RpcError as error:
            raise self._explained(error, stub) from error
        except ValueError as error:
            # gRPC's way of saying that another thread has just dropped the channel.
            raise UnreachableError("The connection to the broker was lost. Try again.") from error

    def _connect(self) -> Any:
        identity = read_identity(self._folder).unexpired()
        where = address(identity.membership.host, identity.membership.broker_port)
        options = channel_options(identity.membership.host)
        self._channel = grpc.secure_channel(f"dns:///{where}", channel_credentials(identity), options)
        return BrokerStub(self._channel)

    def _drop(self, stub: Any) -> None:
        with self._lock:
            if self._channel and self._stub is stub:
                self._channel.close()
                self._channel = self._stub = None

    def _explained(self, error: grpc.RpcError, stub: Any) -> HashfedError:
        code, reason = error.code(), (error.details() or "")[:2000]
        if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION):
            self._drop(stub)
            note_refusal(self._folder, reason)
            return ShutOutError(reason)
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return HashfedError(
                "The coordinator is too old for this. Ask its operator to do it, or to upgrade."
            )
        if code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED):
            return HashfedError(f"The broker refused: {reason}")
        if code == grpc.StatusCode.CANCELLED:
            return UnreachableError("The connection to the broker was closed. Try again.")
        self._drop(stub)
        try:
            # The gateway tells a broken network from a broker that is only starting, or has a new port.
            port = greet(self._folder).broker_port
        except HashfedError as cause:
            return cause
        return UnreachableError(
            f"The coordinator is up, but its broker did not answer on port {port}. "
            "It may be starting, so try again; if this lasts, check that the port is open, at any proxy too."
        )
