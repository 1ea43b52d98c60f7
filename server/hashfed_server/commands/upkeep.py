"""The commands that keep a coordinator in good order."""

from pathlib import Path
from typing import Annotated

import typer

from hashfed.options import HERE, Folder
from hashfed.runtime.commands import upkeep_commands
from hashfed_server.commands.opening import open_folder

app = upkeep_commands("hashfed_server.upkeep", "every part is serving")


# It takes the place of the one that both sides have.
@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="The backup.")],
    database: Annotated[
        str | None,
        typer.Option(
            help="An empty PostgreSQL database's URL, or `sqlite`.", show_default="as in the backup"
        ),
    ] = None,
    keys_only: Annotated[
        bool, typer.Option("--keys-only", help="Only the settings and keys, since PostgreSQL has the rest.")
    ] = False,
    folder: Folder = HERE,
) -> None:
    """Make the folder again from a backup."""
    from hashfed_server import upkeep

    typer.echo(upkeep.restore(file, folder, database, keys_only=keys_only))


@app.command()
def move_database(
    url: Annotated[str, typer.Argument(help="An empty database, as postgresql://USER@HOST/NAME.")],
    folder: Folder = HERE,
) -> None:
    """Move the state from SQLite to PostgreSQL, while the coordinator is stopped."""
    from hashfed_server.moving import move_to_postgres

    typer.echo(move_to_postgres(open_folder(folder), url))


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
