"""Logs on standard error, as text or as one JSON object a line."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from typing import ClassVar
from weakref import WeakSet

from hashfed.tables import printable

_FORMAT_VARIABLE = "HASHFED_LOG_FORMAT"

log = logging.getLogger("hashfed")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        when = datetime.fromtimestamp(record.created, UTC)
        if logs_json():
            entry = {
                "time": when.isoformat(),
                "level": record.levelname.lower(),
                "message": self.format(record),
            }
            line = json.dumps(entry)
        else:
            level = "" if record.levelno <= logging.INFO else f"{record.levelname.capitalize()}: "
            text = "\n".join(map(printable, self.format(record).split("\n")))
            line = f"{when.astimezone():%H:%M:%S} {level}{text}"
        try:
            # Looked up each time, since a progress bar replaces the stream to keep itself at the bottom.
            sys.stderr.write(line + "\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


def logs_json() -> bool:
    return os.environ.get(_FORMAT_VARIABLE) == "json"


def set_logs_json(as_json: bool) -> None:
    os.environ[_FORMAT_VARIABLE] = "json" if as_json else "text"


def start_logging(*, as_json: bool = False) -> logging.Logger:
    """The choice goes into the environment, where child processes find it."""
    if as_json:
        set_logs_json(True)
    log.handlers = [_Handler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    return log


class Once:
    """Logs a lasting trouble when it starts or changes, and not at every retry."""

    _all: ClassVar["WeakSet[Once]"] = WeakSet()

    def __init__(self) -> None:
        self._last = ""
        self._all.add(self)

    def warn(self, text: str) -> None:
        # One outage troubles several threads alike.
        is_new = all(text != other._last for other in list(self._all))
        self._last = text
        if is_new:
            log.warning("%s", text)

    def clear(self) -> None:
        self._last = ""
