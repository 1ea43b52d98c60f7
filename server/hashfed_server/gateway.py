"""The coordinator's HTTPS port: admission, Flower's fleet routes, health and metrics."""

import asyncio
import secrets
import time
from collections.abc import Callable

import httpx
from cryptography import x509
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from hashfed.errors import HashfedError, StorageError
from hashfed.runtime.logs import Once
from hashfed.trust import certificates
from hashfed.wire import protocol
from hashfed.wire.admission import HELLO_PATH, JOIN_PATH, Admission, Application, Hello
from hashfed_server import fleet
from hashfed_server.broker.metrics import METRICS_FILE, BrokerStatus
from hashfed_server.fleet import GatewayError
from hashfed_server.flower.superlink import SuperLink
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.audit import STRANGER
from hashfed_server.store.databases import told_to_owners
from hashfed_server.store.roster import NotAdmittedError, RosterView, admitted

_MOST_APPLICATION_BYTES = 16_384
_STARTING = "The coordinator is starting. Try again in a moment."


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    too_large = GatewayError(413, f"The request is larger than {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


class Gateway:
    def __init__(
        self,
        folder: CoordinatorFolder,
        superlink: Callable[[], SuperLink | None],
        readiness: Callable[[], dict[str, bool]],
    ) -> None:
        self._folder = folder
        self._superlink = superlink
        self._readiness = readiness
        self._trouble = Once()
        self._roster = RosterView(folder.roster)
        # Those of the TLS that it speaks. `serve` makes a new gateway when they change.
        self._authorities = folder.authorities.read()
        limits = httpx.Limits(keepalive_expiry=protocol.KEEP_ALIVE_SECONDS)
        # The SuperLink speaks plain HTTP on loopback, so there are no authorities to load.
        self._upstream = httpx.AsyncClient(verify=False, trust_env=False, timeout=30, limits=limits)
        # A few requests at a time keep the SuperLink busy; a crowd in httpx's pool only burns the processor.
        self._slots = asyncio.Semaphore(8)
        self.app = FastAPI(openapi_url=None, redirect_slashes=False)
        self.app.get("/healthz")(self._health)
        self.app.get("/readyz")(self._ready)
        self.app.get("/metrics")(self._metrics)
        self.app.get(HELLO_PATH)(self._hello)
        self.app.post(JOIN_PATH)(self._join)
        self.app.add_route("/{path:path}", self._forward, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
        self.app.add_exception_handler(HashfedError, self._refuse)
        self.app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))

    async def _health(self) -> Response:
        return JSONResponse({"alive": True})

    async def _ready(self) -> Response:
        parts = self._readiness()
        return JSONResponse(parts, 200 if all(parts.values()) else 503)

    async def _metrics(self, request: Request) -> Response:
        expected = b"Bearer " + self._folder.metrics_token_file.read_bytes().strip()
        if not secrets.compare_digest(request.headers.get("authorization", "").encode(), expected):
            raise GatewayError(401, "Metrics need the bearer token in the coordinator's metrics.token.")
        file = self._folder.state / METRICS_FILE
        if not file.exists():
            raise GatewayError(503, _STARTING)
        return Response(file.read_bytes(), media_type=CONTENT_TYPE_LATEST)

    async def _hello(self, request: Request) -> Hello:
        protocol.check_version(owner=request.headers.get(protocol.VERSION_HEADER, protocol.VERSION))
        following = self._authorities.next
        return Hello(
            protocol=protocol.VERSION,
            authority=certificates.to_pem(self._authorities.current.certificate).decode(),
            next_authority=certificates.to_pem(following.certificate).decode() if following else "",
            broker_port=self._folder.settings.broker_port,
            time=time.time(),
            brokers=BrokerStatus.read(self._folder.state).brokers,
        )

    async def _join(self, request: Request) -> Admission:
        try:
            application = Application.model_validate_json(await _body(request, _MOST_APPLICATION_BYTES))
            signed = x509.load_pem_x509_csr(application.request.encode())
            public_key = certificates.public_pem(signed)
            key = certificates.public_from_pem(public_key)
            if not signed.is_signature_valid:
                raise ValueError("bad signature")
        except ValueError:
            raise GatewayError(400, "This is not an application to join. Use `hashfed owner join`.") from None

        def certify(name: str) -> x509.Certificate:
            return self._authorities.current.certify_owner(name, key, self._folder.settings.certificate_days)

        certificate = await asyncio.to_thread(
            self._folder.roster.admit, application.secret, public_key, certify
        )
        self._roster.refresh()
        return Admission(
            federation=self._folder.settings.name,
            certificate=certificate.decode(),
            classes=list(self._roster.space.classes),
            numbered=self._roster.space.numbered,
        )

    async def _forward(self, request: Request) -> Response:
        path = request.scope["path"]
        if request.method != "POST" or path not in fleet.ROUTES:
            raise GatewayError(404, "Owners do not need this route, so it is closed.")
        public_key = fleet.signer(request.headers)
        superlink, node_id = self._node_of(request, public_key)
        body = await _body(request, protocol.MAX_MESSAGE_BYTES)
        fleet.check_sender(path, body, public_key, node_id)
        if path == fleet.POLL_ROUTE:
            if protocol.HOLD_HEADER in request.headers and not await self._hold(request, public_key):
                return Response(media_type=request.headers.get("content-type"))
            superlink.pending.take(node_id)
        # These headers can be replayed for five minutes, so they are never logged.
        headers = [(k, v) for k, v in request.headers.raw if k == b"content-type" or k.startswith(b"flwr-")]
        try:
            async with self._slots:
                answer = await self._upstream.post(superlink.url + path, content=body, headers=headers)
        except httpx.TransportError:
            raise GatewayError(503, _STARTING) from None
        return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))

    def _node_of(self, request: Request, public_key: bytes) -> tuple[SuperLink, int]:
        self._roster.refresh()
        self._trouble.clear()
        owner = self._roster.by_key.get(public_key)
        request.state.actor = owner.name if owner else STRANGER
        admitted(owner)
        superlink = self._superlink()
        if superlink is None or (node_id := superlink.nodes.get(public_key)) is None:
            raise GatewayError(503, _STARTING)
        return superlink, node_id

    async def _hold(self, request: Request, public_key: bytes) -> bool:
        """Wait for a message to the node. False if this poll must not take one, since it would be lost."""
        superlink, node_id = self._node_of(request, public_key)
        try:
            is_latest = await superlink.pending.wait(node_id, protocol.HOLD_SECONDS)
        except asyncio.CancelledError:
            # The gateway is stopping, and the owner should get an empty answer and not an error.
            return False
        self._node_of(request, public_key)
        return is_latest and not await request.is_disconnected()

    async def _refuse(self, request: Request, error: Exception) -> Response:
        reason = str(error)
        if isinstance(error, StorageError):
            self._trouble.warn(str(error))
            status, reason = 503, told_to_owners(error)
        elif isinstance(error, GatewayError):
            status = error.status
        else:
            status = 403 if isinstance(error, NotAdmittedError) else 426
        if status != 503:
            self._folder.audit.note("refusal", getattr(request.state, "actor", STRANGER), reason)
        return JSONResponse({"refusal": reason}, status)
