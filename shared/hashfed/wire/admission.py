"""What an owner and the gateway say to each other before the owner has a certificate."""

from typing import Annotated

from pydantic import BaseModel, Field

HELLO_PATH = "/v1/hello"
JOIN_PATH = "/v1/join"


class Hello(BaseModel, frozen=True):
    """Public facts about a coordinator."""

    protocol: int
    authority: str
    broker_port: Annotated[int, Field(ge=1, le=65535)]
    time: float
    next_authority: str = ""
    """The certificate of the authority that is to replace `authority`, if any."""
    brokers: list[str] = []
    """The addresses of the added brokers."""


class Application(BaseModel, frozen=True):
    secret: str
    request: str
    """A certificate signing request, which proves that the sender has the key. Its subject is ignored."""


class Admission(BaseModel, frozen=True):
    federation: str
    certificate: str
    classes: list[str]
    numbered: bool
