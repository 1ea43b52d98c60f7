"""The `hashfed` command. Each part of the product adds its own commands through an entry point."""

import os
import signal
import sys
from importlib.metadata import entry_points, version
from typing import Annotated, NoReturn

import typer

from hashfed.errors import HashfedError
from hashfed.runtime.logs import logs_json, start_logging
from hashfed.tables import printable


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"hashfed {version('hashfed')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Search across images, text, audio and other media held by different organisations."""


def build(wanted: str | None = None) -> typer.Typer:
    """The command tree. Where `wanted` names a command, no other part is imported."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, callback=_root)
    entries = entry_points(group="hashfed.commands")
    for entry in [entry for entry in entries if entry.name == wanted] or entries:
        command = entry.load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=entry.name, no_args_is_help=True)
        else:
            app.command(entry.name)(command)
    return app


def _fail(text: str) -> NoReturn:
    if logs_json():
        start_logging().error("%s", text)
        sys.exit(1)
    sys.exit("Error: " + "\n".join(map(printable, text.split("\n"))))


def main() -> None:
    # SIGTERM unwinds like Ctrl-C, so that every command cleans up after itself in the same way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        build(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="hashfed")
    except HashfedError as error:
        _fail(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}. Check the path, its permissions and free space.")
