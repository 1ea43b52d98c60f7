"""`hashfed coordinator broker`."""

from typing import Annotated

import typer

from hashfed.options import HERE, Folder, JsonLogs
from hashfed.runtime.logs import start_logging
from hashfed_server.commands.opening import open_folder

app = typer.Typer()

BrokerAddress = Annotated[str, typer.Argument(help="HOST:PORT, as `hashfed coordinator status` shows it.")]


@app.callback(invoke_without_command=True)
def broker(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The port to listen on.")] = None,
    host: Annotated[
        str | None,
        typer.Option(help="The name by which owners reach this machine.", show_default="the coordinator's"),
    ] = None,
    json_logs: JsonLogs = False,
    folder: Folder = HERE,
) -> None:
    """Run one more broker until stopped. The state must be in PostgreSQL."""
    if context.invoked_subcommand:
        return
    if port is None:
        context.fail("Missing option '--port'.")
    start_logging(as_json=json_logs)
    from hashfed_server.broker.several.added import serve_added
    from hashfed_server.folder import SETTINGS_FILE, STATE_FOLDER

    if (folder / SETTINGS_FILE).exists():
        (folder / STATE_FOLDER).mkdir(mode=0o700, exist_ok=True)
    serve_added(open_folder(folder), host, port)


@app.command()
def certify(
    address: BrokerAddress,
    fingerprint: Annotated[str, typer.Argument(help="That of its key, which the broker prints.")],
    folder: Folder = HERE,
) -> None:
    """Give a broker on another machine its certificate."""
    from hashfed_server.authority import brokers

    brokers.certify(open_folder(folder), address, fingerprint)
    typer.echo(f"Certified {address}. It takes up the certificate by itself.")


@app.command()
def remove(address: BrokerAddress, folder: Folder = HERE) -> None:
    """Take a broker off the list that owners get. If it runs, it stops."""
    open_folder(folder).brokers.remove(address)
    typer.echo(f"Removed {address}.")
