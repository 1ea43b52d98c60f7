"""Items that were added by hand. Their features are kept, so that a later encoder can code them again."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hashfed.config.blocks import Block
from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.storage import Arrays, Format
from hashfed_client.detail.sources import check_codable, detail_sources, with_own_vectors
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.given import labels_given
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import ItemKey
from hashfed_client.store.space import read_space
from hashfed_client.store.uploads import deleting_uploads
from hashfed_client.training.coding import (
    CHUNK_ROWS,
    Coder,
    Features,
    check_items,
    chunks,
    encoded,
    has_widths,
    items_in,
    listed,
    parts_of,
    picked,
    stacked_features,
)
from hashfed_client.training.inputs import read_block, read_rows
from hashfed_client.training.models import OwnerModels

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder

_FORMAT = Format("batch of added items", 1)
_SPARSE_PARTS = ("data", "indices", "indptr")


def _pack(features: Features) -> bytes:
    arrays: Arrays = {}
    for modality, views in features.items():
        for number, view in enumerate(views):
            if sparse.issparse(view):
                arrays |= {f"{modality}.{number}.{part}": getattr(view, part) for part in _SPARSE_PARTS}
            else:
                arrays[f"{modality}.{number}"] = np.asarray(view)
    return _FORMAT.pack(
        {"shapes": {name: [view.shape for view in views] for name, views in features.items()}}, arrays
    )


def _unpack(content: bytes) -> Features:
    header, arrays = _FORMAT.unpack(content, "A batch of added items")

    def view(key: str, shape: list[int]) -> object:
        if key in arrays:
            return arrays[key]
        return sparse.csr_array(tuple(arrays[f"{key}.{part}"] for part in _SPARSE_PARTS), tuple(shape))

    return {
        modality: [view(f"{modality}.{number}", shape) for number, shape in enumerate(shapes)]
        for modality, shapes in header["shapes"].items()
    }


def add_rows(folder: OwnerFolder, models: OwnerModels, collection: Collection, rows: LoadedBlock) -> None:
    """Everything is checked and coded before anything is stored. A row's label counts as given here.

    The rows' `extractors` are all those that the encoder had before their features were made.
    """
    check_items(rows)
    if len(set(rows.ids)) < len(rows):
        [(repeated, _)] = Counter(rows.ids).most_common(1)
        raise HashfedError(f"ids: {repeated!r} occurs more than once. Each item needs its own.")
    if details := models.details():
        rows = models.embedder(details).filled(rows)
    elif rows.vectors:
        raise HashfedError(
            "These items have vectors, but the owner has no detail codes. Set `detail` in "
            f"{folder.config_file} and start `hashfed owner run`, or leave the vectors out."
        )
    model = details.record.model if details else None

    def encoded_chunks(encoder: "Encoder | None") -> list[tuple[LoadedBlock, list[Item]]]:
        config = read_config(folder)
        check_codable(config, rows, encoder is not None, models.embedder(details) if details else None)
        return [(chunk, list(items_in(config, chunk, encoder, model))) for chunk in chunks(rows)]

    made = encoded_chunks(early := models.encoder())
    with locked(folder.edit_lock), deleting_uploads(folder, collection, rows.ids):
        config, space = read_config(folder), read_space(folder)
        encoder, now = models.encoder(), models.details()
        if (now.record.model if now else None) != model:
            raise HashfedError(
                "The detail model changed meanwhile, so nothing was added. Add the items again."
            )
        if rows.extractors and encoder and rows.extractors != models.extractors():
            raise HashfedError(
                "A retraining changed the extractors meanwhile, so nothing was added. Add the items again."
            )
        if encoder is not early:
            made = encoded_chunks(encoder)
        new = [item for _, items in made for item in items]
        if now and (
            extended := now.extended(new, detail_sources(config, [rows], encoder.widths if encoder else {}))
        ):
            collection.set_details((now := extended).stored)
        coder = Coder(space, now)
        batches = [
            (_pack(c.features) if encoder and c.features else None, coder.coded(items)) for c, items in made
        ]
        collection.add(batches, labels_given(collection, space, new))


def rows_to_add(
    folder: OwnerFolder, models: OwnerModels, block: Block, base: Path, origin: str
) -> LoadedBlock:
    classes = read_space(folder).class_list if block.index_by == "labels" else None
    rows = read_block(folder, block, base, origin, classes, extractors := models.extractors())
    if rows.numbered:
        raise HashfedError(
            f"{origin}: there are no ids, and row numbers would replace items that are there. "
            "Give their source, as in --ids new.csv:id."
        )
    return with_own_vectors(read_config(folder), replace(rows, extractors=extractors), bool(models.details()))


def added_items(
    config: OwnerConfig, collection: Collection, after: int = 0
) -> Iterator[tuple[list[Item], Features]]:
    """Groups of added items of one modality, with their features. Small batches of one shape are joined."""
    alike = defaultdict[object, tuple[list[Item], list[Features]]](lambda: ([], []))
    for content, items in collection.batches(after):
        unpacked, groups = _unpack(content), defaultdict(list)
        for item in items:
            groups[item.modality].append(item)
        for modality, group in groups.items():
            rows = np.array([item.row for item in group])
            features = picked(unpacked, parts_of(config, modality, unpacked), rows)
            shape = tuple((part, type(v), v.shape[1]) for part, views in features.items() for v in views)
            kind = modality, shape, all(item.by_label for item in group)
            alike[kind][0].extend(group)
            alike[kind][1].append(features)
            if len(alike[kind][0]) >= CHUNK_ROWS:
                many, parts = alike.pop(kind)
                yield many, stacked_features(parts)
    yield from ((items, stacked_features(parts)) for items, parts in alike.values())


def reencoded_additions(
    config: OwnerConfig, collection: Collection, encoder: "Encoder | None", after: int = 0
) -> dict[ItemKey, Item]:
    """Added items that changed past the number `after`, as the new encoder sees them."""
    found = dict[ItemKey, Item]()
    if encoder is None:
        return found
    for items, features in added_items(config, collection, after):
        try:
            found |= {item.key: item for item in encoded(encoder, items, features)} if features else {}
        except HashfedError as error:
            if not all(item.by_label for item in items):
                raise HashfedError(
                    f"Added items such as {items[0].id!r} do not fit the new encoder, so nothing has "
                    f"changed. {error} Remove them with `hashfed owner remove`, retrain, and add them again."
                ) from error
    return found


def item_features(
    folder: OwnerFolder, models: OwnerModels, collection: Collection
) -> Iterator[tuple[list[Item], Features]]:
    """Groups of the items in the owner's files, then of added ones, with what the encoder reads of them."""
    config, edited = read_config(folder), collection.edited_keys()
    if not collection.head().withdrawn:
        rows = read_rows(folder, "items" if config.items else "train", None, models.extractors())
        for chunk in chunks(rows):
            for modality, parts, numbers in listed(config, chunk):
                kept = [row for row in numbers if (modality, chunk.ids[row]) not in edited]
                if kept and (features := picked(chunk.features, parts, np.array(kept))):
                    yield [Item(modality, chunk.ids[row]) for row in kept], features
    trained = models.trained()
    for items, features in added_items(config, collection):
        # Release 0.1.0 took labelled rows of any width.
        if trained and has_widths(features, trained.widths):
            yield items, features
