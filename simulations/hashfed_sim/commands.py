"""`hashfed simulate` and `hashfed demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hashfed.options import AsJson


class Runtime(StrEnum):
    inprocess = "inprocess"
    processes = "processes"


def simulate(
    file: Annotated[Path, typer.Argument(help="The federation's YAML file.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The folder for the report, its plots and its figures.")],
    runtime: Annotated[
        Runtime, typer.Option(help="`processes` uses real sockets, TLS and one process for each party.")
    ] = Runtime.inprocess,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=A,B",
            help="Change a key, such as bits or training.beta; several values make a sweep. May be repeated.",
        ),
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="The cut for MAP@k and P@k.")] = 100,
    trec: Annotated[bool, typer.Option("--trec", help="Write every ranking as a TREC run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train, index, query and score a federation on this machine."""
    from hashfed_sim.simulation.study import Options, run_study

    study = run_study(file, out, settings or [], Options(runtime is Runtime.processes, k, trec))
    typer.echo(study.json() if as_json else study.text())


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the demo's data and report.")] = Path(
        "hashfed-demo"
    ),
    ui: Annotated[
        bool, typer.Option("--ui", help="Keep the federation up and open an owner's page.")
    ] = False,
) -> None:
    """Run a real federation on bundled digits, with processes and TLS, and search it."""
    from hashfed_sim.demo.tour import run_demo

    run_demo(out, ui, typer.echo)
