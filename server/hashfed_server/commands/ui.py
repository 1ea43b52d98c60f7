"""`hashfed coordinator ui`."""

from hashfed.options import HERE, Folder
from hashfed.web.options import OpenBrowser, Port, PublicHost, TokenFile
from hashfed_server.commands.opening import open_folder


def ui(
    port: Port = 0,
    open_browser: OpenBrowser = False,
    token_file: TokenFile = None,
    public_host: PublicHost = None,
    folder: Folder = HERE,
) -> None:
    """Serve a page of the owners, the query load and the audit log."""
    from hashfed.web.serving import Access, serve
    from hashfed_server.page.app import coordinator_page

    page = coordinator_page(open_folder(folder))
    serve(page, Access(port, token_file, public_host), open_browser=open_browser)
