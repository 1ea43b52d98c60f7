"""Command-line options and output that mean the same on both sides."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hashfed.tables import Table, printable

HERE = Path()

Folder = Annotated[
    Path, typer.Option("--dir", "-d", envvar="HASHFED_DIR", help="The folder with the settings and state.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JsonLogs = Annotated[
    bool, typer.Option("--json-logs", envvar="HASHFED_JSON_LOGS", help="Log one JSON object a line.")
]
Limit = Annotated[int, typer.Option(min=1, max=10**9, help="Show at most this many of the latest entries.")]


def report_checkup(table: Table, as_json: bool) -> None:
    lines = (printable(f"{result:<7}{check}: {finding}") for check, result, finding in table.rows)
    typer.echo(json.dumps(table.records(), indent=2) if as_json else "\n".join(lines))
    if any(result != "ok" for _, result, _ in table.rows):
        raise typer.Exit(1)
