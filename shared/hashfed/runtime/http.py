"""An HTTP server in a thread, so that the main thread stays free to supervise and to hear Ctrl-C."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

_STOP_SECONDS = 2


@contextmanager
def http_thread(
    app: ASGIApp, listener: socket.socket, certificate: Path | None = None, key: Path | None = None
) -> Iterator[threading.Thread]:
    """Serve until the block ends, then close the listener."""
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=30,
    )
    server = uvicorn.Server(config)
    with listener:
        # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            server.should_exit = server.force_exit = True
            thread.join(_STOP_SECONDS)
