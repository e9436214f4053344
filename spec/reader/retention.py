"""The retention, an epoch's lifetime and a message's expiry, as in history.md."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from encoding import Refused, decode, fields, optional, uint
from entries import ENTRY_BYTES, Entry, Ext, Extensions, Kind, Tip, read_tip
from group import Group

T = TypeVar("T")
DAY = 86_400_000
LATEST = 2**64 - 1


class Setting(NamedTuple):
    entry: Entry
    retention: int | None


class Lifetime(NamedTuple):
    closes: int
    expires: int

    @property
    def retention(self) -> int:
        return max(self.expires - self.closes, 0)

    @property
    def period(self) -> int:
        return min(max(self.retention // 4, DAY), 7 * DAY)


def values(extensions: Extensions, number: Ext, read: Callable[[Any], T]) -> list[T]:
    """An extension's value, unless it is absent or not canonical."""
    try:
        return [read(decode(extensions[number].value, ENTRY_BYTES))] if number in extensions else []
    except Refused:
        return []


def settings(group: Group) -> list[Setting]:
    return [
        Setting(entry, value)
        for entry in group.effective(Kind.CREATE, Kind.SET_SETTINGS)
        for value in values(
            group.content(entry).extensions, Ext.RETENTION, lambda it: optional(it, uint)
        )
    ]


def setting_that_counts(group: Group, stands: dict[Entry, bool]) -> Setting | None:
    standing = [it for it in settings(group) if stands[it.entry]]
    return max(standing, key=lambda it: group.history.rank(it.entry), default=None)


def lifetime(group: Group, epoch: Entry) -> Lifetime | None:
    past = group.history.past[epoch]
    if not any(it.retention is not None and it.entry in past for it in settings(group)):
        return None
    found = values(epoch.body.extensions, Ext.LIFETIME, lambda it: [*map(uint, fields(it, 2))])
    return Lifetime(*found[0]) if found else None


def follows_retention(group: Group, epoch: Entry, setting: Setting | None) -> bool:
    if setting and setting.entry not in group.history.past[epoch]:
        return False
    stated = lifetime(group, epoch)
    if setting is None or setting.retention is None:
        return stated is None
    return stated is not None and stated.expires == min(stated.closes + setting.retention, LATEST)


def expiry(group: Group, entry: Entry) -> int | None:
    if entry.kind == Kind.ERASE:
        return next(iter(values(entry.extensions, Ext.EXPIRES, uint)), None)
    assert entry.stamp
    stated = lifetime(group, group.history.membership[entry.stamp.epoch])
    return stated and min(entry.time + stated.retention, stated.expires)


def expires_by(group: Group, entry: Entry, time: int) -> bool:
    at = expiry(group, entry)
    return at is not None and at <= time


def since(entry: Entry) -> Tip:
    """For an entry that has an expiry. None has the seq 0."""
    if Ext.SINCE not in entry.extensions:
        return Tip(0, b"")
    named = [
        tip for tip in values(entry.extensions, Ext.SINCE, read_tip) if 0 < tip.seq < entry.seq
    ]
    return named[0] if named else Tip(entry.seq - 1, entry.prev or b"")
