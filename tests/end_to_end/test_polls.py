"""The gateway holds an owner's poll for Flower's messages, so that an idle federation sends few requests."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import httpx
import pytest
from flwr.proto import fleet_pb2
from flwr.proto.node_pb2 import Node

from federating import CLASSES
from hashfed import CodeSpace
from hashfed.trust import certificates
from hashfed.wire.flower import SPACE
from hashfed.wire.protocol import HOLD_SECONDS
from hashfed_client.flower.node import _FleetClient
from hashfed_client.identity import read_identity
from hashfed_sim.local import LocalFederation


def test_a_poll_is_held_until_a_message_or_a_revocation_ends_it(tmp_path):
    with LocalFederation(tmp_path, CodeSpace.build(CLASSES, 32)) as federation, ThreadPoolExecutor() as pool:
        federation.serve()
        identity = read_identity(federation.admit("quiet", {}))
        fleet = _FleetClient(f"127.0.0.1:{identity.membership.port}", identity)
        key, nodes = certificates.public_pem(identity.key), []

        def activate():
            with suppress(httpx.HTTPStatusError):
                request = fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=60)
                nodes.append(Node(node_id=fleet.ActivateNode(request).node_id))
            return nodes

        def poll():
            return pool.submit(fleet.PullMessages, fleet_pb2.PullMessagesRequest(node=nodes[0]))

        federation.wait(activate, "Flower")
        (message,) = poll().result(HOLD_SECONDS / 2).messages_list
        assert message.metadata.message_type == SPACE
        held = poll()
        assert wait([held], 1).not_done
        federation.coordinator.revoke("quiet")
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            held.result(HOLD_SECONDS / 2)
