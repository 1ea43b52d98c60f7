"""The owner's calls to the brokers. All that it sends passes through here, and into the ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from hashfed.errors import HashfedError
from hashfed.query import Query
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import CHOOSY_HEADER, FIRST_BROKER, VERSION, VERSION_HEADER
from hashfed.wire.queries import search_request
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import ShutOutError, read_identity
from hashfed_client.link.channels import Channels
from hashfed_client.link.gateway import UnreachableError, greet
from hashfed_client.link.renewal import keep_renewal, renewal_request
from hashfed_client.standing import note_refusal
from hashfed_client.store.ledger import Ledger

_METADATA = ((VERSION_HEADER, str(VERSION)),)
_CHOOSY_METADATA = (*_METADATA, (CHOOSY_HEADER, "1"))
_CALL_SECONDS = 30.0
# The upload that completes an edition waits while the broker indexes all of it.
_SYNC_SECONDS = 900.0
_NEVER_CONNECTED = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
_STILL_CONNECTED = (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED)


class _FailedHereError(UnreachableError):
    """One broker failed, and another may not."""

    def __init__(self, broker: str, code: grpc.StatusCode, reason: str = "") -> None:
        self.code = code
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            super().__init__(f"The broker refused: {reason}")
        elif code == grpc.StatusCode.CANCELLED:
            super().__init__("The connection to the broker was closed. Try again.")
        else:
            super().__init__(
                f"The broker at {broker} did not answer. Check that it runs, and that its port is open."
            )


class BrokerLink:
    """Thread-safe. Where there are several brokers, a call that fails at one goes to the next."""

    def __init__(self, folder: OwnerFolder, stub: Any = None) -> None:
        """`stub` stands in for gRPC where the broker runs in this process."""
        self._folder = folder
        self._ledger = Ledger(folder)
        self.stamp = ""
        """The state of the owner's folder that the broker was last found to have heard from."""
        self._channels = Channels(folder, stub)
        self.brokers = self._channels.in_order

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

    def attach(
        self, answers: Iterator[tuple[pb.Answer, str, str]], broker: str = FIRST_BROKER
    ) -> Iterator[pb.Question]:
        """The broker's questions, until the stream breaks. Each answer comes with its kind and recipient."""

        def recorded() -> Iterator[pb.Answer]:
            for answer, kind, recipient in answers:
                self._ledger.record(kind, answer.ByteSize(), recipient)
                yield answer

        try:
            with self._connected(broker) as stub:
                for question in stub.Attach(recorded(), metadata=_METADATA):
                    if not question.WhichOneof("kind"):
                        self._channels.learn(question.brokers)
                    yield question
        except _FailedHereError as failure:
            raise (failure if broker else self._diagnosed(failure)) from failure.__cause__

    def close(self) -> None:
        self._channels.close()

    def _call(
        self, method: str, request: Any, kind: str | None = None, seconds: float = _CALL_SECONDS
    ) -> Any:
        """Each of several brokers is first asked for a whole answer, and then for the best that it has."""
        brokers, closings = self.brokers(), self._channels.closings
        attempts, failures = [(broker, len(brokers) > 1) for broker in brokers], list[_FailedHereError]()
        while attempts and not (failures and closings != self._channels.closings):
            broker, choosy = attempts.pop(0)
            try:
                with self._connected(broker, hasty=choosy) as stub, self._recorded(kind, request):
                    metadata = _CHOOSY_METADATA if choosy else _METADATA
                    response = getattr(stub, method)(request, timeout=seconds, metadata=metadata)
            except _FailedHereError as failure:
                failures.append(failure)
                if choosy and failure.code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    # It is there, so it comes before those that could not be reached.
                    attempts.insert(sum(first for _, first in attempts), (broker, False))
                elif choosy and failure.code != grpc.StatusCode.DEADLINE_EXCEEDED:
                    attempts.append((broker, False))
            else:
                self._channels.answered(broker, getattr(response, "brokers", None))
                return response
        refusals = [failure for failure in failures if failure.code == grpc.StatusCode.RESOURCE_EXHAUSTED]
        last = (refusals or failures)[-1]
        raise self._diagnosed(last) from last.__cause__

    @contextmanager
    def _recorded(self, kind: str | None, request: Any) -> Iterator[None]:
        entry = self._ledger.record(kind, request.ByteSize()) if kind else None
        try:
            yield
        except grpc.RpcError as error:
            # gRPC tells this only in its text. A call that failed otherwise may have reached the broker.
            if entry and (error.details() or "").startswith(_NEVER_CONNECTED):
                self._ledger.retract(entry)
            raise

    @contextmanager
    def _connected(self, broker: str, *, hasty: bool = False) -> Iterator[Any]:
        stub = self._channels.stub(broker, hasty=hasty)
        try:
            yield stub
        except grpc.RpcError as error:
            raise self._explained(error, broker, stub) from error
        except ValueError as error:
            # gRPC's way of saying that another thread has just dropped the channel.
            raise _FailedHereError(broker, grpc.StatusCode.CANCELLED) from error

    def _explained(self, error: grpc.RpcError, broker: str, stub: Any) -> HashfedError:
        code, reason = error.code(), (error.details() or "")[:2000]
        if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION):
            self._channels.drop(broker, stub)
            note_refusal(self._folder, reason)
            return ShutOutError(reason)
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return HashfedError(
                "The coordinator is too old for this. Ask its operator to do it, or to upgrade."
            )
        if code == grpc.StatusCode.INVALID_ARGUMENT:
            return HashfedError(f"The broker refused: {reason}")
        if code not in _STILL_CONNECTED:
            self._channels.drop(broker, stub)
        return _FailedHereError(broker, code, reason)

    def _diagnosed(self, failure: _FailedHereError) -> HashfedError:
        if failure.code in _STILL_CONNECTED:
            return failure
        try:
            # The gateway tells a broken network from a broker that is only starting, or has a new port.
            port = greet(self._folder).broker_port
        except HashfedError as cause:
            return cause
        finally:
            self._channels.read_again()
        return UnreachableError(
            f"The coordinator is up, but its broker did not answer on port {port}. "
            "It may be starting, so try again; if this lasts, check that the port is open, at any proxy too."
        )
