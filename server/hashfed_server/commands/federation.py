"""The commands that make a federation, run it and report on it."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from hashfed.errors import HashfedError
from hashfed.options import HERE, AsJson, EntryLimit, Folder, JsonLogs
from hashfed.runtime.logs import start_logging
from hashfed.tables import Table, moment
from hashfed_server.commands.opening import open_folder

app = typer.Typer()

AuditKind = Literal[
    "invite",
    "admission",
    "renewal",
    "revocation",
    "classes",
    "upload",
    "search",
    "preview",
    "refusal",
    "absence",
    "restore",
    "cohort",
    "authority",
    "broker",
]


@app.command()
def init(
    classes: Annotated[
        str, typer.Option(help="A count, names with commas between, or a file with one name a line.")
    ],
    bits: Annotated[int, typer.Option(help="The code length: a multiple of 8 from 8 to 1024.")] = 64,
    name: Annotated[str, typer.Option(help="The federation's name.")] = "hashfed",
    host: Annotated[
        list[str] | None,
        typer.Option(
            help="A name by which owners reach this machine; may be repeated.", show_default="localhost"
        ),
    ] = None,
    port: Annotated[int, typer.Option(help="The gateway's port.")] = 9443,
    broker_port: Annotated[int, typer.Option(help="The broker's port.")] = 9444,
    labels_per_item: Annotated[
        float | None, typer.Option(help="The typical count; above 1 means multi-label.")
    ] = None,
    labels: Annotated[str | None, typer.Option(help="A source of a few labels, for DCHN_m.")] = None,
    m: Annotated[
        int | None, typer.Option("--m", min=1, help="Use only this many of them, drawn at random.")
    ] = None,
    start: Annotated[Literal["separated", "random"], typer.Option(help="Where SHAM starts.")] = "separated",
    coding: Annotated[
        Literal["graded", "refined", "sign"], typer.Option(help="How items are coded.")
    ] = "graded",
    scoring: Annotated[
        Literal["weighted", "hamming"], typer.Option(help="How queries are scored.")
    ] = "weighted",
    seed: int = 0,
    folder: Folder = HERE,
    database: Annotated[
        str | None,
        typer.Option(help="Keep the state in postgresql://USER@HOST/NAME.", show_default="SQLite files"),
    ] = None,
) -> None:
    """Make a federation: its code space and its certificate authority."""
    from hashfed.config.loading import parse
    from hashfed.config.space import SpaceConfig, classes_option
    from hashfed.data.classes import build_space
    from hashfed_server.folder import CoordinatorFolder
    from hashfed_server.moving import chosen_database
    from hashfed_server.settings import Settings

    network = {"name": name, "hosts": host or ["localhost"], "port": port, "broker_port": broker_port}
    settings = parse(Settings, network, "The options")
    sham = {"start": start, "labels": labels, "m": m}
    shape = {
        "bits": bits,
        "seed": seed,
        "labels_per_item": labels_per_item,
        "coding": coding,
        "scoring": scoring,
    }
    options = parse(SpaceConfig, {"classes": classes_option(classes), "sham": sham, **shape}, "The options")
    space = build_space(options, HERE)
    with chosen_database(database, folder) as url:
        made = CoordinatorFolder.create(folder, settings.model_copy(update={"database": url}), space)
    typer.echo(
        f"Made {name} in {made.path}: {len(space.classes)} classes in {space.bits} bits, for items "
        f"with {'several labels' if space.multi_label else 'one label'}.\n"
        "Next: `hashfed coordinator serve`, and `hashfed coordinator invite NAME` for each owner."
    )


@app.command()
def serve(
    own_flower: Annotated[
        bool, typer.Option("--own-flower", help="Start no SuperLink, because you run the apps with your own.")
    ] = False,
    json_logs: JsonLogs = False,
    folder: Folder = HERE,
) -> None:
    """Run the gateway, the broker and Flower until stopped."""
    start_logging(as_json=json_logs)
    from hashfed_server import serving

    serving.serve(open_folder(folder), with_flower=not own_flower)


@app.command()
def invite(
    name: Annotated[str, typer.Argument(help="The owner's name.")],
    hours: Annotated[float, typer.Option(help="How long the invite lasts.")] = 72,
    folder: Folder = HERE,
) -> None:
    """Print a token that lets one owner join, once. It is a secret."""
    if not 0 < hours <= 24 * 365:
        raise HashfedError(f"--hours is {hours:g}. Give more than 0, and at most a year.")
    coordinator = open_folder(folder)
    typer.echo(coordinator.invite(name, hours).token())
    if (known := coordinator.roster.owners().get(name)) and not known.revoked:
        typer.echo(f"{name} is a member already. Whoever uses this invite replaces its key.", err=True)


@app.command()
def status(as_json: AsJson = False, folder: Folder = HERE) -> None:
    """Show each owner's state, items and revision, and how far each broker is behind."""
    from hashfed_server.broker.several.listing import broker_table
    from hashfed_server.status import federation_status

    found = federation_status(coordinator := open_folder(folder))
    typer.echo(json.dumps(asdict(found), indent=2) if as_json else found.table().text())
    if coordinator.database.is_shared and not as_json:
        typer.echo(f"\n{broker_table(found.brokers).text()}")


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The owner's name.")], folder: Folder = HERE) -> None:
    """Cut an owner off at once, and delete its codes."""
    open_folder(folder).revoke(name)
    typer.echo(f"Revoked {name} and deleted its codes.")


@app.command()
def audit(
    owner: Annotated[str | None, typer.Option(help="Only entries by or about this owner.")] = None,
    by: Annotated[str | None, typer.Option(help="Only what this owner did.")] = None,
    of: Annotated[str | None, typer.Option(help="Only what was asked of this owner, or done to it.")] = None,
    kind: Annotated[AuditKind | None, typer.Option(help="Only entries of this kind.")] = None,
    limit: EntryLimit = 200,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """List admissions, revocations, uploads, refusals and who searched whom."""
    entries = open_folder(folder).audit.entries(
        limit, kinds=[kind] if kind else [], owner=owner, by=by, of=of
    )
    table = Table(
        "", ["time", "kind", "actor", "detail", "count"], [(moment(e.time), *e[1:]) for e in entries]
    )
    typer.echo(json.dumps(table.records(), indent=2) if as_json else table.text())
