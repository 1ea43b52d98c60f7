"""Where a ClientApp handles a message: here, or on one of the actors of Flower's simulation engine."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

from flwr.app import Context, Error, Message
from flwr.common.constant import ErrorCode

from hashfed.runtime.logs import log

T = TypeVar("T")
R = TypeVar("R")


def run_client_app(message: Message, context: Context) -> Message:
    """The node names its app, so that one pool of actors serves every kind of node."""
    if (folder := context.node_config.get("folder")) and not Path(str(folder)).is_dir():
        log.error("A node cannot see %s. Set TMPDIR to a folder that all nodes share.", folder)
        return Message(Error(ErrorCode.UNKNOWN), reply_to=message)
    reply: Message = resolve_name(str(context.node_config["app"]))(message, context)
    return reply


class Engine:
    """In this process, one message after another."""

    def handle(self, message: Message, context: Context) -> Message:
        return run_client_app(message, context)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """For work that calls `handle`: as many at once as the engine has room for, but in order."""
        return map(work, items)
