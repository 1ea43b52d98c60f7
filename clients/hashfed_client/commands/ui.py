"""`hashfed owner ui`."""

from hashfed.options import HERE, Folder
from hashfed.web.options import OpenBrowser, Port, PublicHost, TokenFile
from hashfed_client.commands.opening import open_folder


def ui(
    port: Port = 0,
    open_browser: OpenBrowser = False,
    token_file: TokenFile = None,
    public_host: PublicHost = None,
    folder: Folder = HERE,
) -> None:
    """Serve a page for searching, with training progress and the ledger."""
    own = open_folder(folder)
    from hashfed.web.serving import Access, serve
    from hashfed_client.page.app import owner_page

    with owner_page(own) as page:
        serve(page, Access(port, token_file, public_host), open_browser=open_browser)
