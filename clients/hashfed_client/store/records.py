"""What the collection keeps and tells beside its items."""

import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from hashfed.items import Item

QUANTIZER = "quantizer/"
"""What starts the name of a part that is a modality's quantizer."""
ItemKey = tuple[str, str]
"""An item's modality and id."""
Label = tuple[int, ...]
"""The positions of an item's classes, rising; none if it is unlabelled."""


class Trained(BaseModel, frozen=True):
    """The training behind the items' codes."""

    file: str
    """The encoder's file; empty where the detail model alone gives the classes."""
    space: str
    inputs: str
    """A digest of the settings and files that it was made from."""
    widths: dict[str, tuple[int, ...]]
    extractors: dict[str, list[Any]]
    report: dict[str, Any]
    digest: str = ""
    """The SHA-256 of the encoder's file, if that is known."""
    classes: tuple[bool, ...] = ()
    """For each class of its revision, whether the encoder had rows of it; empty if that is not known."""


class DetailModality(BaseModel, frozen=True):
    part: str
    """The owner's own modality whose vectors stand for it."""
    kind: str
    """What its items are to the model: text, image, or else that modality's name."""
    by_names: bool
    """Whether the classes' names, refined by any labels, give its class codes in place of the encoder."""


class DetailRecord(BaseModel, frozen=True):
    """What made the items' detail codes."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    model: str
    """The model's fingerprint."""
    bits: int
    embeds: tuple[str, ...]
    """The kinds of raw media that the model can read here."""
    settings: str
    """A digest of the settings that it follows."""
    vectors: str
    """A digest of the files of vectors that it read."""
    space: str
    """The revision whose class names it read."""
    modalities: dict[str, DetailModality]
    """By the name that others see."""
    encoder_classes: tuple[bool, ...]


class StoredDetails(NamedTuple):
    record: DetailRecord
    parts: Mapping[str, bytes]
    """Quantizers, classifiers and the asker's reference, by name."""


class GivenLabel(NamedTuple):
    """A label that was set in the collection. It holds until the file's label for that item changes."""

    label: Label
    filed: Label | None
    """What the owner's files said at the time, if that is known."""

    def after_reading(self, filed: Label | None) -> "GivenLabel":
        """The latest statement wins. Blanking a file's label does not undo one that was given here."""
        if filed is None or filed == self.filed:
            return self
        follows_file = self.filed is not None and (filed or self.label == self.filed)
        return GivenLabel(filed if follows_file else self.label, filed)

    @property
    def disagrees(self) -> bool:
        return bool(self.filed) and self.filed != self.label


class Head(NamedTuple):
    edition: str
    start: int
    """The last number before this edition."""
    last: int
    held: bool
    withdrawn: bool
    takes_over: bool
    """This folder is to replace whatever other copy the broker last heard from."""


class Page(NamedTuple):
    """The changes that bring a copy of `edition` up to the number `last`."""

    edition: str
    changes: list[Item]
    last: int
    complete: bool
    quantizers: dict[str, bytes]
    """The edition's, by modality."""
    stamp: str
    """Names the state that the page was read from."""


class Tally(NamedTuple):
    modality: str
    items: int
    by_label: int
