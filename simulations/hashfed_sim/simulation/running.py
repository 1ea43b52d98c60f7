"""Running plans to their results, in whichever process is given them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hashfed.metrics import Divisor
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.inprocess import run_in_process
from hashfed_sim.runtimes.processes import run_in_processes
from hashfed_sim.runtimes.threads import limited_to
from hashfed_sim.simulation.memory import measure_in_memory, train_in_memory
from hashfed_sim.simulation.outcome import Cut, SimulationResult, measure
from hashfed_sim.simulation.plan import Plan
from hashfed_sim.simulation.rankings import Ranking

Measured = list[tuple[SimulationResult, list[Ranking]]]


@dataclass(frozen=True)
class StudyOptions:
    runtime: str = "inprocess"
    k: int = 100
    trec: bool = False
    divisor: Divisor = "min"
    ray_address: str | None = None


def run_plans(plans: Sequence[Plan], options: StudyOptions, engine: Engine) -> Measured:
    """One plan, or several that one training serves. Rankings come back only if they are to be written."""
    first, cut = plans[0], Cut(options.k, options.divisor)
    with limited_to(first.threads):
        if first.in_memory:
            learned = train_in_memory(first, engine)
            measured = [measure_in_memory(plan, learned, cut) for plan in plans]
        else:
            # The parties' folders hold private keys, so they are temporary and far from the results.
            with tempfile.TemporaryDirectory(prefix="hashfed-") as name:
                root, apart = Path(name), options.runtime == "processes"
                with run_in_processes(first, root) if apart else run_in_process(first, root, engine) as links:
                    measured = [measure(first, links, cut)]
    return [(outcome, rankings if options.trec else []) for outcome, rankings in measured]
