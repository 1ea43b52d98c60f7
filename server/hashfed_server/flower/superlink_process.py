"""Flower's SuperLink and the ServerApp, in one process.

A stock SuperLink starts two more processes, which poll it over HTTPS, and has a Control API through which
anyone on the machine can run code. Here it serves only the Fleet API, and the ServerApp calls it directly.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from flwr.app import Context, Message, RecordDict
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.linkstate import LinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import HttpGrid
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from flwr.superlink.servicer.runtime import runtime_handlers as handlers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from hashfed.runtime.children import run_as_child
from hashfed.runtime.http import http_thread
from hashfed.runtime.logs import log
from hashfed_server.flower.app import app
from hashfed_server.flower.superlink import FlowerState
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.roster import RosterView

_TICK_SECONDS = 0.5
_HEARTBEAT_SECONDS = 10.0
_UPLOAD_SECONDS, _UPLOAD_PAUSE_SECONDS = 1.0, 0.02

_writing = threading.Lock()


def _tell_parent(line: object) -> None:
    with _writing:
        print(line, flush=True)


class _DirectCalls:
    """What `HttpGrid` needs of the SuperLink's Runtime API."""

    def __init__(self, state: LinkState, task: Task) -> None:
        def bound(handler: Callable[..., Any]) -> Callable[[Any], Any]:
            return partial(handler, state=state, task=task)

        self.GetNodes = bound(handlers.get_nodes)
        self.PushMessages = bound(handlers.push_messages)
        self.PullMessages = bound(handlers.pull_messages)
        self.PushObject = bound(handlers.push_object)
        self.ConfirmMessageReceived = bound(handlers.confirm_message_received)
        self._pull_object: Callable[[PullObjectRequest], PullObjectResponse] = bound(handlers.pull_object)

    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:
        """Flower would sleep for a whole second on an object that the owner is just uploading."""
        deadline = time.monotonic() + _UPLOAD_SECONDS
        while True:
            found = self._pull_object(request)
            if found.object_available or not found.object_found or time.monotonic() > deadline:
                return found
            time.sleep(_UPLOAD_PAUSE_SECONDS)


class _LocalGrid(HttpGrid):
    def __init__(self, state: LinkState, task: Task) -> None:
        super().__init__(token="unused")
        self._client: Any = _DirectCalls(state, task)
        self.set_run(state.get_run_info(run_ids=[task.run_id])[0])

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = super().push_messages(messages := list(messages))
        for message in messages:
            _tell_parent(message.metadata.dst_node_id)
        return ids


def _fleet_api(states: LinkStateFactory) -> FastAPI:
    middleware = [
        Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
        Middleware(ProtobufTranslationMiddleware),
        Middleware(NodeAuthMiddleware),
    ]
    api = FastAPI(openapi_url=None, middleware=middleware)
    api.state.linkstate_factory, api.state.enable_supernode_auth = states, True
    api.include_router(router)
    return api


def _start_run(state: LinkState, folder: CoordinatorFolder) -> tuple[Task, threading.Thread]:
    run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
    (task,) = state.get_tasks(run_ids=[run])
    state.claim_task(task.task_id)
    state.activate_task(task.task_id)
    # Flower stamps these on every message that is not a reply.
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = task.task_id, run, SUPERLINK_NODE_ID
    context = Context(run, SUPERLINK_NODE_ID, {}, RecordDict(), {"folder": str(folder.path)})
    thread = threading.Thread(target=app, args=(_LocalGrid(state, task), context), daemon=True)
    thread.start()
    return task, thread


def _registered(state: LinkState, nodes: dict[int, bytes], keys: set[bytes]) -> dict[int, bytes]:
    """The nodes, after registering exactly these keys."""
    kept = {node: key for node, key in nodes.items() if key in keys}
    for node in nodes.keys() - kept.keys():
        state.delete_node(NOOP_FLWR_AID, node)
    new = keys - set(kept.values())
    return kept | {state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0): key for key in new}


def _serve(folder: CoordinatorFolder) -> None:
    """Returns if any part fails, and the parent then starts another process."""
    states = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
    state, roster = states.state(), RosterView(folder.roster)
    listener = socket.create_server(("127.0.0.1", 0))
    url, nodes, next_beat = f"http://127.0.0.1:{listener.getsockname()[1]}", dict[int, bytes](), 0.0
    task, server_app = _start_run(state, folder)
    with http_thread(_fleet_api(states), listener) as server:
        while server.is_alive() and server_app.is_alive():
            if roster.refresh() or time.monotonic() > next_beat:
                if not state.acknowledge_task_heartbeat(task.task_id):
                    return
                nodes = _registered(state, nodes, {owner.public_key for owner in roster.members.values()})
                _tell_parent(FlowerState(url=url, nodes=nodes).model_dump_json())
                next_beat = time.monotonic() + _HEARTBEAT_SECONDS
            time.sleep(_TICK_SECONDS)


def _main() -> None:
    try:
        _serve(CoordinatorFolder(Path(sys.argv[1])))
    except Exception:
        log.exception("Flower failed.")
    # An orderly exit would wait for the threads of a cohort's round, which wait for the owners.
    os._exit(1)


if __name__ == "__main__":
    run_as_child(_main)
