"""Command-line options and output that mean the same on both sides."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from hashfed.errors import HashfedError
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
Wait = Annotated[float, typer.Option(min=0, help="Keep trying for this many seconds.")]


def report_ready(check: Callable[[], None], seconds: float) -> None:
    """`check` raises HashfedError for as long as the party is not ready."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            check()
            typer.echo("Ready.")
            return
        except HashfedError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.5)


def report_checkup(table: Table, as_json: bool) -> None:
    lines = (printable(f"{result:<7}{check}: {finding}") for check, result, finding in table.rows)
    typer.echo(json.dumps(table.records(), indent=2) if as_json else "\n".join(lines))
    if any(result != "ok" for _, result, _ in table.rows):
        raise typer.Exit(1)
