"""The `hashfed inspect` command."""

from typing import Annotated

import typer

from hashfed.tables import render


def inspect(
    file: Annotated[str, typer.Argument(help="A file of features or labels, or a folder of raw media.")],
    header: Annotated[
        bool | None, typer.Option(help="Whether a table's first row names its columns.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(help="A table's separator: , ; | tab, space or none.")
    ] = None,
    skip: Annotated[int | None, typer.Option(help="How many lines lie above a table.")] = None,
    encoding: Annotated[str | None, typer.Option(help="A table's encoding, if it is not UTF-8.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List what a data file holds, with each part's shape and the source that reads it."""
    from hashfed.config.blocks import Source
    from hashfed.config.loading import parse
    from hashfed.data.inventory import describe

    settings = {"file": file, "header": header, "separator": separator, "skip": skip, "encoding": encoding}
    typer.echo(render([describe(parse(Source, settings, "inspect"))], as_json))
