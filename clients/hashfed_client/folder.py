"""An owner's folder: `owner.yaml`, and the state that hashfed keeps beside it."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from hashfed.config.loading import parse, read_yaml
from hashfed.config.owner import OwnerConfig
from hashfed.errors import HashfedError
from hashfed.runtime.database import Database
from hashfed.space.codespace import CodeSpace
from hashfed.storage import write_atomically
from hashfed_client.identity import IDENTITY_FILES, Identity
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger

CONFIG_FILE = "owner.yaml"
STATE_FOLDER = "owner-state"
_MIGRATIONS = Path(__file__).parent / "store" / "migrations"

Stamp = tuple[int, int, int]


class Progress(BaseModel, frozen=True):
    """Where a training job stands. It lasts only until the job ends well."""

    stage: Literal["reading", "training", "coding", "failed"]
    share: float = 0.0
    error: str = ""
    """For the owner's eyes only: it may quote data."""


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class OwnerFolder:
    """Settings, credentials and the code space are read again when their files change."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.state = self.path / STATE_FOLDER
        self.config_file = self.path / CONFIG_FILE
        if not (self.config_file.exists() or self.state.exists()):
            raise HashfedError(
                f"{self.path} has no {CONFIG_FILE}. Give an owner's folder with --dir, "
                "or make one with `hashfed owner init`."
            )
        self.state.mkdir(mode=0o700, exist_ok=True)
        self.run_lock = self.state / "run.lock"
        self.edit_lock = self.state / "edit.lock"
        """Held while codes are made and stored, so that none outlives the encoder that made it."""
        self.cache = self.state / "cache"
        self._space_file = self.state / "space.safetensors"
        self._progress_file = self.state / "progress.json"
        self._config: tuple[Stamp | None, OwnerConfig] | None = None
        self._identity: tuple[list[Stamp | None], Identity] | None = None
        self._space: tuple[Stamp, CodeSpace] | None = None

    def config(self) -> OwnerConfig:
        stamp = _stamp(self.config_file)
        if self._config is None or self._config[0] != stamp:
            self._config = stamp, parse(OwnerConfig, read_yaml(self.config_file), str(self.config_file))
        return self._config[1]

    @property
    def base(self) -> Path:
        """Where the relative paths in the settings start."""
        return self.path / self.config().base

    def identity(self) -> Identity:
        stamps = [_stamp(self.state / name) for name in IDENTITY_FILES]
        if self._identity is None or self._identity[0] != stamps:
            self._identity = stamps, Identity.load(self.state)
        return self._identity[1]

    @cached_property
    def collection(self) -> Collection:
        return Collection(Database(self.state / "collection.db", _MIGRATIONS / "collection"))

    @cached_property
    def ledger(self) -> Ledger:
        """A file of its own, so that a long change to the collection never holds up a message."""
        return Ledger(Database(self.state / "ledger.db", _MIGRATIONS / "ledger", durable=False))

    def received_space(self) -> CodeSpace | None:
        if (stamp := _stamp(self._space_file)) is None:
            return None
        if self._space is None or self._space[0] != stamp:
            self._space = stamp, CodeSpace.load(self._space_file)
        return self._space[1]

    def space(self) -> CodeSpace:
        if (space := self.received_space()) is None:
            raise HashfedError(
                f"The owner in {self.path} has not received the code space yet. "
                "Join the federation and start `hashfed owner run`."
            )
        return space

    def receive_space(self, space: CodeSpace) -> None:
        known = self.received_space()
        if known and known.fingerprint not in space.revisions:
            raise HashfedError(
                f"The coordinator sent a code space ({space.fingerprint[:12]}, revision {space.revision}) "
                f"that does not follow from this owner's ({known.fingerprint[:12]}, revision "
                f"{known.revision}), so it is refused. A coordinator restored from a backup must repeat "
                "its later changes to the classes."
            )
        if space != known:
            space.save(self._space_file)

    def progress(self) -> Progress | None:
        try:
            return Progress.model_validate_json(self._progress_file.read_bytes())
        except FileNotFoundError:
            return None

    def set_progress(self, progress: Progress | None) -> None:
        if progress is None:
            self._progress_file.unlink(missing_ok=True)
        else:
            write_atomically(self._progress_file, progress.model_dump_json().encode())
