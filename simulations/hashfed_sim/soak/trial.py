"""The soak: owners keep changing their items while one thing after another goes wrong."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from hashfed.space.codespace import CodeSpace
from hashfed.tables import Table
from hashfed_client.store.collection import Collection
from hashfed_sim.bench.options import say
from hashfed_sim.local import LocalFederation
from hashfed_sim.soak import faults
from hashfed_sim.soak.world import CLASSES, OWNERS, World


def run_soak(
    kills: int, seed: int, accidents: int = 0, *, postgres: bool = False
) -> tuple[list[Table], list[str]]:
    """The report, and whatever went wrong."""
    space, counts = CodeSpace.build(CLASSES, 128), Counter[str]()
    with ExitStack() as stack:
        root, server = stack.enter_context(tempfile.TemporaryDirectory(prefix="hashfed-soak-")), None
        if postgres:
            from hashfed_sim.postgres import LocalPostgres

            server = stack.enter_context(LocalPostgres())
        database = server.new_database() if server else None
        federation = stack.enter_context(
            LocalFederation(Path(root), space, {"OMP_NUM_THREADS": "1"}, database=database)
        )
        world = World(federation, space, seed, server)
        world.start()
        plan = [faults.kill] * kills + [faults.ACCIDENTS[n % len(faults.ACCIDENTS)] for n in range(accidents)]
        # The first kills come while the owners train.
        for fault in plan[: min(kills, 3)] + world.random.sample(later := plan[min(kills, 3) :], len(later)):
            # Kills overlap, and an accident starts from a federation that is known to be right.
            if fault is not faults.kill:
                world.settle()
            counts[fault(world)] += 1
            time.sleep(world.random.uniform(0, 1.5))
            world.check_safety()
            say(f"{counts.total()} of {len(plan)} faults")
            if world.failures:
                break
        recovered = _comparison(world)
        for log in sorted(federation.root.glob("*.log")):
            if "Traceback" in (text := log.read_text(errors="replace")):
                world.failures.append(
                    f"{log.stem} printed a traceback:\n{text[text.index('Traceback') :][:3000]}"
                )
    return [
        Table("Faults" if accidents else "Kills", ["Victim", "Times"], [*sorted(counts.items())]),
        recovered,
    ], world.failures


def _comparison(world: World) -> Table:
    columns = [
        "Owner",
        "Codes",
        "Uploads checked on disk",
        "Own items",
        "Found",
        "Lost",
        "Extra",
        "Rankings compared",
    ]
    table = Table("After recovery", columns)
    for name, found in world.settle().items():
        model = world.models[name]
        own = {item.key: item.code for item in Collection(world.federation.owners[name]).items()}
        if own != model.codes:
            world.failures.append(f"{name}: its own records differ from the changes that it accepted.")
        expected, given = Counter(model.codes.items()), Counter(found)
        counts = len(own), len(found), (expected - given).total(), (given - expected).total()
        table.add(
            name,
            OWNERS[name].get("codes", "publish"),
            world.acknowledged[name],
            *counts,
            world.compared[name],
        )
    return table
