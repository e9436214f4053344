"""The kinds of live change, for `match`. Later releases may add some."""

from dataclasses import dataclass

from ._values import PeerState

__all__ = [
    "Change",
    "ConnectionChanged",
    "KeyArrived",
    "KeyContested",
    "Missed",
    "Offered",
    "PeerChanged",
    "PresenceChanged",
]


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """A change in connections, presence, offers or keys. None is stored."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ConnectionChanged(Change):
    """The state of a connection has changed."""

    peer: str
    state: PeerState


@dataclass(frozen=True, kw_only=True, slots=True)
class PeerChanged(Change):
    """The state of a peer in one group has changed."""

    group: str
    peer: str
    state: PeerState


@dataclass(frozen=True, kw_only=True, slots=True)
class PresenceChanged(Change):
    """A member has come online or gone offline."""

    group: str
    who: str
    online: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Offered(Change):
    """There is a new offer."""

    group: str


@dataclass(frozen=True, kw_only=True, slots=True)
class KeyArrived(Change):
    """A key has come that this device lacked."""

    group: str


@dataclass(frozen=True, kw_only=True, slots=True)
class KeyContested(Change):
    """Another copy of this identity keeps replacing its key. Stop it, or remove the device."""

    group: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Missed(Change):
    """Some changes were not reported, so query afresh."""
