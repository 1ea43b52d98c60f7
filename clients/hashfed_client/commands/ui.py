"""`hashfed owner ui`."""

from pathlib import Path
from typing import Annotated

import typer

from hashfed.options import HERE, Folder
from hashfed.web.options import OpenBrowser, Port, PublicHost, TokenFile
from hashfed_client.commands.opening import open_folder


def ui(
    port: Port = 0,
    open_browser: OpenBrowser = False,
    token_file: TokenFile = None,
    public_host: PublicHost = None,
    write: Annotated[
        bool, typer.Option("--write", help="Let the token label, add and remove items, and retrain.")
    ] = False,
    read_token_file: Annotated[
        Path | None,
        typer.Option(help="Keep a second token, which only reads, in this file; made if missing."),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Serve the page and HTTP API for searching, labelling and retraining."""
    own = open_folder(folder)
    from hashfed.web.serving import Access, serve
    from hashfed_client.page.app import owner_page

    with owner_page(own) as page:
        serve(page, Access(port, token_file, public_host, write, read_token_file), open_browser=open_browser)
