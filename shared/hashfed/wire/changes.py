"""A change to an owner's items, as both sides store it, send it and apply it to a catalog."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hashfed.errors import HashfedError
from hashfed.search.catalog import Catalog
from hashfed.space.codespace import CodeSpace
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import check_item, check_name


class Change(NamedTuple):
    modality: str
    id: str
    code: bytes = b""
    """Empty where the item is removed."""
    classes: int = 0
    """The class count of the revision that made the code."""
    fields: str | None = None
    """A JSON object, if the item has any."""


def fields_text(fields: Mapping[str, str]) -> str | None:
    return json.dumps(dict(fields), sort_keys=True) if fields else None


def fields_of(text: str | None) -> dict[str, str]:
    return json.loads(text) if text else {}


def classes_of(space: CodeSpace, fingerprint: str) -> int:
    if fingerprint not in space.revisions:
        raise HashfedError(
            f"The code space {fingerprint[:12]!r} is not a revision of this federation's "
            f"({space.fingerprint[:12]}). Use an encoder that was trained in this federation."
        )
    return space.revisions[fingerprint]


def space_numbers(space: CodeSpace) -> dict[int, int]:
    """For each class count, the place in `space.revisions` of a revision that has it."""
    return {count: number for number, count in reversed(list(enumerate(space.revisions.values())))}


def received_classes(space: CodeSpace, spaces: Sequence[str], items: Iterable[pb.Item]) -> list[int]:
    """The class count behind each item's code, once all that a stranger could get wrong is checked."""
    counts, modalities = [], set()
    for item in items:
        check_item(item.id, item.fields)
        modalities.add(item.modality)
        if item.code and (len(item.code) * 8 != space.bits or item.space >= len(spaces)):
            raise HashfedError(f"Item {item.id!r} needs a code of {space.bits} bits, and its code space.")
        counts.append(classes_of(space, spaces[item.space]) if item.code else 0)
    for modality in modalities:
        check_name(modality, "a modality")
    return counts


def apply_changes(catalog: Catalog, changes: Iterable[Sequence[object]], *, in_use: bool = False) -> None:
    """`changes` have the shape of `Change`, and name each item at most once.

    A catalog that is `in_use` is kept arranged, so that no search has to do that.
    """
    groups = defaultdict(list)
    for change in changes:
        groups[change[0], change[3]].append(change)
    for group in groups.values():
        modalities, ids, codes, classes, fields = zip(*group, strict=True)
        if codes[0]:
            packed = np.frombuffer(b"".join(codes), np.uint8).reshape(len(ids), -1)
            catalog.put(
                modalities[0], classes[0], ids, packed, list(map(fields_of, fields)) if any(fields) else None
            )
        else:
            catalog.remove(modalities[0], ids)
        if in_use:
            catalog.arrange()
