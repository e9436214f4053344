"""The seats that an entry gives, as in people.md."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from content import Content
from entries import Entry, Ext, Item


class Role(IntEnum):
    FORMER = 0
    READER = 1
    MEMBER = 2
    ADMIN = 3


@dataclass(frozen=True, eq=False)
class Seat:
    """A role seat, which has a role, or a device seat, which has a holder."""

    entry: Entry
    place: int
    person: bytes
    role: Role = Role.FORMER
    holder: bytes | None = None
    as_recovery_key: bool = False
    is_foreign: bool = False

    @property
    def device(self) -> bytes | None:
        """Whoever holds it as a device."""
        return None if self.as_recovery_key else self.holder


class Acting(NamedTuple):
    role_seat: Seat
    device_seat: Seat


def for_newcomer(entry: Entry, place: int, chain: list[bytes], role: Role) -> list[Seat]:
    """The seats of a bare id or a card."""
    person, device = chain[0], chain[-1]
    seats = [Seat(entry, place, person, role), Seat(entry, place, person, holder=device)]
    if len(chain) > 1:
        seats.append(Seat(entry, place, person, holder=person, as_recovery_key=True))
    return seats


def for_item(entry: Entry, place: int, item: Item, content: Content, format_2: bool) -> list[Seat]:
    extensions = item.extensions if format_2 else {}
    plain = Role.READER if Ext.READER in extensions else Role.MEMBER
    role = Role.ADMIN if item.admin else plain
    if place in content.cards:
        return for_newcomer(entry, place, content.cards[place].chain, role)
    if Ext.SEAT_ONLY in extensions:
        return [Seat(entry, place, item.identity, role)]
    return for_newcomer(entry, place, [item.identity], role)


def for_devices(entry: Entry, person: bytes, content: Content) -> list[Seat]:
    holders = [(card.device, card.account, False) for card in content.cards.values()]
    holders += [(key, key, True) for key in [content.recovery_key] if key]
    return [
        Seat(entry, at, person, holder=holder, as_recovery_key=as_key, is_foreign=account != person)
        for at, (holder, account, as_key) in enumerate(holders)
    ]
