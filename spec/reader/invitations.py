"""A member's answer to a request to join, as in invitations.md."""

from attacks import closers, disowners
from cards import Request
from entries import Entry, Kind
from roster import Roster
from seats import Seat


def answer(roster: Roster, request: Request, now: int) -> str:
    """A refusal's name, `member` if no entry is needed, or `admit`."""
    group, chain = roster.group, request.chain
    person, device = chain[0], chain[-1]
    invite = next((it for it in group.effective(Kind.INVITE) if it.id == request.invite), None)
    terms = group.content(invite).terms if invite else None
    if not invite or not terms or (terms.key, invite.group) != (request.key, request.group):
        return "Unknown"

    def bars(seat: Seat, ender: Entry) -> bool:
        reading = group.readings[ender]
        is_leaving = ender.kind == Kind.EXCLUDE_MEMBER and not reading.is_admins_act
        is_own_leaving = is_leaving and reading.person == seat.person
        return not is_own_leaving and ender not in group.history.past[invite]

    person_of_card = roster.recovery_keys.get(person, person) if len(chain) > 1 else person
    held = [seat for seat in group.seats if seat.holder in (person, device)]
    closing = {x.kind for x in closers(group, invite) if roster.stands[x]}
    revocations = [x for seat in group.readings[invite].under for x in roster.bearing_on(seat)]
    admits = group.admits(invite)
    rows = [
        (device in roster.members, "member"),
        (any(map(roster.stands.get, disowners(group, person_of_card, chain))), "DeviceRemoved"),
        (person in {*roster.roles, *roster.members, *roster.recovery_keys}, "AccountInGroup"),
        (any(bars(seat, x) for seat in held for x in roster.enders(seat)), "BearerExcluded"),
        (Kind.REVOKE_INVITE in closing, "Revoked"),
        (group.is_used_up(invite, set(admits)), "Spent"),
        (now >= terms.expires, "Expired"),
        (Kind.EXCLUDE_MEMBER in closing, "EndedByExclusion"),
        (not roster.stands[invite] or bool(revocations), "IssuerNotAdmin"),
        (any(group.content(admit).request == request for admit in admits), "Spent"),
    ]
    return next((name for applies, name in rows if applies), "admit")
