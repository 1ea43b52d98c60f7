"""Calls to the coordinator's gateway: joining, and finding out where the broker is."""

import hashlib
import ssl
from typing import TypeVar
from urllib.parse import urlsplit

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from pydantic import BaseModel

from hashfed.errors import HashfedError
from hashfed.storage import move_durably, write_atomically
from hashfed.trust import certificates
from hashfed.trust.invites import Invite, address
from hashfed.wire.admission import HELLO_PATH, JOIN_PATH, Admission, Application, Hello
from hashfed.wire.protocol import VERSION, VERSION_HEADER
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import (
    AUTHORITY_FILE,
    CERTIFICATE_FILE,
    KEY_FILE,
    NEXT_FILE,
    Identity,
    Membership,
    ShutOutError,
    read_identity,
    trusting,
    update_membership,
)
from hashfed_client.link.proxies import http_client, proxy_address, proxy_for
from hashfed_client.link.renewal import follow_authority
from hashfed_client.settings import read_config
from hashfed_client.standing import write_standing
from hashfed_client.store.ledger import Ledger

M = TypeVar("M", bound=BaseModel)


class UnreachableError(HashfedError):
    """The coordinator cannot serve this owner now, and may later."""


def explained(error: httpx.HTTPError, where: str) -> HashfedError:
    host = _host_and_port(where)[0]
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        try:
            reason = str(error.response.json()["refusal"])[:500]
        except (ValueError, KeyError, TypeError):
            # Only the gateway's own word shuts an owner out. Flower says 403 whenever a run has ended.
            return UnreachableError(f"The coordinator at {where} answered with HTTP status {status}.")
        kind = ShutOutError if status in (403, 426) else UnreachableError
        return kind(f"The coordinator at {where} says: {reason}")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return UnreachableError(
            f"The server at {where} has no certificate of this federation for that name ({error}). "
            "Check the address, this machine's clock, and `hosts` in the coordinator's coordinator.yaml. "
            "If the coordinator has retired its authority's key, ask it for a new invite."
        )
    if proxy := proxy_for(host):
        return UnreachableError(
            f"Cannot reach the coordinator at {where} through the proxy {proxy_address(proxy)} ({error}). "
            "Check that the coordinator runs, that https_proxy is right, and that the proxy allows CONNECT "
            f"to both of the coordinator's ports; or add {host} to no_proxy."
        )
    return UnreachableError(
        f"Cannot reach the coordinator at {where}. Check that `hashfed coordinator serve` runs there and "
        "that the port is open. If it has moved, run `hashfed owner join --address HOST:PORT`."
    )


def _call(
    where: str, path: str, trust: ssl.SSLContext | bool, answer: type[M], body: BaseModel | None = None
) -> M:
    try:
        with http_client(_host_and_port(where)[0], trust) as client:
            response = client.request(
                "POST" if body else "GET",
                f"https://{where}{path}",
                content=body.model_dump_json() if body else None,
                headers={VERSION_HEADER: str(VERSION)},
            )
        return answer.model_validate_json(response.raise_for_status().content)
    except httpx.HTTPError as error:
        raise explained(error, where) from error
    except (ValueError, httpx.InvalidURL) as error:
        raise UnreachableError(f"{where} is not a hashfed coordinator. Check the address.") from error


def greet(folder: OwnerFolder, moved_to: str | None = None) -> Hello:
    """Check that the coordinator is there and speaks this protocol, and note its new address or authority."""
    identity = read_identity(folder)
    known = identity.membership
    host, port = _host_and_port(moved_to) if moved_to else (known.host, known.port)
    hello = _call(
        address(host, port), HELLO_PATH, trusting(identity.authority, identity.next_authority), Hello
    )
    follow_authority(folder, hello)
    update_membership(folder, host=host, port=port, broker_port=hello.broker_port, brokers=hello.brokers)
    return hello


def _host_and_port(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit("//" + text.removeprefix("https://"))
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise HashfedError(f"{text!r} is not an address. Write it as HOST:PORT.")


def _authority_at(where: str, fingerprint: str) -> x509.Certificate:
    # Nothing is sent on this unverified connection, and its answer counts only if the invite vouches for it.
    hello = _call(where, HELLO_PATH, False, Hello)
    try:
        authority = x509.load_pem_x509_certificate(hello.authority.encode())
        if certificates.fingerprint(authority) == fingerprint:
            return authority
    except ValueError:
        pass
    raise HashfedError(
        f"The coordinator at {where} does not have the fingerprint in the invite, so nothing was sent to it. "
        "Check the address, and ask your coordinator for a new invite."
    )


def _check_fits(folder: OwnerFolder, invite: Invite) -> None:
    name = read_config(folder).name if folder.config_file.exists() else None
    if name not in (None, invite.name):
        raise HashfedError(
            f"{folder.config_file} names the owner {name}, but the invite is for {invite.name}. "
            "Change `name`, or use the invite in its own folder; it is still unused."
        )
    known = folder.state / AUTHORITY_FILE
    fitting = (invite.authority, *invite.retired)
    if (
        known.exists()
        and certificates.fingerprint(x509.load_pem_x509_certificate(known.read_bytes())) not in fitting
    ):
        raise HashfedError(
            f"{folder.path} belongs to a federation with another fingerprint than the invite's. "
            "Use a new folder for each federation; the invite is still unused."
        )


def join(folder: OwnerFolder, invite: Invite, other_address: str | None = None) -> Identity:
    """Make a key here and have it certified. The old key, if any, is replaced only on success."""
    _check_fits(folder, invite)
    host, port = _host_and_port(other_address) if other_address else (invite.host, invite.port)
    where = address(host, port)
    authority = _authority_at(where, invite.authority)
    hello = _call(where, HELLO_PATH, trusting(authority), Hello)
    # The key is stored first, so that a second attempt can collect a certificate whose delivery failed.
    new_key = folder.state / f"new-{hashlib.sha256(invite.secret.encode()).hexdigest()[:8]}.key"
    if not new_key.exists():
        write_atomically(new_key, certificates.key_to_pem(certificates.new_key()), private=True)
    request = x509.CertificateSigningRequestBuilder().subject_name(certificates.subject(invite.name))
    signed = request.sign(certificates.key_from_pem(new_key.read_bytes()), hashes.SHA256())
    application = Application(secret=invite.secret, request=certificates.to_pem(signed).decode())
    Ledger(folder).record("public key", len(application.model_dump_json()))
    admission = _call(where, JOIN_PATH, trusting(authority), Admission, application)

    (folder.state / NEXT_FILE).unlink(missing_ok=True)
    write_atomically(folder.state / AUTHORITY_FILE, certificates.to_pem(authority))
    write_atomically(folder.state / CERTIFICATE_FILE, admission.certificate.encode())
    facts = admission.model_dump(exclude={"certificate"}) | hello.model_dump(
        include={"broker_port", "brokers"}
    )
    Membership(host=host, port=port, **facts).save(folder.state)
    move_durably(new_key, folder.state / KEY_FILE)
    write_standing(folder, None)
    for unused in folder.state.glob("new-*.key"):
        unused.unlink()
    return read_identity(folder)
