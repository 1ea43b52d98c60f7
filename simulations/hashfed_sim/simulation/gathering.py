"""Every owner's items and queries, by modality, with the truth that scores them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hashfed.data.rows import LoadedBlock
from hashfed.detail.quantizer import Quantizer
from hashfed.errors import HashfedError
from hashfed.items import ItemBatch, tie_hashes
from hashfed.query import Query
from hashfed.space.labels import Labels
from hashfed.space.scoring import Codes
from hashfed.storage import Indices
from hashfed_client.asking.inputs import InputReader
from hashfed_client.asking.queries import QueryEncoder
from hashfed_client.store.collection import Collection
from hashfed_client.training.models import OwnerModels
from hashfed_sim.runtimes.owners import Links
from hashfed_sim.simulation.members import labels_of
from hashfed_sim.simulation.plan import Plan

Key = tuple[str, str]
"""An owner's name, and an item's id or a query's row."""


@dataclass(frozen=True)
class Truth:
    """What is known of some rows, for scoring alone."""

    keys: list[Key]
    labels: Labels
    pairs: list[str]
    """Blank for a row without one."""

    @classmethod
    def of(cls, keys: list[Key], rows: LoadedBlock, numbers: list[int], classes: int) -> "Truth":
        pairs = [rows.pairs[number] if rows.pairs else "" for number in numbers]
        return cls(keys, labels_of(rows, classes)[numbers], pairs)

    @classmethod
    def joined(cls, parts: list["Truth"]) -> "Truth":
        keys, pairs = [k for part in parts for k in part.keys], [p for part in parts for p in part.pairs]
        return cls(keys, np.vstack([part.labels for part in parts]), pairs)

    def take(self, numbers: Indices) -> "Truth":
        return Truth([self.keys[n] for n in numbers], self.labels[numbers], [self.pairs[n] for n in numbers])


class ItemPart(NamedTuple):
    """Items that are scored alike."""

    batch: ItemBatch
    quantizers: Mapping[str, Quantizer]
    truth: Truth


class RankedItems:
    """One modality's items, from all owners. `truth` and `codes` are in the order that settles ties."""

    def __init__(self, parts: list[ItemPart], from_labels: int) -> None:
        self.parts, self.from_labels = parts, from_labels
        truth, modality = Truth.joined([part.truth for part in parts]), parts[0].batch.modality
        by_owner = groupby(truth.keys, lambda key: key[0])
        ties = [tie_hashes(owner, modality, (item for _, item in keys)) for owner, keys in by_owner]
        self.order = np.argsort(np.concatenate(ties), kind="stable")
        self.truth = truth.take(self.order)
        self.codes = np.vstack([part.batch.codes for part in parts])[self.order]

    def __len__(self) -> int:
        return len(self.order)


class QueryPart(NamedTuple):
    """Queries that are asked alike. Those that go to a broker are all one owner's."""

    query: Query
    codes: Codes | None
    """Their class codes, if their classes can be told."""
    truth: Truth


class QueryRows:
    """One modality's queries, from all owners, numbered in the order of `parts`."""

    def __init__(self, parts: list[QueryPart]) -> None:
        self.parts = parts
        self.truth = Truth.joined([part.truth for part in parts])

    def __len__(self) -> int:
        return len(self.truth.keys)

    def divided(self, numbers: Indices) -> Iterator[tuple[QueryPart, list[int]]]:
        """The parts that these rising numbers fall in, each with their numbers within it."""
        start = 0
        for part in self.parts:
            if own := (numbers[(start <= numbers) & (numbers < start + len(part.query))] - start).tolist():
                yield part, own
            start += len(part.query)


def gather_items(plan: Plan, links: Links) -> dict[str, RankedItems]:
    found, from_labels = defaultdict(list), defaultdict[str, int](int)
    for member in plan.members:
        if (rows := member.items) is None:
            continue
        collection = Collection(folder := links[member.name][0])
        details, items = OwnerModels(folder, collection).details(), collection.items()
        places = {item_id: row for row, item_id in enumerate(rows.ids)}
        for item in items:
            from_labels[item.modality] += item.by_label
        for batch in ItemBatch.grouped(items):
            keys = [(member.name, str(item_id)) for item_id in batch.ids]
            truth = Truth.of(keys, rows, [places[item_id] for _, item_id in keys], len(plan.space.classes))
            found[batch.modality].append(ItemPart(batch, details.quantizers if details else {}, truth))
    return {modality: RankedItems(parts, from_labels[modality]) for modality, parts in found.items()}


def gather_queries(plan: Plan, links: Links) -> dict[str, QueryRows]:
    """Each owner makes its queries as `hashfed search` would."""
    found = defaultdict(list)
    for member in plan.members:
        if (rows := member.queries) is None:
            continue
        folder = links[member.name][0]
        models = OwnerModels(folder, Collection(folder))
        for modality, parts, numbers, *_ in member.query_groups():
            given, codes = InputReader(folder, models).block(rows.take(numbers), parts), None
            made = QueryEncoder(folder, models, plan.config.match, as_code=False).by_input(given)
            with suppress(HashfedError):
                codes = QueryEncoder(folder, models, "class", as_code=True).by_input(given).weights.rows
            keys = [(member.name, str(row)) for row in rows.numbers[numbers]]
            truth = Truth.of(keys, rows, numbers.tolist(), len(plan.space.classes))
            found[modality].append(QueryPart(Query(made.weights, content=made.content), codes, truth))
    return {modality: QueryRows(parts) for modality, parts in found.items()}
