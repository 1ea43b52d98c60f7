"""Added brokers' certificates. Keys and certificates that are public travel through the database."""

from collections.abc import Iterable

from cryptography import x509

from hashfed.errors import HashfedError
from hashfed.trust import certificates
from hashfed_server.authority.issuing import Authority
from hashfed_server.folder import CoordinatorFolder
from hashfed_server.store.brokers import BrokerRecord


def certify(folder: CoordinatorFolder, address: str, fingerprint: str) -> None:
    """`fingerprint` comes from the broker's own machine, so that nobody else's key is certified."""
    if not folder.has_authority:
        raise HashfedError(f"{folder.path} lacks the authority's key. Run this in the coordinator's folder.")
    key = certificates.public_from_pem(folder.brokers.get(address).public_key or b"")
    authority, host = folder.authority, address.rpartition(":")[0].strip("[]")
    certificate = authority.certify_server([host], key, folder.settings.certificate_days)
    if certificates.fingerprint(certificate) != fingerprint.strip().lower():
        raise HashfedError(
            f"The key that {address} offers has another fingerprint, and is not certified. Copy the whole "
            "command that the broker printed."
        )
    folder.brokers.certify(address, certificate, authority.certificate)


def is_certified(record: BrokerRecord, authority: Authority | None) -> bool:
    """Whether its certificate is for its present key, has not expired, and is from `authority` if given."""
    own = next(iter(record.chain()), None)
    return bool(
        own
        and certificates.public_pem(own) == record.public_key
        and not certificates.has_expired(own)
        and (authority is None or certificates.is_issued_by(own, authority.certificate))
    )


def renew_due(folder: CoordinatorFolder, records: Iterable[BrokerRecord]) -> None:
    """Only for the key and the names that the present authority has signed, whatever the database says."""
    for record in records:
        if not (record.certificates and certificates.is_due(old := record.chain()[0])):
            continue
        authority, key = folder.authority, certificates.public_from_pem(certificates.public_pem(old))
        named = [one.value for one in old.extensions if isinstance(one.value, x509.SubjectAlternativeName)]
        if named and certificates.is_issued_by(old, authority.certificate):
            hosts = [str(name.value) for name in named[0]]
            renewed = authority.certify_server(hosts, key, folder.settings.certificate_days)
            folder.brokers.certify(record.address, renewed, authority.certificate)
