"""The owner's Flower node. All of the owner's calls into Flower's internals are here.

The stock SuperNode runs whatever code the coordinator ships. This loop never asks for any: it calls only the
installed ClientApp.
"""

import threading
import time
from contextlib import suppress
from queue import SimpleQueue

import httpx
from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as objects
from flwr.supercore.inflatable.inflatable_object import (
    UnexpectedObjectContentError,
    get_all_nested_objects,
    get_object_tree,
)
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from google.protobuf.message import DecodeError

from hashfed.runtime.logs import Once
from hashfed.storage import write_atomically
from hashfed.trust import certificates
from hashfed.trust.invites import address
from hashfed.wire.flower import SPACE, STATUS
from hashfed.wire.protocol import HOLD_HEADER
from hashfed_client.flower.app import app, failure
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import Identity, ShutOutError, read_identity, trusting
from hashfed_client.link.gateway import UnreachableError, explained, greet
from hashfed_client.link.proxies import http_client

# Flower counts a node as offline after twice the interval that it announced, so one beat may be lost.
_HEARTBEAT_SECONDS, _BEAT_SECONDS = 20, 17
_RETRY_SECONDS = 1.0
# The gateway holds a poll until there is a message. That of release 0.1.0 answers at once, so it is asked
# briskly during an exchange, and ever less when idle.
_BRISK_SECONDS, _CALM_SECONDS, _IDLE_SECONDS = 0.2, 0.5, 3.0
_PULL_SECONDS = 20.0
_MALFORMED = (UnexpectedObjectContentError, DecodeError, LookupError, TypeError, ValueError)


def run_node(folder: OwnerFolder, stop: threading.Event) -> None:
    """Serve the ClientApp until `stop`, connecting again after any failure but ShutOutError."""
    trouble = Once()
    while not stop.is_set():
        identity = read_identity(folder).unexpired()
        where = address(identity.membership.host, identity.membership.port)
        try:
            greet(folder)
            identity = read_identity(folder)
            with _FleetClient(where, identity) as fleet:
                session = _Session(folder, fleet, identity)
                trouble.clear()
                session.serve(stop, polling=_FleetClient(where, identity))
        except UnreachableError as error:
            trouble.warn(f"{error} Still trying.")
        except httpx.HTTPError as error:
            if isinstance(cause := explained(error, where), ShutOutError):
                raise cause from error
            trouble.warn(f"{cause} Still trying.")
        stop.wait(_RETRY_SECONDS)


class _FleetClient(FleetHttpClient):
    def __init__(self, where: str, identity: Identity) -> None:
        # Flower's own constructor makes an HTTP client that picks its proxy by other rules.
        self._base_url, self._retry_invoker = f"https://{where}", None
        self._interceptors = (NodeAuthHttpInterceptor(identity.key, identity.key.public_key()),)
        self._client = http_client(identity.membership.host, trusting(identity.authority))
        self._client.headers[HOLD_HEADER] = "1"


class _Session:
    def __init__(self, folder: OwnerFolder, fleet: FleetHttpClient, identity: Identity) -> None:
        self._folder = folder
        self._fleet = fleet
        activation = fleet_pb2.ActivateNodeRequest(
            public_key=certificates.public_pem(identity.key), heartbeat_interval=_HEARTBEAT_SECONDS
        )
        id_file = folder.state / "node"
        try:
            node_id = fleet.ActivateNode(activation).node_id
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.PRECONDITION_FAILED or not id_file.exists():
                raise
            # Flower counts a killed node as online until its heartbeat lapses, unless it signs off itself.
            fleet.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=int(id_file.read_text())))
            node_id = fleet.ActivateNode(activation).node_id
        write_atomically(id_file, str(node_id).encode())
        self._node = Node(node_id=node_id)

    def serve(self, stop: threading.Event, polling: FleetHttpClient) -> None:
        """A poll may be held for long, so it has a thread of its own, and this one signs off at once.

        Only that thread may close `polling`. TLS would go on using the number of a socket that was closed
        under it, and write into whichever file got that number next.
        """
        ended, failures = threading.Event(), SimpleQueue[Exception]()
        threading.Thread(target=self._poll, args=(polling, ended, failures), daemon=True).start()
        beat = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=_HEARTBEAT_SECONDS)
        last_beat = time.monotonic()
        try:
            while not stop.wait(_CALM_SECONDS):
                if not failures.empty():
                    raise failures.get()
                if time.monotonic() - last_beat > _BEAT_SECONDS:
                    # The polls meet a lasting failure too, and a passing one must not cut a reply short.
                    with suppress(httpx.HTTPError):
                        self._fleet.SendNodeHeartbeat(beat)
                    last_beat = time.monotonic()
        finally:
            ended.set()
        self._fleet.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))

    def _poll(self, fleet: FleetHttpClient, ended: threading.Event, failures: SimpleQueue[Exception]) -> None:
        heard, pause = time.monotonic(), _CALM_SECONDS
        try:
            while not ended.is_set():
                asked = time.monotonic()
                pulled = fleet.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
                if ended.is_set():
                    break
                for envelope, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
                    # The coordinator asks again for whatever gets lost here.
                    with suppress(objects.ObjectPullError, objects.ObjectPushError, *_MALFORMED):
                        self._handle(fleet, envelope.metadata.run_id, tree)
                    heard = time.monotonic()
                    pause = (
                        _CALM_SECONDS if envelope.metadata.message_type in (SPACE, STATUS) else _BRISK_SECONDS
                    )
                if not pulled.messages_list:
                    ended.wait(asked + min(max(pause, (asked - heard) / 4), _IDLE_SECONDS) - time.monotonic())
        except Exception as error:
            failures.put(error)
        finally:
            fleet.close()

    def _handle(self, fleet: FleetHttpClient, run_id: int, tree: ObjectTree) -> None:
        node = self._node
        message = objects.pull_and_inflate_object_from_tree(
            tree,
            calls.make_pull_object_fn_protobuf(fleet.PullObject, node, run_id),
            calls.make_confirm_message_received_fn_protobuf(fleet.ConfirmMessageReceived, node, run_id),
            return_type=Message,
            max_time=_PULL_SECONDS,
            initial_backoff=_BRISK_SECONDS,
            backoff_cap=_CALM_SECONDS,
        )
        message.metadata.__dict__["_message_id"] = tree.object_id
        settings: UserConfig = {"folder": str(self._folder.path), "supervised": True}
        try:
            reply = app(message, Context(run_id, node.node_id, settings, RecordDict(), {}))
        except ValueError:
            # A type of message that the app has no function for.
            reply = failure(message)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        pushed = fleet.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[get_object_tree(reply)],
            )
        )
        objects.push_objects(
            get_all_nested_objects(reply),
            calls.make_push_object_fn_protobuf(fleet.PushObject, node, run_id, pushed.session_id),
            object_ids_to_push=set(pushed.objects_to_push),
        )
