"""The demo's story: two owners form a federation, a third joins late, and each finds the others."""

import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from hashfed.runtime.logs import log
from hashfed.tables import Table
from hashfed.web.serving import Access, serve
from hashfed_client import Scope, connect
from hashfed_client.page.app import owner_page
from hashfed_client.store.collection import Collection
from hashfed_sim.demo.digits import CLASSES, FILE, write_digits
from hashfed_sim.output import replacing
from hashfed_sim.report import tables
from hashfed_sim.runtimes.processes import Processes
from hashfed_sim.runtimes.threads import limited_to
from hashfed_sim.simulation.gathering import Key
from hashfed_sim.simulation.members import Member, labels_of
from hashfed_sim.simulation.outcome import Cut, measure
from hashfed_sim.simulation.plan import Planner
from hashfed_sim.simulation.sweep import variants

_WANTED = CLASSES.index("seven")
_HITS_AN_OWNER = 3
_CUT = 10


def run_demo(out: Path, with_page: bool, say: Callable[[str], None]) -> None:
    with replacing(out, "demo") as draft:
        write_digits(draft)
    with tempfile.TemporaryDirectory(prefix="hashfed-") as root:
        plan = Planner(out / FILE, Path(root)).plan(variants(out / FILE, [])[0].config)
        first, second, late = plan.members
        say(
            "Three owners hold different handwritten digits, and describe them in different ways.\n"
            "They agree on the ten class names, and on nothing else.\n"
        )
        with limited_to(plan.threads), Processes(plan, Path(root)) as federation:
            federation.serve()
            federation.bring_in([first, second])
            truth = {
                (member.name, item): CLASSES[row.argmax()]
                for member in plan.members
                if member.items
                for item, row in zip(member.items.ids, labels_of(member.items, len(CLASSES)), strict=True)
            }
            say(f"\n{_search(federation, first, truth).text()}\n")
            encoders = {name: Collection(folder).trained() for name, folder in federation.owners.items()}
            log.info("%s comes late, with a descriptor that nobody else has.", late.name)
            federation.bring_in([late])
            retrained = [
                name for name, old in encoders.items() if Collection(federation.owners[name]).trained() != old
            ]
            log.info("%s retrained.", " and ".join(retrained) or "Nobody")
            say(f"\n{_search(federation, late, truth).text()}\n")
            with federation.links() as links:
                outcome, _ = measure(plan, links, Cut(_CUT))
            say(f"{tables.quality(outcome, _CUT).text()}\n\n{tables.sent(outcome).text()}\n")
            say(f"The data is in {out}. For a report with plots, try this next:\n\n  {_next_command(out)}\n")
            if with_page:
                say(
                    f"The page is {first.name}'s: click a digit to find others like it. Ctrl-C ends the demo."
                )
                with owner_page(federation.owners[first.name]) as page:
                    serve(page, Access(write=True), open_browser=True)


def _search(federation: Processes, asker: Member, truth: dict[Key, str]) -> Table:
    rows = asker.items
    assert rows
    row = int(labels_of(rows, len(CLASSES))[:, _WANTED].argmax())
    with connect(federation.owners[asker.name].path) as client:
        [result] = client.search(rows.take([row]).features, scope=Scope(max_per_owner=_HITS_AN_OWNER))
    [modality] = rows.features
    return Table(
        f"{asker.name} searches with the {modality} of a {CLASSES[_WANTED]}, and takes each owner's best:",
        ["Owner", "Modality", "Id", "Score", "Its code suggests", "It really is"],
        [
            (hit.owner, hit.modality, hit.id, hit.score, ", ".join(hit.classes), truth[hit.owner, hit.id])
            for hit in result.hits
        ],
    )


def _next_command(out: Path) -> str:
    """Under `make demo`, the environment's programs are not on the path."""
    beside = Path(sys.executable).with_name("hashfed")
    program = str(beside) if beside.exists() and shutil.which("hashfed") != str(beside) else "hashfed"
    return shlex.join([program, "simulate", str(out / FILE), "--out", str(out / "report")])
