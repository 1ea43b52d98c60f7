"""`hashfed simulate` and `hashfed demo`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from hashfed.options import AsJson
from hashfed.runtime.logs import start_logging


def simulate(
    file: Annotated[Path, typer.Argument(help="The federation's YAML file.", show_default=False)],
    out: Annotated[Path, typer.Option(help="The folder for the report, its plots and its figures.")],
    runtime: Annotated[
        Literal["inprocess", "processes", "ray"],
        typer.Option(
            help="`processes` uses real sockets, TLS and one process for each party. `ray` uses Flower's "
            "simulation engine, and runs a sweep's runs side by side."
        ),
    ] = "inprocess",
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
    divisor: Annotated[
        Literal["min", "relevant", "found"],
        typer.Option(
            help="What MAP@k divides by: the lesser of k and the relevant items, all relevant items, or "
            "those found in the first k."
        ),
    ] = "min",
    ray_address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", envvar="RAY_ADDRESS", help="An existing cluster, for `--runtime ray`."
        ),
    ] = None,
) -> None:
    """Train, index, query and score a federation on this machine."""
    from hashfed_sim.simulation.sweep import METHOD, variants

    # A mistake in the settings shows before torch has loaded.
    planned = variants(file, settings or [])
    from hashfed_sim.report.summary import SummaryTable
    from hashfed_sim.simulation.study import StudyOptions, run_study

    start_logging()
    # A recipe of the user's own may print.
    with redirect_stdout(sys.stderr):
        results = run_study(file, planned, out, StudyOptions(runtime, k, trec, divisor, ray_address))
    compared = SummaryTable.of(results, "MAP") if METHOD in results.runs[0].changes else None
    typer.echo(results.json() if as_json else compared.markdown() if compared else results.text())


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

    start_logging()
    run_demo(out, ui, typer.echo)
