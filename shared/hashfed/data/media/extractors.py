"""Which extractor a source gets, and loading it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from hashfed.config.blocks import Source
from hashfed.data.media import tfidf
from hashfed.data.media.plugins import Extractor, load_plugin, plugins
from hashfed.data.rows import Spec
from hashfed.errors import HashfedError

DEFAULTS = {
    "image": "facebook/dinov2-small",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "audio": "openai/whisper-base",
}
# Rises with any change to decoding, windows or pooling, since stored encoders rely on them.
_TREATMENT = 1


def extractor_name(source: Source, kind: str, base: Path) -> str:
    name = source.extractor or DEFAULTS.get(kind)
    if name is None:
        raise HashfedError(
            f"{source} names files that are not images, audio or text. Give their features instead, or the "
            "`extractor` of a plug-in that reads them."
        )
    folder = base / Path(name).expanduser()
    return (
        str(folder.resolve())
        if name != tfidf.NAME and name not in plugins().names and folder.is_dir()
        else name
    )


def choose(source: Source, kind: str, base: Path) -> Spec:
    """The extractor for training rows, pinned to its present revision. No model is loaded."""
    name = extractor_name(source, kind, base)
    if name in plugins().names:
        revision = load_plugin(name).revision
    elif kind == "file" or (name == tfidf.NAME and kind != "text"):
        raise HashfedError(f"the extractor {name} cannot read the files of {source}. Choose another.")
    elif name == tfidf.NAME:
        revision = tfidf.REVISION
    elif Path(name).is_absolute():
        revision = _folder_revision(Path(name))
    else:
        with _loading(name, kind):
            from huggingface_hub import hf_hub_download

            # The hub's cache keeps each file in a folder named for its commit.
            revision = Path(hf_hub_download(name, "config.json", revision=source.revision)).parent.name
    return {"kind": kind, "name": name, "revision": revision, "treatment": _TREATMENT}


def load_extractor(spec: Spec) -> Extractor:
    if spec["treatment"] != _TREATMENT:
        raise HashfedError("this encoder's features were extracted by a later hashfed. Upgrade hashfed.")
    return _load(spec["kind"], spec["name"], spec["revision"])


@lru_cache(maxsize=4)
def _load(kind: str, name: str, revision: str) -> Extractor:
    is_plugin = name in plugins().names
    if (is_plugin and revision != load_plugin(name).revision) or (
        Path(name).is_absolute() and revision != _folder_revision(Path(name))
    ):
        raise HashfedError(f"the extractor {name} has changed since training. Restore it, or train again.")
    if is_plugin:
        return load_plugin(name)
    with _loading(name, kind):
        from hashfed.data.media.pretrained import BY_KIND

        return BY_KIND[kind](name, revision)


def _folder_revision(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise HashfedError(
            f"{folder} holds no config.json. Name a folder that transformers has saved a model in."
        )
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".txt", ".model"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _loading(name: str, kind: str) -> Iterator[None]:
    other = " For text with no download, set `extractor: tfidf`." if kind == "text" else ""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HashfedError(
            f"raw {kind} needs {error.name}. In hashfed's source folder, run: pip install '.[media]'.{other}"
        ) from error
    # The hub, its HTTP client and each model's loader all raise errors of their own.
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise HashfedError(
            f"cannot load the extractor {name}: {cause}\nCheck its name and the connection. It must be an "
            f"installed plug-in, or a model for {kind} with safetensors weights and no code of its own, on "
            f"the Hugging Face hub or in a folder.{other}"
        ) from error
