"""From a federation's settings to owners whose data is known to read well."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hashfed.config.blocks import Block, Source
from hashfed.config.cohort import MOST_MEMBERS
from hashfed.config.federation import FederationConfig, SimulatedOwner, Split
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
from hashfed_client.detail.sources import check_codable
from hashfed_client.training.coding import check_items
from hashfed_client.training.models import encoder_for
from hashfed_sim.methods.checks import check_methods
from hashfed_sim.runtimes.threads import thread_count
from hashfed_sim.simulation.degrading import degraded
from hashfed_sim.simulation.dividing import Division, divide
from hashfed_sim.simulation.members import Member, cohorts_of, labels_of
from hashfed_sim.simulation.vectors import VectorPlanner

S = TypeVar("S", bound=Section)

BLOCKS = ("train", "items", "queries")
_READING_KEYS = {"base", "class_words", *BLOCKS}
_MOST_FOLDERS = 200
"""The most owners of one entry that each get a folder, threads and a place at the broker."""


@dataclass(frozen=True)
class Plan:
    config: FederationConfig
    space: CodeSpace
    members: list[Member]
    cache: Path
    """Holds the features and vectors of raw media, for all owners."""
    threads: int
    in_memory: bool
    """Whether the owners are only rows in memory, with no folders and no broker."""

    @property
    def cohorts(self) -> dict[str, list[Member]]:
        return cohorts_of(self.members)


def _in_effect(config: FederationConfig) -> FederationConfig:
    """Without what its baseline ignores, so that runs which cannot differ are seen to be the same."""
    if (baseline := config.baseline) is None:
        return config
    owners = []
    for owner in config.owners:
        changes: dict[str, Any] = {"cohort": None}
        if baseline.name != "alone" and owner.items and owner.split and owner.split.by != "column":
            changes["split"] = Split(owners=owner.split.owners)
        owners.append(owner.model_copy(update=changes))
    signs = {} if baseline.name in ("alone", "pooled") else {"coding": "sign", "scoring": "hamming"}
    return config.model_copy(update={"owners": tuple(owners), **signs})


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


class _Entry(NamedTuple):
    """One entry of `owners`, with its rows."""

    owner: SimulatedOwner
    classes: ClassList
    origin: str
    whole: dict[str, LoadedBlock]
    division: Division
    """Empty without a split."""


class Planner:
    """Plans any number of variants of one file, and reads each block once."""

    def __init__(self, file: Path, cache: Path) -> None:
        self._file = file
        self._cache = cache
        self._read: dict[tuple[str, bool, ClassList], dict[str, LoadedBlock]] = {}
        self._divisions: dict[tuple[str, ClassList, int], Division] = {}
        self._vectors = VectorPlanner(cache)

    def beyond_live(self, config: FederationConfig) -> str | None:
        """What the settings have that live owners cannot do, if anything. Such a run is held in memory."""
        if config.baseline:
            return "`baseline`"
        if any(owner.cohort and owner.cohort.strategy for owner in config.owners):
            return "`strategy`, which sends model weights"
        if any(owner.is_degraded for owner in config.owners):
            return "`label_share`, `label_noise` or `missing_modalities`"
        sizes = Counter[str]()
        with located(str(self._file)):
            for owner, _, _, whole, division in self._entries(config):
                if len(division) > _MOST_FOLDERS:
                    return f"a split into more than {_MOST_FOLDERS} owners"
                for parts in division.values():
                    lacks_labels = (owner.cohort or not owner.detail) and not (
                        labels_of(whole["train"], 0)[parts["train"]].any()
                    )
                    if lacks_labels or not all(map(len, parts.values())):
                        return "a split that leaves an owner without rows or labels"
                if owner.cohort:
                    sizes[owner.cohort.name] += len(division) or 1
        is_large = max(sizes.values(), default=0) > MOST_MEMBERS
        return f"a cohort of more than {MOST_MEMBERS} members" if is_large else None

    def plan(self, config: FederationConfig, beyond_live: str | None = None) -> Plan:
        """`beyond_live` holds the run in memory for another run's sake, so that the two compare."""
        beyond_live, config = self.beyond_live(config) or beyond_live, _in_effect(config)
        with located(str(self._file)):
            if beyond_live and any(owner.detail for owner in config.owners):
                raise HashfedError(f"`detail` cannot be simulated together with {beyond_live}. Remove one.")
            entries = [list(self._members(entry, bool(beyond_live))) for entry in self._entries(config)]
            members = [member for entry in entries for member in entry]
            [(name, count)] = Counter(member.name.lower() for member in members).most_common(1)
            if count > 1:
                raise HashfedError(f"owners: {count} of them are named {name!r}. Give each its own name.")
            _check_pairs(members)
            if config.labels_per_item is None:
                counts = np.concatenate([member.label_counts() for member in members])
                config = config.model_copy(update={"labels_per_item": typical_label_count(counts)})
            space = build_space(config, self._file.parent)
            for number, (member, *_) in enumerate(entries):
                with located(f"owners[{number}]"):
                    encoder_for(member.config, Path(member.config.base), space)
            check_methods(config.baseline, members, space)
            if beyond_live:
                for member in members:
                    for settings, rows in ((member.config, member.items), (member.asking, member.queries)):
                        if rows:
                            check_codable(settings, rows, True, None)
            else:
                members = self._vectors.planned(members, space, config.match)
            return Plan(config, space, members, self._cache, thread_count(config.owners), bool(beyond_live))

    def _entries(self, config: FederationConfig) -> Iterator[_Entry]:
        classes, seed = read_classes(config.classes, self._file.parent), config.seed
        for number, given in enumerate(config.owners):
            base, cohort = (self._file.parent / given.base).resolve(), given.cohort
            placed = {"base": str(base), "cohort": cohort and _seeded(cohort, seed)}
            owner, origin = _seeded(given, seed).model_copy(update=placed), f"owners[{number}]"
            whole = self._blocks(owner, classes, origin)
            known = owner.model_dump_json(include={"name", "split", *_READING_KEYS}), classes, seed
            if owner.split and known not in self._divisions:
                with located(f"{origin}.split", ", "):
                    read = partial(self._column, owner)
                    self._divisions[known] = divide(owner, whole, len(classes), seed, read)
            yield _Entry(owner, classes, origin, whole, self._divisions.get(known, {}))

    def _column(self, owner: SimulatedOwner, block: Block, source: Source) -> dict[int, str]:
        """Read as a field, so that its rows are matched to the block's like any other source's."""
        asked = block.model_copy(update={"fields": {"column": source}})
        try:
            rows = load_block(asked, Path(owner.base), None, origin="", cache=self._cache, extract=False)
        except HashfedError as error:
            raise HashfedError(str(error).removeprefix("fields.")) from error
        return dict(zip(rows.numbers.tolist(), rows.fields["column"], strict=True))

    def _members(self, entry: _Entry, in_memory: bool) -> Iterator[Member]:
        owner, classes, origin, whole, division = entry
        if owner.is_degraded:
            true, train = whole["train"], degraded(whole["train"], owner)
            if not labels_of(train, 0).any():
                raise HashfedError(f"{origin}: label_share leaves no labelled row. Raise it.")
            whole = {"items": replace(train, labels=true.labels)} | whole | {"train": train}
        for name, parts in (division or {owner.name: {}}).items():
            changes: dict[str, Any] = {"name": name, "split": None}
            for key, part in () if in_memory else parts.items():
                chosen = {"rows": tuple(whole[key].numbers[part].tolist()), "first_row": None}
                changes[key] = getattr(owner, key).model_copy(update=chosen)
            config, blocks = owner.model_copy(update=changes), whole
            if parts and in_memory:
                blocks = {key: rows.take(parts.get(key, parts["train"])) for key, rows in whole.items()}
            elif parts:
                blocks = self._blocks(config, classes, origin)
            items = blocks.get("items", blocks.get("train"))
            yield Member(name, origin, config, blocks.get("train"), items, blocks.get("queries"))

    def _blocks(self, owner: OwnerConfig, classes: ClassList, origin: str) -> dict[str, LoadedBlock]:
        known = owner.model_dump_json(include=_READING_KEYS), owner.trains_encoder, classes
        if known not in self._read:
            blocks: dict[str, LoadedBlock] = {}
            for key in BLOCKS:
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
