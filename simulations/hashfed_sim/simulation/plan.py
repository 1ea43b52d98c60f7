"""From a federation's settings to owners whose data is known to read well."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hashfed.config.blocks import Block
from hashfed.config.federation import FederationConfig, SimulatedOwner
from hashfed.config.owner import OwnerConfig
from hashfed.data.assembly.parts import located
from hashfed.data.blocks import load_block, read_classes
from hashfed.data.rows import Rows
from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import ClassList, Labels
from hashfed_client.training.coding import check_items
from hashfed_client.training.encoders import encoder_for
from hashfed_sim.splits import split_rows

_BLOCKS = ("train", "items", "queries")


@dataclass(frozen=True)
class Member:
    name: str
    config: OwnerConfig
    train: Rows
    items: Rows
    queries: Rows | None

    def settings(self) -> dict[str, Any]:
        """Its `owner.yaml`. A policy would hide items, and a simulation ranks them all."""
        return self.config.model_dump(mode="json", exclude_defaults=True, exclude={"policy"})


@dataclass(frozen=True)
class Plan:
    config: FederationConfig
    space: CodeSpace
    members: list[Member]
    cache: Path
    """Holds the features of raw media, for all owners."""


def labels_of(rows: Rows, classes: int) -> Labels:
    return np.zeros((len(rows), classes), bool) if rows.labels is None else rows.labels


class Planner:
    """Plans any number of variants of one file, and reads each block once."""

    def __init__(self, file: Path, cache: Path) -> None:
        self._file = file
        self._cache = cache
        self._read: dict[tuple[str, ClassList], dict[str, Rows]] = {}

    def plan(self, config: FederationConfig) -> Plan:
        with located(str(self._file)):
            classes = read_classes(config.classes, self._file.parent)
            entries = [
                list(self._members(self._placed(owner, config), classes, f"owners[{number}]", config.seed))
                for number, owner in enumerate(config.owners)
            ]
            members = [member for entry in entries for member in entry]
            if config.labels_per_item is None:
                counts = np.concatenate([labels_of(m.train, len(classes)).sum(axis=1) for m in members])
                typical = counts.sum() / max(np.count_nonzero(counts), 1)
                config = config.model_copy(update={"labels_per_item": max(1.0, float(typical))})
            space = config.build(self._file.parent)
            for number, (member, *_) in enumerate(entries):
                with located(f"owners[{number}]"):
                    encoder_for(member.config, Path(member.config.base), space)
        return Plan(config, space, members, self._cache)

    def _placed(self, owner: SimulatedOwner, config: FederationConfig) -> SimulatedOwner:
        seed = owner.seed if "seed" in owner.model_fields_set else config.seed
        return owner.model_copy(
            update={"seed": seed, "base": str((self._file.parent / owner.base).resolve())}
        )

    def _members(self, owner: SimulatedOwner, classes: ClassList, origin: str, seed: int) -> Iterator[Member]:
        whole = self._blocks(owner, classes, origin)
        changes: list[dict[str, Any]] = [{} for _ in owner.names]
        if split := owner.split:
            for key, rows in whole.items():
                with located(f"{origin}.split, for {key}"):
                    by = split.by if key == "train" else "even"
                    labels = labels_of(rows, len(classes))
                    parts = split_rows(labels, split.owners, by, alpha=split.alpha, seed=seed)
                for change, part in zip(changes, parts, strict=True):
                    chosen = {"rows": tuple(rows.numbers[part].tolist()), "first_row": None}
                    change[key] = getattr(owner, key).model_copy(update=chosen)
        for name, change in zip(owner.names, changes, strict=True):
            config = owner.model_copy(update=change | {"name": name, "split": None})
            blocks = self._blocks(config, classes, origin)
            yield Member(
                name, config, blocks["train"], blocks.get("items", blocks["train"]), blocks.get("queries")
            )

    def _blocks(self, owner: OwnerConfig, classes: ClassList, origin: str) -> dict[str, Rows]:
        known = owner.model_dump_json(include={"base", *_BLOCKS}), classes
        if known not in self._read:
            blocks: dict[str, Rows] = {}
            for key in _BLOCKS:
                block: Block | None = getattr(owner, key)
                if block:
                    blocks[key] = load_block(
                        owner.numbered_like_train(block),
                        Path(owner.base),
                        classes,
                        origin=f"{origin}.{key}",
                        extractors=blocks["train"].extractors if blocks else None,
                        cache=self._cache,
                    )
                    for note in blocks[key].notes:
                        log.info("%s, %s: %s", owner.name, key, note)
            with located(origin):
                check_items(blocks.get("items", blocks["train"]))
            self._read[known] = blocks
        return self._read[known]
