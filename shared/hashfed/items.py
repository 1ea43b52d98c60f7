"""An item, and a batch of items in columns. Readers, stores, messages and catalogs all use these two."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import repeat
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.space.scoring import Codes

Id = str | int
"""A federation has only strings as ids; an `Index` takes whole numbers too."""

NO_FIELDS: Mapping[str, str] = MappingProxyType({})


class Item(NamedTuple):
    """Each attribute is a column of the owner's collection, and those in `PUBLISHED` of the broker's too."""

    modality: str
    id: str
    code: bytes = b""
    """Empty where the item is removed."""
    classes: int = 0
    """The class count of the revision that made the code."""
    fields: Mapping[str, str] = NO_FIELDS
    detail: bytes = b""
    """Its detail code, if it has one."""
    # The rest stays with the owner, unless its `share` setting lets a preview show it.
    by_label: bool = False
    title: str | None = None
    link: str | None = None
    file: str | None = None
    text: str | None = None
    row: int | None = None
    """Its place among the rows that it was coded from."""
    label: tuple[int, ...] | None = None
    """The positions of its classes, where a label codes it."""
    probabilities: bytes = b""
    """What the encoder made of it, in brief."""
    model: str | None = None
    """The fingerprint of the model that made `vector`."""
    vector: bytes = b""
    """Little-endian float16, of unit length."""

    @property
    def key(self) -> tuple[str, str]:
        return self.modality, self.id


PUBLISHED = Item._fields[: Item._fields.index("by_label")]


def tie_hashes(owner: str, modality: str, ids: Iterable[Id]) -> NDArray[np.uint64]:
    """Numbers that order equal scores, lowest first, so that no owner wins ties by its name.

    Parties with different releases must agree on them, so they can never change.
    """
    prefix = f"{owner}/{modality}/"
    digests = [blake2b(f"{prefix}{id}".encode(), digest_size=8).digest() for id in ids]
    return np.frombuffer(b"".join(digests), "<u8")


def items_from(*published: Iterable[Any]) -> Iterator[Item]:
    """From a column for each published attribute, in a third of the time that the constructor takes."""
    rest = map(repeat, Item("", "")[len(published) :])
    return map(tuple.__new__, repeat(Item), zip(*published, *rest, strict=False))


def columns_of(items: Sequence[Item]) -> dict[str, Sequence[object]]:
    return dict(zip(Item._fields, zip(*items, strict=True), strict=False))


def stacked(rows: Sequence[bytes]) -> Codes:
    """Byte strings of one length as a matrix."""
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1)


def unstacked(matrix: Codes) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1]}")[:, 0].tolist()
    return rows


@dataclass(frozen=True, eq=False)
class ItemBatch:
    """The published attributes of items of one modality and revision, all or none with a detail code."""

    modality: str
    classes: int
    ids: Sequence[Id]
    codes: Codes
    fields: Sequence[Mapping[str, str]] | None = None
    details: Codes | None = None

    @classmethod
    def grouped(cls, items: Iterable[Item]) -> Iterator["ItemBatch"]:
        """Removed items come in batches of their own, whose codes have no columns."""
        groups = defaultdict(list)
        for item in items:
            groups[item.modality, item.classes, len(item.detail)].append(item)
        for (modality, classes, detailed), group in groups.items():
            fields = [item.fields for item in group]
            ids, codes = [item.id for item in group], stacked([item.code for item in group])
            details = stacked([item.detail for item in group]) if detailed else None
            yield cls(modality, classes, ids, codes, fields if any(fields) else None, details)

    def items(self) -> list[Item]:
        fields = self.fields or [NO_FIELDS] * len(self.ids)
        details = [b""] * len(self.ids) if self.details is None else unstacked(self.details)
        return [
            Item(self.modality, str(id), code, self.classes, named, detail)
            for id, code, named, detail in zip(self.ids, unstacked(self.codes), fields, details, strict=True)
        ]
