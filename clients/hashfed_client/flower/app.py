"""The ClientApp: receives the code space, reports progress and takes part in a cohort.

Its node's configuration gives `folder`. Under `hashfed owner run` it also sets `supervised`, and training and
publishing happen beside the app. Under a stock SuperNode the app does both itself.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from hashfed.cohort.messages import Call, Ended
from hashfed.errors import HashfedError
from hashfed.runtime.logs import Once, log
from hashfed.space.codespace import CodeSpace
from hashfed.wire.flower import Envelope, SpaceBody, Status
from hashfed.wire.protocol import check_version
from hashfed_client.cohort.calls import answer, end_attempt
from hashfed_client.cohort.files import CohortFiles
from hashfed_client.cohort.supervision import await_job, run_job_here
from hashfed_client.folder import OwnerFolder
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.status import training_status
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.space import receive_space, received_space
from hashfed_client.training.job import do_what_is_due, is_due

app = ClientApp()

_trouble = Once()


def failure(message: Message) -> Message:
    """An exception's text can quote data, so the coordinator gets only this."""
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "See the owner's log."), reply_to=message)


Handler = Callable[[OwnerFolder, Envelope, bool], tuple[str, Envelope]]
"""From the folder, the message and whether the node is supervised: the ledger's kind, and the reply."""


def _replying(handle: Handler) -> Callable[[Message, Context], Message]:
    def reply_to(message: Message, context: Context) -> Message:
        try:
            folder, envelope = OwnerFolder(Path(str(context.node_config["folder"]))), Envelope.inside(message)
            check_version(coordinator=envelope.protocol)
            kind, reply = handle(folder, envelope, bool(context.node_config.get("supervised")))
            Ledger(folder).record(kind, reply.size)
            return Message(reply.content(), reply_to=message)
        except HashfedError as error:
            _trouble.warn(str(error))
        except Exception:
            log.exception("A message from the coordinator could not be handled.")
        return failure(message)

    return reply_to


def _status(folder: OwnerFolder, is_supervised: bool) -> Status:
    collection = Collection(folder)
    if not is_supervised and received_space(folder):
        if is_due(folder, collection):
            do_what_is_due(folder)
        with closing(BrokerLink(folder)) as link:
            link.renew_if_due()
            publish(folder, collection, link)
    status = training_status(folder, collection)
    return status.model_copy(update={"attempt": CohortFiles(folder.state).unfinished()})


@app.train("space")
@_replying
def _receive_space(folder: OwnerFolder, envelope: Envelope, is_supervised: bool) -> tuple[str, Envelope]:
    space = CodeSpace.from_bytes(envelope.payload, "The coordinator's message")
    receive_space(folder, space, envelope.read(SpaceBody).proof)
    return "status", Envelope.of(_status(folder, is_supervised))


@app.query("status")
@_replying
def _report_status(folder: OwnerFolder, _: Envelope, is_supervised: bool) -> tuple[str, Envelope]:
    return "status", Envelope.of(_status(folder, is_supervised))


@app.train("cohort")
@_replying
def _take_part(folder: OwnerFolder, envelope: Envelope, is_supervised: bool) -> tuple[str, Envelope]:
    work = partial(await_job if is_supervised else run_job_here, folder)
    said, payload = answer(folder, envelope.read(Call), envelope.payload, work)
    if said.state == "done":
        _status(folder, is_supervised)
    kind = {"offered": "cohort offer", "summed": "masked sums"}.get(said.state, "cohort status")
    return kind, Envelope.of(said, payload)


@app.query("ended")
@_replying
def _end_attempt(folder: OwnerFolder, envelope: Envelope, _: bool) -> tuple[str, Envelope]:
    end_attempt(folder, envelope.read(Ended).attempt)
    return "cohort status", Envelope()
