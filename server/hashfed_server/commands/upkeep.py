"""The commands that keep a coordinator in good order."""

from pathlib import Path
from typing import Annotated

import typer

from hashfed.options import HERE, AsJson, Folder, Wait, report_checkup, report_ready
from hashfed.tables import moment
from hashfed_server.commands.opening import open_folder

app = typer.Typer()


@app.command()
def doctor(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Check the network, clock, certificates, device and disk, and say how to fix each."""
    from hashfed_server import upkeep

    report_checkup(upkeep.checkup(open_folder(folder)), as_json)


@app.command()
def ready(wait: Wait = 0, folder: Folder = HERE) -> None:
    """Exit with 0 if every part is serving. For health checks and scripts."""
    from hashfed_server import upkeep

    coordinator = open_folder(folder)
    report_ready(lambda: upkeep.check_ready(coordinator), wait)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The ZIP file to write.")], folder: Folder = HERE
) -> None:
    """Copy the settings and state into one file, while serving or not."""
    from hashfed_server import upkeep

    upkeep.LAYOUT.back_up(open_folder(folder).path, file)
    typer.echo(f"Wrote {file}. It holds the authority's private key, so keep it secret.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A coordinator's backup.")], folder: Folder = HERE
) -> None:
    """Make a coordinator's folder from a backup."""
    from hashfed_server import upkeep

    taken = moment(upkeep.restore(file, folder))
    typer.echo(
        f"Restored the coordinator as it was at {taken}. Open invites are void. Owners send their later "
        "changes by themselves.\n"
        "Warning: before you serve, repeat every revocation since then, or those keys work again. Repeat "
        "later changes to the classes in the same order, and invite again whoever has joined or changed "
        "keys since."
    )


@app.command()
def flower_app(
    out: Annotated[Path, typer.Argument(help="The folder to write.")], folder: Folder = HERE
) -> None:
    """Write a Flower app for `flwr run`, for a SuperLink of your own."""
    from hashfed.errors import HashfedError
    from hashfed.storage import write_atomically
    from hashfed_server.flower.superlink import app_project

    file = out / "pyproject.toml"
    if file.exists():
        raise HashfedError(f"{file} exists already, and is left as it is. Give a new folder.")
    project = app_project(open_folder(folder).path)
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(file, project.encode())
    typer.echo(f"Wrote {file}. Start `hashfed coordinator serve --own-flower`, then `flwr run {out}`.")
