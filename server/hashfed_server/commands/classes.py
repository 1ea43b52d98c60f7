"""`hashfed coordinator classes`."""

import typer

from hashfed.options import HERE, Folder
from hashfed_server.commands.opening import open_folder

app = typer.Typer(help="List, add or rename classes. Nobody has to retrain.", no_args_is_help=True)


@app.command("list")
def list_classes(folder: Folder = HERE) -> None:
    """Print the classes, one a line."""
    typer.echo("\n".join(open_folder(folder).roster.space().classes))


@app.command("add")
def add_classes(names: list[str], folder: Folder = HERE) -> None:
    """Add classes. An owner learns them when it next retrains."""
    space = open_folder(folder).roster.revise(lambda old: old.add_classes(names), f"added {', '.join(names)}")
    typer.echo(f"Revision {space.revision} has {len(space.classes)} classes.")


@app.command("rename")
def rename_class(old: str, new: str, folder: Folder = HERE) -> None:
    """Rename a class. Owners' label files may keep the old name."""
    space = open_folder(folder).roster.revise(
        lambda known: known.rename_class(old, new), f"renamed {old} to {new}"
    )
    typer.echo(f"Revision {space.revision} calls it {new}.")
