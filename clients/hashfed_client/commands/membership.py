"""The commands that join a federation, run an owner and report on it."""

import json
import sys
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from hashfed.errors import HashfedError
from hashfed.options import HERE, AsJson, EntryLimit, Folder, JsonLogs
from hashfed.tables import Table, moment, printable
from hashfed_client.commands.opening import open_folder
from hashfed_client.folder import STATE_FOLDER

app = typer.Typer()

_ASKING_SECONDS = 3


@app.command()
def join(
    token: Annotated[
        str | None, typer.Argument(help="The coordinator's invite, or - to read it from standard input.")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(help="HOST:PORT, if not the invite's. Alone, it follows a coordinator that has moved."),
    ] = None,
    folder: Folder = HERE,
) -> None:
    """Make a key on this machine, and have the coordinator certify it."""
    from hashfed.trust.invites import Invite
    from hashfed_client.link import gateway

    if token is None:
        if address is None:
            raise HashfedError("Give the token that `hashfed coordinator invite` printed.")
        gateway.greet(open_folder(folder), moved_to=address)
        typer.echo(f"The coordinator is now at {address}.")
        return
    invite = Invite.from_token(sys.stdin.read() if token == "-" else token)
    (folder / STATE_FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
    identity = gateway.join(open_folder(folder), invite, address)
    typer.echo(
        printable(f"Joined {identity.membership.federation} as {identity.name}. Next: `hashfed owner run`.")
    )


@app.command()
def run(
    invite_file: Annotated[
        Path | None, typer.Option(help="A file with an invite to join by, if the owner has not joined yet.")
    ] = None,
    json_logs: JsonLogs = False,
    folder: Folder = HERE,
) -> None:
    """Receive the code space, train once, and stay searchable until stopped."""
    owner = open_folder(folder, json_logs=json_logs)
    from hashfed_client import running

    if invite_file:
        running.join_once(owner, invite_file)
    running.run(owner)


@app.command()
def status(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Show the owner's state, its encoder's report and its items."""
    from hashfed_client.link.broker import BrokerLink
    from hashfed_client.status import owner_status
    from hashfed_client.training.job import changes_since_training

    owner = open_folder(folder)

    def ask_broker() -> None:
        with suppress(HashfedError), closing(BrokerLink(owner)) as link:
            link.members()

    # A revocation shows only when the broker is asked, and a dead network must not hold the rest up.
    (asking := Thread(target=ask_broker, daemon=True)).start()
    asking.join(_ASKING_SECONDS)
    found = replace(owner_status(owner), changed=changes_since_training(owner))
    typer.echo(json.dumps(asdict(found), indent=2) if as_json else found.text())


@app.command()
def leave(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False, folder: Folder = HERE
) -> None:
    """End this owner's membership, and have the broker erase its codes. Nothing here is deleted."""
    from hashfed_client.link.broker import BrokerLink
    from hashfed_client.standing import Standing, write_standing

    owner = open_folder(folder)
    if not yes and sys.stdin.isatty():
        typer.confirm("Leave the federation? Coming back takes a new invite.", abort=True)
    with closing(BrokerLink(owner)) as link:
        link.leave()
    back = "To come back, ask the coordinator for an invite, and run `hashfed owner join`."
    write_standing(owner, Standing(state="left", reason=back))
    typer.echo(f"Left the federation, and the broker has erased this owner's codes. {back}")


@app.command()
def take_over(folder: Folder = HERE) -> None:
    """Make this copy of the owner's folder the one that counts. Any other copy then stops."""
    from hashfed_client.link.publishing import connect_and_deliver
    from hashfed_client.store.collection import Collection

    owner = open_folder(folder)
    (collection := Collection(owner)).set_takes_over(True)
    connect_and_deliver(owner, collection)
    typer.echo("Searches now see this copy's items. Repeat the changes that only another copy had.")


@app.command()
def ledger(
    totals: Annotated[bool, typer.Option("--totals", help="One line for each kind and recipient.")] = False,
    limit: EntryLimit = 200,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """List what has left this machine: when, of what kind, and how many bytes."""
    from hashfed_client.store.ledger import Ledger

    record = Ledger(open_folder(folder))
    entries = record.totals() if totals else record.entries(limit)
    table = Table(
        "", ["time", "kind", "recipient", "messages", "bytes"], [(moment(e.time), *e[1:]) for e in entries]
    )
    typer.echo(json.dumps(table.records(), indent=2) if as_json else table.text())
