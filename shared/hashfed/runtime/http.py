"""An HTTP server in a thread, so that the main thread stays free to supervise and to hear Ctrl-C."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

_STOP_SECONDS = 2


class _Server(uvicorn.Server):
    """uvicorn's own loop wakes ten times a second, to see whether it is to stop."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        stop = asyncio.wrap_future(self.stop)
        # A tick sets the time for the Date header.
        while not await self.on_tick(0):
            await asyncio.wait([stop], timeout=1)


def _is_a_fault(record: logging.LogRecord) -> bool:
    """A stop cancels the requests that are under way, and uvicorn would log a traceback for each."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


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
        timeout_keep_alive=60,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    server = _Server(config)
    with listener:
        # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            server.should_exit = server.force_exit = True
            server.stop.set_result(None)
            thread.join(_STOP_SECONDS)
