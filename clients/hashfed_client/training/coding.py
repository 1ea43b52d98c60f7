"""Turning rows into items, and giving items their codes."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError
from hashfed.items import NO_FIELDS, Item, columns_of, stacked, unstacked
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import Labels
from hashfed.storage import Indices
from hashfed.wire.protocol import check_item, is_unicode
from hashfed_client.detail.details import Details
from hashfed_client.detail.vectors import packed_vectors, vectors_of
from hashfed_client.previews import PREVIEW_CHARACTERS
from hashfed_client.store.records import Label

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder

Features = Mapping[str, list[Any]]

CHUNK_ROWS = 2_000
_KEPT_CLASSES = 32
_KEPT = np.dtype([("class", "<u4"), ("probability", "<f4")])


def chunks(rows: LoadedBlock) -> Iterator[LoadedBlock]:
    for start in range(0, len(rows), CHUNK_ROWS):
        yield rows.take(np.arange(start, min(start + CHUNK_ROWS, len(rows))))


def parts_of(config: OwnerConfig, modality: str, own: Mapping[str, object]) -> list[str]:
    """Those of the `own` modalities that make the codes which others see as `modality`."""
    return [part for part in (config.index_as or {}).get(modality, (modality,)) if part in own]


def listed(config: OwnerConfig, rows: LoadedBlock) -> Iterator[tuple[str, list[str], Indices]]:
    """Each modality that others see, its parts, and the numbers of the rows that have any of them."""
    own = {**rows.features, **rows.raw, **rows.vectors}
    for modality in config.index_as or own:
        if parts := parts_of(config, modality, own):
            yield modality, parts, np.flatnonzero(np.any([rows.present(part) for part in parts], axis=0))


def picked(features: Features, parts: list[str], numbers: Indices) -> Features:
    return {part: [view[numbers] for view in features[part]] for part in parts if part in features}


def stacked_view(views: list[Any]) -> Any:
    """Rows that were mapped from a file may be too many for memory, so they go to another file."""
    if any(map(sparse.issparse, views)):
        return sparse.vstack(list(map(sparse.csr_array, views)), format="csr")
    if not isinstance(views[0], np.memmap):
        return np.concatenate(views)
    with tempfile.TemporaryFile() as file:
        shape = sum(map(len, views)), views[0].shape[1]
        return np.concatenate(views, out=np.memmap(file, np.float32, "w+", shape=shape))


def stacked_features(parts: Sequence[Features]) -> Features:
    """The rows of all the parts, which have the modalities and views of the first."""
    return {
        name: [stacked_view([part[name][number] for part in parts]) for number in range(len(views))]
        for name, views in parts[0].items()
    }


def has_widths(features: Features, widths: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether there are any features, and each modality's views are as wide as `widths` says."""
    own = {name: tuple(view.shape[1] for view in views) for name, views in features.items()}
    return bool(own) and own.items() <= widths.items()


def fields_at(rows: LoadedBlock, row: int) -> Mapping[str, str]:
    return {name: values[row] for name, values in rows.fields.items() if values[row]} or NO_FIELDS


def check_items(rows: LoadedBlock) -> None:
    for row, item_id in enumerate(rows.ids):
        check_item(item_id, fields_at(rows, row))
    for name, values in {"titles": rows.titles, "links": rows.links, **rows.raw}.items():
        for item_id, value in zip(rows.ids, values or (), strict=False):
            if not is_unicode(str(value)):
                raise HashfedError(
                    f"{name}: item {item_id!r} has {str(value)[:60]!r}, which is not valid Unicode. Correct "
                    "it."
                )


def labels_in(matrix: Labels) -> list[Label]:
    rows, columns = (axis.tolist() for axis in matrix.nonzero())
    labels: list[Label] = [()] * len(matrix)
    for row, column in zip(rows, columns, strict=True):
        labels[row] += (column,)
    return labels


def label_rows(labels: Sequence[Label], space: CodeSpace) -> Labels:
    matrix = np.zeros((len(labels), len(space.classes)), bool)
    rows = np.arange(len(labels)).repeat(list(map(len, labels)))
    matrix[rows, [k for label in labels for k in label]] = True
    return matrix


def label_of(item: Item, space: CodeSpace) -> Label:
    """Release 0.1.0 kept only the code that a label gave, which still tells the label."""
    if item.label is not None or not item.by_label:
        return item.label or ()
    strengths = space.decode(stacked([item.code]))[:, : item.classes]
    return labels_in(strengths > 0.6 * strengths.max())[0]


def relabelled(item: Item, label: Label) -> Item:
    """The item with this label, or with none. A code that its old label gave is dropped."""
    return item._replace(label=label, by_label=False, code=b"" if item.by_label else item.code)


def learned_probabilities(items: Sequence[Item], classes: int) -> NDArray[np.float32]:
    """What the encoder made of items that all have `probabilities`."""
    kept = stacked([item.probabilities for item in items]).view(_KEPT)
    probabilities = np.zeros((len(items), classes), np.float32)
    np.put_along_axis(probabilities, kept["class"], kept["probability"], axis=1)
    return probabilities


def encoded(encoder: "Encoder", items: Sequence[Item], features: Features) -> list[Item]:
    """The items, with the encoder's codes and probabilities for their features."""
    space, p = encoder.space, encoder.probabilities(features)
    codes = unstacked(encoder.encode(features) if space.coding == "sign" else space.encode(p))
    kept = np.empty((len(p), min(_KEPT_CLASSES, p.shape[1])), _KEPT)
    kept["class"] = np.argpartition(-p, kept.shape[1] - 1, axis=1)[:, : kept.shape[1]]
    kept["probability"] = np.take_along_axis(p, kept["class"], axis=1)
    return [
        item._replace(code=code, classes=p.shape[1], probabilities=probabilities, by_label=False)
        for item, code, probabilities in zip(items, codes, unstacked(kept.view(np.uint8)), strict=True)
    ]


def items_in(
    config: OwnerConfig, rows: LoadedBlock, encoder: "Encoder | None", model: str | None
) -> Iterator[Item]:
    """The rows as items, with their labels, the encoder's view and the vectors under `model`."""
    labels = None if rows.labels is None else labels_in(rows.labels)
    for modality, parts, numbers in listed(config, rows):
        source = next((part for part in parts if part in rows.vectors), None) if model else None
        vectors = packed_vectors(rows.vectors[source][numbers]) if source else [b""] * len(numbers)
        features, items = picked(rows.features, parts, numbers) if encoder else {}, []
        for row, vector in zip(numbers.tolist(), vectors, strict=True):
            raw = [rows.raw[part][row] for part in parts if part in rows.raw]
            files = [rows.previews[row]] if rows.previews else raw
            item = Item(
                modality=modality,
                id=rows.ids[row],
                fields=fields_at(rows, row),
                title=rows.titles[row] if rows.titles else None,
                link=rows.links[row] if rows.links else None,
                file=next((str(file.resolve()) for file in files if isinstance(file, Path)), None),
                text=next((text[:PREVIEW_CHARACTERS] for text in raw if isinstance(text, str)), None),
                row=row,
                label=labels[row] if labels else None,
                model=model if vector else None,
                vector=vector,
            )
            # Without features, raw media that the model could not read leaves nothing to find.
            if features or vector or not source:
                items.append(item)
        yield from encoded(encoder, items, features) if encoder and features and items else items


def items_with_vectors(config: OwnerConfig, rows: LoadedBlock, model: str) -> list[Item]:
    """Those of the rows that have a vector, as items that no encoder has seen."""
    return [item for chunk in chunks(rows) for item in items_in(config, chunk, None, model) if item.vector]


@dataclass(frozen=True)
class Coder:
    """Gives items their codes from what they keep, so it needs neither their files nor the encoder."""

    space: CodeSpace
    """The latest revision, which codes labels. The encoder and the details may know an earlier one."""
    details: Details | None

    def coded(self, items: Sequence[Item]) -> list[Item]:
        """A label comes first, then the classes' names where they have a say, then the encoder's code."""
        coded = list(items)
        for numbers, has_vector in self.alike(items):
            done = self._coded_alike([items[number] for number in numbers], has_vector)
            for number, item in zip(numbers, done, strict=True):
                coded[number] = item
        return coded

    def alike(self, items: Sequence[Item]) -> Iterator[tuple[list[int], bool]]:
        """The numbers of items that are coded the same way, and whether those have a usable vector."""
        groups = defaultdict(list)
        for number, item in enumerate(items):
            has_vector = bool(self.details and item.vector and item.model == self.details.record.model)
            traits = bool(item.label), item.by_label, bool(item.code), len(item.probabilities)
            groups[has_vector, item.modality, item.classes, traits].append(number)
        for (has_vector, *_), numbers in groups.items():
            for start in range(0, len(numbers), CHUNK_ROWS):
                yield numbers[start : start + CHUNK_ROWS], has_vector

    def all_probabilities(self, items: Sequence[Item]) -> NDArray[np.float64]:
        """For any items; zeros where only their codes tell."""
        p = np.zeros((len(items), len(self.space.classes)))
        for numbers, has_vector in self.alike(items):
            if (found := self.probabilities([items[number] for number in numbers], has_vector)) is not None:
                p[numbers] = found
        return p

    def probabilities(self, items: Sequence[Item], has_vector: bool) -> NDArray[np.float32] | None:
        """For items that are alike, whatever their labels; None where only their codes tell."""
        first, details, classes = items[0], self.details, len(self.space.classes)
        known = len(details.record.encoder_classes) if details else 0
        learned = learned_probabilities(items, classes) if first.probabilities else None
        if details and has_vector:
            replaced = details.replaces_encoder(first.modality) or not first.code
            if learned is not None or replaced:
                given = None if learned is None else learned[:, : known or classes]
                if (p := details.probabilities(first.modality, vectors_of(items), given)) is not None:
                    return np.pad(p, ((0, 0), (0, classes - p.shape[1])))
        return learned

    def _coded_alike(self, items: list[Item], has_vector: bool) -> list[Item]:
        first, space, details = items[0], self.space, self.details
        changes: dict[str, Sequence[Any]] = {}
        if first.label:
            codes = space.encode_labels(label_rows([item.label or () for item in items], space))
        elif first.code and (first.by_label or not (has_vector and self._names_matter(first))):
            codes = None
        else:
            p = self.probabilities(items, has_vector)
            codes = space.encode(np.zeros((len(items), len(space.classes))) if p is None else p)
        if codes is not None:
            changes["code"] = unstacked(codes)
            changes["classes"] = [len(space.classes)] * len(items)
            changes["by_label"] = [bool(first.label)] * len(items)
        if details:
            quantizer = details.quantizers.get(first.modality) if has_vector else None
            changes["detail"] = (
                unstacked(quantizer.encode(vectors_of(items))) if quantizer else [b""] * len(items)
            )
        return list(map(Item, *(columns_of(items) | changes).values())) if changes else items

    def _names_matter(self, item: Item) -> bool:
        """Whether the details change the code that the encoder gave."""
        details = self.details
        if details is None or details.classifier(item.modality) is None:
            return False
        lacks_classes = 0 < sum(details.record.encoder_classes) < len(self.space.classes)
        return details.replaces_encoder(item.modality) or (lacks_classes and bool(item.probabilities))
