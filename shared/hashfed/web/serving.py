"""Serving a page on loopback."""

import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import typer
from starlette.types import ASGIApp

from hashfed.errors import HashfedError
from hashfed.runtime.http import http_thread
from hashfed.storage import write_atomically
from hashfed.web.guard import Guard


@dataclass(frozen=True)
class Access:
    port: int = 0
    """Zero takes any free one."""
    token_file: Path | None = None
    public_host: str | None = None
    write: bool = False
    """Whether the link's token may change things."""
    read_token_file: Path | None = None
    """Keeps a second token, which never may."""

    def __post_init__(self) -> None:
        if self.public_host is not None and not re.fullmatch(r"[A-Za-z0-9.-]+(:\d+)?", self.public_host):
            raise HashfedError(
                f"--public-host is {self.public_host!r}. Give only the name that staff type, "
                "and its port if they type one: search.example.org or search.example.org:8443."
            )


_ANY_PORT = Access()


def _token(file: Path | None) -> str:
    fresh = secrets.token_urlsafe(32)
    if file is None:
        return fresh
    if not file.exists():
        write_atomically(file, fresh.encode(), private=True)
    kept = file.read_bytes().strip()
    if not re.fullmatch(rb"[\w-]{20,200}", kept):
        raise HashfedError(
            f"{file} does not hold a token of 20 to 200 letters, digits, hyphens or underscores. "
            "Name a file that does not exist, and one is made."
        )
    return kept.decode()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise HashfedError(f"Cannot listen on port {port}: {error.strerror}. Give another --port.") from error


@contextmanager
def serving(page: ASGIApp, access: Access = _ANY_PORT) -> Iterator[str]:
    """Serve from a thread until the block ends. Gives the link, whose token a browser keeps to itself."""
    token = _token(access.token_file)
    tokens = {token: access.write}
    if access.read_token_file:
        if (reader := _token(access.read_token_file)) == token:
            raise HashfedError("--read-token-file holds the same token as --token-file. Name another file.")
        tokens[reader] = False
    listener = _listen(access.port)
    with http_thread(Guard(page, tokens, access.public_host and access.public_host.lower()), listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/#token={token}"


def serve(page: ASGIApp, access: Access, *, open_browser: bool) -> None:
    """Print the link, and serve until interrupted."""
    with serving(page, access) as link:
        typer.echo(link)
        typer.echo("Open this link. It holds the token, so keep it to yourself. Ctrl-C stops.", err=True)
        if open_browser:
            webbrowser.open(link)
        threading.Event().wait()
