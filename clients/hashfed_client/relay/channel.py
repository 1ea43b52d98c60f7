"""The local socket between the command and the search process. Each message is one line of JSON.

It is in Linux's abstract namespace, so it leaves no file in the owner's folder to trouble a copy. Such a
socket has no permissions, so each side asks the system who the other is.
"""

import hashlib
import json
import os
import socket
import struct
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hashfed_client.folder import OwnerFolder

HAS_RELAY = sys.platform == "linux"


def socket_name(folder: OwnerFolder) -> bytes:
    found = folder.state.stat()
    place = b"%d %d %s" % (found.st_dev, found.st_ino, bytes(folder.path))
    return b"\0hashfed-search-" + hashlib.sha256(place).hexdigest().encode()


def installation() -> str:
    """Differs between two installations, and after an upgrade in place."""
    return f"{version('hashfed')} {sys.prefix} {__file__} {Path(__file__).stat().st_mtime_ns}"


def files_seen(sources: Iterable[str]) -> list[list[int]]:
    """Which files this process finds by these names. Another may have its own /tmp and /dev/stdin."""
    seen = []
    for source in sources:
        path = os.path.expanduser(source)  # noqa: PTH111
        for name in (Path(path), Path(path.rpartition(":")[0]), Path(path).parent):
            try:
                found = name.stat()
                seen.append([found.st_dev, found.st_ino, os.access(name, os.R_OK)])
            except (OSError, ValueError):
                seen.append([])
    return seen


class Channel:
    """Raises OSError if the other side is another user's, or goes away."""

    def __init__(self, connection: socket.socket) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        if struct.unpack("iII", credentials)[1] != os.geteuid():
            raise PermissionError("The other side is another user's process.")
        self._connection, self._received = connection, b""

    def send(self, **message: Any) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        parts = [self._received]
        while b"\n" not in parts[-1]:
            parts.append(self._connection.recv(2**20))
            if not parts[-1]:
                raise ConnectionResetError("The other side has gone.")
        line, _, self._received = b"".join(parts).partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        return message
