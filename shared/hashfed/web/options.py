"""The options of both `ui` commands."""

from pathlib import Path
from typing import Annotated

import typer

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes any free one.")]
OpenBrowser = Annotated[bool, typer.Option("--open", help="Open the page in your browser.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(help="Keep the token in this file, made if missing.", show_default="a new token each time"),
]
PublicHost = Annotated[
    str | None, typer.Option(help="The name under which a reverse proxy serves the page, as NAME[:PORT].")
]
