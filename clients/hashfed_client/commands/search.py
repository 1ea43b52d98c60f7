"""`hashfed search`."""

import json
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hashfed.errors import HashfedError
from hashfed.filters import parse_filters
from hashfed.options import HERE, AsJson, Folder
from hashfed.tables import Table, printable
from hashfed_client.commands.opening import open_folder
from hashfed_client.folder import OwnerFolder
from hashfed_client.relay.sending import relayed

if TYPE_CHECKING:
    from hashfed_client.asking.inputs import QueryInput
    from hashfed_client.results import Result

_ask = partial(typer.Option, rich_help_panel="What to search by")
_narrow = partial(typer.Option, rich_help_panel="Which items to rank")


@relayed
def search(
    text: Annotated[str | None, _ask(help="Words, for an owner with `detail` or of raw text.")] = None,
    file: Annotated[
        list[str] | None,
        _ask(help="A picture, recording or text, or a source of features; one for each view."),
    ] = None,
    row: Annotated[
        list[int] | None,
        _ask(
            min=0, help="A row, from 0, of --file or else of your queries, items or train; may be repeated."
        ),
    ] = None,
    item: Annotated[str | None, _ask(help="The id of one of your items.")] = None,
    classes: Annotated[list[str] | None, _ask("--class", help="A class name; may be repeated.")] = None,
    vectors: Annotated[str | None, _ask(help="A source of vectors under the detail model.")] = None,
    match: Annotated[
        Literal["class", "content", "both"] | None,
        _ask(help="What hits must be alike in.", show_default="both with `detail`, else class"),
    ] = None,
    hamming: Annotated[
        bool, _ask("--hamming", help="Rank by Hamming distance from the query's class code.")
    ] = False,
    own_modality: Annotated[str | None, _ask("--as", help="Which of your modalities the query is.")] = None,
    owner: Annotated[list[str] | None, _narrow(help="Only this owner; may be repeated.")] = None,
    modality: Annotated[list[str] | None, _narrow(help="Only this modality; may be repeated.")] = None,
    where: Annotated[
        list[str] | None, _narrow(help="FIELD=VALUE, or with !=, <, <=, > or >=; may be repeated.")
    ] = None,
    radius: Annotated[int | None, _narrow(help="The greatest Hamming distance.")] = None,
    max_per_owner: Annotated[int | None, _narrow(help="The most hits from one owner.")] = None,
    min_score: Annotated[float | None, _narrow(help="The lowest score of a hit.")] = None,
    include_own: Annotated[bool, _narrow("--include-own", help="Your own items too.")] = False,
    k: Annotated[int, typer.Option("-k", "--k", help="Hits for each query.")] = 10,
    after: Annotated[str | None, typer.Option(help="The marker that the page before ended with.")] = None,
    deadline: Annotated[float, typer.Option(help="Seconds to wait for owners that hold their codes.")] = 5,
    output: Annotated[
        Literal["table", "json", "csv"], typer.Option("--format", help="How to print the hits.")
    ] = "table",
    previews: Annotated[
        bool, typer.Option("--previews", help="Add the titles, links and text that owners share.")
    ] = False,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Search the federation, as an owner."""
    own = open_folder(folder)
    from hashfed_client.client import Client
    from hashfed_client.link.broker import BrokerLink
    from hashfed_client.results import Scope, unknown_modalities

    if text is None and item is None and not (file or row or classes or vectors):
        raise HashfedError("Say what to search by: --text, --file, --row, --vectors, --item or --class.")
    scope = Scope(
        owners=owner or (),
        modalities=modality or (),
        where=parse_filters(where or ()),
        radius=radius,
        max_per_owner=max_per_owner,
        include_own=include_own,
        deadline=deadline,
        min_score=min_score,
    )
    link = BrokerLink(own)
    with Client(own, link) as client:
        results = client.search(
            _rows(own, row, file, vectors, own_modality) if row else None,
            k,
            text=text,
            file=None if row else file,
            item=item,
            classes=classes,
            modality=own_modality,
            scope=scope,
            after=after,
            vectors=None if row else vectors,
            match=match,
            hamming=hamming,
            previews=previews,
        )
        _print(results, "json" if as_json else output, previews)
        for notice in unknown_modalities(modality, link.members()) if modality else ():
            typer.echo(printable(notice), err=True)
    if where and not any(result.hits for result in results):
        typer.echo(
            "Names and values in --where must match exactly, in letter case too, and each filter needs a "
            "--where of its own. Search without it to see the fields.",
            err=True,
        )


def _rows(
    own: OwnerFolder, numbers: list[int], files: list[str] | None, vectors: str | None, modality: str | None
) -> "QueryInput":
    from hashfed_client.asking.inputs import InputReader
    from hashfed_client.store.collection import Collection
    from hashfed_client.training.models import OwnerModels

    reader = InputReader(own, OwnerModels(own, Collection(own)))
    if vectors is None:
        return reader.rows(numbers, files, modality)
    given = reader.vectors(vectors, modality).take(numbers, vectors)
    return given + reader.rows(numbers, files, modality) if files else given


def _print(results: "list[Result]", output: str, previews: bool) -> None:
    if output == "json":
        typer.echo(json.dumps([asdict(result) for result in results], indent=2, default=bytes.hex))
        return
    from hashfed_client.results import hit_table

    table = hit_table(results, previews)
    columns, rows = table.columns, table.rows
    for query, result in enumerate(results):
        for notice in result.notices:
            typer.echo(printable(f"Query {query}: " * (len(results) > 1) + notice), err=output == "csv")
    if output == "csv":
        typer.echo(table.csv(), nl=False)
    else:
        first = int(len(results) == 1)
        typer.echo(Table("", columns[first:], [row[first:] for row in rows]).text() if rows else "No hits.")
    if missing := results[0].missing:
        typer.echo(
            f"Partial result: {', '.join(f'{name} ({why})' for name, why in missing.items())}.", err=True
        )
    if len(results) == 1 and results[0].next:
        typer.echo(f"For more, add --after {results[0].next}", err=True)
