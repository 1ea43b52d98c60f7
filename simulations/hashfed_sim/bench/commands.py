"""`hashfed bench`. Each benchmark is a module with `PARTS` and `run(options) -> list[Table]`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from hashfed.errors import HashfedError
from hashfed.tables import render
from hashfed_sim.bench.options import BenchOptions

app = typer.Typer(help="Measure accuracy and speed; every figure in the docs comes from here.")

_BENCHMARKS = {
    "quality": "MAP against the published recipe, simple rivals and the unhashed ceiling.",
    "training": "Training and encoding speed, on the CPU and on a GPU.",
    "fusion": "CMTM against single views and their concatenation.",
    "search": "Exact search beside faiss and USearch.",
    "content": "Detail codes beside exact float search in faiss.",
    "broker": "The broker under load, through gRPC with TLS.",
    "owner": "An idle federation, searches from the command line, single adds and retraining.",
    "cohort": "Cohorts beside training alone, FedAvg and pooled rows.",
    "reading": "Reading a large CSV file, beside pandas.",
}


def _register(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def command(
        data: Annotated[Path, typer.Option(envvar="HASHFED_DATA", help="The public data sets.")] = Path(
            "data"
        ),
        only: Annotated[list[str] | None, typer.Option(help="Run only this part; may be repeated.")] = None,
        quick: Annotated[bool, typer.Option("--quick", help="Small sizes, as a smoke test.")] = False,
        plots: Annotated[Path | None, typer.Option(help="A folder for plots, if a part draws any.")] = None,
        against: Annotated[
            Path | None,
            typer.Option(help="Another release's source folder, for `owner` and `broker` to measure too."),
        ] = None,
        items: Annotated[int, typer.Option(min=10_000, help="How many codes `broker` serves.")] = 1_000_000,
        as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    ) -> None:
        benchmark = import_module(f"hashfed_sim.bench.{name}")
        for part in only or ():
            if part not in benchmark.PARTS:
                raise HashfedError(
                    f"bench {name} has no part {part!r}. Choose from {', '.join(benchmark.PARTS)}."
                )
        options = BenchOptions(data, quick, tuple(only or ()), plots, against, items)
        typer.echo(render(benchmark.run(options), as_json))


for _name, _summary in _BENCHMARKS.items():
    _register(_name, _summary)
