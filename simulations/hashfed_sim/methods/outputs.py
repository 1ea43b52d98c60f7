"""What training leaves for scoring: a model's outputs for every owner's items and queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hashfed.data.rows import LoadedBlock
from hashfed.learning.matrices import all_views, any_present
from hashfed.learning.report import TrainingReport
from hashfed.space.codespace import CodeSpace
from hashfed.space.scoring import Codes
from hashfed.storage import Arrays, Indices
from hashfed_client.training.coding import Features, listed, picked, stacked_view
from hashfed_sim.simulation.members import Member

Outputs = dict[str, Arrays]
"""For each owner and `Listing.key`, codes where `Listing.needs_codes`, and otherwise class probabilities."""


class Predictor(Protocol):
    """What is needed of an `Encoder`."""

    @property
    def widths(self) -> Mapping[str, tuple[int, ...]]: ...

    def probabilities(self, features: Any) -> NDArray[np.float32]: ...

    def encode(self, features: Any) -> Codes: ...


class Listing(NamedTuple):
    """The rows of one owner's `items` or `queries` that others see as one modality."""

    owner: str
    block: str
    modality: str
    parts: tuple[str, ...]
    rows: LoadedBlock
    numbers: Indices

    @property
    def key(self) -> str:
        return f"{self.block}/{self.modality}"

    def needs_codes(self, space: CodeSpace) -> bool:
        """A sign code may come straight from a network, and then does not follow from the probabilities."""
        return space.coding == "sign" and (self.block == "items" or space.scoring == "hamming")


def listings(members: Sequence[Member]) -> Iterator[Listing]:
    for member in members:
        blocks = {"items": (member.config, member.items), "queries": (member.asking, member.queries)}
        for block, (config, rows) in blocks.items():
            for modality, parts, numbers in listed(config, rows) if rows else ():
                if rows and len(numbers):
                    yield Listing(member.name, block, modality, tuple(parts), rows, numbers)


def stacked_features(parts: Sequence[Features]) -> dict[str, list[Any]]:
    return {
        name: [stacked_view([part[name][number] for part in parts]) for number in range(len(views))]
        for name, views in parts[0].items()
    }


class ScoredRows:
    """The items and queries of owners with the same views, stacked, so that a model reads them at once."""

    def __init__(self, members: Sequence[Member], space: CodeSpace) -> None:
        self._names, self._space = [member.name for member in members], space
        alike: dict[tuple[object, ...], list[Listing]] = {}
        for listing in listings(members):
            alike.setdefault((listing.block, listing.parts), []).append(listing)
        self._batches = [
            (
                group,
                stacked_features([picked(one.rows.features, list(one.parts), one.numbers) for one in group]),
            )
            for group in alike.values()
        ]

    def outputs(self, model: Predictor | None) -> Outputs:
        """Every class is equally likely for a row that the model, if there is one, cannot read."""
        outputs: Outputs = {name: {} for name in self._names}
        classes = len(self._space.classes)
        for group, features in self._batches:
            unknown, as_codes = (
                np.full((1, classes), 1 / classes, np.float32),
                group[0].needs_codes(self._space),
            )
            counts = [len(listing.numbers) for listing in group]
            values = (self._space.encode(unknown) if as_codes else unknown).repeat(sum(counts), axis=0)
            known = {name: views for name, views in features.items() if model and name in model.widths}
            if model and known and len(rows := np.flatnonzero(any_present(all_views(known)))):
                values[rows] = (model.encode if as_codes else model.probabilities)(
                    picked(known, list(known), rows)
                )
            for listing, own in zip(group, np.split(values, np.cumsum(counts)[:-1]), strict=True):
                outputs[listing.owner][listing.key] = own
        return outputs


class Stage(NamedTuple):
    round: int
    bytes: int
    """Sent so far, by all of these owners together."""
    outputs: Outputs


def is_stage(number: int) -> bool:
    """Whether quality is measured after this round: 1, 2, 4, 7, 10, 20, 40, 70, 100 and so on."""
    return str(number).rstrip("0") in ("1", "2", "4", "7")


@dataclass(frozen=True)
class Learned:
    """The training of some owners."""

    outputs: Outputs
    reports: dict[str, TrainingReport]
    sent: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each owner's bytes, by kind."""
    stages: list[Stage] = field(default_factory=list)
    """For a method that has rounds. The last is the end of training."""
