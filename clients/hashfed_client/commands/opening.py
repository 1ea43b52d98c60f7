"""What every owner command starts with."""

from pathlib import Path
from typing import TYPE_CHECKING

from hashfed.runtime.logs import start_logging
from hashfed_client.folder import OwnerFolder

if TYPE_CHECKING:
    from hashfed_client.client import Client


def open_folder(path: Path, *, json_logs: bool = False) -> OwnerFolder:
    start_logging(as_json=json_logs)
    return OwnerFolder(path)


def open_client(path: Path) -> "Client":
    from hashfed_client.client import connect

    return connect(open_folder(path).path)
