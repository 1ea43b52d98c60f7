"""`hashfed coordinator`. Heavy imports wait until a command runs, to keep help quick."""

import typer

from hashfed_server.commands import authority, broker, classes, cohort, federation, upkeep
from hashfed_server.commands.ui import ui

app = typer.Typer(help="Build the code space, admit owners and run the broker.")
app.add_typer(federation.app)
app.add_typer(upkeep.app)
app.add_typer(broker.app, name="broker")
app.add_typer(classes.app, name="classes")
app.add_typer(cohort.app, name="cohort")
app.add_typer(authority.app, name="authority")
app.command()(ui)
