"""The broker as a gRPC service with mutual TLS, in a process of its own."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import grpc
from cryptography import x509
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hashfed.errors import HashfedError, StorageError
from hashfed.runtime.children import run_as_child
from hashfed.runtime.logs import log
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed.wire import broker_pb2 as pb
from hashfed.wire import broker_pb2_grpc
from hashfed.wire.protocol import CHOOSY_HEADER, GRPC_OPTIONS, VERSION_HEADER, VersionError, check_version
from hashfed_server.broker.core import Broker, DeclinedError
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.databases import told_to_owners
from hashfed_server.store.roster import NotAdmittedError, Owner

CallContext = grpc.aio.ServicerContext[Any, Any]

_SERVICE = pb.DESCRIPTOR.services_by_name["Broker"].full_name


@lru_cache(maxsize=4096)
def _holder(pem: bytes) -> tuple[str, bytes]:
    """The name and key in a certificate, which TLS has already checked against the authority."""
    certificate = x509.load_pem_x509_certificate(pem)
    return certificates.name_of(certificate), certificates.public_pem(certificate)


def _peer(context: CallContext) -> tuple[str, bytes]:
    return _holder(next(iter(context.auth_context()["x509_pem_cert"])))


class _Servicer:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.Search = self._unary(broker.search, reading=True)
        self.Sync = self._unary(broker.sync)
        self.Preview = self._unary(broker.preview, reading=True)
        self.Members = self._unary(broker.members, reading=True)
        self.Leave = self._unary(broker.leave)
        self.Renew = self._unary(broker.renew)

    async def Attach(
        self, answers: AsyncIterator[pb.Answer], context: CallContext
    ) -> AsyncIterator[pb.Question]:
        try:
            async for question in self._broker.attach(await self._caller(context), answers):
                yield question
        except HashfedError as error:
            await self._refuse(error, context)

    def _unary(
        self, method: Callable[[Owner, Any], Awaitable[Any]], *, reading: bool = False
    ) -> Callable[[Any, CallContext], Awaitable[Any]]:
        async def handle(request: Any, context: CallContext) -> Any:
            try:
                return await method(await self._caller(context, reading), request)
            except HashfedError as error:
                await self._refuse(error, context)

        return handle

    async def _caller(self, context: CallContext, reading: bool = False) -> Owner:
        choosy = False
        for key, value in context.invocation_metadata() or ():
            if key == VERSION_HEADER:
                check_version(owner=value)
            choosy |= key == CHOOSY_HEADER
        return await self._broker.receive(_peer(context)[1], reading=reading, choosy=choosy)

    async def _refuse(self, error: HashfedError, context: CallContext) -> NoReturn:
        reason = audited = str(error)
        if isinstance(error, DeclinedError):
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        if isinstance(error, NotAdmittedError):
            code = grpc.StatusCode.PERMISSION_DENIED
        elif isinstance(error, VersionError):
            code = grpc.StatusCode.FAILED_PRECONDITION
        elif isinstance(error, StorageError):
            log.error("%s", error)
            code = grpc.StatusCode.RESOURCE_EXHAUSTED
            reason = audited = told_to_owners(error)
        else:
            # The reason may quote the request, which does not belong in the audit log.
            code, audited = grpc.StatusCode.INVALID_ARGUMENT, "an invalid request to the broker"
        self._broker.audit.note("refusal", _peer(context)[0], audited)
        self._broker.metrics.refusals.inc()
        await context.abort(code, reason[:2000])


@asynccontextmanager
async def serving(broker: Broker, where: str, credentials: grpc.ServerCredentials) -> AsyncIterator[None]:
    # What has loaded stays for good, so the collector need not look through it again.
    gc.freeze()
    # A search gives up the interpreter to call the kernel, and would then wait 5 ms behind an upload.
    sys.setswitchinterval(0.0005)
    server = grpc.aio.server(options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)])
    servicer: Any = _Servicer(broker)
    broker_pb2_grpc.add_BrokerServicer_to_server(servicer, server)
    checks = health.aio.HealthServicer()
    await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        server.add_secure_port(where, credentials)
    except RuntimeError as error:
        raise HashfedError(
            f"The broker cannot listen on {where}. Stop whatever has that port, or give it another."
        ) from error

    def leave() -> None:
        broker.audit.flush()
        os._exit(130)

    if sys.platform != "win32":
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, leave)
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)


def run(main: Coroutine[Any, Any, None]) -> None:
    # Hits and rows are many small objects that are freed at once, so collecting often finds nothing.
    gc.set_threshold(10_000)
    try:
        from uvloop import run as run_loop
    except ImportError:
        from asyncio import run as run_loop  # type: ignore[assignment]
    run_loop(main)


async def _serve_first(folder: CoordinatorFolder) -> None:
    broker, settings = Broker(folder), folder.settings
    credentials = grpc.ssl_server_credentials(
        [(folder.server_key_file.read_bytes(), folder.server_certificate_file.read_bytes())],
        root_certificates=folder.authority_file.read_bytes(),
        require_client_auth=True,
    )
    async with serving(broker, address(settings.interface, settings.broker_port), credentials):
        await broker.run_maintenance()


if __name__ == "__main__":
    run_as_child(lambda: run(_serve_first(CoordinatorFolder(Path(sys.argv[1])))))
