"""`hashfed owner label`. These commands work beside `owner run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hashfed.errors import HashfedError
from hashfed.options import HERE, Folder
from hashfed.tables import printable
from hashfed_client.commands.collection import CsvFile, Modality
from hashfed_client.commands.opening import open_client

if TYPE_CHECKING:
    from hashfed_client.results import ItemLabel

app = typer.Typer(help="Give items their classes. Their codes change at once.", no_args_is_help=True)


@app.command("set")
def set_label(
    item: Annotated[str, typer.Argument(help="The item's id.")],
    classes: Annotated[
        list[str], typer.Argument(help="Its class or classes. Quote a name that has a space.")
    ],
    modality: Modality = None,
    folder: Folder = HERE,
) -> None:
    """Set or correct one item's label."""
    if not all(name.strip() for name in classes):
        raise HashfedError("The class is blank. Name one, or use `hashfed owner label clear`.")
    with open_client(folder) as client:
        _report(client.label([item], [classes], modality=modality))


@app.command()
def clear(
    ids: Annotated[list[str], typer.Argument(help="The items' ids.")],
    modality: Modality = None,
    folder: Folder = HERE,
) -> None:
    """Leave items unlabelled, so that the encoder or the detail model codes them."""
    with open_client(folder) as client:
        _report(client.label(ids, None, modality=modality))


@app.command("import")
def import_labels(
    file: Annotated[
        Path, typer.Argument(help="A table with the columns id and label, and perhaps modality.")
    ],
    folder: Folder = HERE,
) -> None:
    """Set the labels in a table, such as one from `export` or `predict`. Blank labels change nothing."""
    with open_client(folder) as client:
        _report(client.import_labels(file))


@app.command()
def export(out: CsvFile = None, folder: Folder = HERE) -> None:
    """Write every item's label as CSV, with where it came from."""
    from hashfed_client.labelling.files import label_table

    with open_client(folder) as client:
        if out is None:
            typer.echo(label_table(client.labels()).csv(), nl=False)
        else:
            client.export_labels(out)
            typer.echo(printable(f"Wrote {out}."))


def _report(changed: Sequence["ItemLabel"]) -> None:
    typer.echo(
        f"Changed the labels and codes of {len(changed):,} items. `hashfed owner retrain` learns from them."
        if changed
        else "Nothing changed, since no label differs from what its item has."
    )
    differing = [one for one in changed if one.file_classes]
    for one in differing[:10]:
        label = ";".join(one.classes) or "no label"
        typer.echo(
            printable(
                f"{one.id}: the file says {';'.join(one.file_classes)}; {label} holds until that changes."
            )
        )
    if differing[10:]:
        typer.echo(
            f"{len(differing) - 10:,} more differ from the files. `hashfed owner label export` lists them."
        )
