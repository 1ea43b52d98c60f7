"""What every owner command starts with."""

from pathlib import Path
from typing import TYPE_CHECKING

from hashfed.errors import HashfedError
from hashfed.runtime.logs import start_logging

if TYPE_CHECKING:
    from hashfed_client.folder import OwnerFolder


def open_folder(path: Path, *, json_logs: bool = False) -> "OwnerFolder":
    start_logging(as_json=json_logs)
    from hashfed_client.folder import OwnerFolder

    return OwnerFolder(path)


def pairs(option: str, texts: list[str] | None) -> list[tuple[str, str]]:
    """The values of an option that is written NAME=VALUE."""
    split = [text.partition("=") for text in texts or ()]
    for name, equals, _ in split:
        if not (name and equals):
            raise HashfedError(f"{option} {name!r} needs the form NAME=VALUE.")
    return [(name, value) for name, _, value in split]
