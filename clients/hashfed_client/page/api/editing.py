"""Changing the collection: labels, and adding and removing items."""

import secrets
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from fastapi import APIRouter
from pydantic import Field

from hashfed.data.formats.folders import media_kind
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed.runtime.locks import locked
from hashfed.space.codespace import CodeSpace
from hashfed.storage import write_atomically
from hashfed.web.refusals import RequestError
from hashfed_client.asking.inputs import InputReader
from hashfed_client.labelling.editing import set_labels
from hashfed_client.page.searching import Typed, Upload, extracting, modality_of_upload, read_upload
from hashfed_client.page.services import Services, Writer
from hashfed_client.settings import read_config
from hashfed_client.store.records import Label
from hashfed_client.store.space import read_space
from hashfed_client.store.uploads import deleting_uploads
from hashfed_client.training.additions import add_rows
from hashfed_client.training.coding import label_of, label_rows, listed

_MOST_AT_ONCE = 10_000
_labelling = threading.Lock()
"""An `undo` must hold the labels from just before its own change."""

routes = APIRouter(tags=["changes"])


class ItemName(Typed, str_max_length=1_000):
    id: str
    modality: str | None = None
    """In every modality if left out."""


class NewLabel(ItemName):
    classes: list[str]
    """None of them clears the label."""


class LabelsRequest(Typed):
    labels: list[NewLabel] = Field(max_length=_MOST_AT_ONCE)


class RemovalRequest(Typed):
    items: list[ItemName] = Field(max_length=_MOST_AT_ONCE)


class NewItem(Typed, str_max_length=100_000):
    """Give one of `file`, `text` and `features`."""

    id: str
    file: Upload | None = None
    text: str | None = None
    features: list[float] | None = None
    modality: str | None = None
    title: str | None = None
    link: str | None = None
    fields: dict[str, str] = Field(default_factory=dict)
    classes: list[str] = Field(default_factory=list)
    replace: bool = False
    """Whether it may replace an item with the same id."""


class Change(Typed):
    changed: int
    """How many items changed."""
    notices: list[str]


class LabelsChange(Change):
    undo: LabelsRequest
    """Send this to put the earlier labels back."""


def _label(space: CodeSpace, classes: Iterable[str]) -> Label:
    return tuple(sorted({space.class_list.position(name, "The label") for name in classes}))


def _present(own: Services, names: Iterable[ItemName]) -> list[Item]:
    found = []
    for name in names:
        if not (items := own.collection.find(name.id, name.modality)):
            cause = f"This owner has no item {name.id!r}, so nothing has changed."
            raise RequestError(
                404, "not_found", cause, "Check its id and modality; it may have been removed."
            )
        found += items
    return found


@routes.post("/labels")
def label(own: Writer, body: LabelsRequest) -> LabelsChange:
    """Set, correct or clear labels: all of them, or none. The items' codes change at once."""
    space = read_space(own.folder)
    wanted = [(one.id, one.modality, _label(space, one.classes)) for one in body.labels]
    with _labelling:
        before = {item.key: item for item in _present(own, body.labels)}
        now = set_labels(own.folder, own.models, own.collection, wanted)
    changed = [before[key] for one in now if (key := (one.modality, one.id)) in before]
    undo = [
        NewLabel(
            id=item.id, modality=item.modality, classes=[space.classes[k] for k in label_of(item, space)]
        )
        for item in changed
    ]
    return LabelsChange(
        changed=len(changed), notices=own.deliver(), undo=LabelsRequest.model_construct(labels=undo)
    )


@routes.post("/items/remove")
def remove(own: Writer, body: RemovalRequest) -> Change:
    """Remove items from the collection, and so from every search. Files that were uploaded are deleted."""
    ids = [name.id for name in body.items]
    with locked(own.folder.edit_lock), deleting_uploads(own.folder, own.collection, ids):
        items = list({item.key: item for item in _present(own, body.items)}.values())
        for modality in {item.modality for item in items}:
            own.collection.remove([item.id for item in items if item.modality == modality], modality)
    return Change(changed=len(items), notices=own.deliver())


def _rows(own: Services, body: NewItem, kept: Path) -> LoadedBlock:
    reader, upload = InputReader(own.folder, own.models), body.file
    if upload is None:
        features = None if body.features is None else np.array(body.features)
        return reader.items(
            [body.id], features, None, [] if body.text is None else [body.text], body.modality
        )
    if not media_kind(upload.name):
        given = read_upload(reader, own.models, upload, body.modality)
        if len(given) > 1 and "row" not in upload.model_fields_set:
            raise HashfedError(
                f"{upload.name} has {len(given):,} rows, and a file is one item. Give one row a file."
            )
        one = given.take([upload.row], upload.name)
        if one.views:
            return reader.items([body.id], one.views, None, [], None)
        return reader.items([body.id], None, one.vectors, [], one.part or one.kind)
    modality = modality_of_upload(own.models, upload, body.modality)
    kept.parent.mkdir(exist_ok=True)
    write_atomically(kept, upload.content)
    # Adding skips a file that cannot be read, where a query says what is wrong with it.
    reader.files([str(kept)], modality)
    return reader.items([body.id], None, None, [kept], modality)


def _would_replace(own: Services, rows: LoadedBlock) -> bool:
    """With `index_as`, a row is listed under other modalities than the one that it was given as."""
    modalities = {modality for modality, *_ in listed(read_config(own.folder), rows)}
    return any(item.modality in modalities for item in own.collection.find_all(rows.ids))


@routes.post("/items")
def add(own: Writer, body: NewItem) -> Change:
    """Add one item. A picture, recording or text file is kept in `owner-state/uploads`."""
    if sum(part is not None for part in (body.file, body.text, body.features)) != 1:
        raise HashfedError("An item is made of one thing. Give one of file, text and features.")
    kept = own.folder.uploads / f"{secrets.token_hex(8)}{body.file.suffix if body.file else ''}"
    label = _label(space := read_space(own.folder), body.classes)
    if len(label) > 1 and not space.multi_label:
        raise HashfedError("This federation has one class an item. Give only one.")
    try:
        with extracting:
            rows = replace(
                _rows(own, body, kept),
                labels=label_rows([label], space) if label else None,
                fields={name: [value] for name, value in body.fields.items()},
                titles=[body.title] if body.title else None,
                links=[body.link] if body.link else None,
            )
            if not body.replace and _would_replace(own, rows):
                fix = "Give another id or file name, or remove that item first."
                raise RequestError(409, "exists", f"There is an item {body.id!r} already.", fix)
            add_rows(own.folder, own.models, own.collection, rows)
    except HashfedError as error:
        kept.unlink(missing_ok=True)
        if body.file and str(kept) in str(error):
            raise HashfedError(str(error).replace(str(kept), body.file.name)) from error
        raise
    return Change(changed=1, notices=own.deliver())
