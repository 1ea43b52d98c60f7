"""An invite, and the one token that carries it from the coordinator to an owner."""

import base64

from pydantic import BaseModel

from hashfed.errors import HashfedError

_PREFIX = "hashfed1."


class Invite(BaseModel, frozen=True):
    name: str
    host: str
    port: int
    authority: str
    """The fingerprint of the federation's certificate authority."""
    secret: str

    def token(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(self.model_dump_json().encode()).decode().rstrip("=")

    @classmethod
    def from_token(cls, token: str) -> "Invite":
        # Mail programs fold long lines.
        text = "".join(token.split())
        try:
            return cls.model_validate_json(base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "=="))
        except ValueError:
            raise HashfedError(
                f"This is not a whole invite. Copy all of what `hashfed coordinator invite` printed; "
                f"it starts with {_PREFIX}"
            ) from None


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
