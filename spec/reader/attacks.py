"""Which acts attack which, as in roster.md and invitations.md."""

from entries import Entry, Ext, Kind
from group import Group
from seats import Role, Seat

REVOCATIONS = (Kind.EXCLUDE_MEMBER, Kind.DEMOTE, Kind.REMOVE_DEVICE)


def bears_on(group: Group, x: Entry, seat: Seat) -> bool:
    if x.kind == Kind.REMOVE_DEVICE:
        covers = (seat.person, seat.holder) in group.content(x).pairs
    else:
        covers = seat.person in x.body.listed and (x.kind != Kind.DEMOTE or seat.holder is None)
    return covers and x not in group.history.past[seat.entry]


def leaves(group: Group, x: Entry) -> Role:
    if x.kind != Kind.DEMOTE:
        return Role.FORMER
    return Role.READER if Ext.READER in group.content(x).extensions else Role.MEMBER


def needs(group: Group, act: Entry) -> set[Entry]:
    reading = group.readings[act]
    if reading.content.request:
        return {group.history.membership[reading.content.request.invite]}
    return {seat.entry for seat in reading.acting or []}


def attackers(group: Group, act: Entry) -> set[Entry]:
    found = {x for x in group.effective(*REVOCATIONS) if attacks(group, x, act)}
    if group.content(act).request:
        (invite,), chain = needs(group, act), group.bearer(act)
        found |= closers(group, invite) | disowners(group, chain[0], chain)
    return {x for x in found if x is not act and act not in group.history.past[x]}


def attacks(group: Group, x: Entry, e: Entry) -> bool:
    """The first and the third condition. The second is the same for every attacker."""
    reading = group.readings[e]
    if not any(bears_on(group, x, seat) for seat in reading.acting or []):
        return False
    follows = x in group.history.past[e]
    if group.readings[x].person == reading.person and not follows:
        return x.kind == Kind.REMOVE_DEVICE and x.author != reading.under.device_seat.holder
    if x.kind == Kind.DEMOTE:
        return reading.is_admins_act or (e.kind == Kind.REMOVE_DEVICE and not follows)
    return True


def closers(group: Group, invite: Entry) -> set[Entry]:
    """The acts that close an invitation, standing or not."""
    past, terms = group.history.past, group.content(invite).terms
    assert terms
    revoking = group.effective(Kind.REVOKE_INVITE)
    return {x for x in revoking if group.content(x).invite == invite.id} | {
        x
        for x in group.effective(Kind.EXCLUDE_MEMBER)
        if group.readings[x].is_admins_act
        and Ext.KEEPS_INVITATIONS not in group.content(x).extensions
        and x not in past[invite]
        and (terms.uses > 1 or past[x].intersection(group.admits(invite)))
    }


def disowners(group: Group, person: bytes, chain: list[bytes]) -> set[Entry]:
    """The removals that disown a card or a bare id, standing or not."""

    def disowns(x: Entry) -> bool:
        past = group.history.past[x]
        seen = {seat.holder for seat in group.seats if seat.person == person and seat.entry in past}
        for device in reversed(chain):
            if (person, device) in group.content(x).pairs:
                return True
            if device in seen:
                return False
        return False

    return set(filter(disowns, group.effective(Kind.REMOVE_DEVICE)))
