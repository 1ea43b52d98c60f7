"""`coordinator serve`: starts the gateway, the broker and Flower, and starts each again if it stops."""

import socket
import threading
import time
from contextlib import ExitStack, suppress

from hashfed.errors import HashfedError, OutageError
from hashfed.runtime.children import Child
from hashfed.runtime.http import http_thread
from hashfed.runtime.locks import only_instance
from hashfed.runtime.logs import Once, log
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed_server.broker.metrics import BrokerStatus
from hashfed_server.flower.superlink import SuperLink
from hashfed_server.folder import SETTINGS_FILE, SNAPSHOT_FOLDER, CoordinatorFolder
from hashfed_server.gateway import Gateway

_STARTING_SECONDS, _READY_SECONDS = 0.2, 1.0
_MOST_FAILED_STARTS = 5


def serve(folder: CoordinatorFolder, *, with_flower: bool = True) -> None:
    """Run until interrupted. Without Flower, the operator's own SuperLink runs the ServerApp."""
    refusal = f"A coordinator is already serving {folder.path}. Stop it first, or use another folder."
    with only_instance(folder.lock_file, refusal):
        # A broker that starts from its snapshot need not wait while every stored code is read.
        checks_later = any((folder.state / SNAPSHOT_FOLDER).glob("*"))
        folder.check_state(with_codes=not checks_later)
        while True:
            with ExitStack() as stack:
                _Supervisor(folder, stack, with_flower).run(checks_later)
            checks_later = False
            log.info("Renewing the coordinator's certificate.")


def listen(folder: CoordinatorFolder, key: str, port: int) -> socket.socket:
    remedy = f"change `{key}` or `listen` in {folder.path / SETTINGS_FILE}"
    return listen_on(folder.settings.interface, port, remedy)


def listen_on(interface: str, port: int, remedy: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in interface else socket.AF_INET
        return socket.create_server((interface, port), family=family, backlog=1024)
    except OSError as error:
        raise HashfedError(
            f"Cannot listen on {address(interface, port)}: {error.strerror}. "
            f"Stop whatever has the port, or {remedy}."
        ) from error


class _Supervisor:
    def __init__(self, folder: CoordinatorFolder, stack: ExitStack, with_flower: bool) -> None:
        self._folder = folder
        self._stack = stack
        self._with_flower = with_flower
        self._broker: Child | None = None
        self._superlink: SuperLink | None = None
        self._failed_starts = {"broker": 0, "flower": 0}
        self._has_database, self._trouble = True, Once()

    def run(self, checks_state: bool) -> None:
        """Returns when the certificate is due for renewal, or the authority's key is being replaced.

        Owners then connect again, which is when they hear of the next authority.
        """
        authorities, certificate = self._folder.authorities.stamp(), self._folder.certify_server()
        settings = self._folder.settings
        listen(self._folder, "broker_port", settings.broker_port).close()
        self._stack.callback(self._stop)
        gateway = self._start_gateway()
        if checks_state:
            self._supervise_broker()
            self._folder.check_state()
        was_ready = False
        while not certificates.is_due(certificate) and self._folder.authorities.stamp() == authorities:
            if not gateway.is_alive():
                raise HashfedError("The gateway stopped. Start the coordinator again.")
            # A part that stopped for want of the database could not start without it either.
            if self._reach_database():
                self._supervise_broker()
                if self._with_flower:
                    self._supervise_flower()
            readiness = self._readiness()
            self._failed_starts.update({part: 0 for part, ready in readiness.items() if ready})
            if all(readiness.values()) and not was_ready:
                where = address(settings.hosts[0], settings.port)
                log.info(
                    "%s is ready at %s, with its broker on port %d.",
                    settings.name,
                    where,
                    settings.broker_port,
                )
            was_ready = all(readiness.values())
            self._folder.audit.flush()
            time.sleep(_READY_SECONDS if was_ready else _STARTING_SECONDS)

    def _readiness(self) -> dict[str, bool]:
        parts = {"broker": self._broker is not None and BrokerStatus.read(self._folder.state).is_fresh}
        if self._with_flower:
            superlink = self._superlink
            parts["flower"] = superlink is not None and bool(superlink.url)
        if self._folder.database.is_shared:
            parts["database"] = self._has_database
        return parts

    def _reach_database(self) -> bool:
        try:
            if self._folder.database.is_shared:
                self._folder.roster.stamp()
            self._has_database = True
            self._trouble.clear()
        except OutageError as error:
            self._has_database = False
            self._trouble.warn(str(error))
        return self._has_database

    def _start_gateway(self) -> threading.Thread:
        folder = self._folder
        app = Gateway(folder, lambda: self._superlink, self._readiness).app
        listener = listen(folder, "port", folder.settings.port)
        return self._stack.enter_context(
            http_thread(app, listener, folder.server_certificate_file, folder.server_key_file)
        )

    def _supervise_broker(self) -> None:
        if self._broker and self._broker.poll() is not None:
            self._broker.stop()
            self._broker = None
            self._note_stop("broker", "The broker", "Its messages are above")
        if self._broker is None:
            BrokerStatus.expire(self._folder.state)
            self._broker = Child("hashfed_server.broker.service", [str(self._folder.path)])

    def _supervise_flower(self) -> None:
        if self._superlink and self._superlink.has_stopped():
            self._superlink.stop()
            self._superlink = None
            self._note_stop("flower", "Flower", f"Its messages are in {self._folder.state / 'flower.log'}")
        if self._superlink is None:
            self._superlink = SuperLink(self._folder)

    def _note_stop(self, part: str, name: str, where: str) -> None:
        self._failed_starts[part] += 1
        if self._failed_starts[part] > _MOST_FAILED_STARTS:
            raise HashfedError(
                f"{name} keeps stopping. {where}; `hashfed coordinator doctor` checks the usual causes."
            )
        log.warning("%s stopped; starting it again.", name)

    def _stop(self) -> None:
        if self._broker:
            self._broker.stop(grace=1)
        if self._superlink:
            self._superlink.stop()
        self._folder.audit.flush()
        with suppress(HashfedError):
            BrokerStatus.expire(self._folder.state)
