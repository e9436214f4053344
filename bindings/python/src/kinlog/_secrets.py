"""Secrets. Each stays in Rust's memory, which is zeroized, until an `expose` method copies it."""

from typing import Self

from ._bridge import Handle, own_errors
from ._ffi import kinlog_ffi as ffi


class Identity(Handle[ffi.Identity]):
    """The secret key of one device. It comes from `generate` or `from_seed`."""

    @classmethod
    def generate(cls) -> Self:
        """A new identity, from the system's randomness."""
        return cls._wrap(ffi.Identity.generate())

    @classmethod
    def from_seed(cls, seed: bytes) -> Self:
        """The identity that 32 secret, random bytes determine."""
        with own_errors():
            return cls._wrap(ffi.Identity.from_seed(bytes(memoryview(seed))))

    @property
    def id(self) -> str:
        """The public id by which others add this device."""
        return self._raw.id()

    def expose_seed(self) -> bytes:
        """The 32 secret bytes, for a keystore."""
        return self._raw.expose_seed()

    def __repr__(self) -> str:
        return f"<Identity {self.id}>"


class Phrase(Handle[ffi.Phrase]):
    """The twelve words that recover an account. It comes from `generate` or `parse`.

    Have the person write them down, and keep them on no device.
    """

    @classmethod
    def generate(cls) -> Self:
        """A new phrase, from the system's randomness."""
        return cls._wrap(ffi.Phrase.generate())

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a phrase as people type it: in any case, with or without numbers."""
        with own_errors():
            return cls._wrap(ffi.Phrase.parse(text))

    @property
    def account(self) -> str:
        """The id of its account."""
        return self._raw.account()

    def expose_words(self) -> list[str]:
        """The words, to show to their owner."""
        return self._raw.expose_words()

    def __repr__(self) -> str:
        return "<Phrase>"


class Token(Handle[ffi.Token]):
    """An invitation to one group, from `Group.invite` or `parse`. Whoever has it can join."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what `expose` gave."""
        with own_errors():
            return cls._wrap(ffi.Token.parse(text))

    @property
    def id(self) -> str:
        """The id by which it is listed and revoked."""
        return self._raw.id()

    @property
    def group(self) -> str:
        """The group that it admits to."""
        return self._raw.group()

    def expose(self) -> str:
        """The text to hand to the newcomer."""
        return self._raw.expose()

    def __repr__(self) -> str:
        return f"<Token {self.id}>"


class DeviceLinkToken(Handle[ffi.DeviceLinkToken]):
    """Links one device, from `Account.invite` or `parse`. Whoever has it can act as the person."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what `expose` gave."""
        with own_errors():
            return cls._wrap(ffi.DeviceLinkToken.parse(text))

    @property
    def id(self) -> str:
        """The id by which its issuer can revoke it."""
        return self._raw.id()

    @property
    def account(self) -> str:
        """The account that it links to."""
        return self._raw.account()

    def expose(self) -> str:
        """The text to show to the new device."""
        return self._raw.expose()

    def __repr__(self) -> str:
        return f"<DeviceLinkToken {self.id}>"


class Key(Handle[ffi.Key]):
    """A key for an application's own data, from `Group.write_key` or `Group.read_key`.

    Many members encrypt under it, so use a cipher with random nonces.
    """

    @property
    def epoch(self) -> str:
        """The epoch to store beside the data, with which readers ask for this key."""
        return self._raw.epoch()

    def expose(self) -> bytes:
        """The 32 secret bytes."""
        return self._raw.expose()

    def __repr__(self) -> str:
        return f"<Key {self.epoch}>"
