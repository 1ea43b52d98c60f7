"""From a federation's settings to owners whose data is known to read well."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hashfed.cohort.messages import disagreement
from hashfed.config.blocks import Block
from hashfed.config.cohort import MOST_MEMBERS
from hashfed.config.federation import FederationConfig, SimulatedOwner
from hashfed.config.loading import Section
from hashfed.config.owner import OwnerConfig
from hashfed.data.assembly.parts import located
from hashfed.data.blocks import load_block
from hashfed.data.classes import build_space, read_classes
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError
from hashfed.pretrained.loading import models_on
from hashfed.runtime.logs import log
from hashfed.space.codespace import CodeSpace
from hashfed.space.labels import ClassList, typical_label_count
from hashfed_client.cohort.vetting import terms_of
from hashfed_client.training.coding import check_items
from hashfed_client.training.models import encoder_for
from hashfed_sim.simulation.members import Member, labels_of
from hashfed_sim.simulation.vectors import VectorPlanner
from hashfed_sim.splits import split_rows

S = TypeVar("S", bound=Section)

_BLOCKS = ("train", "items", "queries")


@dataclass(frozen=True)
class Plan:
    config: FederationConfig
    space: CodeSpace
    members: list[Member]
    cache: Path
    """Holds the features and vectors of raw media, for all owners."""

    @property
    def cohorts(self) -> dict[str, list[Member]]:
        found: dict[str, list[Member]] = {}
        for member in self.members:
            if member.config.cohort:
                found.setdefault(member.config.cohort.name, []).append(member)
        return found


def _check_cohort(members: list[Member], space: CodeSpace) -> None:
    joined = [(member, member.config.cohort) for member in members if member.config.cohort]
    least = max(cohort.min_members for _, cohort in joined)
    if not least <= len(members) <= MOST_MEMBERS:
        raise HashfedError(
            f"it has {len(members)} members, and needs {least} to {MOST_MEMBERS}. "
            "Set the same `cohort` for that many owners, or make them with `split`."
        )
    terms = {
        m.name: terms_of(c, space.fingerprint, m.train.widths, m.train.extractors)
        for m, c in joined
        if m.train
    }
    if difference := disagreement(terms):
        raise HashfedError(f"{difference} Make them alike, or give them different cohorts.")


def _seeded(section: S, seed: int) -> S:
    return section if "seed" in section.model_fields_set else section.model_copy(update={"seed": seed})


def _check_pairs(members: list[Member]) -> None:
    asked = [value for m in members if m.queries for value in m.queries.pairs or ()]
    held = [value for m in members if m.items for value in m.items.pairs or ()]
    if asked and not set(asked) & set(held) - {""}:
        raise HashfedError(
            f"pairs: no query has the same value as any item. The first query has {asked[0]!r}, and the "
            f"first item {held[0]!r}. Give both sides the same kind of value."
        )


class Planner:
    """Plans any number of variants of one file, and reads each block once."""

    def __init__(self, file: Path, cache: Path) -> None:
        self._file = file
        self._cache = cache
        self._read: dict[tuple[str, bool, ClassList], dict[str, LoadedBlock]] = {}
        self._vectors = VectorPlanner(cache)

    def plan(self, config: FederationConfig) -> Plan:
        with located(str(self._file)):
            classes = read_classes(config.classes, self._file.parent)
            entries = [
                list(self._members(self._placed(owner, config), classes, f"owners[{number}]", config.seed))
                for number, owner in enumerate(config.owners)
            ]
            members = [member for entry in entries for member in entry]
            _check_pairs(members)
            if config.labels_per_item is None:
                counts = np.concatenate([member.label_counts() for member in members])
                config = config.model_copy(update={"labels_per_item": typical_label_count(counts)})
            space = build_space(config, self._file.parent)
            for number, (member, *_) in enumerate(entries):
                with located(f"owners[{number}]"):
                    encoder_for(member.config, Path(member.config.base), space)
            plan = Plan(config, space, members, self._cache)
            for name, joined in plan.cohorts.items():
                with located(f"cohort {name}"):
                    _check_cohort(joined, space)
            return replace(plan, members=self._vectors.planned(members, space, config.match))

    def _placed(self, owner: SimulatedOwner, config: FederationConfig) -> SimulatedOwner:
        base, cohort = (self._file.parent / owner.base).resolve(), owner.cohort
        placed = {"base": str(base), "cohort": cohort and _seeded(cohort, config.seed)}
        return _seeded(owner, config.seed).model_copy(update=placed)

    def _members(self, owner: SimulatedOwner, classes: ClassList, origin: str, seed: int) -> Iterator[Member]:
        whole = self._blocks(owner, classes, origin)
        changes: list[dict[str, Any]] = [{} for _ in owner.names]
        if split := owner.split:
            for key, rows in whole.items():
                with located(f"{origin}.split, for {key}"):
                    by = split.by if key == ("train" if owner.train else "items") else "even"
                    labels = labels_of(rows, len(classes))
                    parts = split_rows(labels, split.owners, by, alpha=split.alpha, seed=seed)
                for change, part in zip(changes, parts, strict=True):
                    chosen = {"rows": tuple(rows.numbers[part].tolist()), "first_row": None}
                    change[key] = getattr(owner, key).model_copy(update=chosen)
        for name, change in zip(owner.names, changes, strict=True):
            config = owner.model_copy(update=change | {"name": name, "split": None})
            blocks = self._blocks(config, classes, origin)
            items = blocks.get("items", blocks.get("train"))
            yield Member(name, origin, config, blocks.get("train"), items, blocks.get("queries"))

    def _blocks(self, owner: OwnerConfig, classes: ClassList, origin: str) -> dict[str, LoadedBlock]:
        known = (
            owner.model_dump_json(include={"base", "class_words", *_BLOCKS}),
            owner.trains_encoder,
            classes,
        )
        if known not in self._read:
            blocks: dict[str, LoadedBlock] = {}
            for key in _BLOCKS:
                block: Block | None = getattr(owner, key)
                if block:
                    with models_on(owner.device):
                        blocks[key] = load_block(
                            owner.numbered_like_train(block),
                            Path(owner.base),
                            classes.with_words(owner.class_words),
                            origin=f"{origin}.{key}",
                            extractors=blocks["train"].extractors if "train" in blocks else None,
                            cache=self._cache,
                            extract=owner.trains_encoder,
                        )
            for note in dict.fromkeys(note for rows in blocks.values() for note in rows.notes):
                log.info("%s: %s", owner.name, note)
            if items := blocks.get("items", blocks.get("train")):
                with located(origin):
                    check_items(items)
            self._read[known] = blocks
        blocks = self._read[known]
        if (owner.cohort or not owner.detail) and not labels_of(blocks["train"], len(classes)).any():
            raise HashfedError(
                f"{origin}: no row of train has a label, so there is nothing to learn. Label some."
            )
        return {key: replace(rows, origin=f"{origin}.{key}") for key, rows in blocks.items()}
