"""Choosing the database of a federation, and moving one from SQLite to PostgreSQL."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hashfed.config.loading import parse, yaml_document
from hashfed.errors import HashfedError
from hashfed.runtime.locks import only_instance
from hashfed.storage import read_bytes, write_atomically
from hashfed_server.folder import SETTINGS_FILE, CoordinatorFolder
from hashfed_server.settings import Settings
from hashfed_server.store.databases import copy_to_postgres, delete_sqlite
from hashfed_server.store.urls import PASSWORD_FILE, split_password

SQLITE = "sqlite"


@contextmanager
def chosen_database(option: str | None, folder: Path) -> Iterator[str | None]:
    """The URL for the settings, or None for SQLite. Its password goes to a file, unless the block fails."""
    url, password = (None, "") if option in (None, SQLITE) else split_password(str(option))
    if not password:
        yield url
        return
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / PASSWORD_FILE
    before = file.read_bytes() if file.exists() else None
    write_atomically(file, password.encode(), private=True)
    try:
        yield url
    except BaseException:
        if before is None:
            file.unlink()
        else:
            write_atomically(file, before, private=True)
        raise


def settings_naming(file: Path, url: str | None) -> bytes:
    """The settings file with this `database`, and with the operator's comments kept."""
    content = re.sub(rb"(?m)^database *:.*\n?", b"", read_bytes(file)).rstrip() + b"\n"
    content += f"database: {json.dumps(url)}\n".encode() * bool(url)
    parse(Settings, yaml_document(content, file), str(file))
    return content


def move_to_postgres(folder: CoordinatorFolder, option: str) -> str:
    if known := folder.settings.database:
        raise HashfedError(
            f"The state is in {known} already. To change databases, make a backup and restore it with "
            "--database."
        )
    refusal = f"A coordinator is serving {folder.path}. Stop it for the move; owners wait for it."
    with only_instance(folder.lock_file, refusal), chosen_database(option, folder.path) as url:
        if url is None:
            raise HashfedError("The state is in SQLite already. Give a postgresql:// URL.")
        settings = settings_naming(folder.path / SETTINGS_FILE, url)
        folder.check_state()
        copy_to_postgres(folder.state, url, folder.path)
        write_atomically(folder.path / SETTINGS_FILE, settings)
    # Left in place, they would keep codes that owners later take back.
    delete_sqlite(folder.state)
    return (
        f"Moved the state to {url}, and deleted the SQLite files. Run `hashfed coordinator serve`; no owner "
        "has to do anything."
    )
