"""The search process. It does one command at a time, in that command's working directory."""

import inspect
import io
import os
import socket
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from hashfed.errors import HashfedError
from hashfed.runtime.children import run_as_child
from hashfed.runtime.logs import set_logs_json
from hashfed_client.commands.search import search
from hashfed_client.folder import OwnerFolder
from hashfed_client.relay.channel import Channel, files_seen, installation

_PATIENCE_SECONDS = 60.0


class _Output(io.TextIOBase):
    """Standard output or error of whichever command is being served. Libraries keep the first they see."""

    encoding = "utf-8"

    def __init__(self, *, is_stderr: bool) -> None:
        self._is_stderr = is_stderr
        self.channel: Channel | None = None
        self.is_terminal = False

    def isatty(self) -> bool:
        return self.is_terminal

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            # This is how click tells a stream of text from one of bytes.
            raise TypeError("write() takes text")
        if text and self.channel:
            with suppress(OSError):
                self.channel.send(text=text, is_stderr=self._is_stderr)
        return len(text)


def _search(folder: OwnerFolder, channel: Channel, request: dict[str, Any], outputs: list[_Output]) -> None:
    """Where it sends no last message, the command searches by itself, and meets any fault at first hand."""
    with suppress(OSError):
        os.chdir(request["directory"])
    if files_seen(request["sources"]) != request["files"]:
        return
    from hashfed_client.training.models import keep_models

    keep_models(folder)
    set_logs_json(request["json_logs"])
    for output, is_terminal in zip(outputs, request["terminals"], strict=True):
        output.channel, output.is_terminal = channel, is_terminal
    try:
        inspect.unwrap(search)(**request["options"], folder=folder.path)
        channel.send()
    except HashfedError as error:
        channel.send(error=str(error))


def _serve(folder: OwnerFolder, listener: socket.socket) -> None:
    own, outputs = installation(), [_Output(is_stderr=False), _Output(is_stderr=True)]
    while True:
        with (
            listener.accept()[0] as connection,
            redirect_stdout(outputs[0]),
            redirect_stderr(outputs[1]),
            suppress(Exception),
        ):
            connection.settimeout(_PATIENCE_SECONDS)
            channel = Channel(connection)
            channel.send(installation=own)
            _search(folder, channel, channel.receive(), outputs)
        os.chdir(folder.path)


if __name__ == "__main__":
    run_as_child(lambda: _serve(OwnerFolder(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2]))))
