"""The ClientApp: receives the code space and reports progress.

Its node's configuration gives `folder`. Under `hashfed owner run` it also sets `supervised`, and training and
publishing happen beside the app. Under a stock SuperNode the app does both itself.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from hashfed.errors import HashfedError
from hashfed.runtime.logs import Once, log
from hashfed.space.codespace import CodeSpace
from hashfed.wire.flower import Letter, Status
from hashfed.wire.protocol import check_version
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.status import training_status
from hashfed_client.training.job import needs_training, train

app = ClientApp()

_trouble = Once()


@cache
def _folder(path: str) -> OwnerFolder:
    return OwnerFolder(Path(path))


def failure(message: Message) -> Message:
    """An exception's text can quote data, so the coordinator gets only this."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "See the owner's log."), reply_to=message)


def _reply(
    message: Message, context: Context, kind: str, handle: Callable[[OwnerFolder, Letter], Letter]
) -> Message:
    try:
        folder, letter = _folder(str(context.node_config["folder"])), Letter.inside(message)
        check_version(coordinator=letter.protocol)
        reply = handle(folder, letter)
        folder.ledger.record(kind, reply.size)
        return Message(reply.content(), reply_to=message)
    except HashfedError as error:
        _trouble.warn(str(error))
    except Exception:
        log.exception("A message from the coordinator could not be handled.")
    return failure(message)


def _status(folder: OwnerFolder, context: Context) -> Status:
    if not context.node_config.get("supervised") and folder.received_space():
        if needs_training(folder):
            train(folder)
        with closing(BrokerLink(folder)) as link:
            link.renew_if_due()
            publish(folder, link)
    return training_status(folder)


@app.train("space")
def _receive_space(message: Message, context: Context) -> Message:
    def handle(folder: OwnerFolder, letter: Letter) -> Letter:
        folder.receive_space(CodeSpace.from_bytes(letter.payload, "The coordinator's message"))
        return Letter.of(_status(folder, context))

    return _reply(message, context, "status", handle)


@app.query("status")
def _report_status(message: Message, context: Context) -> Message:
    return _reply(message, context, "status", lambda folder, _: Letter.of(_status(folder, context)))
