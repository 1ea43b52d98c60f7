"""Which Flower requests the gateway lets through. Flower itself checks neither routes nor senders."""

import base64
import time
from collections.abc import Mapping
from datetime import datetime

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_HEADER, TIMESTAMP_TOLERANCE
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from google.protobuf.message import DecodeError, Message

from hashfed.errors import HashfedError
from hashfed.trust import certificates

POLL_ROUTE = "/v1/fleet/pull-messages"
ROUTES: dict[str, type[Message]] = {
    "/v1/fleet/activate-node": fleet_pb2.ActivateNodeRequest,
    "/v1/fleet/deactivate-node": fleet_pb2.DeactivateNodeRequest,
    "/v1/fleet/send-node-heartbeat": heartbeat_pb2.SendNodeHeartbeatRequest,
    POLL_ROUTE: fleet_pb2.PullMessagesRequest,
    "/v1/fleet/push-messages": fleet_pb2.PushMessagesRequest,
    "/v1/fleet/pull-object": message_pb2.PullObjectRequest,
    "/v1/fleet/push-object": message_pb2.PushObjectRequest,
    "/v1/fleet/confirm-message-received": message_pb2.ConfirmMessageReceivedRequest,
}


class GatewayError(HashfedError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def signer(headers: Mapping[str, str]) -> bytes:
    """The public key that signed a request just now."""
    try:
        public_key = base64.b64decode(headers[FLEET_HTTP_PUBLIC_KEY_HEADER])
        signature, stamp = base64.b64decode(headers[FLEET_HTTP_SIGNATURE_HEADER]), headers[TIMESTAMP_HEADER]
        certificates.public_from_pem(public_key).verify(signature, stamp.encode(), ec.ECDSA(hashes.SHA256()))
        age = time.time() - datetime.fromisoformat(stamp).timestamp()
    except (KeyError, ValueError, InvalidSignature):
        raise GatewayError(401, "The request is not signed by an owner's key. Join with an invite.") from None
    if not -SYSTEM_TIME_TOLERANCE < age < TIMESTAMP_TOLERANCE:
        raise GatewayError(
            401,
            f"The owner's clock is {'behind' if age > 0 else 'ahead of'} the coordinator's. Set both by NTP.",
        )
    return public_key


def check_sender(path: str, body: bytes, public_key: bytes, node_id: int) -> None:
    """Refuse a request that speaks for anyone but the signer, or that instructs instead of replying."""
    try:
        request = ROUTES[path].FromString(body)
    except DecodeError:
        raise GatewayError(400, "The request is not a Flower message.") from None
    match request:
        case fleet_pb2.ActivateNodeRequest():
            is_own = request.public_key == public_key
        case fleet_pb2.DeactivateNodeRequest():
            is_own = request.node_id == node_id
        case _:
            is_own = getattr(request, "node").node_id == node_id  # noqa: B009
    if not is_own:
        raise GatewayError(
            409, "The request names a node that is not the sender's own. Activate the node again."
        )
    if isinstance(request, fleet_pb2.PushMessagesRequest):
        sent = [message.metadata for message in request.messages_list]
        if len(sent) != 1 or not sent[0].reply_to_message_id or sent[0].src_node_id != node_id:
            raise GatewayError(403, "An owner may push only one message at a time: a reply, in its own name.")
