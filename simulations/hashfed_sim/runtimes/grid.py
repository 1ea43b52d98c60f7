"""Flower's grid without a SuperLink: a message goes straight to the ClientApp."""

import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence

from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from hashfed.errors import HashfedError
from hashfed.trust import certificates
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_sim.runtimes.engine import Engine

_RUN = 1


class NodeContext(Context):
    """`app` is the ClientApp, as `module:name`. `held` is what the node has besides its settings."""

    def __init__(self, app: str, held: object = None, settings: UserConfig | None = None) -> None:
        super().__init__(_RUN, 0, {"app": app} | (settings or {}), RecordDict(), {})
        self.held = held


class _Node:
    def __init__(self, node_id: int, name: str, context: NodeContext) -> None:
        context.node_id = node_id
        self.info, self.name, self.context = NodeInfo(node_id=node_id), name, context
        self.one_at_a_time = threading.Lock()


class NodeGrid(Grid):
    """Nodes by name. Their ids and the order of replies are fixed, so that a run can be repeated."""

    def __init__(self, nodes: Mapping[str, NodeContext], engine: Engine) -> None:
        # Flower stamps these on every message that is not a reply.
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = _RUN, _RUN, SUPERLINK_NODE_ID
        self._run, self._engine = Run.create_empty(_RUN), engine
        self._nodes = {n: _Node(n, *node) for n, node in enumerate(nodes.items(), SUPERLINK_NODE_ID + 1)}
        self._replies: dict[str, Message] = {}

    def recipient(self, message: Message) -> str:
        return self._nodes[message.metadata.dst_node_id].name

    def handle(self, message: Message) -> Message:
        node = self._nodes[message.metadata.dst_node_id]
        with node.one_at_a_time:
            return self._engine.handle(message, node.context)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def get_nodes(self) -> list[NodeInfo]:
        return [node.info for node in self._nodes.values()]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {secrets.token_hex(): reply for reply in self._engine.map(self.handle, messages)}
        self._replies.update(replies)
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids if message_id in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


class DirectGrid(NodeGrid):
    """Owners with folders, who run the ClientApp of a live federation."""

    def __init__(self, owners: Sequence[OwnerFolder], engine: Engine | None = None) -> None:
        app = "hashfed_client.flower.app:app"
        nodes = {
            str(f.path): NodeContext(app, None, {"folder": str(f.path), "supervised": True}) for f in owners
        }
        super().__init__(nodes, engine or Engine())
        for node, folder in zip(self._nodes.values(), owners, strict=True):
            node.name = folder.path.name
            node.info.public_key = certificates.public_pem(read_identity(folder).key)
        self._faults: list[Exception] = []

    def handle(self, message: Message) -> Message:
        try:
            reply = super().handle(message)
        except Exception as error:
            self._faults.append(error)
            raise
        if reply.has_error():
            fault = f"{self.recipient(message)} could not handle a Flower message. The cause is above."
            self._faults.append(HashfedError(fault))
        return reply

    def check(self) -> None:
        """The ServerApp would ask again for ever, but here nobody is going to mend the owner."""
        if self._faults:
            raise self._faults[0]
