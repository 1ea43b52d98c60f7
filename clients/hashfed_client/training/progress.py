"""A training job's progress: in a file for other processes, and as a bar or log lines for people."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel, Field
from rich import progress as rich
from rich.console import Console

from hashfed.runtime.logs import log, logs_json
from hashfed.storage import write_atomically
from hashfed_client.folder import OwnerFolder

STAGES = {
    "reading": "Reading data",
    "embedding": "Running the detail model",
    "training": "Training",
    "coding": "Coding items",
    "failed": "Failed",
}


class Progress(BaseModel, frozen=True, populate_by_name=True):
    """Where a training job stands. It lasts only until the job ends well."""

    stage: Literal["reading", "embedding", "training", "coding", "failed"]
    fraction: float = Field(default=0.0, validation_alias="share", serialization_alias="share")
    error: str = ""
    """For the owner's eyes only: it may quote data."""


Watcher = Callable[[Progress], None]


def unwatched(_: Progress) -> None:
    """The watcher of a job that nobody follows."""


def read_progress(folder: OwnerFolder) -> Progress | None:
    try:
        return Progress.model_validate_json(folder.progress_file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_progress(folder: OwnerFolder, progress: Progress | None) -> None:
    if progress is None:
        folder.progress_file.unlink(missing_ok=True)
    else:
        write_atomically(folder.progress_file, progress.model_dump_json(by_alias=True).encode())


@contextmanager
def progress_bar() -> Iterator[Watcher]:
    console = Console(stderr=True)
    drawn = console.is_terminal and not logs_json()
    logged = None
    with rich.Progress(console=console, transient=True, disable=not drawn) as bar:
        task = bar.add_task(STAGES["reading"], total=1)

        def show(progress: Progress) -> None:
            nonlocal logged
            bar.update(task, description=STAGES[progress.stage], completed=progress.fraction)
            step = progress.stage, int(4 * progress.fraction)
            if not drawn and step != logged and progress.stage != "failed":
                log.info("%s: %.0f%%", STAGES[progress.stage], 100 * progress.fraction)
            logged = step

        yield show
