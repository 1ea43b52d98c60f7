"""One owner's settings: all of `owner.yaml`, or one entry under `owners` in a simulation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from hashfed.config.blocks import Block, Name, Texts
from hashfed.config.cohort import CohortConfig
from hashfed.config.detail import DetailConfig
from hashfed.config.loading import Section
from hashfed.errors import did_you_mean
from hashfed.learning.settings import Training
from hashfed.wire.protocol import MAX_CONTACT_CHARACTERS

Limit = Annotated[int, Field(ge=1, lt=2**32)]


class Policy(Section):
    allow: tuple[Name, ...] | None = None
    """The only owners that may search this one; every admitted owner if left out."""
    deny: tuple[Name, ...] = ()
    max_k: Limit | None = None
    queries_per_minute: Limit | None = None
    """For each asker."""
    previews: Literal["hits", "any"] = "hits"
    """Whether what `share` shows is only for hits that the asker has got, or for any id that it names."""


class OwnerConfig(Section):
    name: Name | None = None
    base: str = "."
    """Where relative paths start, itself relative to the file."""
    train: Block | None = None
    """An owner without it has no encoder. With `detail`, its items' classes come from the classes' names."""
    items: Block | None = None
    queries: Block | None = None
    detail: DetailConfig | None = None
    class_words: dict[str, Texts] = Field(default_factory=dict)
    """This owner's words for the federation's classes, by class."""
    index_as: dict[Name, Annotated[tuple[Name, ...], Field(min_length=1)]] | None = None
    """Each modality that others see, and the owner's modalities that make its codes together."""
    recipe: str = "fast"
    training: Training = Training()
    model: Literal["mhn", "cmtm"] | None = None
    device: str = "auto"
    seed: NonNegativeInt = 0
    cohort: CohortConfig | None = None
    codes: Literal["publish", "hold"] = "publish"
    policy: Policy = Policy()
    share: tuple[Literal["title", "link", "preview"], ...] = ()
    contact: Annotated[str, Field(max_length=MAX_CONTACT_CHARACTERS)] | None = None
    """Whom other owners may ask about an item."""

    ledger_days: Annotated[float, Field(gt=0)] | None = None
    """Older entries of the ledger are merged into totals."""

    @property
    def trains_encoder(self) -> bool:
        return bool(self.train and self.train.features and (self.train.labels or not self.detail))

    @property
    def has_items(self) -> bool:
        return bool(self.train or self.items)

    @property
    def first_class(self) -> int | None:
        """A few labels seldom show where the numbering starts, and an owner numbers all of its own alike."""
        given = (block.first_class for block in (self.train, self.items) if block)
        return next((first for first in given if first is not None), None)

    def numbered_like_train(self, block: Block) -> Block:
        if block.first_class is None and block is not self.train:
            return block.model_copy(update={"first_class": self.first_class})
        return block

    @model_validator(mode="after")
    def _has_rows_for_its_cohort(self) -> Self:
        if self.cohort and not self.trains_encoder:
            raise ValueError("cohort needs rows to learn from. Add a train block, or remove cohort")
        return self

    @model_validator(mode="after")
    def _uses_only_trained_modalities(self) -> Self:
        if not (self.train and (trained := self.train.features)):
            return self
        used = {
            "items": self.items.features if self.items else (),
            "queries": self.queries.features if self.queries else (),
            "index_as": [modality for parts in (self.index_as or {}).values() for modality in parts],
        }
        for key, modalities in used.items():
            for modality in modalities:
                if modality not in trained:
                    hint = did_you_mean(modality, trained) or " Add it under train.features."
                    raise ValueError(
                        f"{key} has the modality {modality!r}, but train does not.{hint}".rstrip(".")
                    )
        return self
