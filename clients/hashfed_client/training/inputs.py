"""Reading the rows that an owner's settings name."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from hashfed.config.blocks import Block
from hashfed.data.blocks import block_digest, load_block
from hashfed.data.rows import Extractors, LoadedBlock
from hashfed.errors import HashfedError
from hashfed.pretrained.loading import models_on
from hashfed.runtime.logs import log
from hashfed.space.labels import ClassList
from hashfed_client.detail.vectors import Embedder
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import data_root, read_config
from hashfed_client.training.coding import check_items
from hashfed_client.training.progress import Progress, Watcher

_SHAPING_SETTINGS = {"recipe", "training", "model", "seed", "index_as", "class_words"}


def read_block(
    folder: OwnerFolder,
    block: Block,
    base: Path,
    origin: str,
    classes: ClassList | None,
    extractors: Extractors | None,
) -> LoadedBlock:
    """Raw media get features only by `extractors` or, if that is None, for training an encoder."""
    config = read_config(folder)
    block, classes = config.numbered_like_train(block), classes and classes.with_words(config.class_words)
    extract = config.trains_encoder if extractors is None else bool(extractors)
    with models_on(config.device):
        rows = load_block(
            block, base, classes, origin=origin, extractors=extractors, cache=folder.cache, extract=extract
        )
    for note in rows.notes:
        log.info("%s", note)
    return replace(rows, origin=origin)


def read_rows(
    folder: OwnerFolder, key: str, classes: ClassList | None, extractors: Extractors | None
) -> LoadedBlock:
    """The rows of the block `train`, `items` or `queries`."""
    block: Block | None = getattr(read_config(folder), key)
    if block is None:
        raise HashfedError(
            f"{folder.config_file} has no `{key}` block. Add one; `hashfed owner init PATH` drafts it."
        )
    rows = read_block(folder, block, data_root(folder), f"{folder.config_file}: {key}", classes, extractors)
    if key == "train" and classes is not None and rows.labels is None and not read_config(folder).detail:
        raise HashfedError(
            f"{folder.config_file}: train has no `labels`. Add them: an encoder learns from labelled rows."
        )
    return rows


@dataclass(frozen=True)
class Material:
    """What the owner's files hold."""

    rows: LoadedBlock
    """Those of `train` or, without it, the items."""
    items: LoadedBlock
    """They have labels only where those are to code them."""

    @classmethod
    def read(
        cls, folder: OwnerFolder, classes: ClassList | None, extractors: Extractors | None = None
    ) -> "Material":
        config, rows = read_config(folder), None
        if not (config.detail or config.trains_encoder) and config.has_items:
            raise HashfedError(
                f"{folder.config_file}: nothing can give these items their classes. Add a `train` block with "
                "`features` and `labels`, or set `detail` to a pretrained model."
            )
        if config.train or not config.items:
            rows = read_rows(folder, "train", classes, extractors)
        items = rows
        if config.items:
            made = rows.extractors if rows and config.trains_encoder and extractors != {} else {}
            items = read_rows(folder, "items", classes if config.items.index_by == "labels" else None, made)
        assert items is not None
        check_items(items)
        return cls(rows or items, items)

    def filled(self, embedder: Embedder, watch: Watcher) -> "Material":
        """With the detail model's vectors."""

        def progress(done: float) -> None:
            watch(Progress(stage="embedding", fraction=done))

        rows = embedder.filled(self.rows, progress)
        return Material(rows, rows if self.rows is self.items else embedder.filled(self.items, progress))


def inputs_digest(folder: OwnerFolder) -> str:
    """Vectors beside features are left out, since detail codes need no training."""
    config = read_config(folder)
    settings = config.model_dump_json(include=_SHAPING_SETTINGS, exclude_defaults=True)
    blocks = [
        b.model_copy(update={"vectors": {}}) if b.features else b for b in (config.train, config.items) if b
    ]
    digests = [block_digest(block, data_root(folder), folder.cache) for block in blocks]
    return hashlib.sha256("".join([settings, *digests]).encode()).hexdigest()
