"""What calls return. Each is a copy, true of the moment at which it was made."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum


class Role(Enum):
    """What a person may do in a group."""

    FORMER = "former"
    """It has left, has been excluded, or is a device that has been removed."""
    READER = "reader"
    """It can do all that a member can but publish."""
    MEMBER = "member"
    """It can read and publish."""
    ADMIN = "admin"
    """It can also change who is in the group."""


class PeerState(Enum):
    """How things stand with a peer."""

    CONNECTING = "connecting"
    """It is being dialled, or has not yet said what it holds."""
    CATCHING_UP = "catching-up"
    """This node lacks membership entries that the peer had when the link opened."""
    CONNECTED = "connected"
    """This node holds those."""
    OFFLINE = "offline"
    """There is no link."""
    REFUSED = "refused"
    """One side will not send the other its entries."""


class FaultKind(Enum):
    """The sorts of fault. Later releases may add some."""

    ENTRIES_LOST = "entries-lost"
    """The log has lost entries, so the node writes nothing in the group until a peer has refilled
    it.
    """
    DISK_FULL = "disk-full"
    """The disk is full, so the node fetches no messages."""
    OVER_QUOTA = "over-quota"
    """A quota has kept entries out."""
    STORAGE = "storage"
    """The log could not be read or written."""
    KEY_LOST = "key-lost"
    """This device has lost its key in the group, until the watcher or a repair has published
    another.
    """
    CLOCK_OFF = "clock-off"
    """This device's clock is far from most peers'."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    """The state of a group, as this node sees it."""

    name: str
    """Its present name."""
    role: Role | None
    """What this device is, if it has ever had a seat."""
    person: str | None
    """The person that this device belongs to, or last did."""
    settled: bool
    """Whether there is a key that has been handed to every member, and to nobody else."""
    epoch: str | None
    """The epoch of the present key."""
    has_key: bool
    """Whether this device holds that key."""
    members: int
    """How many devices are in the group."""
    people: int
    """How many people those are."""
    retention: timedelta | None
    """How long new messages last, unless they last for good."""
    keep: timedelta | None
    """How much history this node keeps, unless it keeps all."""
    upgrade_needed: bool
    """Whether the group uses something that this release does not know, and so cannot write in."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Member:
    """A device that is in a group."""

    id: str
    """Who it is."""
    person: str
    """Whose device it is."""
    role: Role
    """What it may do."""
    online: bool
    """Whether peers report it as connected. Show that to people, but base no decision on it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Person:
    """Someone who is in a group."""

    id: str
    """Its account's id or, without an account, that of the device with which it joined."""
    role: Role
    """The role of all its devices."""
    devices: tuple[str, ...]
    """Its devices, longest-standing first."""
    has_recovery_key: bool
    """Whether its phrase can bring it back into this group."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Device:
    """One device of this node's account."""

    id: str
    """Its identity."""
    is_this: bool
    """Whether it is this node."""
    online: bool
    """Whether it is this node, or is connected to it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Message:
    """A decrypted message."""

    id: str
    """Its id, the same on every peer."""
    author: str
    """The device that signed it."""
    person: str
    """Whose device that is."""
    body: bytes
    """What was published."""
    topic: str | None
    """The topic that it was published under, if any."""
    as_admin: bool
    """Whether it was published as an admin. All peers agree on that."""
    clock: int
    """Its Lamport clock, by which messages are ordered."""
    time: datetime
    """When its author says that it was written. Nothing checks that."""
    expires: datetime | None
    """When it expires, if it does. Delete any copy of it then."""


@dataclass(frozen=True, kw_only=True, slots=True)
class UnreadableMessage:
    """A message that is held, but cannot be read."""

    id: str
    """Its id."""
    author: str
    """The device that signed it."""
    key_pending: bool
    """Whether only its key has yet to come."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Page:
    """Some consecutive messages of a group."""

    messages: tuple[Message, ...]
    """Those that could be read, in the order asked for."""
    unreadable: tuple[UnreadableMessage, ...]
    """Those that could not."""
    cursor: str
    """The events after this bring all that the walk lacks. It is the same for each of its pages."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Invitation:
    """An invitation to a group."""

    id: str
    """The id by which it is revoked."""
    issuer: str
    """The device that made it."""
    role: Role
    """The role that it gives."""
    expires: datetime
    """When it runs out."""
    uses_left: int
    """How many more people it may admit."""
    ended: bool
    """Whether it admits nobody any more."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Offer:
    """A group to which a peer has added this device."""

    group: str
    """The group."""
    name: str
    """Its name, which may hold any text."""
    by: str
    """Who added this device."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Connection:
    """A peer that is linked or being dialled."""

    peer: str
    """Who it is."""
    state: PeerState
    """How things stand with it."""
    address: str | None
    """Where this node dials it, unless only the peer dials."""
    last_seen: datetime | None
    """When it was last heard."""
    failure: str | None
    """Why there is no link, in words for people."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Replica:
    """One replica of a pool."""

    address: str
    """Who and where it is."""
    in_use: bool
    """Whether this node has chosen it."""
    healthy: bool
    """It is healthy until this node has found otherwise."""
    failure: str | None
    """What is wrong with it, in words for people."""
    lag: int | None
    """How many of the entries held here it lacked when it last said."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Added:
    """What an addition did."""

    devices: tuple[str, ...]
    """The devices that were not members, and now are."""
    disowned: tuple[str, ...]
    """Those among them that their person had removed. Such a card may be a thief's, so check."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Excluded:
    """What an exclusion did."""

    members: tuple[str, ...]
    """The devices that were members and are now out."""
    withdrawn: int
    """How many of their message entries had been announced and had not arrived, and are withdrawn.
    """
    unreached: tuple[str, ...]
    """The peers with which the sync before it could not finish."""


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceRemoval:
    """What removing devices, or recovering, did in one group."""

    group: str
    """The group."""
    failure: str | None
    """Why it failed there, in words for people. The call can be made again."""
    removed: tuple[str, ...]
    """The devices that were members and are now out."""
    binding: bool
    """Whether the phrase signed it, so that those devices cannot undo it."""
    remaining: tuple[str, ...]
    """The removed devices that are members still, and that an admin must exclude."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Recovered:
    """What a recovery did."""

    groups: tuple[DeviceRemoval, ...]
    """Each group in which the account was found."""
    failures: tuple[str, ...]
    """Why some peers could not be asked, in words for people. They may hold further groups."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Fault:
    """Something that keeps a node from doing its job, until it is mended."""

    kind: FaultKind
    """Which sort it is."""
    group: str | None
    """The group that it concerns, unless it concerns the whole node."""
    message: str
    """What is wrong, in words for people."""
