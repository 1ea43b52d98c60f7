"""The protocol's version and its limits."""

import re
from collections.abc import Mapping

from hashfed.errors import HashfedError

VERSION = 1
OLDEST_VERSION = 1
VERSION_HEADER = "hashfed-protocol"
CHOOSY_HEADER = "hashfed-choosy"
"""The caller knows other brokers, and would rather try them than get a stale or partial answer."""
HOLD_HEADER = "hashfed-hold"
"""Lets the gateway hold a poll for Flower's messages until there is one, for HOLD_SECONDS at most."""
HOLD_SECONDS = 20
KEEP_ALIVE_SECONDS = 50
"""How long a client keeps an idle HTTP connection. Servers keep it for longer."""
FIRST_BROKER = ""
"""Stands for the address of the broker that `serve` runs, which owners may know by several names."""

MAX_K = 10_000
MAX_BATCH = 1_000
MAX_HITS = 100_000
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_CHANGES = 5_000
MAX_ID_CHARACTERS = 512
MAX_FIELDS = 16
MAX_FIELD_CHARACTERS = 256
MAX_MODALITIES = 64
MAX_CONTACT_CHARACTERS = 300
MAX_PREVIEW_BYTES = 128 * 2**10
MAX_DEADLINE_SECONDS = 60.0

GRPC_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # hashfed repeats calls itself, and keeps its own statistics.
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
    # Pings find a cut connection, and keep a firewall from forgetting an idle stream.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Either may be the one that limits the wait for a ping's answer, and the second is a minute by default.
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)

_SURROGATE = re.compile("[\ud800-\udfff]")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}")


class VersionError(HashfedError):
    """The two sides speak versions of the protocol that cannot work together."""


def check_version(*, owner: object = VERSION, coordinator: object = VERSION) -> None:
    """Give the version that the other side stated, as it came."""
    if not all(re.fullmatch(r"[0-9]{1,6}", str(version)) for version in (owner, coordinator)):
        raise VersionError(f"The protocol version must be a number. This side speaks {VERSION}.")
    owners, coordinators = int(str(owner)), int(str(coordinator))
    # A coordinator serves every owner from OLDEST_VERSION to its own, and is the one to say so.
    if not OLDEST_VERSION <= owners <= coordinators:
        raise VersionError(
            f"The owner speaks protocol {owners} and the coordinator speaks protocol {coordinators}. "
            f"Upgrade hashfed on the {'owner' if owners < coordinators else 'coordinator'}'s side."
        )


def check_name(name: str, kind: str) -> None:
    if not _NAME.fullmatch(name):
        raise HashfedError(
            f"{name[:80]!r} cannot name {kind}. Use 1 to 63 letters, digits, hyphens or underscores."
        )


def is_unicode(text: str) -> bool:
    """False for text that holds the bytes of another encoding, as a file's name can."""
    return text.isascii() or not _SURROGATE.search(text)


def check_item(item_id: str, fields: Mapping[str, str]) -> None:
    if not 0 < len(item_id) <= MAX_ID_CHARACTERS:
        raise HashfedError(
            f"The id {item_id[:40]!r} has {len(item_id):,} characters. Use 1 to {MAX_ID_CHARACTERS}."
        )
    if not all(map(is_unicode, (item_id, *fields, *fields.values()))):
        raise HashfedError(
            f"The id or a field of item {item_id[:40]!r} is not valid Unicode. Save its file as UTF-8, or "
            "rename it."
        )
    if not fields:
        return
    if len(fields) > MAX_FIELDS:
        raise HashfedError(f"Item {item_id!r} has {len(fields)} fields. List at most {MAX_FIELDS}.")
    for name, value in fields.items():
        if max(len(name), len(value)) > MAX_FIELD_CHARACTERS:
            raise HashfedError(
                f"Field {name[:40]!r} of item {item_id!r} is longer than {MAX_FIELD_CHARACTERS} characters. "
                "Fields are for filtering: shorten it or leave it out."
            )


def check_search(queries: int, k: int) -> None:
    if not 1 <= k <= MAX_K:
        raise HashfedError(f"k is {k:,}. Ask for 1 to {MAX_K:,} hits, and use pages for more.")
    if not 1 <= queries <= MAX_BATCH:
        raise HashfedError(f"The batch has {queries:,} queries. Send 1 to {MAX_BATCH:,} at a time.")
    if queries * k > MAX_HITS:
        raise HashfedError(
            f"{queries:,} queries with k = {k:,} ask for more than {MAX_HITS:,} hits. Send fewer at a time."
        )
