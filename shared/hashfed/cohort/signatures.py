"""Binds an offer, and so its masking key, to an owner's certified identity."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from hashfed.cohort.messages import Offer, Signed
from hashfed.trust import certificates

# The same key signs Flower's requests; this keeps either kind of signature from passing as the other.
_PURPOSE = b"hashfed cohort offer\0"
_ALGORITHM = ec.ECDSA(hashes.SHA256())


def sign(offer: Offer, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> Signed:
    text = offer.model_dump_json()
    signature = key.sign(_PURPOSE + text.encode(), _ALGORITHM)
    return Signed(
        offer=text, certificate=certificates.to_pem(certificate).decode(), signature=signature.hex()
    )


def verify(signed: Signed, name: str, authority: x509.Certificate) -> tuple[Offer, str]:
    """The offer and its signer's fingerprint. Raises ValueError unless the owner `name` signed it."""
    try:
        certificate = x509.load_pem_x509_certificate(signed.certificate.encode())
        certificate.verify_directly_issued_by(authority)
        key = certificates.public_from_pem(certificates.public_pem(certificate))
        key.verify(bytes.fromhex(signed.signature), _PURPOSE + signed.offer.encode(), _ALGORITHM)
    except (InvalidSignature, TypeError) as error:
        raise ValueError("a signature does not hold") from error
    if certificates.name_of(certificate) != name or certificates.has_expired(certificate):
        raise ValueError("the certificate is another owner's, or has expired")
    return signed.read(), certificates.fingerprint(certificate)
