"""`hashfed coordinator cohort`."""

import json
from typing import Annotated

import typer

from hashfed.options import HERE, AsJson, Folder
from hashfed_server.commands.opening import open_folder

app = typer.Typer(help="Have owners of the same kind of data learn one encoder.", no_args_is_help=True)

CohortName = Annotated[str, typer.Argument(help="The name under `cohort` in the members' settings.")]


@app.command()
def start(
    name: CohortName,
    members: Annotated[
        list[str] | None,
        typer.Argument(help="At least three owners.", show_default="those of the last start"),
    ] = None,
    without: Annotated[
        list[str] | None, typer.Option(help="Start again without this member; may be repeated.")
    ] = None,
    folder: Folder = HERE,
) -> None:
    """List a cohort's members. Training starts, from the beginning, when all of them are ready."""
    cohort = open_folder(folder).cohorts.start(name, members or (), without or ())
    typer.echo(
        f"Cohort {name} starts when {', '.join(cohort.members)} are ready. "
        "Follow it with `hashfed coordinator cohort status`."
    )


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="Only this cohort.")] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Show where each cohort stands, and whom it is waiting for."""
    cohorts = open_folder(folder).cohorts
    found = [cohorts.get(name)] if name else list(cohorts.all().values())
    if as_json:
        typer.echo(json.dumps([cohort.summary() for cohort in found], indent=2))
    else:
        lines = "\n".join(cohort.describe() for cohort in found)
        typer.echo(
            lines or "No cohorts yet. Start one with `hashfed coordinator cohort start NAME MEMBER...`."
        )


@app.command()
def stop(name: CohortName, folder: Folder = HERE) -> None:
    """End a cohort's training. Its members keep the encoders that they have."""
    open_folder(folder).cohorts.stop(name)
    typer.echo(f"Stopped cohort {name}.")
