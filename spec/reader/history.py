"""A group's entries with their pasts, and the checks against those, as in entries.md."""

from typing import NamedTuple

from encoding import Refused, require
from entries import Entry, Kind, is_known


class Seat(NamedTuple):
    entry: Entry
    place: int
    identity: bytes
    admin: bool


class History:
    def __init__(self, group: bytes) -> None:
        self.group = group
        self.membership: dict[bytes, Entry] = {}
        self.messages: dict[bytes, Entry] = {}
        self.past: dict[Entry, set[Entry]] = {}
        self.depth: dict[Entry, int] = {}
        self.seats: dict[tuple[bytes, int], Seat] = {}

    def holds(self, entry_id: bytes) -> bool:
        return entry_id in self.membership or entry_id in self.messages

    def of_kind(self, *kinds: Kind) -> list[Entry]:
        return [entry for entry in self.membership.values() if entry.kind in kinds]

    def seat_of(self, entry: Entry) -> Seat:
        """For any entry but `create`."""
        if entry.seat not in self.seats or self.seats[entry.seat].identity != entry.author:
            raise Refused("seat")
        return self.seats[entry.seat]

    def seniority(self, seat: Seat) -> tuple[int, bytes, int]:
        return self.depth[seat.entry], seat.entry.id, seat.place

    def is_admins_act(self, entry: Entry) -> bool:
        if entry.kind == Kind.EXCLUDE_MEMBER:
            return entry.body.listed != [entry.author]
        if not is_known(entry.kind):
            return self.seat_of(entry).admin
        return entry.kind in (Kind.ADD_MEMBER, Kind.DEMOTE, Kind.SET_REPLICAS)

    def take(self, entry: Entry) -> None:
        require(entry.group == self.group, "other-group")
        if self.holds(entry.id):
            return
        if entry.stamp is None:
            self.take_membership(entry)
            return
        self.seat_of(entry)
        require(any(k.id == entry.stamp.epoch for k in self.of_kind(Kind.EPOCH_INIT)), "epoch")
        require(follows(entry, self.messages), "missing-past")
        self.messages[entry.id] = entry

    def take_membership(self, entry: Entry) -> None:
        require(all(dep in self.membership for dep in dependencies(entry)), "missing-past")
        require(follows(entry, self.membership), "previous")
        parents = {self.membership[dep] for dep in dependencies(entry)}
        past = parents.union(*(self.past[parent] for parent in parents))
        if entry.kind != Kind.CREATE:
            require(self.seat_of(entry).entry in past, "seat")
            require(self.seat_of(entry).admin or not self.is_admins_act(entry), "admin-seat")
        epochs = {earlier.id for earlier in past if earlier.kind == Kind.EPOCH_INIT}
        require(epochs.issuperset(entry.body.epochs), "epoch")

        self.membership[entry.id], self.past[entry] = entry, past
        self.depth[entry] = 1 + max((self.depth[parent] for parent in parents), default=0)
        for place, (identity, admin) in enumerate(entry.body.seats):
            self.seats[entry.id, place] = Seat(entry, place, identity, admin)


def dependencies(entry: Entry) -> list[bytes]:
    named = [entry.seat[0], entry.stamp.epoch] if entry.stamp and entry.seat else entry.deps
    return named + ([entry.prev] if entry.prev else [])


def follows(entry: Entry, held: dict[bytes, Entry]) -> bool:
    if entry.prev is None:
        return True
    prev = held.get(entry.prev)
    return prev is not None and (prev.author, prev.seq + 1) == (entry.author, entry.seq)
