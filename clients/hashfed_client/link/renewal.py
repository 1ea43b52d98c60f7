"""Renewing an owner's certificates, and changing to the coordinator's next authority."""

from cryptography import x509

from hashfed.errors import HashfedError
from hashfed.runtime.locks import locked
from hashfed.runtime.logs import log
from hashfed.storage import write_atomically
from hashfed.trust import certificates
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.admission import Hello
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import (
    AUTHORITY_FILE,
    CERTIFICATE_FILE,
    LOCK_FILE,
    NEXT_FILE,
    WAY_BACK,
    Identity,
    ShutOutError,
    read_identity,
)


def renewal_request(identity: Identity) -> pb.RenewRequest | None:
    """None while the owner has all the certificates that it needs."""
    following = identity.next_authority
    if not (certificates.is_due(identity.certificate) or (following and not identity.next_certificate)):
        return None
    return pb.RenewRequest(next_authority=certificates.fingerprint(following) if following else "")


def keep_renewal(folder: OwnerFolder, response: pb.RenewResponse) -> None:
    with locked(folder.state / LOCK_FILE):
        identity = read_identity(folder)
        # The authority may have changed during the call.
        if certificates.is_issued_by(_parsed(response.certificate), identity.authority):
            write_atomically(folder.state / CERTIFICATE_FILE, response.certificate)
        if (following := identity.next_authority) is None:
            return
        for offered in filter(None, (response.next_certificate, response.certificate)):
            if certificates.is_issued_by(_parsed(offered), following):
                write_atomically(folder.state / NEXT_FILE, certificates.to_pem(following) + offered)
                return
        raise HashfedError("The broker gave no certificate from the next authority.")


def follow_authority(folder: OwnerFolder, hello: Hello) -> None:
    """Note or take up the next authority. `hello` must have come over TLS that the owner trusts."""
    current, state = _parsed(hello.authority.encode()), folder.state
    announced = _parsed(hello.next_authority.encode()) if hello.next_authority else None
    with locked(state / LOCK_FILE):
        identity = read_identity(folder)
        if current == identity.next_authority:
            if identity.next_certificate is None:
                raise ShutOutError(
                    f"The coordinator retired its authority's key while {identity.name} was away. {WAY_BACK}"
                )
            # In this order, so that `read_identity` finds a matching pair at every moment.
            write_atomically(state / CERTIFICATE_FILE, certificates.to_pem(identity.next_certificate))
            write_atomically(state / AUTHORITY_FILE, certificates.to_pem(current))
            log.info("The coordinator's authority is now %s.", certificates.fingerprint(current))
        elif current != identity.authority or announced == identity.next_authority:
            return
        if announced:
            write_atomically(state / NEXT_FILE, certificates.to_pem(announced))
            log.info("The coordinator's next authority is %s.", certificates.fingerprint(announced))
        else:
            (state / NEXT_FILE).unlink()


def _parsed(pem: bytes) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(pem)
    except ValueError as error:
        raise HashfedError("The coordinator sent a damaged certificate. Tell its operator.") from error
