"""What every coordinator command starts with."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashfed_server.folder import CoordinatorFolder


def open_folder(path: Path) -> "CoordinatorFolder":
    from hashfed_server.folder import CoordinatorFolder

    return CoordinatorFolder(path)
