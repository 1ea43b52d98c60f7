"""What an encoder learns from: the `train` block, and the labels and unlabelled rows of the collection."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy import sparse

from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import LoadedBlock, take_rows
from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import GivenLabel, ItemKey, Label
from hashfed_client.training.additions import added_items
from hashfed_client.training.coding import (
    Features,
    has_widths,
    label_of,
    label_rows,
    labels_in,
    picked,
    stacked_features,
)
from hashfed_client.training.inputs import Material

# With more labels a class than this, unlabelled items have little to add.
_FEW_LABELS = 30
_MOST_UNLABELLED = 10_000


def _content(rows: LoadedBlock, row: int) -> Iterator[tuple[str, object]]:
    yield from ((part, raw[row]) for part, raw in rows.raw.items())
    for part, view in ({part: views[0] for part, views in rows.features.items()} | rows.vectors).items():
        if part not in rows.raw:
            yield part, (view[[row]].toarray() if sparse.issparse(view) else view[row]).tobytes()


def train_rows_of(material: Material, item_rows: Iterable[int]) -> dict[int, int]:
    """For those items that are rows of `train` too, which rows. An id alone could be a coincidence."""
    rows, items = material.rows, material.items
    if rows is items:
        return {row: row for row in item_rows}
    places = {row_id: row for row, row_id in enumerate(rows.ids)}
    alike = ((row, places[items.ids[row]]) for row in item_rows if items.ids[row] in places)
    return {row: place for row, place in alike if set(_content(items, row)) & set(_content(rows, place))}


def _item_rows(material: Material, keys: Iterable[ItemKey]) -> dict[ItemKey, int]:
    places = {item_id: row for row, item_id in enumerate(material.items.ids)}
    return {key: places[key[1]] for key in keys if key[1] in places}


def settled_labels(collection: Collection, material: Material, space: CodeSpace) -> dict[ItemKey, GivenLabel]:
    """The labels that were given in the collection, now that the owner's files have been read again."""
    added = {
        item.key: GivenLabel(label_of(item, space), None) for item in collection.added() if item.by_label
    }
    if not (given := added | collection.given_labels()):
        return {}
    rows, labels = _item_rows(material, given), material.items.labels
    if labels is None:
        places, labels = train_rows_of(material, rows.values()), material.rows.labels
        rows = {key: places[row] for key, row in rows.items() if row in places}
    filed = {} if labels is None else dict(zip(rows, labels_in(labels[list(rows.values())]), strict=True))
    return {key: label.after_reading(filed.get(key)) for key, label in given.items()}


def report_disagreements(before: Mapping[ItemKey, GivenLabel], now: Mapping[ItemKey, GivenLabel]) -> None:
    replaced = sum(key in before and before[key].label != given.label for key, given in now.items())
    if replaced:
        log.info("The files have newer labels for %d items, which replace those given here.", replaced)
    if differing := sum(given.disagrees for given in now.values()):
        log.warning(
            "%d labels given here differ from those in the files, and are used in their place. "
            "`hashfed owner label export` lists both.",
            differing,
        )


def lessons(
    config: OwnerConfig, collection: Collection, material: Material, space: CodeSpace
) -> tuple[Features, Labels]:
    rows, given = material.rows, settled_labels(collection, material, space)
    parts, edited = list[tuple[Features, list[Label]]](), collection.edited_keys()
    for added, features in added_items(config, collection):
        taught = {
            n: label for n, item in enumerate(added) if item.key in given and (label := given[item.key].label)
        }
        if taught and has_widths(features, rows.widths):
            parts.append((picked(features, list(features), np.array(list(taught))), list(taught.values())))
    # An added item stands in for the file's row of its id, which must not teach another label.
    relabelled = {
        row: () if key in edited else given[key].label for key, row in _item_rows(material, given).items()
    }
    return file_lessons(material, space, relabelled, parts)


def file_lessons(
    material: Material,
    space: CodeSpace,
    relabelled: Mapping[int, Label] = {},
    added: Iterable[tuple[Features, list[Label]]] = (),
) -> tuple[Features, Labels]:
    """From the files alone, unless some of their items are `relabelled`, by row, or others are `added`."""
    rows, items, labels, parts = material.rows, material.items, np.array(material.rows.labels), list(added)
    few = rows is not items and labels.any(axis=1).sum() <= _FEW_LABELS * len(space.classes)
    unlabelled = range(0, len(items) * few, -(-len(items) // _MOST_UNLABELLED))
    places = train_rows_of(material, {*unlabelled, *relabelled})
    corrected = {places[row]: label for row, label in relabelled.items() if row in places}
    labels[list(corrected)] = label_rows(list(corrected.values()), space)
    others = dict.fromkeys(unlabelled, ()) | {row: label for row, label in relabelled.items() if label}
    if items.features and (others := {row: label for row, label in others.items() if row not in places}):
        parts.append(
            (picked(items.features, list(items.features), np.array(list(others))), list(others.values()))
        )
    if not parts:
        return rows.features, labels

    def completed(features: Features, count: int) -> Features:
        absent = np.full(count, -1)
        return {
            name: features.get(name) or [take_rows(view, absent) for view in views]
            for name, views in rows.features.items()
        }

    stacked = stacked_features([rows.features, *(completed(more, len(own)) for more, own in parts)])
    return stacked, np.vstack([labels, *(label_rows(own, space) for _, own in parts)])
