"""Which messages show, as in roster.md."""

from attacks import leaves
from entries import Entry, Kind, Tip
from group import Group
from roster import Roster
from seats import Role


def shows(roster: Roster, message: Entry) -> bool:
    group, reading = roster.group, roster.group.readings[message]
    if reading.inert or not all(roster.stands[seat.entry] for seat in reading.under):
        return False
    is_ordinary = not reading.as_admin
    is_withdrawn = any(
        leaves(group, x) < (Role.MEMBER if is_ordinary else Role.ADMIN)
        and not is_inside(group, message, x)
        and not (is_ordinary and keeps_messages(group, x, reading.person))
        for seat in reading.under
        for x in roster.bearing_on(seat)
    )
    restores = roster.standing(Kind.RESTORE_MESSAGES)
    is_restored = is_ordinary and any(is_inside(group, message, entry) for entry in restores)
    return is_restored or not is_withdrawn


def keeps_messages(group: Group, x: Entry, person: bytes) -> bool:
    if x.kind == Kind.EXCLUDE_MEMBER:
        return x.body.cuts[person] is None
    return group.content(x).keeps_messages or leaves(group, x) == Role.MEMBER


def is_inside(group: Group, message: Entry, cutter: Entry) -> bool:
    """Whether a message entry is inside the cut that an entry gives its author."""
    cuts = [*cutter.body.cuts.items(), *group.content(cutter).cuts]
    cut = next((tips for device, tips in cuts if device == message.author and tips), [])
    return any(is_before(group, message, tip) for tip in cut)


def is_before(group: Group, message: Entry, tip: Tip) -> bool:
    """A tip is held only if its id, its seq and the log all match."""
    messages = group.history.messages
    entry = messages.get(tip.id)
    if entry is None or (entry.author, entry.seq) != (message.author, tip.seq):
        return (message.seq, message.id) == tip or message.seq < tip.seq
    while entry.prev and entry.seq > message.seq:
        entry = messages[entry.prev]
    return entry is message
