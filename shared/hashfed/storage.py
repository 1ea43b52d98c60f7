"""Files that hashfed writes: whole or not at all, and with a format version."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.errors import HashfedError, StorageError

Arrays = dict[str, NDArray[Any]]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
PathLike = str | os.PathLike[str]


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hashfed"


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise HashfedError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def sync_folder(folder: Path) -> None:
    """Make a rename in it outlast a power cut. Windows cannot open a folder, and has no need to."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move_durably(source: Path, target: Path) -> None:
    source.replace(target)
    sync_folder(target.parent)


def write_atomically(
    path: PathLike,
    content: bytes | Iterator[bytes | memoryview],
    *,
    private: bool = False,
    durable: bool = True,
) -> None:
    """Replace `path` at one stroke. A private file is never readable by others, even briefly."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise HashfedError(f"{target} is a folder or a device. Give the name of a file.")
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(content if isinstance(content, Iterator) else [content])
            file.flush()
            if durable:
                os.fsync(file.fileno())
        (move_durably if durable else Path.replace)(draft, target)
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error.strerror}. Check the folder, its permissions and free space."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Format:
    """A kind of stored object: named arrays and a JSON header, in one safetensors file."""

    name: str
    version: int

    def pack(self, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
        from safetensors.numpy import save

        text = json.dumps({**header, "format": self.name, "version": self.version}, sort_keys=True)
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        return save({**contiguous, "__header__": np.frombuffer(text.encode(), np.uint8)})

    def unpack(self, content: bytes, origin: str) -> tuple[dict[str, Any], Arrays]:
        """The header and arrays in `content`. `origin` names where it came from, for errors."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        try:
            arrays: Arrays = load(content)
            header = json.loads(arrays.pop("__header__").tobytes())
            name, version = header["format"], int(header["version"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise HashfedError(
                f"{origin} is not a hashfed {self.name}, or it is damaged. Restore it or make it again."
            ) from error
        if name != self.name:
            raise HashfedError(f"{origin} holds a hashfed {name}, where a hashfed {self.name} is needed.")
        if version > self.version:
            raise HashfedError(
                f"{origin} has {name} format {version}; this hashfed reads up to {self.version}. "
                "Upgrade hashfed."
            )
        return header, arrays

    def save(self, path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        write_atomically(path, self.pack(header, arrays))

    def load(self, path: PathLike) -> tuple[dict[str, Any], Arrays]:
        return self.unpack(read_bytes(path), str(path))
