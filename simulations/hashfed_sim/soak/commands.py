"""`hashfed soak`."""

from typing import Annotated

import typer

from hashfed.errors import HashfedError
from hashfed.options import AsJson
from hashfed.tables import render


def soak(
    kills: Annotated[int, typer.Option(min=0, max=10_000, help="How many processes to kill.")] = 50,
    accidents: Annotated[
        int, typer.Option(min=0, max=300, help="How many other accidents, such as a cut file or a restore.")
    ] = 12,
    seed: Annotated[int, typer.Option(min=0, help="Decides the changes, the victims and the moments.")] = 0,
    as_json: AsJson = False,
    postgres: Annotated[
        bool, typer.Option("--postgres", help="Use PostgreSQL and two brokers, and kill those too.")
    ] = False,
) -> None:
    """Break a local federation at random, and compare its searches with a model of what they should give."""
    from hashfed_sim.soak.trial import run_soak

    tables, faults = run_soak(kills, seed, accidents, postgres=postgres)
    typer.echo(render(tables, as_json))
    if faults:
        raise HashfedError(f"The soak failed. Please report it, with the seed {seed}.\n" + "\n".join(faults))
