"""The commands that change an owner's items. They work beside `owner run`."""

from pathlib import Path
from typing import Annotated

import typer

from hashfed.errors import HashfedError
from hashfed.options import HERE, Folder
from hashfed.tables import printable
from hashfed_client.commands.opening import open_client, open_folder

app = typer.Typer()

Modality = Annotated[str | None, typer.Option(help="Only in this modality.")]
CsvFile = Annotated[
    Path | None, typer.Option(dir_okay=False, help="The CSV file to write.", show_default="standard output")
]


@app.command()
def add(
    sources: Annotated[
        list[str],
        typer.Argument(
            help="Media files, a folder, a source for each view, or a YAML file with an `items` block."
        ),
    ],
    ids: Annotated[
        str | None, typer.Option(help="The source of their ids. Media files go by their names.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(help="The source of labels to code them from, where known.")
    ] = None,
    field: Annotated[
        list[str] | None, typer.Option(help="NAME=SOURCE, a field to filter by; may be repeated.")
    ] = None,
    vectors: Annotated[
        str | None,
        typer.Option(help="The source of their vectors under the detail model, if computed already."),
    ] = None,
    rows: Annotated[str | None, typer.Option(help="Which rows, such as 0:100 or 'split == new'.")] = None,
    modality: Annotated[str | None, typer.Option(help="Their modality, if the owner has several.")] = None,
    folder: Folder = HERE,
) -> None:
    """Add items, or replace those with the same ids."""
    owner = open_folder(folder)
    from hashfed.config.blocks import Block
    from hashfed.config.loading import parse, read_yaml
    from hashfed_client.asking.inputs import InputReader
    from hashfed_client.link.publishing import connect_and_deliver
    from hashfed_client.store.collection import Collection
    from hashfed_client.training.additions import add_rows, rows_to_add
    from hashfed_client.training.models import OwnerModels

    collection = Collection(owner)
    models = OwnerModels(owner, collection)
    options = {"ids": ids, "labels": labels, "rows": rows, "fields": _fields(field or [])}
    given = {key: value for key, value in options.items() if value}
    given |= {"index_by": "labels"} if labels else {}
    files = list(map(Path, sources))
    if (first := files[0]).suffix.lower() in (".yaml", ".yml"):
        if given or modality or vectors or sources[1:]:
            raise HashfedError(f"{first} describes the items, so give no other source or option with it.")
        document = read_yaml(first)
        block = parse(Block, document.get("items", document), str(first))
        new = rows_to_add(owner, models, block, first.parent, str(first))
    else:
        reader = InputReader(owner, models)
        name = reader.modality_of_source(sources[0], modality)
        given |= {"vectors": {name: vectors}} if vectors else {}
        if not given and reader.are_whole_items(sources, name):
            new = reader.items([file.name for file in files], None, None, [*files], modality)
        else:
            block = parse(Block, {"features": {name: sources}, **given}, "The items to add")
            new = rows_to_add(owner, models, block, HERE, "The items to add")
    add_rows(owner, models, collection, new)
    connect_and_deliver(owner, collection)
    total = sum(tally.items for tally in collection.tallies())
    typer.echo(f"Added {len(new):,} items, replacing any with the same ids. The owner has {total:,} in all.")


def _fields(options: list[str]) -> dict[str, str]:
    split = [text.partition("=") for text in options]
    for name, equals, _ in split:
        if not (name and equals):
            raise HashfedError(f"--field {name!r} needs the form NAME=VALUE.")
    return {name: source for name, _, source in split}


@app.command()
def remove(
    ids: Annotated[
        list[str] | None, typer.Argument(help="The ids of the items; after -- if one starts with a hyphen.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Withdraw every item.")] = False,
    modality: Modality = None,
    folder: Folder = HERE,
) -> None:
    """Remove items, here and at the broker."""
    if everything == bool(ids) or (everything and modality):
        raise HashfedError("Give the ids to remove, or --all alone.")
    with open_client(folder) as client:
        if ids is None:
            client.withdraw()
            typer.echo("Withdrew every item.")
            return
        removed = client.remove(ids, modality)
    typer.echo(f"Removed {len(removed):,} items.")
    if unknown := [item_id for item_id in ids if item_id not in removed]:
        where = f" in the modality {modality!r}" if modality else ""
        raise HashfedError(
            f"This owner has no item {', '.join(map(repr, unknown[:10]))}{where}. Check the spelling."
        )


@app.command()
def retrain(
    restore: Annotated[
        bool, typer.Option("--restore", help="Bring back removed and withdrawn items of owner.yaml.")
    ] = False,
    alone: Annotated[
        bool, typer.Option("--alone", help="Give up a cohort's encoder, and train on these rows alone.")
    ] = False,
    folder: Folder = HERE,
) -> None:
    """Train on the present data and classes, code every item again, and swap at one stroke."""
    owner = open_folder(folder)
    from hashfed.learning.report import TrainingReport
    from hashfed_client.link.publishing import connect_and_deliver
    from hashfed_client.store.collection import Collection
    from hashfed_client.training.job import train
    from hashfed_client.training.progress import progress_bar

    collection = Collection(owner)
    old = collection.trained()
    with progress_bar() as show:
        train(owner, show, restore=restore, alone=alone)
    if trained := collection.trained():
        report = TrainingReport.from_dict(trained.report)
        typer.echo("\n".join(report.lines()))
        if report.score is None and trained.file:
            typer.echo("There are too few labelled rows for a validation score.")
        elif report.score is not None and old:
            score = TrainingReport.from_dict(old.report).score
            before = "none" if score is None else f"{score:.3f}"
            typer.echo(f"Validation score: {before} before, {report.score:.3f} now.")
    connect_and_deliver(owner, collection)
    typer.echo(f"Searches now see {sum(tally.items for tally in collection.tallies()):,} newly coded items.")


@app.command()
def predict(
    out: CsvFile = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to give for each item.")] = 3,
    suggest: Annotated[
        int,
        typer.Option(
            min=0, max=1000, help="How many varied items of each modality to suggest for labelling."
        ),
    ] = 20,
    folder: Folder = HERE,
) -> None:
    """Write each item's likeliest classes and its label as CSV, least sure first, to guide labelling."""
    owner = open_folder(folder)
    from hashfed.storage import write_atomically
    from hashfed_client.labelling.predictions import predictions

    table = predictions(owner, top, suggest)
    for column, words in (
        ("looks_like", "labels look wrong"),
        ("file_label", "labels differ from the files'"),
        ("label_next", "items are worth labelling next"),
    ):
        if ids := [str(row["id"]) for row in table.records() if row[column]]:
            more = ", ..." * (len(ids) > 20)
            typer.echo(
                printable(f"{len(ids):,} {words} (column {column}): {', '.join(ids[:20])}{more}"), err=True
            )
    if out is None:
        typer.echo(table.csv(), nl=False)
    else:
        write_atomically(out, table.csv().encode())
        typer.echo(printable(f"Wrote {len(table.rows):,} items to {out}."))
