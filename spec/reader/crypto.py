"""Suite 1, as in cryptography.md."""

import hashlib
from functools import cache

from blake3 import blake3
from nacl import bindings
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

ENTRY_SIGNATURE = b"kinlog 1 entry signature"
BUNDLE_SIGNATURE = b"kinlog 1 bundle signature"
ENDORSEMENT_SIGNATURE = b"kinlog 2 card link signature"
CONSENT_SIGNATURE = b"kinlog 2 card consent signature"
REQUEST_SIGNATURE = b"kinlog 2 request signature"
RECOVERY_SIGNATURE = b"kinlog 2 recovery signature"

P = 2**255 - 19
D = -121665 * pow(121666, -1, P) % P


def digest(data: bytes) -> bytes:
    return blake3(data).digest()


def derive(context: str, *parts: bytes) -> bytes:
    return blake3(b"".join(parts), derive_key_context=context).digest()


def identity_of(seed: bytes) -> bytes:
    return bytes(SigningKey(seed).verify_key)


def y_of(identity: bytes) -> int:
    return int.from_bytes(identity, "little") & ((1 << 255) - 1)


def x_squared(y: int) -> int:
    return (y * y - 1) * pow(D * y * y + 1, -1, P) % P


@cache
def is_valid(identity: bytes) -> bool:
    """By hand, since libsodium refuses points outside the prime-order subgroup."""
    y = y_of(identity)
    if y >= P or pow(x_squared(y), (P - 1) // 2, P) > 1:
        return False
    for _ in range(3):
        xx = x_squared(y)
        y = (y * y + xx) * pow(2 - y * y + xx, -1, P) % P  # The y of twice the point.
    return y != 1


@cache
def is_signed(identity: bytes, context: bytes, hashed: bytes, signature: bytes) -> bool:
    try:
        VerifyKey(identity).verify(context + hashed, signature)
    except CryptoError:
        return False
    return is_valid(identity)


def shared(seed: bytes, other: bytes) -> bytes:
    y = y_of(other)
    u = (1 + y) * pow(1 - y, -1, P) % P
    return bindings.crypto_scalarmult(hashlib.sha512(seed).digest()[:32], u.to_bytes(32, "little"))


def commitment(key: bytes, group: bytes, author: bytes, prev: bytes | None) -> bytes:
    return derive("kinlog 1 key commitment", key, group, author, prev or bytes(32))


def sealing_key(secret: bytes, group: bytes, binding: bytes, by: bytes, to: bytes) -> bytes:
    return derive("kinlog 1 pairwise wrapping", secret, group, binding, by, to)


def wrapping_key(later_key: bytes, group: bytes, earlier: bytes) -> bytes:
    """The context keeps "link", an older word for a wrapped key."""
    return derive("kinlog 1 link wrapping", later_key, group, earlier)


def message_key(key: bytes, epoch: bytes) -> bytes:
    return derive("kinlog 1 message key", key, epoch)


def application_key(key: bytes, epoch: bytes, label: bytes) -> bytes:
    return derive("kinlog 1 application key", key, epoch, digest(label))


def invitation_id(secret: bytes) -> bytes:
    return derive("kinlog 1 invitation id", secret)[:16]


def invitation_key(secret: bytes) -> bytes:
    return identity_of(derive("kinlog 2 invitation key", secret))


def decrypt(key: bytes, nonce: bytes, data: bytes, associated: bytes = b"") -> bytes | None:
    if len(data) < 16:
        return None
    try:
        return bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(data, associated, nonce, key)
    except CryptoError:
        return None
