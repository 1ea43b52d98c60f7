"""Which weights a model's name stands for. Nothing here needs torch, the `media` extra or the network."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hashfed.config.detail import DetailConfig
from hashfed.digests import file_digests
from hashfed.errors import HashfedError
from hashfed.storage import user_cache


class Pin(NamedTuple):
    commit: str
    kinds: tuple[str, ...]


_TEXT, _IMAGE, _BOTH = ("text",), ("image",), ("text", "image")
# It is multilingual, and also better in English than its predecessor, at the same cost for each item.
DEFAULT_DETAIL = "google/siglip2-base-patch16-224"
# A commit here never changes: it is part of the fingerprint of stored codes. For the same reason, a name that
# is added gives a new fingerprint to owners who already use it without a `revision`.
PINS = {
    "google/siglip2-base-patch16-224": Pin("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", _BOTH),
    "google/siglip-base-patch16-224": Pin("7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", _BOTH),
    "google/siglip-base-patch16-256-multilingual": Pin("8952a4eafcde3cb7ab46b1dd629b33f8784ca9c6", _BOTH),
    "facebook/dinov2-small": Pin("ed25f3a31f01632728cabb09d1542f84ab7b0056", _IMAGE),
    "intfloat/e5-small-v2": Pin("ffb93f3bd4047442299a41ebb6fa998a38507c52", _TEXT),
    "sentence-transformers/all-MiniLM-L6-v2": Pin("1110a243fdf4706b3f48f1d95db1a4f5529b4d41", _TEXT),
    "sentence-transformers/all-mpnet-base-v2": Pin("e8c3b32edf5434bc2275fc9bab85f82640a19130", _TEXT),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": Pin(
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42", _TEXT
    ),
}
_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".spm", ".codes")


@dataclass(frozen=True)
class ModelVersion:
    name: str
    """A name on the hub, an agreed name, or a folder's absolute path."""
    revision: str
    """A commit, a folder's digest, or whatever goes with an agreed name, which may be nothing."""

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def is_exact(self) -> bool:
        """Whether it stands for one set of weights for ever."""
        return self.is_folder or bool(re.fullmatch(r"[0-9a-f]{40}", self.revision))

    @property
    def fingerprint(self) -> str:
        name = "" if self.is_folder else self.name.casefold()
        return hashlib.sha256(json.dumps([name, self.revision]).encode()).hexdigest()


def detail_version(config: DetailConfig, base: Path) -> ModelVersion:
    """`base` is the folder that a relative path starts from."""
    folder = base / Path(config.model).expanduser()
    if config.model.startswith((".", "/", "~")) or _holds_model(folder):
        if config.revision:
            raise HashfedError(f"detail: {folder} is a folder, known by its content. Remove `revision`.")
        return ModelVersion(str(folder.resolve()), folder_digest(folder))
    return hub_version(config.model, config.revision)


def hub_version(name: str, revision: str | None) -> ModelVersion:
    """The pinned commit, where the name has one and `revision` is missing or is the start of it."""
    name = next((known for known in PINS if known.casefold() == name.casefold()), name)
    revision = revision or ""
    if name in PINS and PINS[name].commit.startswith(revision) and not 0 < len(revision) < 7:
        revision = PINS[name].commit
    return ModelVersion(name, revision)


def is_model_file(path: str) -> bool:
    """Whether loading may read this file, named from the model's folder. A module has a numbered folder."""
    found = re.fullmatch(r"(?:\d+_\w+/)?([^./][^/]*)", path)
    if found and path.endswith(".safetensors"):
        return bool(re.fullmatch(r"model(-\d+-of-\d+)?\.safetensors", found[1]))
    is_other_index = path.endswith((".bin.index.json", ".h5.index.json"))
    return bool(found) and path.endswith(_SUFFIXES) and not is_other_index


def kinds_in(folder: Path) -> tuple[str, ...]:
    """What a model embeds, by which preprocessors were saved with it."""
    files = [*folder.glob("*"), *folder.glob("[0-9]*_*/*")]
    processors = (path.read_bytes() for path in files if path.name.endswith("processor_config.json"))
    has_text = any(path.name.startswith(("tokenizer", "vocab", "spiece", "sentencepiece")) for path in files)
    has_images = any(re.search(rb"image|resample|crop", settings) for settings in processors)
    return (_TEXT if has_text else ()) + (_IMAGE if has_images else ())


def _holds_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("config.json", "modules.json"))


def folder_digest(folder: Path) -> str:
    """The same for every copy of a model, wherever it lies."""
    if not _holds_model(folder):
        raise HashfedError(
            f"{folder} holds no config.json. Name a folder that transformers has saved a model in."
        )
    files = {path.relative_to(folder).as_posix(): path for path in (*folder.glob("*"), *folder.glob("*/*"))}
    names = sorted(filter(is_model_file, files))
    digests = []
    for name, digest in zip(names, file_digests(map(files.__getitem__, names), user_cache()), strict=True):
        if digest is None:
            raise HashfedError(f"cannot read {files[name]}. Check that it is there, and its permissions.")
        digests.append((name, digest.hex()))
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
