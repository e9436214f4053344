"""All that follows from an entry and its past: its format, its seats, and whether it is inert.

The rules are in upgrades.md, people.md, entries.md and keys.md.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import keys
import seats
from content import Content, read_content
from encoding import Refused, decode, encode, require
from entries import HEADER_BYTES, Entry, Ext, Extension, Kind, is_of_format_1, read_seat
from history import History
from seats import Acting, Role, Seat

Seniority = tuple[tuple[int, bytes], int]

NEED_ONLY_A_PLACE = (Kind.EPOCH_INIT, Kind.RE_ADD, Kind.REJECT_KEY, Kind.MERGE)
NOT_IN_AN_ACCOUNT = (Kind.ADD_MEMBER, Kind.DEMOTE, Kind.EXCLUDE_MEMBER, Kind.INVITE)


@dataclass
class Reading:
    """What one entry is."""

    format_2: bool
    content: Content = field(default_factory=Content)
    inert: bool = False
    acting: Acting | None = None
    is_act: bool = False
    is_admins_act: bool = False
    as_admin: bool = False
    critical: bool = False

    @property
    def under(self) -> Acting:
        assert self.acting
        return self.acting

    @property
    def person(self) -> bytes:
        return self.under.role_seat.person


class Group:
    def __init__(self, group: bytes) -> None:
        self.history = History(group)
        self.readings: dict[Entry, Reading] = {}
        self.seats: list[Seat] = []
        self.keys = keys.KeyEntries(self.history.past)
        # A `create` of format 2, and the effective upgrades.
        self.upgrades: set[Entry] = set()
        self.is_account = False

    @property
    def is_in_format_2(self) -> bool:
        return bool(self.upgrades)

    def effective(self, *kinds: Kind) -> list[Entry]:
        """The entries of some kinds that are not inert."""
        return [entry for entry in self.history.of_kind(*kinds) if not self.readings[entry].inert]

    def content(self, entry: Entry) -> Content:
        return self.readings[entry].content

    def seniority(self, seat: Seat) -> Seniority:
        return self.history.rank(seat.entry), seat.place

    def admits(self, invite: Entry) -> list[Entry]:
        return [it for it in self.effective(Kind.ADMIT) if self.content(it).invite == invite.id]

    def bearer(self, admit: Entry) -> list[bytes]:
        request = self.content(admit).request
        assert request
        return request.chain

    def is_used_up(self, invite: Entry, among: set[Entry]) -> bool:
        terms = self.content(invite).terms
        people = {self.bearer(admit)[0] for admit in self.admits(invite) if admit in among}
        return terms is not None and len(people) >= terms.uses

    def take(self, entry: Entry) -> None:
        require(entry.group == self.history.group, "other-group")
        if self.history.holds(entry.id):
            return self.history.fill(entry)
        require(self.is_in_format_2 or not entry.is_stub, "payload")
        past = self.history.check(entry, self.is_in_format_2)
        reading = self.read_create(entry) if entry.kind == Kind.CREATE else self.read(entry, past)
        is_upgrade = entry.kind == Kind.UPGRADE and not entry.stamp and not reading.inert
        reading.critical = is_critical(entry, reading.content, reading.format_2 or is_upgrade)
        self.history.add(entry, past)
        self.readings[entry] = reading
        if is_upgrade or (entry.kind == Kind.CREATE and reading.format_2):
            self.upgrades.add(entry)
        if not reading.inert and not entry.stamp:
            self.seats += self.seats_given(entry, reading)
        if not entry.stamp:
            self.keys.places[entry] = self.named_at_places(entry)
        if reading.content.request and not reading.inert:
            self.keys.take_admit(entry, reading.content.request)
        if entry.kind == Kind.EPOCH_INIT:
            self.keys.take_epoch_init(entry, past, reading.format_2)
        elif entry.kind == Kind.RE_ADD:
            self.keys.take_plain_readd(entry)

    def named_at_places(self, entry: Entry) -> list[bytes]:
        if entry.kind == Kind.ADD_MEMBER:
            return entry.body.listed
        seats = [seat for seat in self.seats if seat.entry is entry]
        # A card's place seats both a device and a recovery key, and names the device.
        named = {s.place: s.holder for s in seats if s.holder}
        return list((named | {s.place: s.device for s in seats if s.device}).values())

    def read_create(self, entry: Entry) -> Reading:
        extensions = entry.body.extensions
        if extensions.get(Ext.FORMAT) != Extension(True, encode(2)):
            return Reading(False, is_act=True)
        self.is_account = Ext.ACCOUNT in extensions
        return Reading(True, read_content(entry), is_act=True)

    def read(self, entry: Entry, past: set[Entry]) -> Reading:
        require(self.can_name(entry, past), "seat")
        reading = Reading(format_2=bool(self.upgrades & past))
        require(reading.format_2 or not (entry.stamp and entry.deps), "message-tips")
        if entry.kind in NEED_ONLY_A_PLACE:
            return reading
        if entry.kind in keys.KINDS and reading.format_2 and not entry.stamp:
            try:
                self.keys.take(entry, past)
            except Refused:
                reading.inert = True
            return reading
        with suppress(Refused):
            reading.acting = self.acting(entry, past, reading.format_2)
        role = reading.acting.role_seat.role if reading.acting else Role.FORMER
        if entry.stamp:
            reading.as_admin = reading.format_2 and Ext.AS_ADMIN in entry.extensions
            reading.inert = role < (Role.ADMIN if reading.as_admin else Role.MEMBER)
        elif entry.kind > max(Kind) or not (reading.format_2 or is_of_format_1(entry.kind)):
            reading.is_act = reading.is_admins_act = role == Role.ADMIN
            reading.inert = entry.kind <= max(Kind)
            if entry.kind == Kind.UPGRADE and role == Role.ADMIN:
                with suppress(Refused):
                    reading.content, reading.inert = read_content(entry), False
        elif reading.format_2:
            try:
                self.read_act(entry, past, reading)
            except Refused:
                reading.inert, reading.is_act, reading.is_admins_act = True, False, False
        else:
            reading.is_act, reading.is_admins_act = True, needs_admin(entry, reading)
            require(role == Role.ADMIN or not reading.is_admins_act, "admin-seat")
        return reading

    def read_act(self, entry: Entry, past: set[Entry], reading: Reading) -> None:
        """For a known kind in format 2. It raises `Refused` if the entry is inert."""
        reading.content = content = read_content(entry)
        require(entry.kind != Kind.ERASE)
        require(not (self.is_account and entry.kind in NOT_IN_AN_ACCOUNT))
        if content.invite:
            invite = self.history.membership.get(content.invite)
            if invite is None or invite not in past or invite not in self.effective(Kind.INVITE):
                raise Refused("inert")
            if content.request:
                terms = self.content(invite).terms
                require(terms and terms.key == content.request.key)
                require(not self.is_used_up(invite, past))
                earlier = (self.content(it).request for it in self.admits(invite) if it in past)
                require(content.request not in earlier)
                reading.acting = self.readings[invite].acting
        require(reading.acting)
        reading.is_act, reading.is_admins_act = True, needs_admin(entry, reading)
        require(reading.under.role_seat.role == Role.ADMIN or not reading.is_admins_act)
        require(content.recovery_key != reading.person)
        keys = (seat for seat in self.seats if seat.as_recovery_key and seat.entry in past)
        require(not any(s.holder == s.person and (s.person,) * 2 in content.pairs for s in keys))

    def at(self, place: tuple[bytes, int] | None, past: set[Entry]) -> list[Seat]:
        return [s for s in self.seats if (s.entry.id, s.place) == place and s.entry in past]

    def can_name(self, entry: Entry, past: set[Entry]) -> bool:
        assert entry.seat
        seating, place = entry.seat
        listed = [item.identity for e in past if e.id == seating for item in e.body.items]
        holders = [seat.holder for seat in self.at(entry.seat, past)]
        return entry.author in holders + listed[place : place + 1]

    def acting(self, entry: Entry, past: set[Entry], format_2: bool) -> Acting | None:
        place = entry.seat
        if format_2 and Ext.SEAT in entry.extensions:
            place = read_seat(decode(entry.extensions[Ext.SEAT].value, HEADER_BYTES))
        pairs = (
            Acting(role_seat, device_seat)
            for role_seat in self.at(place, past)
            for device_seat in self.at(entry.seat, past)
            if role_seat.role and device_seat.holder == entry.author
            if role_seat.person == device_seat.person
        )
        return next(pairs, None)

    def seats_given(self, entry: Entry, reading: Reading) -> list[Seat]:
        content = reading.content
        match entry.kind:
            case Kind.CREATE:
                chain = content.cards[0].chain if content.cards else [entry.author]
                return seats.for_newcomer(entry, 0, chain, Role.ADMIN)
            case Kind.ADD_MEMBER:
                return [
                    seat
                    for place, item in enumerate(entry.body.items)
                    for seat in seats.for_item(entry, place, item, content, reading.format_2)
                ]
            case Kind.ADD_DEVICE:
                return seats.for_devices(entry, reading.person, content)
            case Kind.ADMIT if content.invite:
                terms = self.content(self.history.membership[content.invite]).terms
                role = Role.READER if terms and terms.reader else Role.MEMBER
                return seats.for_newcomer(entry, 0, self.bearer(entry), role)
        return []


def needs_admin(entry: Entry, reading: Reading) -> bool:
    """Whether an act of a known kind is an admin's act."""
    if entry.kind == Kind.EXCLUDE_MEMBER:
        return entry.body.listed != [reading.person]
    if entry.kind == Kind.REMOVE_DEVICE:
        return any(person != reading.person for person, _ in reading.content.pairs)
    return entry.kind != Kind.ADD_DEVICE


def is_critical(entry: Entry, content: Content, format_2: bool) -> bool:
    body = entry.body
    maps = [entry.extensions, body.extensions, content.extensions]
    maps += [item.extensions for item in body.items]
    marked = {number for extensions in maps for number, it in extensions.items() if it.critical}
    last_kind = max(Kind) if format_2 else Kind.MERGE
    return (
        bool(marked - set(Ext if format_2 else []))
        or (entry.kind > last_kind and entry.marked_critical)
        or body.suite != 1
    )
