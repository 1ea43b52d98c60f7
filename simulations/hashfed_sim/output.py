"""A folder of results, which may also hold the user's own files and an earlier run's."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from hashfed.errors import HashfedError
from hashfed.runtime.logs import log
from hashfed.storage import write_atomically


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _written_before(record: Path) -> list[Path]:
    """The files that the last run wrote beside `record`, and that nobody has changed since."""
    try:
        digests = dict(json.loads(record.read_bytes())["files"])
        files = {record.parent / name: digest for name, digest in digests.items()}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return []
    inside = [file for file in files if file.resolve().is_relative_to(record.parent.resolve())]
    return [file for file in inside if file.is_file() and _digest(file) == files[file]]


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept{number}{path.suffix}") for number in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    log.warning("%s is not as hashfed left it, so it is kept as %s.", path, kept.name)


@contextmanager
def replacing(folder: Path, command: str) -> Iterator[Path]:
    """An empty draft folder. Barring an error, its files then replace those of the command's last run."""
    record = folder / f".hashfed-{command}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".draft-", dir=folder)
    except OSError as error:
        raise HashfedError(
            f"Cannot write in {folder}: {error.strerror}. Give another folder with --out."
        ) from error
    with scratch as name:
        draft = Path(name)
        yield draft
        files = {
            file.relative_to(draft).as_posix(): _digest(file) for file in draft.rglob("*") if file.is_file()
        }
        for file in _written_before(record):
            file.unlink()
            for parent in file.relative_to(folder).parents[:-1]:
                with suppress(OSError):
                    (folder / parent).rmdir()
        write_atomically(record, json.dumps({"version": 1, "files": files}).encode())
        for file in map(Path, files):
            for step in reversed(file.parents[:-1]):
                if (folder / step).is_file():
                    _set_aside(folder / step)
            if (folder / file).exists():
                _set_aside(folder / file)
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (draft / file).rename(folder / file)
