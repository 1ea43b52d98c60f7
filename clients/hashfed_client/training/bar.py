"""Training progress for people: a bar on a terminal, and a line for each quarter in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from hashfed.runtime.logs import log, logs_json
from hashfed_client.folder import Progress

_STAGES = {"reading": "Reading data", "training": "Training", "coding": "Coding items", "failed": "Failed"}


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    drawn = console.is_terminal and not logs_json()
    logged = None
    with rich.Progress(console=console, transient=True, disable=not drawn) as bar:
        task = bar.add_task(_STAGES["reading"], total=1)

        def show(progress: Progress) -> None:
            nonlocal logged
            bar.update(task, description=_STAGES[progress.stage], completed=progress.share)
            step = progress.stage, int(4 * progress.share)
            if not drawn and step != logged and progress.stage != "failed":
                log.info("%s: %.0f%%", _STAGES[progress.stage], 100 * progress.share)
            logged = step

        yield show
