"""An owner's key, its certificate, and where its coordinator is."""

import ssl
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel

from hashfed.errors import HashfedError
from hashfed.runtime.locks import locked
from hashfed.storage import write_atomically
from hashfed.trust import certificates
from hashfed_client.folder import OwnerFolder

KEY_FILE = "owner.key"
CERTIFICATE_FILE = "owner.crt"
AUTHORITY_FILE = "authority.crt"
MEMBERSHIP_FILE = "membership.json"
LOCK_FILE = "identity.lock"
NEXT_FILE = "next.crt"
"""The certificate of the authority that is to come, and then the owner's own from it."""
# They are read in the opposite order to that in which a change of authority writes them.
_FILES = (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, MEMBERSHIP_FILE)
IDENTITY_FILES = (NEXT_FILE, *_FILES)

WAY_BACK = (
    "Ask the coordinator for a new invite and run `hashfed owner join`; the encoder and items are kept."
)


class ShutOutError(HashfedError):
    """The federation will not have this owner as it is, and trying again cannot help."""


class Membership(BaseModel, frozen=True):
    version: Literal[1] = 1
    federation: str
    host: str
    port: int
    broker_port: int
    classes: list[str]
    """The classes at the time of joining, for checking labels before the code space arrives."""
    numbered: bool
    brokers: list[str] = []
    """The addresses of the added brokers. The first broker is at `host` and `broker_port`."""

    def save(self, state: Path) -> None:
        write_atomically(state / MEMBERSHIP_FILE, self.model_dump_json(indent=2).encode())


def trusting(*authorities: x509.Certificate | None) -> ssl.SSLContext:
    pems = (certificates.to_pem(authority).decode() for authority in authorities if authority)
    return ssl.create_default_context(cadata="".join(pems))


@dataclass(frozen=True)
class Identity:
    membership: Membership
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    authority: x509.Certificate
    next_authority: x509.Certificate | None = None
    next_certificate: x509.Certificate | None = None

    @property
    def name(self) -> str:
        return certificates.name_of(self.certificate)

    def unexpired(self) -> "Identity":
        if certificates.has_expired(self.certificate):
            when = f"{self.certificate.not_valid_after_utc:%Y-%m-%d %H:%M} UTC"
            raise ShutOutError(
                f"The certificate of {self.name} expired on {when}, while it was away. {WAY_BACK}"
            )
        return self


def read_identity(folder: OwnerFolder) -> Identity:
    """The files are read at each use, since another process may have renewed them."""
    if not (folder.state / MEMBERSHIP_FILE).exists():
        raise HashfedError(
            f"The owner in {folder.path} has not joined a federation. "
            "Run `hashfed owner join TOKEN` with an invite, or give the right folder with --dir."
        )
    try:
        following = (folder.state / NEXT_FILE).read_bytes()
    except FileNotFoundError:
        following = b""
    try:
        return _parsed(folder.state, following, *((folder.state / name).read_bytes() for name in _FILES))
    except FileNotFoundError as error:
        raise ShutOutError(f"{error.filename} is missing. {WAY_BACK}") from error


def update_membership(folder: OwnerFolder, **facts: object) -> None:
    with locked(folder.state / LOCK_FILE):
        known = read_identity(folder).membership
        if (membership := known.model_copy(update=facts)) != known:
            membership.save(folder.state)


@lru_cache(maxsize=256)
def _parsed(
    state: Path, following: bytes, authority: bytes, certificate: bytes, key: bytes, membership: bytes
) -> Identity:
    try:
        identity = Identity(
            Membership.model_validate_json(membership),
            certificates.key_from_pem(key),
            x509.load_pem_x509_certificate(certificate),
            x509.load_pem_x509_certificate(authority),
            *(x509.load_pem_x509_certificates(following)[:2] if following else ()),
        )
    except ValueError as error:
        raise ShutOutError(f"The credentials in {state} are damaged. {WAY_BACK}") from error
    if identity.next_authority and certificates.is_issued_by(identity.certificate, identity.next_authority):
        # The change to the next authority is under way, or was cut short.
        identity = replace(identity, authority=identity.next_authority)
    if not certificates.is_issued_by(identity.certificate, identity.authority):
        raise ShutOutError(f"{state / CERTIFICATE_FILE} is another federation's certificate. {WAY_BACK}")
    if certificates.public_pem(identity.key) != certificates.public_pem(identity.certificate):
        raise ShutOutError(f"{state / CERTIFICATE_FILE} does not certify the key beside it. {WAY_BACK}")
    return identity
