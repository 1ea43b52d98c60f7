"""The settings from which a coordinator, or a simulation, builds its code space."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hashfed.config.blocks import Source
from hashfed.config.loading import Section
from hashfed.data.classes import load_labels, read_classes
from hashfed.space.codespace import CodeSpace, Coding, Scoring, Start


def classes_option(text: str) -> str | list[str]:
    """`--classes` as the key `classes` would have it."""
    return text.split(",") if "," in text and not Path(text).exists() else text


class Sham(Section):
    start: Start = "separated"
    labels: Source | None = None
    m: PositiveInt | None = None
    """How many of the labels to draw; all of them if left out."""
    first_class: Annotated[int, Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _has_labels_to_draw(self) -> Self:
        if self.m and self.labels is None:
            raise ValueError("`m` needs `labels` to draw from. Add them, or remove `m`")
        return self


class SpaceConfig(Section):
    classes: int | list[str] | str
    bits: int = 64
    seed: NonNegativeInt = 0
    labels_per_item: float | None = None
    sham: Sham = Sham()
    coding: Coding = "graded"
    scoring: Scoring = "weighted"

    def build(self, base: Path) -> CodeSpace:
        classes, labels = read_classes(self.classes, base), None
        if self.sham.labels:
            labels = load_labels(self.sham.labels, base, classes, self.sham.first_class, "sham.labels")
            labels = np.random.default_rng(self.seed).permutation(labels[labels.any(axis=1)])[: self.sham.m]
        return CodeSpace.build(
            classes,
            self.bits,
            self.seed,
            labels=labels,
            labels_per_item=self.labels_per_item,
            start=self.sham.start,
            coding=self.coding,
            scoring=self.scoring,
        )
