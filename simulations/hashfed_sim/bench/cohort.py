"""`hashfed bench cohort`: cohorts beside training alone, FedAvg and pooled rows, each as a simulation."""

import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from hashfed.tables import Table
from hashfed_client.store.ledger import Ledger
from hashfed_sim.bench import datasets
from hashfed_sim.bench.datasets import Dataset
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ViewPair
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.processes import Processes
from hashfed_sim.simulation.memory import measure_in_memory, train_in_memory
from hashfed_sim.simulation.outcome import Cut
from hashfed_sim.simulation.plan import Plan, Planner
from hashfed_sim.simulation.sweep import variants

PARTS = ("accuracy", "processes")

_OWNERS, _BITS, _ALPHA, _QUICK_ROUNDS = 5, 64, 0.3, 24
_SPLITS = {"even": "even", f"Dirichlet {_ALPHA}": "dirichlet", "disjoint classes": "classes"}
_NOTE = (
    "Held-out rows are spread evenly over the owners, who code them as queries and items. MAP is the "
    "mean of both directions. Rounds and MB, for each member, are the most of the two views; seconds are for "
    "both views and all owners, in one process. FedAvg is `cohort: {strategy: FedAvg}`, with its defaults."
)


def _write_federation(folder: Path, data: Dataset, views: list[str], quick: bool) -> Path:
    """Each view is split among owners who make a cohort."""

    def block(name: str, view: str, rows: Any) -> dict[str, Any]:
        np.save(folder / f"{name}-{view}.npy", data.views[view][rows])
        np.save(folder / f"{name}.npy", data.labels[rows])
        return {"features": {view.replace(".", ""): f"{name}-{view}.npy"}, "labels": f"{name}.npy"}

    owners = [
        {
            "name": f"view{number}",
            "split": {"owners": _OWNERS, "by": "classes", "alpha": _ALPHA},
            "cohort": {"name": f"view{number}"} | ({"rounds": _QUICK_ROUNDS, "width": 32} if quick else {}),
            # A cohort trains only a network, so it is set beside networks.
            "training": {"kernel": False} | ({"epochs": _QUICK_ROUNDS // 2, "width": 32} if quick else {}),
            "train": block("train", view, ~data.held_out),
            **dict.fromkeys(("items", "queries"), block("held-out", view, data.held_out)),
        }
        for number, view in enumerate(views)
    ]
    document = {"name": "bench", "classes": data.labels.shape[1], "bits": _BITS, "owners": owners}
    (file := folder / "federation.yaml").write_text(yaml.safe_dump(document))
    return file


def _plan(file: Path, *settings: str, beyond_live: str | None = None) -> Plan:
    return Planner(file, file.parent).plan(variants(file, settings)[0].config, beyond_live)


def _measure(file: Path, *settings: str) -> list[float]:
    """MAP, rounds, megabytes and seconds."""
    plan, start = _plan(file, *settings, beyond_live="a benchmark"), time.perf_counter()
    learned = train_in_memory(plan, Engine())
    seconds, (outcome, _) = time.perf_counter() - start, measure_in_memory(plan, learned, Cut())
    rounds = max((stage.round for part in learned for stage in part.stages), default=0)
    sent = max((sum(kinds.values()) for part in learned for kinds in part.sent.values()), default=0)
    return [outcome.mean_map or 0, rounds, sent / 1e6, seconds]


def _accuracy(data: Dataset, folder: Path, quick: bool) -> Table:
    table = Table(
        f"{data.name}: five owners a modality, {_BITS} bits",
        ["Split", "Method", "MAP", "Of pooled", "Rounds", "MB sent", "Seconds"],
        note=_NOTE,
    )
    file = _write_federation(folder, data, list(data.views), quick)
    pooled, *cost = _measure(file, "method=alone", "split=null")
    table.add("none", "pooled", pooled, 1.0, *cost)
    for (split, way), method in product(_SPLITS.items(), ("alone", "FedAvg", "cohort")):
        say(f"{data.name}, {split}: {method}")
        defaults = ["cohort.width=null"] if method == "FedAvg" else []
        score, *cost = _measure(file, f"method={method}", f"split.by={way}", *defaults)
        table.add(split, method, score, score / pooled, *cost)
    return table


def _processes(data: Dataset, folder: Path, quick: bool) -> Table:
    file = _write_federation(folder, data, list(data.views)[-1:], quick)
    plan = _plan(file, "items=null", "queries=null", "training=null", "cohort.width=null")
    say("Starting a coordinator and five owners")
    with Processes(plan, folder) as federation:
        federation.serve()
        federation.bring_in(plan.members)
        start = time.perf_counter()
        federation.train_cohorts()
        seconds, (cohort,) = time.perf_counter() - start, federation.coordinator.cohorts.all().values()
        sent = max(sum(one.bytes for one in Ledger(owner).totals()) for owner in federation.owners.values())
    return Table(
        f"One cohort of five with real processes: {data.name}'s wider view, disjoint classes",
        ["Rounds", "MB sent", "Target", "Seconds", "Target seconds"],
        [(cohort.step, sent / 1e6, 50, seconds, 300)],
        "From listing the members until all have installed the encoder. MB is the largest ledger total.",
    )


def run(options: BenchOptions) -> list[Table]:
    def table(part: Callable[[Dataset, Path, bool], Table], read: Callable[[Path], Dataset]) -> Table:
        with TemporaryDirectory(prefix="hashfed-") as folder:
            return part(ViewPair.load(read, options), Path(folder), options.quick)

    tables = []
    if options.wants("accuracy"):
        tables += [table(_accuracy, datasets.scene15), table(_accuracy, datasets.wiki)]
        tables[0].title += ". Target with disjoint classes: MAP 0.60, and 0.97 of pooled"
    if options.wants("processes"):
        tables.append(table(_processes, datasets.scene15))
    return tables
