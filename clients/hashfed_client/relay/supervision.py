"""`owner run` holds the socket, and starts the search process when the first command knocks."""

import select
import socket

from hashfed.runtime.children import Child
from hashfed.runtime.logs import log
from hashfed_client.folder import OwnerFolder
from hashfed_client.relay.channel import HAS_RELAY, socket_name


class SearchSupervisor:
    def __init__(self, folder: OwnerFolder) -> None:
        self._folder = folder
        self._listener = _listen(folder) if HAS_RELAY else None
        self._process: Child | None = None

    def reconcile(self) -> None:
        if self._process and self._process.poll() is not None:
            self._process.stop()
            self._process = None
            # One that cannot start would otherwise be started for the same command for ever.
            if self._listener and self._is_wanted():
                self._listener.accept()[0].close()
        if self._listener and self._process is None and self._is_wanted():
            descriptor = self._listener.fileno()
            arguments = [str(self._folder.path), str(descriptor)]
            self._process = Child("hashfed_client.relay.searching", arguments, descriptors=[descriptor])

    def close(self) -> None:
        if self._process:
            self._process.stop()
        if self._listener:
            self._listener.close()

    def _is_wanted(self) -> bool:
        assert self._listener
        (waiting := select.poll()).register(self._listener, select.POLLIN)
        return bool(waiting.poll(0))


def _listen(folder: OwnerFolder) -> socket.socket | None:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(socket_name(folder))
    except OSError as error:
        listener.close()
        log.warning("`hashfed search` will load its own models: no local socket (%s).", error.strerror)
        return None
    listener.listen()
    return listener
