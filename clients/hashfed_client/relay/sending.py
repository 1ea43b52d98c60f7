"""The command's side. It imports next to nothing, since imports are most of what a search takes."""

import socket
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import typer

from hashfed.errors import HashfedError
from hashfed.runtime.logs import logs_json
from hashfed_client.folder import OwnerFolder
from hashfed_client.relay.channel import HAS_RELAY, Channel, files_seen, installation, socket_name

Options = ParamSpec("Options")

_BUSY_SECONDS = 3.0
"""How long to wait for the search process to be free: about what loading the models here would take."""


def relayed(command: Callable[Options, None]) -> Callable[Options, None]:
    """Have the running owner do the command if it can, and otherwise do it here."""

    @wraps(command)
    def either(*arguments: Options.args, **options: Options.kwargs) -> None:
        if not (HAS_RELAY and _relay(dict(options))):
            command(*arguments, **options)

    return either


def _relay(options: dict[str, Any]) -> bool:
    """False if the search is still to be done."""
    folder = OwnerFolder(options.pop("folder"))
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.settimeout(_BUSY_SECONDS)
            connection.connect(socket_name(folder))
            channel = Channel(connection)
            if channel.receive().get("installation") != installation():
                return False
            connection.settimeout(None)
            sources = [*(options["file"] or ()), *filter(None, [options["vectors"]])]
            channel.send(
                options=options,
                directory=str(Path.cwd()),
                sources=sources,
                files=files_seen(sources),
                terminals=[sys.stdout.isatty(), sys.stderr.isatty()],
                json_logs=logs_json(),
            )
        except OSError:
            return False
        return _show(channel)


def _show(channel: Channel) -> bool:
    has_hits = False
    while True:
        try:
            message = channel.receive()
        except OSError:
            if has_hits:
                raise HashfedError("The owner stopped while it gave these hits. Search again.") from None
            return False
        if "error" in message:
            raise HashfedError(message["error"])
        if "text" not in message:
            return True
        typer.echo(message["text"], nl=False, err=message["is_stderr"], color=True)
        has_hits |= not message["is_stderr"]
