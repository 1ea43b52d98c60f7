"""The results of all of a simulation's runs, for a terminal and as JSON."""

import json
import platform
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from statistics import fmean, stdev
from typing import Any, NamedTuple

from hashfed.metrics import Divisor, Evaluation
from hashfed.tables import Cell, Table, render
from hashfed_sim.report import tables
from hashfed_sim.simulation.outcome import CUTS, Direction, OwnerResult, SimulationResult

MEAN = "mean"
_JSON_VERSION = 1
_LIBRARIES = ("hashfed", "flwr", "torch", "numpy", "scipy")
_FIGURES = ("map", "chance", "map_at_k", "precision_at_k", "k", "without_relevant")


class Run(NamedTuple):
    changes: dict[str, str]
    """The value of each key that is swept."""
    outcome: SimulationResult


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation."""

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Summary:
    """One direction, or the headline's `MEAN`, under one setting and over all of its seeds."""

    set: dict[str, str]
    direction: str
    bits: int
    seeds: int
    figures: dict[str, Spread]
    """MAP, MAP@k and Chance where there are labels, and each R@k where there are pairs."""

    def mean(self, name: str) -> float | None:
        return self.figures[name].mean if name in self.figures else None

    def deviation(self, name: str) -> float | None:
        return self.figures[name].deviation if name in self.figures else None


def _figures(evaluations: list[Evaluation], recalls: list[float], k: int) -> dict[str, float]:
    names = {"MAP": "map", f"MAP@{k}": "map_at_k", "Chance": "chance"} if evaluations else {}
    means = {name: fmean(getattr(one, key) for one in evaluations) for name, key in names.items()}
    return means | dict(zip(tables.RECALLS, recalls, strict=False))


def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


@dataclass(frozen=True)
class Results:
    runs: list[Run]
    runtime: str
    k: int
    divisor: Divisor = "min"

    @property
    def is_sweep(self) -> bool:
        return len(self.runs) > 1

    def summaries(self) -> list[Summary]:
        groups: dict[tuple[tuple[tuple[str, str], ...], str, int], list[dict[str, float]]] = {}
        for changes, outcome in self.runs:
            setting = tuple((key, value) for key, value in changes.items() if key != "seed")
            found = {}
            for d in outcome.directions:
                evaluations = [d.evaluation] if d.evaluation else []
                found[d.name] = _figures(evaluations, d.recall.found if d.recall else [], self.k)
            found[MEAN] = _figures([one for _, one in outcome.headline], outcome.mean_recalls, self.k)
            for direction, figures in found.items():
                if figures:
                    groups.setdefault((setting, direction, outcome.space.bits), []).append(figures)
        return [
            Summary(
                dict(setting),
                direction,
                bits,
                len(seeds),
                {name: Spread.of([one[name] for one in seeds if name in one]) for name in seeds[0]},
            )
            for (setting, direction, bits), seeds in groups.items()
        ]

    def sweep(self) -> Table:
        keys = [key for key in self.runs[0].changes if key != "seed"]
        counts = dict.fromkeys(
            f"{d.from_labels:,} {d.item_modality} items are coded from labels, and "
            f"{d.items - d.from_labels:,} by the encoder."
            for run in self.runs
            for d in run.outcome.directions
        )
        recalls = tables.RECALLS * any(run.outcome.mean_recalls for run in self.runs)
        table = Table(
            "MAP and R@k over seeds" if recalls else "MAP over seeds",
            [
                *keys,
                "Direction",
                "MAP",
                "Deviation",
                "Chance",
                *recalls,
                *(f"{r} deviation" for r in recalls[:1]),
                "Seeds",
            ],
            note="\n".join(["The mean is over the directions across modalities, if there are any.", *counts]),
        )
        for s in self.summaries():
            cells: list[Cell] = [s.mean("MAP"), s.deviation("MAP"), s.mean("Chance")]
            cells += [*map(s.mean, recalls), *map(s.deviation, recalls[:1])]
            table.add(*s.set.values(), s.direction, *cells, s.seeds)
        return table

    def figures(self) -> dict[str, Table]:
        """Every run's tables, stacked, with a column for each swept key."""
        each = [(run.changes, tables.all_tables(run.outcome, self.k)) for run in self.runs]
        stacked = {"sweep": self.sweep()} if self.is_sweep else {}
        for name, first in each[0][1].items():
            records = [changes | record for changes, found in each for record in found[name].records()]
            if records:
                columns = list(dict.fromkeys(column for record in records for column in record))
                stacked[name] = Table(first.title, columns, [list(map(r.get, columns)) for r in records])
        return stacked

    def text(self) -> str:
        if self.is_sweep:
            return self.sweep().text()
        outcome = self.runs[0].outcome
        about = [table(outcome) for table in (tables.owners, tables.cohorts, tables.views, tables.alpha)]
        if len(outcome.owners) > tables.MOST_OWNERS:
            about = [tables.spread(outcome)]
        scores = [tables.quality(outcome, self.k), *[tables.pairs(outcome)] * bool(outcome.mean_recalls)]
        return render([*(table for table in about if table.rows), *scores], False)

    def json(self) -> str:
        document = {
            "version": _JSON_VERSION,
            "runtime": self.runtime,
            "versions": versions(),
            "divisor": self.divisor,
            "summary": [_summary_document(summary, self.k) for summary in self.summaries()],
            "runs": list(map(_run_document, self.runs)),
        }
        return json.dumps(document, indent=2)


def settings_of(outcome: SimulationResult) -> dict[str, Any]:
    """A `federation.yaml` with the code space's settings spelt out."""
    owners = [owner.model_dump(mode="json", exclude_unset=True) for owner in outcome.config.owners]
    space = outcome.config.model_dump(mode="json", exclude={"owners"}, exclude_none=True)
    return {"name": outcome.config.name, **space, "owners": owners}


def _recall_keys(pattern: str, values: Iterable[float | None]) -> dict[str, float | None]:
    return {pattern.format(cut): value for cut, value in zip(CUTS, values, strict=False)}


def _summary_document(summary: Summary, k: int) -> dict[str, Any]:
    recalls = [name for name in tables.RECALLS if name in summary.figures]
    return {
        "set": summary.set,
        "direction": summary.direction,
        "seeds": summary.seeds,
        "map": summary.mean("MAP"),
        "deviation": summary.deviation("MAP"),
        "chance": summary.mean("Chance"),
        "map_at_k": summary.mean(f"MAP@{k}"),
        "map_at_k_deviation": summary.deviation(f"MAP@{k}"),
        **_recall_keys("recall_at_{}", map(summary.mean, recalls)),
        **_recall_keys("recall_at_{}_deviation", map(summary.deviation, recalls)),
    }


def _owner_document(owner: OwnerResult) -> dict[str, Any]:
    return {key: value for key, value in asdict(owner).items() if key != "detail" or value}


def _run_document(run: Run) -> dict[str, Any]:
    return {
        "set": run.changes,
        "mean_map": run.outcome.mean_map,
        **_recall_keys("mean_recall_at_{}", run.outcome.mean_recalls),
        "directions": [_direction_document(d, run.outcome.has_details) for d in run.outcome.directions],
        "owners": list(map(_owner_document, run.outcome.owners)),
        "in_memory": run.outcome.in_memory,
        "owner_maps": run.outcome.owner_maps,
        "progress": [point._asdict() for point in run.outcome.progress],
        "fingerprint": run.outcome.space.fingerprint,
        "threads": run.outcome.threads,
        "settings": settings_of(run.outcome),
    }


def _direction_document(direction: Direction, has_details: bool) -> dict[str, Any]:
    document = {
        "query_modality": direction.query_modality,
        "item_modality": direction.item_modality,
        **{name: getattr(direction.evaluation, name, None) for name in _FIGURES},
        "queries": direction.queries,
        "items": direction.items,
        "items_coded_from_labels": direction.from_labels,
        "items_coded_by_encoder": direction.items - direction.from_labels,
        "unlabelled_queries": direction.unlabelled_queries,
        "unlabelled_items": direction.unlabelled_items,
        "queries_checked_with_broker": direction.checked,
    }
    if has_details:
        document |= {"match": direction.match, "items_without_comparable_detail": direction.without_details}
    if recall := direction.recall:
        document |= _recall_keys("recall_at_{}", recall.found) | _recall_keys("chance_at_{}", recall.chance)
        document["queries_with_pair"] = recall.queries
    return document
