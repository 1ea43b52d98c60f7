"""A ClientApp for what an owner does only in a simulation. Its node holds the work, as a function."""

from collections.abc import Callable, Iterator, Mapping
from typing import cast

from flwr.app import Context, Error, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from hashfed.errors import HashfedError
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.grid import NodeContext, NodeGrid

Work = Callable[[Message], RecordDict]
"""From a message to the content of its reply."""

app = ClientApp()


@app.train()
@app.evaluate()
def _do_work(message: Message, context: Context) -> Message:
    try:
        return Message(cast(Work, cast(NodeContext, context).held)(message), reply_to=message)
    except HashfedError as error:
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error)), reply_to=message)


class WorkGrid(NodeGrid):
    """A strategy would go on without an owner that fails, and so would hide the failure."""

    def __init__(self, work: Mapping[str, Work], engine: Engine) -> None:
        super().__init__({name: NodeContext(f"{__name__}:app", own) for name, own in work.items()}, engine)
        self.sent = dict.fromkeys(work, 0)
        """The bytes of the arrays in each owner's replies."""

    def handle(self, message: Message) -> Message:
        reply, name = super().handle(message), self.recipient(message)
        if reply.has_error():
            raise HashfedError(f"{name} could not train. {reply.error.reason}")
        self.sent[name] += sum(arrays.count_bytes() for arrays in reply.content.array_records.values())
        return reply


def call_each(work: Mapping[str, Work], engine: Engine) -> Iterator[tuple[str, RecordDict]]:
    """Have every owner do its work once."""
    grid = WorkGrid(work, engine)
    messages = [Message(RecordDict(), node, MessageType.TRAIN) for node in grid.get_node_ids()]
    return zip(work, (reply.content for reply in engine.map(grid.handle, messages)), strict=True)
