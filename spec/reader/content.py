"""What format 2 reads in a payload, with those checks of entries.md that need no other entry.

Any `Refused` that is raised here makes the entry inert, and not malformed.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import crypto
from cards import Card, Request, read_card, read_request
from encoding import Refused, decode, exactly, fields, items, optional, require, sized, uint
from entries import (
    ENTRY_BYTES,
    LISTED,
    NAME_BYTES,
    Entry,
    Ext,
    Extensions,
    Kind,
    Tip,
    read_cut,
    read_extensions,
)

ADDED_DEVICES = 256


class Terms(NamedTuple):
    key: bytes
    reader: bool
    uses: int
    expires: int


@dataclass
class Content:
    """Each kind fills in only its own fields. In format 1, all of them are empty."""

    extensions: Extensions = field(default_factory=dict)
    # The card at each place that has one.
    cards: dict[int, Card] = field(default_factory=dict)
    # The recovery key that an `add-device` seats.
    recovery_key: bytes | None = None
    pairs: list[tuple[bytes, bytes]] = field(default_factory=list)
    cuts: list[tuple[bytes, list[Tip]]] = field(default_factory=list)
    keeps_messages: bool = False
    terms: Terms | None = None
    request: Request | None = None
    # The `invite` that an `admit` or a `revoke-invite` names.
    invite: bytes | None = None
    name: str | None = None


def read_content(entry: Entry) -> Content:
    content = Content(extensions=entry.body.extensions)
    match entry.kind:
        case Kind.CREATE if Ext.CARD in content.extensions:
            try:
                content.cards[0] = card_in(content.extensions, entry.author)
            except Refused:
                return content  # The group is founded with a bare id.
        case Kind.ADD_MEMBER:
            for place, item in enumerate(entry.body.items):
                if Ext.CARD in item.extensions:
                    content.cards[place] = card_in(item.extensions, item.identity)
        case Kind.DEMOTE | Kind.EXCLUDE_MEMBER if Ext.CUTS in content.extensions:
            content.cuts = read_cuts(decode(content.extensions[Ext.CUTS].value, ENTRY_BYTES))
        case kind if Kind.UPGRADE <= kind <= Kind.SET_SETTINGS:
            value, extensions = items(decode(entry.payload, ENTRY_BYTES), 2)
            content.extensions = read_extensions(extensions)
            read_later_kind(entry, value, content)
    return content


def read_later_kind(entry: Entry, value: Any, content: Content) -> None:
    match entry.kind:
        case Kind.UPGRADE:
            require(value is None and entry.marked_critical)
        case Kind.ADD_DEVICE:
            own, cards, seats_key = fields(value, 3)
            account = entry.author if own is None else card_of(own, entry.author).account
            content.cards = dict(enumerate(map(read_card, items(cards))))
            content.recovery_key = account if exactly(bool, seats_key) else None
            require(1 <= len(cards) + seats_key <= ADDED_DEVICES)
            require(all(it.is_valid and it.account == account for it in content.cards.values()))
        case Kind.REMOVE_DEVICE:
            pairs, cuts, keeps = fields(value, 3)
            for person, device in (items(pair, 2) for pair in items(pairs)):
                content.pairs.append((identity(person), identity(device)))
            content.cuts, content.keeps_messages = read_cuts(cuts), exactly(bool, keeps)
            require(1 <= len(pairs) <= LISTED)
        case Kind.INVITE:
            key, reader, uses, expires = fields(value, 4)
            content.terms = Terms(sized(key), exactly(bool, reader), uint(uses, 32), uint(expires))
            require(uses > 0)
        case Kind.ADMIT:
            content.request = request = read_request(value)
            content.invite = request.invite
            require(request.is_signed and request.group == entry.group)
        case Kind.REVOKE_INVITE:
            content.invite = sized(value)
        case Kind.RESTORE_MESSAGES:
            content.cuts = read_cuts(value)
        case Kind.SET_SETTINGS:
            content.name = optional(fields(value, 1)[0], lambda name: exactly(str, name))
            require(len((content.name or "").encode()) <= NAME_BYTES)


def card_of(value: Any, device: bytes) -> Card:
    card = read_card(value)
    require(card.is_valid and card.device == device)
    return card


def card_in(extensions: Extensions, device: bytes) -> Card:
    return card_of(decode(extensions[Ext.CARD].value, ENTRY_BYTES), device)


def identity(value: Any) -> bytes:
    require(crypto.is_valid(sized(value)))
    return sized(value)


def read_cuts(value: Any) -> list[tuple[bytes, list[Tip]]]:
    require(len(items(value)) <= LISTED)
    return [(identity(device), read_cut(tips)) for device, tips in (items(it, 2) for it in value)]
