"""Which messages show, as in roster.md, with the cuts across a gap of history.md."""

from attacks import leaves
from entries import Entry, Kind, Tip
from group import Group
from logs import Log
from retention import expires_by, expiry, since
from roster import Roster
from seats import Role


def shows(roster: Roster, message: Entry) -> bool:
    group, reading = roster.group, roster.group.readings[message]
    if reading.inert or not all(roster.stands[seat.entry] for seat in reading.under):
        return False
    ordinary = is_ordinary(group, message)
    is_withdrawn = any(
        leaves(group, x) < (Role.ADMIN if reading.as_admin else Role.MEMBER)
        and not is_inside(group, message, x)
        and not (ordinary and keeps_messages(group, x, reading.person))
        for seat in reading.under
        for x in roster.bearing_on(seat)
    )
    restores = roster.standing(Kind.RESTORE_MESSAGES)
    is_restored = ordinary and any(is_inside(group, message, entry) for entry in restores)
    return is_restored or not is_withdrawn


def keeps_messages(group: Group, x: Entry, person: bytes) -> bool:
    if x.kind == Kind.EXCLUDE_MEMBER:
        return x.body.cuts[person] is None
    return group.content(x).keeps_messages or leaves(group, x) == Role.MEMBER


def is_ordinary(group: Group, message: Entry) -> bool:
    return not group.readings[message].as_admin and message.kind != Kind.ERASE


def cut_of(group: Group, cutter: Entry, author: bytes) -> list[Tip]:
    """The cut that an entry gives a device."""
    cuts = [*cutter.body.cuts.items(), *group.content(cutter).cuts]
    return next((tips for device, tips in cuts if device == author and tips), [])


def is_inside(group: Group, message: Entry, cutter: Entry) -> bool:
    log = group.history.logs[message.author]
    return any(is_before(group, log, message, tip) for tip in cut_of(group, cutter, message.author))


def is_before(group: Group, log: Log, message: Entry, tip: Tip) -> bool:
    if held := log.find(tip):
        return leads_to(group, log, message, held)
    gaps = [] if log.has_seq(tip.seq) else log.gaps_from(tip.seq)
    after = min(gaps, key=lambda entry: (entry.seq, entry.prev), default=None)
    return message.seq < tip.seq and (after is None or leads_to(group, log, message, after))


def leads_to(group: Group, log: Log, message: Entry, entry: Entry) -> bool:
    while entry.seq > message.seq and (prev := log.prev(entry)):
        entry = prev
    if entry.seq <= message.seq:
        return entry is message
    if (ends := expiry(group, entry)) is not None:
        if message.seq > since(entry).seq:
            return expires_by(group, message, ends)
        if linked := log.find(since(entry)):
            return leads_to(group, log, message, linked)
    return is_ordinary(group, message)
