"""Masks that cancel in a cohort's total, and one more that hides the total from the coordinator.

A message of n bytes is one whole number modulo 2^(8n), so the coordinator adds without knowing its layout.
"""

from collections.abc import Iterable, Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

# Zeros at the start of every message. They are zeros in the total only if every mask has cancelled.
_CHECK = bytes(16)
# A sealing key is used for one message.
_NONCE = bytes(12)


class MaskError(ValueError):
    """A total is not the sum of one message from each member."""


def add(messages: Iterable[bytes], size: int) -> bytes:
    return _written(sum(map(_number, messages)), size)


def _number(content: bytes) -> int:
    return int.from_bytes(content, "little")


def _written(number: int, size: int) -> bytes:
    return (number & ((1 << 8 * size) - 1)).to_bytes(size, "little")


def _derived(secret: bytes, context: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=context, info=f"hashfed cohort {purpose}".encode()).derive(secret)


def _stream(key: bytes, step: int, size: int) -> int:
    # ChaCha20 takes four bytes of block counter, then the nonce proper.
    cipher = Cipher(algorithms.ChaCha20(key, bytes(4) + step.to_bytes(12, "little")), mode=None)
    return _number(cipher.encryptor().update(bytes(size)))


class Masks:
    """One member's masks for one attempt. `context` is a digest of all that the members agreed to.

    The first by name deals: it alone adds the mask that hides the total, and seals its key for the rest.
    """

    def __init__(self, name: str, key: X25519PrivateKey, public: Mapping[str, bytes], context: bytes) -> None:
        self._name, self._dealer, self._context = name, min(public), context
        self._secrets = {
            other: key.exchange(X25519PublicKey.from_public_bytes(raw))
            for other, raw in public.items()
            if other != name
        }
        self._dealt = _derived(key.private_bytes_raw(), context, "total") if self.deals else None

    @property
    def deals(self) -> bool:
        return self._name == self._dealer

    def seals(self) -> dict[str, bytes]:
        """From the dealer, the total's key for each other member. From the others, nothing."""
        if self._dealt is None:
            return {}
        return {other: self._sealer(other).encrypt(_NONCE, self._dealt, None) for other in self._secrets}

    def mask(self, step: int, content: bytes) -> bytes:
        """Never call this with two contents for one step: the difference of the results would be theirs."""
        number, size = _number(_CHECK + content), len(_CHECK + content)
        for other, secret in self._secrets.items():
            stream = _stream(_derived(secret, self._context, "pair"), step, size)
            number += stream if self._name < other else -stream
        if self._dealt is not None:
            number += _stream(self._dealt, step, size)
        return _written(number, size)

    def unmask(self, step: int, total: bytes, seal: bytes) -> bytes:
        """The sum of the members' contents. `seal` is the dealer's for this member."""
        try:
            key = self._dealt or self._sealer(self._dealer).decrypt(_NONCE, seal, None)
        except InvalidTag:
            raise MaskError("the dealer's seal does not open") from None
        plain = _written(_number(total) - _stream(key, step, len(total)), len(total))
        if not plain.startswith(_CHECK):
            raise MaskError("the masks do not cancel")
        return plain[len(_CHECK) :]

    def _sealer(self, other: str) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(_derived(self._secrets[other], self._context, "seal"))
