"""The commands that draft an owner's settings and check its data, before anything is sent."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hashfed.data.commands import Encoding, Header, Separator, Setting, Sheet, Skip, given_settings
from hashfed.errors import HashfedError
from hashfed.options import HERE, AsJson, Folder
from hashfed.tables import printable, render
from hashfed_client.commands.opening import open_folder
from hashfed_client.folder import CONFIG_FILE

app = typer.Typer()

_TEMPLATE = """\
# Paths are relative to this file. `hashfed inspect FILE` lists the sources in a file.
train:
  features:
    image: features.npy         # modality: a source, or a list of its views
  labels: labels.csv:class
codes: publish                  # or hold
"""
_DETAIL_TEMPLATE = """\
detail: {}
codes: hold                     # a detail code reveals roughly what its item shows or says
# Without `items`, this owner only searches.
# items: {{features: {{image: photos}}}}
"""


@app.command()
def init(
    path: Annotated[
        Path | None, typer.Argument(help="A data file or folder to draft the settings from.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The name on your invite, to guard against a mix-up.")
    ] = None,
    detail: Annotated[
        str | None,
        typer.Option(
            help="The federation's pretrained model. Unlabelled pictures and texts get the default one."
        ),
    ] = None,
    header: Header = None,
    separator: Separator = None,
    skip: Skip = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    setting: Setting = None,
    folder: Folder = HERE,
) -> None:
    """Write an owner.yaml to start from, and show how it reads the data."""
    from hashfed.config.blocks import Source
    from hashfed.config.loading import parse
    from hashfed.data.drafts import draft_owner
    from hashfed.storage import write_atomically
    from hashfed.wire.protocol import check_name

    file = folder / CONFIG_FILE
    if file.exists():
        raise HashfedError(f"{file} exists already, and is left as it is. Edit it, or use another folder.")
    if name is not None:
        check_name(name, "an owner")
    given = given_settings(
        setting, header=header, separator=separator, skip=skip, encoding=encoding, sheet=sheet
    )
    layout = parse(Source, {"file": "."} | given, "The options").model_dump(mode="json", include=set(given))
    folder.mkdir(parents=True, exist_ok=True)
    template = _DETAIL_TEMPLATE.format(json.dumps(detail)) if detail else _TEMPLATE
    named = f'name: "{name}"\n' if name else ""
    try:
        text = draft_owner(path, name, folder, layout, detail) if path else named + template
    except HashfedError as error:
        if "source" in str(error) or "set `" in str(error):
            raise HashfedError(f"{error} This command takes such a setting as --set NAME=VALUE.") from error
        raise
    write_atomically(file, text.encode())
    typer.echo(f"Wrote {file}:\n\n{text}")
    if path:
        typer.echo(_preview(file) + "\n")
    typer.echo("Review it, then run `hashfed owner check` and `hashfed owner join TOKEN`.")


def _preview(file: Path) -> str:
    """How a fresh draft reads, or what its owner has still to settle."""
    from hashfed.config.blocks import Block
    from hashfed.config.loading import parse, read_yaml
    from hashfed.data.blocks import load_block
    from hashfed_client.training.data_report import reading_report

    key = "train" if "train" in (document := read_yaml(file)) else "items"
    block = parse(Block, document[key], str(file))
    try:
        rows = load_block(block, file.parent, None, origin=key, extract=False)
    except HashfedError as error:
        return f"The draft does not read yet. {printable(str(error))}"
    return reading_report(key, rows, None)


@app.command()
def check(
    classes: Annotated[
        str | None, typer.Option(help="Before joining: the federation's classes, to check labels.")
    ] = None,
    as_json: AsJson = False,
    folder: Folder = HERE,
) -> None:
    """Validate the data, and show exactly what would leave. Nothing is sent."""
    owner = open_folder(folder)
    from hashfed.config.space import classes_option
    from hashfed.data.classes import read_classes
    from hashfed_client.training import disclosure

    known = read_classes(classes_option(classes), HERE) if classes else None
    typer.echo(render(disclosure.check(owner, known), as_json))
