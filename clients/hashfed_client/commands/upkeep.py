"""The commands that keep an owner in good order."""

from pathlib import Path
from typing import Annotated

import typer

from hashfed.options import HERE, AsJson, Folder, Wait, report_checkup, report_ready
from hashfed.tables import moment
from hashfed_client.commands.opening import open_folder

app = typer.Typer()


@app.command()
def doctor(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Check the network, clock, certificates, device and disk, and say how to fix each."""
    from hashfed_client import upkeep

    report_checkup(upkeep.checkup(open_folder(folder)), as_json)


@app.command()
def ready(wait: Wait = 0, folder: Folder = HERE) -> None:
    """Exit with 0 if the owner is running and others can find its items. For health checks and scripts."""
    from hashfed_client import upkeep

    owner = open_folder(folder)
    report_ready(lambda: upkeep.check_ready(owner), wait)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.")], folder: Folder = HERE
) -> None:
    """Copy the settings, key, encoder, items and ledger into one file, while running or not."""
    from hashfed_client import upkeep

    upkeep.back_up(open_folder(folder), file)
    typer.echo(
        f"Wrote {file}. It holds the owner's private key, so keep it secret. Your data files are not in it."
    )


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="An owner's backup.")], folder: Folder = HERE) -> None:
    """Make an owner's folder from a backup."""
    from hashfed_client import upkeep

    typer.echo(
        f"Restored the owner as it was at {moment(upkeep.restore(file, folder))}. `hashfed owner run` will "
        "replace the broker's copy with these items, so repeat any later additions and removals, and stop "
        "the old owner first."
    )


@app.command()
def flower_keys(folder: Folder = HERE) -> None:
    """Write the owner's key in the form that a stock SuperNode reads."""
    from hashfed_client import upkeep

    private, public = upkeep.write_flower_keys(open_folder(folder))
    typer.echo(f"Give {private} to flower-supernode, and send {public} to the SuperLink's operator.")
