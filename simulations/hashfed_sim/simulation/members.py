"""One simulated owner's rows, and the queries that it makes of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.config.federation import SimulatedOwner
from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import LoadedBlock, has_view
from hashfed.space.labels import Labels
from hashfed.storage import Indices
from hashfed_client.training.coding import listed


def labels_of(rows: LoadedBlock, classes: int) -> Labels:
    return np.zeros((len(rows), classes), bool) if rows.labels is None else rows.labels


class QueryGroup(NamedTuple):
    """Rows of `queries` that are asked alike, by these `parts` of the owner's modalities together."""

    modality: str
    parts: list[str]
    numbers: Indices
    has_vectors: bool
    has_features: bool
    """Whether the owner's encoder reads them."""


@dataclass(frozen=True)
class Member:
    name: str
    origin: str
    """Names its entry in errors."""
    config: SimulatedOwner
    train: LoadedBlock | None
    items: LoadedBlock | None
    """With their labels, which the owner itself reads only under `index_by: labels`."""
    queries: LoadedBlock | None

    def settings(self) -> dict[str, Any]:
        """Its `owner.yaml`. A policy would hide items, and its partners here have other keys than live."""
        left_out: dict[str, Any] = {"policy": True, "cohort": {"partners"}}
        return self.config.model_dump(mode="json", exclude_defaults=True, exclude=left_out)

    def label_counts(self) -> NDArray[np.intp]:
        """How many labels each of the rows has that the owner learns from."""
        by_labels = self.config.items and self.config.items.index_by == "labels"
        rows = self.train or (self.items if by_labels else None)
        return np.zeros(0, np.intp) if rows is None else np.asarray(labels_of(rows, 0).sum(axis=1))

    @property
    def has_encoder(self) -> bool:
        return self.config.trains_encoder and bool(self.label_counts().any())

    @property
    def asking(self) -> OwnerConfig:
        """It asks with each modality alone, and with each combination in its `index_as`."""
        alone = {name: (name,) for name in (self.queries.kinds if self.queries else ())}
        return self.config.model_copy(update={"index_as": alone | (self.config.index_as or {})})

    def query_groups(self) -> Iterator[QueryGroup]:
        """A row that neither the encoder nor the detail model could read is in none of them."""
        if (rows := self.queries) is None:
            return
        for modality, parts, left in listed(self.asking, rows):
            has_features = self.has_encoder and any(part in rows.features for part in parts)
            for part in parts:
                if self.config.detail and part in rows.vectors:
                    known = has_view(rows.vectors[part])[left]
                    if known.any():
                        yield QueryGroup(modality, parts, left[known], True, has_features)
                    left = left[~known]
            if has_features and len(left):
                yield QueryGroup(modality, parts, left, False, True)


def cohorts_of(members: Iterable[Member]) -> dict[str, list[Member]]:
    found: dict[str, list[Member]] = {}
    for member in members:
        if member.config.cohort:
            found.setdefault(member.config.cohort.name, []).append(member)
    return found
