"""`coordinator broker`: one more broker, on any machine that has the settings and reaches the database."""

import asyncio
import shlex
import time
from typing import Any

import grpc

from hashfed.config.loading import parse
from hashfed.errors import HashfedError, OutageError
from hashfed.runtime.locks import only_instance
from hashfed.runtime.logs import Once, log
from hashfed.storage import write_atomically
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed_server.authority import brokers
from hashfed_server.broker import service
from hashfed_server.broker.core import Broker
from hashfed_server.folder import SETTINGS_FILE, CoordinatorFolder
from hashfed_server.serving import listen_on
from hashfed_server.settings import Settings

_CHECK_SECONDS = 2.0


def serve_added(folder: CoordinatorFolder, host: str | None, port: int) -> None:
    """Run until interrupted, or until the operator removes this broker."""
    settings = folder.settings
    if not settings.database:
        raise HashfedError(
            "Brokers can share only a PostgreSQL database. Move the state there with `hashfed coordinator "
            "move-database URL`."
        )
    if not (host or folder.has_authority):
        raise HashfedError("Give the name by which owners reach this machine, with --host.")
    host = host or settings.hosts[0]
    if host in settings.hosts and port in (settings.port, settings.broker_port):
        raise HashfedError(f"Port {port} is the coordinator's own, in {SETTINGS_FILE}. Give another --port.")
    interface = parse(Settings, {"hosts": [host], "listen": settings.listen}, "--host").interface
    name = address(host, port)
    (state := folder.broker_state(name)).mkdir(mode=0o700, exist_ok=True)
    with only_instance(state / "serve.lock", f"A broker is already serving port {port} from {folder.path}."):
        listen_on(interface, port, f"give another --port, or change `listen` in {SETTINGS_FILE}").close()
        credentials = _Credentials(folder, name)
        while not credentials.fetch():
            time.sleep(_CHECK_SECONDS)
        service.run(_serve(Broker(folder, name), address(interface, port), credentials))


async def _serve(broker: Broker, where: str, credentials: "_Credentials") -> None:
    async def keep_certified() -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await asyncio.to_thread(credentials.fetch)

    # gRPC documents None as "no change", which its type stubs leave out.
    changed: Any = credentials.changed
    tls = grpc.dynamic_ssl_server_credentials(credentials.configuration(), changed, True)
    async with service.serving(broker, where, tls):
        log.info("The broker is ready at %s, with the key %s.", credentials.name, credentials.fingerprint)
        await asyncio.gather(broker.run_maintenance(), keep_certified())


class _Credentials:
    """The key is made here and stays here. gRPC takes up a new certificate at its next connection."""

    def __init__(self, folder: CoordinatorFolder, name: str) -> None:
        self.name, self._folder, self._trouble = name, folder, Once()
        file = folder.broker_state(name) / "broker.key"
        if not file.exists():
            write_atomically(file, certificates.key_to_pem(certificates.new_key()), private=True)
        try:
            self._key = certificates.key_from_pem(file.read_bytes())
        except ValueError as error:
            raise HashfedError(f"{file} is damaged. Delete it, and have the new key certified.") from error
        self.fingerprint = certificates.fingerprint(self._key)
        self._chain: list[bytes] = []
        self._in_use: list[bytes] = []
        folder.brokers.register(name, certificates.public_pem(self._key))

    def fetch(self) -> bool:
        """Whether there is a certificate to serve with."""
        folder, fingerprint = self._folder, self.fingerprint
        try:
            record = folder.brokers.all().get(self.name)
            if record is None or record.public_key != certificates.public_pem(self._key):
                raise HashfedError(
                    f"The broker at {self.name} has been removed, or another has taken its address. Start it "
                    "again to add it back."
                )
            if brokers.is_certified(record, folder.authority if folder.has_authority else None):
                self._chain = list(map(certificates.to_pem, record.chain()))
            elif folder.has_authority:
                brokers.certify(folder, self.name, fingerprint)
                return self.fetch()
            else:
                self._trouble.warn(
                    "This broker is waiting for its certificate. In the coordinator's folder, run: hashfed "
                    f"coordinator broker certify {shlex.quote(self.name)} {fingerprint}"
                )
        except OutageError as error:
            self._trouble.warn(str(error))
        return bool(self._chain)

    def changed(self) -> grpc.ServerCertificateConfiguration | None:
        return None if self._chain == self._in_use else self.configuration()

    def configuration(self) -> grpc.ServerCertificateConfiguration:
        own, authority = self._in_use = self._chain
        return grpc.ssl_server_certificate_configuration(
            [(certificates.key_to_pem(self._key), own)], authority
        )
