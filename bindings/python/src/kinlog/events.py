"""The kinds of event, for `match`. Later releases may add some.

`who` is the device concerned, `person` is whose device that is, and `by` is the device that did it.
"""

from dataclasses import dataclass
from datetime import timedelta

from ._values import Message, Role

__all__ = [
    "Confirmed",
    "DeviceAdded",
    "DeviceLinked",
    "DeviceRemoved",
    "DeviceUnlinked",
    "EpochChanged",
    "Event",
    "ExclusionOverturned",
    "InvitationCreated",
    "InvitationOverused",
    "InvitationRevoked",
    "InvitationUsed",
    "KeyExpired",
    "LogForked",
    "MemberAdded",
    "MemberExcluded",
    "MessageErased",
    "MessageRestored",
    "MessageWithdrawn",
    "MessagesGone",
    "NewMessage",
    "Renamed",
    "RetentionChanged",
    "RoleChanged",
    "Settled",
    "Unsettled",
    "UpgradeNeeded",
    "Upgraded",
]


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """Something that happened in one group, as this node came to see it."""

    cursor: str
    """Its place in this node's stream."""
    group: str


@dataclass(frozen=True, kw_only=True, slots=True)
class MemberAdded(Event):
    """A device was added."""

    who: str
    person: str
    by: str
    role: Role


@dataclass(frozen=True, kw_only=True, slots=True)
class MemberExcluded(Event):
    """A device was excluded or removed, or has left."""

    who: str
    person: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class RoleChanged(Event):
    """A device's role has changed."""

    who: str
    person: str
    by: str
    role: Role


@dataclass(frozen=True, kw_only=True, slots=True)
class ExclusionOverturned(Event):
    """A device is a member again, because an exclusion has become void."""

    who: str
    person: str
    role: Role


@dataclass(frozen=True, kw_only=True, slots=True)
class EpochChanged(Event):
    """The group has another key."""

    epoch: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Unsettled(Event):
    """A new key must be made or handed over."""

    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Settled(Event):
    """Every member has been handed the key."""

    epoch: str


@dataclass(frozen=True, kw_only=True, slots=True)
class NewMessage(Event):
    """A message shows and can be read, for the first time. This node's own are reported too."""

    message: Message


@dataclass(frozen=True, kw_only=True, slots=True)
class MessageWithdrawn(Event):
    """A message that was reported no longer shows."""

    id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class MessageRestored(Event):
    """It shows again."""

    id: str


@dataclass(frozen=True, kw_only=True, slots=True)
class MessageErased(Event):
    """A message has been erased, so delete any copy of it."""

    id: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class MessagesGone(Event):
    """A compaction has removed so many messages. A reader that was behind has had no events for
    them.
    """

    messages: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Confirmed(Event):
    """An own message or, with no `id`, an own exclusion is durable on enough other peers."""

    id: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class LogForked(Event):
    """A device has signed two entries with one sequence number, most often after a restore."""

    who: str


@dataclass(frozen=True, kw_only=True, slots=True)
class UpgradeNeeded(Event):
    """A device has used a feature that this release does not know, so this node writes nothing
    more.
    """

    who: str


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceAdded(Event):
    """A person has added a device. It follows that device's `MemberAdded`."""

    who: str
    person: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceRemoved(Event):
    """A device was removed, and its person stays. It follows that device's `MemberExcluded`."""

    who: str
    person: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceLinked(Event):
    """This node's account has gained a device. The event's group is the account's private one."""

    who: str
    account: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceUnlinked(Event):
    """This node's account has lost a device. The event's group is the account's private one."""

    who: str
    account: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class InvitationCreated(Event):
    """An admin has made an invitation."""

    invitation: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class InvitationUsed(Event):
    """A member has admitted the bearer of an invitation."""

    invitation: str
    who: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class InvitationOverused(Event):
    """An invitation has admitted more people than it has uses."""

    invitation: str
    who: str


@dataclass(frozen=True, kw_only=True, slots=True)
class InvitationRevoked(Event):
    """An admin has revoked an invitation."""

    invitation: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Renamed(Event):
    """The group has another name."""

    name: str
    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Upgraded(Event):
    """The group has changed to format 2."""

    by: str


@dataclass(frozen=True, kw_only=True, slots=True)
class KeyExpired(Event):
    """This node has erased an epoch's key, so data under it can no longer be read."""

    epoch: str


@dataclass(frozen=True, kw_only=True, slots=True)
class RetentionChanged(Event):
    """Later messages last for another time or, with no `retention`, for good."""

    retention: timedelta | None
    by: str
