"""The child process that runs Flower, as `serve` and the gateway see it.

Flower keeps its state in memory. hashfed's store is the truth, and each start registers the owners again and
begins a new run; nothing that owners send through Flower reaches the coordinator's disk.
"""

import json
import os
import threading
import time
from pathlib import Path

from pydantic import BaseModel

from hashfed.runtime.children import Child
from hashfed_server.flower.pending import PendingMessages
from hashfed_server.folder import CoordinatorFolder

_SILENCE_SECONDS = 60.0


def app_project(folder: Path) -> str:
    """The pyproject.toml of the Flower app. It holds no code: it names the two installed apps."""
    return f"""\
[project]
name = "hashfed"
version = "1.0.0"

[tool.flwr.app]
publisher = "hashfed"

[tool.flwr.app.components]
serverapp = "hashfed_server.flower.app:app"
clientapp = "hashfed_client.flower.app:app"

[tool.flwr.app.config]
folder = {json.dumps(str(folder), ensure_ascii=False)}
"""


class FlowerState(BaseModel, frozen=True):
    """A line that the child writes now and then. Its other lines are the ids of nodes that got a message."""

    url: str
    nodes: dict[int, bytes]


class SuperLink:
    def __init__(self, folder: CoordinatorFolder) -> None:
        self.url = ""
        """Empty unless it is serving."""
        self.nodes: dict[bytes, int] = {}
        """The node id of each registered key."""
        self.pending = PendingMessages()
        self._heard = time.monotonic()
        environment = {"FLWR_HOME": str(folder.state / "flower"), "FLWR_LOG_LEVEL": "ERROR"}
        reading, writing = os.pipe()
        with (folder.state / "flower.log").open("ab") as errors, os.fdopen(writing, "wb") as lines:
            self._child = Child(f"{__name__}_process", [str(folder.path)], environment, lines, errors)
        threading.Thread(target=self._follow, args=(reading,), daemon=True).start()

    def has_stopped(self) -> bool:
        """Whether it has ended, or hangs."""
        is_silent = bool(self.url) and time.monotonic() - self._heard > _SILENCE_SECONDS
        return is_silent or self._child.poll() is not None

    def stop(self) -> None:
        self._child.stop()

    def _follow(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if line.startswith(b"{") and line.endswith(b"\n"):
                    self._update(FlowerState.model_validate_json(line))
                elif line.strip().isdigit():
                    self.pending.add(int(line))
        self._update(FlowerState(url="", nodes={}))

    def _update(self, state: FlowerState) -> None:
        gone = set(self.nodes.values()) - state.nodes.keys()
        self._heard, self.url = time.monotonic(), state.url
        self.nodes = {key: node for node, key in state.nodes.items()}
        for node in gone:
            self.pending.end_wait(node)
