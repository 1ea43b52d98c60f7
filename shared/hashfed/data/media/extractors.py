"""Which extractor a source gets, and loading it."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed.config.blocks import Source
from hashfed.data.media import tfidf
from hashfed.data.media.decoding import read_audio, read_frames, read_image, read_text
from hashfed.data.media.plugins import Extractor, load_plugin, plugins
from hashfed.data.rows import Spec
from hashfed.digests import file_digests
from hashfed.errors import HashfedError
from hashfed.pretrained.loading import explained, load_pretrained, room_for_model
from hashfed.pretrained.versions import ModelVersion, folder_digest, hub_version
from hashfed.storage import user_cache

DEFAULTS = {
    "image": "facebook/dinov2-small",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "video": "facebook/dinov2-small",
    "audio": "openai/whisper-base",
}
# Stored encoders and cached vectors rely on a treatment's decoding, windows and pooling, so any change to
# those needs a new one. 2 is for a sentence-transformers model; the last two are for detail codes.
_USES = {1: "states", 2: "features", "query": "query", "document": "document"}


def extractor_name(source: Source, kind: str, base: Path) -> str:
    name = source.extractor or DEFAULTS.get(kind)
    if name is None:
        raise HashfedError(
            f"{source} names files that are not images, audio, video or text. Give their features "
            "instead, such as a folder of .npy files, or the `extractor` of a plug-in that reads them."
        )
    folder = base / Path(name).expanduser()
    is_folder = name != tfidf.NAME and name not in plugins().names and folder.is_dir()
    return str(folder.resolve()) if is_folder else name


def choose(source: Source, kind: str, base: Path) -> Spec:
    """The extractor for training rows, pinned to its present revision. No model is loaded."""
    name, treatment = extractor_name(source, kind, base), 1
    if name in plugins().names:
        revision = load_plugin(name).revision
    elif kind == "file" or (name == tfidf.NAME and kind != "text"):
        raise HashfedError(f"the extractor {name} cannot read the files of {source}. Choose another.")
    elif name == tfidf.NAME:
        revision = tfidf.REVISION
    else:
        with explained(name, _other_way(kind)):
            from hashfed.pretrained.download import commit_of, model_folder

            is_folder = Path(name).is_absolute()
            revision = "" if is_folder else commit_of(hub_version(name, source.revision))
            if kind == "text":
                folder = model_folder(ModelVersion(name, revision), modules=False, weights=False)
                treatment = 2 if (folder / "modules.json").is_file() else 1
        revision = revision or _folder_revision(Path(name), treatment)
    return {"kind": kind, "name": name, "revision": revision, "treatment": treatment}


def load_extractor(spec: Spec) -> Extractor:
    kind, name, revision, treatment = (spec[key] for key in ("kind", "name", "revision", "treatment"))
    if treatment not in _USES:
        raise HashfedError("this encoder's features were extracted by a later hashfed. Upgrade hashfed.")
    if plugin := _checked_plugin(name, revision, treatment):
        return plugin
    with explained(name, _other_way(kind) if isinstance(treatment, int) else ""):
        return _ModelExtractor(ModelVersion(name, revision), kind, _USES[treatment])


class _ModelExtractor:
    def __init__(self, version: ModelVersion, kind: str, use: str) -> None:
        self._name, self.revision, self._kind = version.name, version.revision, kind
        self._network = load_pretrained(version, "image" if kind == "video" else kind, use)

    def read(self, item: Path | str) -> Any:
        if self._kind == "audio":
            return list(read_audio(Path(item), self._network.rate, self._network.seconds))
        if self._kind == "text":
            return read_text(item)
        return read_frames(Path(item)) if self._kind == "video" else read_image(Path(item))

    def extract(self, decoded: Sequence[Any]) -> NDArray[Any]:
        with room_for_model(self._name, self._network.device):
            if self._kind == "video":
                return np.array([self._network.extract(frames).mean(axis=0) for frames in decoded])
            return self._network.extract(decoded)


@lru_cache
def _checked_plugin(name: str, revision: str, treatment: int | str) -> Extractor | None:
    """The plug-in of that name, if any. A plug-in or a folder must still be at `revision`."""
    plugin = load_plugin(name) if name in plugins().names else None
    is_changed = Path(name).is_absolute() and revision != _folder_revision(Path(name), treatment)
    if is_changed or (plugin and revision != plugin.revision):
        raise HashfedError(f"the extractor {name} has changed since training. Restore it, or train again.")
    return plugin


def _folder_revision(folder: Path, treatment: int | str) -> str:
    if treatment != 1 or not (folder / "config.json").is_file():
        return folder_digest(folder)
    files = sorted(p for p in folder.iterdir() if p.suffix in (".json", ".safetensors", ".txt", ".model"))
    return hashlib.sha256(b"".join(filter(None, file_digests(files, user_cache())))).hexdigest()


def _other_way(kind: str) -> str:
    return " For text with no download, set `extractor: tfidf`." if kind == "text" else ""
