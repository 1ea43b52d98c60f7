"""A party's settings and state in one ZIP file, taken while it runs, and read back before it counts."""

import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from hashfed.errors import HashfedError
from hashfed.storage import move_durably, sync_folder

_MANIFEST = "backup.json"
_VERSION = 1


def check_destination(file: Path) -> None:
    if file.exists():
        raise HashfedError(f"{file} exists already, and is left as it is. Give a new file name.")
    if not file.parent.is_dir():
        raise HashfedError(f"There is no folder {file.parent} for the backup. Make it first.")


@dataclass(frozen=True)
class BackupContents:
    """What a side keeps in its folder."""

    side: str
    settings: str
    state: str
    kept: tuple[str, ...]
    """Patterns for the files in `state` that a backup holds. The rest is rebuilt, or must not come back."""
    check: Callable[[Path], None]
    """Raises unless a folder's state is whole."""

    def back_up(self, folder: Path, file: Path) -> None:
        check_destination(file)
        self.check(folder)
        files = [found for pattern in self.kept for found in sorted((folder / self.state).glob(pattern))]
        with _draft_in(file.parent) as draft:
            with (
                os.fdopen(os.open(draft / "zip", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as output,
                zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                archive.writestr(
                    _MANIFEST, json.dumps({"side": self.side, "version": _VERSION, "time": time.time()})
                )
                for source in (folder / self.settings, *files):
                    whole = _snapshot(source, draft / source.name) if source.suffix == ".db" else source
                    archive.write(whole, source.relative_to(folder))
                    if whole != source:
                        whole.unlink()
            with (draft / "zip").open("rb+") as written:
                os.fsync(written.fileno())
            (draft / "copy").mkdir()
            self._unpack(draft / "zip", draft / "copy")
            self.check(draft / "copy")
            move_durably(draft / "zip", file)

    def restore(self, file: Path, folder: Path, prepare: Callable[[Path], None]) -> float:
        """Unpack into `folder`, once `prepare` has readied the copy. Returns when the backup was taken."""
        if (folder / self.state).exists():
            raise HashfedError(
                f"{folder / self.state} exists, and a restore overwrites nothing. Give an empty folder with "
                "--dir."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with _draft_in(folder) as draft:
            taken = self._unpack(file, draft)
            for path in (draft / self.state, *(draft / self.state).rglob("*")):
                path.chmod(0o700 if path.is_dir() else 0o600)
            self.check(draft)
            prepare(draft)
            for path in (path for path in draft.rglob("*") if path.is_file()):
                with path.open("rb+") as written:
                    os.fsync(written.fileno())
            sync_folder(draft / self.state)
            if not (folder / self.settings).exists():
                (draft / self.settings).rename(folder / self.settings)
            move_durably(draft / self.state, folder / self.state)
        return taken

    def _unpack(self, file: Path, draft: Path) -> float:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["version"] > _VERSION:
                    raise HashfedError(f"{file} was made by a newer hashfed. Upgrade hashfed to restore it.")
                if (side := manifest["side"]) != self.side:
                    raise HashfedError(
                        f"{file} is not this side's backup. Restore it with `hashfed {side} restore`."
                    )
                if (size := sum(entry.file_size for entry in archive.infolist())) > shutil.disk_usage(
                    draft
                ).free:
                    raise HashfedError(
                        f"{file} unpacks to {size / 1e6:,.0f} MB, more than the disk has free. Make room."
                    )
                # ZipFile keeps every member inside the folder, whatever its name.
                archive.extractall(draft)
                return float(manifest["time"])
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
            raise HashfedError(
                f"{file} is not a hashfed backup, or it is damaged. Use another copy."
            ) from error


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        yield Path(draft)


def _snapshot(database: Path, copy: Path) -> Path:
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise HashfedError(
            f"Cannot copy {database}: {error}. Check it with `doctor`, and free some space."
        ) from error
    return copy
