"""The runs that a sweep has finished, kept until its report is written, so that it can go on after a stop."""

import hashlib
import json
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hashfed.data.blocks import block_digest
from hashfed.errors import HashfedError
from hashfed.learning.report import TrainingReport
from hashfed.metrics import Evaluation
from hashfed.storage import Format, read_bytes
from hashfed_sim.simulation.outcome import Direction, OwnerResult, PairRecall, RoundScore, SimulationResult
from hashfed_sim.simulation.plan import BLOCKS, Plan

_FORMAT = Format("simulation run", 1)
_RESULT = "result.safetensors"


class FinishedRuns:
    """Each run has a folder, named by a hash of all that its result depends on."""

    def __init__(self, folder: Path, base: Path, options: object) -> None:
        """`base` is the folder of the federation's file, and `options` is what all runs depend on."""
        self._folder, self._base, self._options = folder, base, options
        self._digests: dict[str, str] = {}

    def key(self, plan: Plan, *, with_bits: bool = True) -> str:
        files, modules = [], set[str]()
        for owner in plan.config.owners:
            modules |= {owner.recipe, (owner.cohort and owner.cohort.strategy) or ""}
            for block in filter(None, (getattr(owner, key) for key in BLOCKS)):
                if (known := owner.base + block.model_dump_json()) not in self._digests:
                    self._digests[known] = block_digest(block, self._base / owner.base, plan.cache)
                files.append(self._digests[known])
        own = (sys.modules.get(name.partition(":")[0]) for name in sorted(modules) if ":" in name)
        code = [read_bytes(file).hex() for module in own if (file := getattr(module, "__file__", None))]
        settings = plan.config.model_dump_json(exclude=set() if with_bits else {"bits"})
        seeds = [(m.config.seed, m.config.cohort and m.config.cohort.seed) for m in plan.members]
        # A column's split, and the code space, may come from files that no block names.
        by_column = any(owner.split and owner.split.column for owner in plan.config.owners)
        blocks = [
            (m.name, block) for m in plan.members * by_column for block in (m.train, m.items, m.queries)
        ]
        rows = [(name, block.numbers.tolist()) for name, block in blocks if block]
        space = plan.space.fingerprint if with_bits else plan.space.classes
        parts = [self._options, settings, seeds, rows, space, plan.in_memory, files, code]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def trec_folder(self, key: str) -> Path:
        return self._folder / key / "trec"

    def save(self, key: str, outcome: SimulationResult) -> None:
        """After its TREC files, since this marks it as finished."""
        figures = {
            "directions": list(map(asdict, outcome.directions)),
            "owners": list(map(asdict, outcome.owners)),
            "progress": outcome.progress,
            "modalities": list(outcome.codes),
        }
        arrays = {
            f"{name}/{n}": array for name, pair in outcome.codes.items() for n, array in enumerate(pair)
        }
        (self._folder / key).mkdir(parents=True, exist_ok=True)
        # As text, since a header's keys are sorted and the figures' order matters.
        _FORMAT.save(
            self._folder / key / _RESULT, {"figures": json.dumps(figures, default=np.ndarray.tolist)}, arrays
        )

    def load(self, key: str, plan: Plan) -> SimulationResult | None:
        """None if the run is not there, or cannot be read. It then runs again."""
        try:
            header, arrays = _FORMAT.load(self._folder / key / _RESULT)
            figures = json.loads(header["figures"])
            return SimulationResult(
                config=plan.config,
                space=plan.space,
                threads=plan.threads,
                directions=list(map(_direction, figures["directions"])),
                owners=[
                    OwnerResult(**one | {"report": TrainingReport.from_dict(one["report"])})
                    for one in figures["owners"]
                ],
                codes={name: (arrays[f"{name}/0"], arrays[f"{name}/1"]) for name in figures["modalities"]},
                in_memory=plan.in_memory,
                progress=[RoundScore(*point) for point in figures["progress"]],
            )
        except (HashfedError, LookupError, TypeError, ValueError):
            return None

    def clear(self, keys: Iterable[str]) -> None:
        """Those of another sweep that was stopped stay."""
        for key in keys:
            shutil.rmtree(self._folder / key, ignore_errors=True)
        with suppress(OSError):
            self._folder.rmdir()


def _direction(stored: dict[str, Any]) -> Direction:
    if figures := stored["evaluation"]:
        figures |= {name: np.array(value) for name, value in figures.items() if isinstance(value, list)}
        stored["evaluation"] = Evaluation(**figures)
    for key in ("by_class", "by_owner"):
        stored[key] = {name: tuple(pair) for name, pair in stored[key].items()}
    stored["recall"] = stored["recall"] and PairRecall(*stored["recall"])
    return Direction(**stored)
