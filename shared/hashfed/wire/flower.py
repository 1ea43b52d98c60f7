"""hashfed's Flower messages: a JSON body and an optional binary payload, in one record."""

import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pydantic import BaseModel, Field

from hashfed.wire.protocol import VERSION

if TYPE_CHECKING:
    # Flower takes half a second to import, and most processes need only the bodies.
    from flwr.app import Message, RecordDict

SPACE = "train.space"
"""Carries a `SpaceBody`, and the code space as its payload. The reply is a `Status`."""
STATUS = "query.status"

_RECORD = "hashfed"


class Body(BaseModel, frozen=True):
    """Unknown keys are ignored, so that a later release can add some."""


class Status(Body, frozen=True):
    """All that an owner tells the coordinator about its training. It has no free text, on purpose."""

    state: Literal["waiting", "training", "ready", "failed"] = "waiting"
    progress: Annotated[float, Field(ge=0, le=1)] = 0.0
    space: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")] = ""
    """The fingerprint of the latest revision that the owner has received."""
    rows: Annotated[int, Field(ge=0)] = 0
    score: Annotated[float, Field(allow_inf_nan=False)] | None = None
    attempt: Annotated[str, Field(pattern="^([0-9a-f]{32})?$")] = ""
    """The cohort attempt that the owner is still working on, if any."""


class SpaceBody(Body, frozen=True):
    proof: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")] = ""
    """Shows a restored coordinator that the revision is its own."""


B = TypeVar("B", bound=Body)


@dataclass(frozen=True)
class Envelope:
    body: str = "{}"
    payload: bytes = b""
    protocol: int = VERSION

    @classmethod
    def of(cls, body: Body, payload: bytes = b"") -> "Envelope":
        return cls(body.model_dump_json(), payload)

    @classmethod
    def inside(cls, message: "Message") -> "Envelope":
        """Raises ValueError where the message holds no envelope."""
        record = message.content.config_records.get(_RECORD) or dict[str, object]()
        match record.get("body"), record.get("payload"), record.get("protocol"):
            case str(body), bytes(payload), int(protocol):
                return cls(body, payload, protocol)
        raise ValueError("not a hashfed message")

    def read(self, kind: type[B]) -> B:
        """Raises ValueError where the body is not of that kind."""
        return kind.model_validate_json(self.body)

    def content(self) -> "RecordDict":
        from flwr.app import ConfigRecord, RecordDict

        record = ConfigRecord({"body": self.body, "payload": self.payload, "protocol": self.protocol})
        # Flower files objects by their hash, and an owner that could foresee one could block it for all.
        record["nonce"] = secrets.token_bytes(16)
        return RecordDict({_RECORD: record})

    @property
    def size(self) -> int:
        return len(self.body) + len(self.payload)
