"""One entry, and the faults that make it malformed on its own, as in entries.md."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import crypto
from encoding import decode, encode, exactly, fields, items, optional, require, sized, uint

ENTRY_BYTES = 8 << 20
HEADER_BYTES = 16 << 10
NAME_BYTES = 256
LISTED = 100_000
CUT_TIPS = 16


class Kind(IntEnum):
    MESSAGE = 0
    CREATE = 1
    ADD_MEMBER = 2
    DEMOTE = 3
    EXCLUDE_MEMBER = 4
    EPOCH_INIT = 5
    RE_ADD = 6
    REJECT_KEY = 7
    SET_REPLICAS = 8
    MERGE = 9
    UPGRADE = 10
    ADD_DEVICE = 11
    REMOVE_DEVICE = 12
    INVITE = 13
    ADMIT = 14
    REVOKE_INVITE = 15
    RESTORE_MESSAGES = 16
    SET_SETTINGS = 17
    DEVICE_KEY = 18
    TREE_NODES = 19
    RE_ADD_BY_KEY = 20
    REJECT_NODE = 21
    ERASE = 22


class Ext(IntEnum):
    FORMAT = 16
    CARD = 17
    ACCOUNT = 18
    SEAT = 19
    AS_ADMIN = 20
    READER = 21
    SEAT_ONLY = 22
    CUTS = 23
    KEEPS_INVITATIONS = 24
    DEVICE_KEY = 25
    RETENTION = 26
    LIFETIME = 27
    SINCE = 28
    EXPIRES = 29
    TOPIC = 30


class Extension(NamedTuple):
    critical: bool
    value: bytes


Extensions = dict[int, Extension]


class Item(NamedTuple):
    """One of the list in an `add-member`."""

    identity: bytes
    admin: bool
    extensions: Extensions


class Tip(NamedTuple):
    seq: int
    id: bytes


class Stamp(NamedTuple):
    epoch: bytes
    clock: int
    messages: int


class EncryptedKey(NamedTuple):
    type: int
    data: bytes


@dataclass
class Body:
    """What a kind up to 9 says. Each fills in only its own fields."""

    extensions: Extensions = field(default_factory=dict)
    suite: int = 1
    listed: list[bytes] = field(default_factory=list)
    epochs: list[bytes] = field(default_factory=list)
    name: str = ""
    from_join: bool = False
    items: list[Item] = field(default_factory=list)
    cuts: dict[bytes, list[Tip] | None] = field(default_factory=dict)
    commitment: bytes = b""
    nonce: bytes = b""
    ciphertext: bytes = b""
    # Each sealed key with its recipient, and each wrapped key with its earlier epoch.
    sealed_keys: list[tuple[bytes, EncryptedKey]] = field(default_factory=list)
    wrapped_keys: list[tuple[bytes, EncryptedKey]] = field(default_factory=list)


@dataclass(eq=False)
class Entry:
    id: bytes
    kind: int
    group: bytes
    author: bytes
    seq: int
    prev: bytes | None
    deps: list[bytes]
    seat: tuple[bytes, int] | None
    stamp: Stamp | None
    time: int
    is_stub: bool
    associated: bytes
    marked_critical: bool
    extensions: Extensions
    payload: bytes
    body: Body


def is_of_format_1(kind: int) -> bool:
    return kind <= Kind.MERGE


def read_entry(data: bytes) -> Entry:
    header_bytes, signature, payload = items(decode(data, ENTRY_BYTES), 3)
    signature, payload = sized(signature, 64), exactly(bytes, payload)
    header = exactly(dict, decode(exactly(bytes, header_bytes), HEADER_BYTES))
    require(uint(header.get(0), 16) == 1, "version")
    _, kind, flag, group, author, seq, prev, deps, seat, stamp, time, *rest = fields(header, 14)
    payload_hash, payload_length, extensions = rest
    kind, flag, author = uint(kind, 16), exactly(bool, flag), sized(author)
    named = (sized(payload_hash), uint(payload_length))
    is_stub = stamp is not None and not payload and payload_length > 0
    require(is_stub or named == (crypto.digest(payload), len(payload)), "payload")

    body = (
        read_body(Kind(kind), author, payload) if is_of_format_1(kind) and not is_stub else Body()
    )
    entry_id = crypto.digest(header_bytes)
    entry = Entry(
        id=entry_id,
        kind=kind,
        group=optional(group, sized) or entry_id,
        author=author,
        seq=uint(seq),
        prev=optional(prev, sized),
        deps=[sized(dep) for dep in items(deps)],
        seat=optional(seat, read_seat),
        stamp=optional(stamp, read_stamp),
        time=uint(time),
        is_stub=is_stub,
        associated=encode(header | {11: bytes(32)}),
        marked_critical=flag,
        extensions=read_extensions(extensions),
        payload=payload,
        body=body,
    )
    require((kind == Kind.CREATE) == (group is None), "group-field")
    check_header(entry)
    require(all(map(crypto.is_valid, {author, *body.listed})), "identity")
    require(crypto.is_signed(author, crypto.ENTRY_SIGNATURE, entry_id, signature), "signature")
    return entry


def check_header(entry: Entry) -> None:
    founding, stamp = entry.kind == Kind.CREATE, entry.stamp
    require(entry.seq > 0 and (entry.seq == 1) == (entry.prev is None), "sequence")
    require(founding == (entry.seat is None), "seat-field")
    require(not (founding and (entry.prev or entry.deps)), "create-past")
    require(len(entry.deps) <= 256, "tip-count")
    require(entry.deps == sorted(set(entry.deps)), "tip-order")
    if stamp and entry.deps:
        require(Ext.SEAT in entry.extensions or Ext.AS_ADMIN in entry.extensions, "message-tips")
    if is_of_format_1(entry.kind):
        require((entry.kind == Kind.MESSAGE) == bool(stamp), "wrong-log")
    require(not stamp or 1 <= stamp.messages <= 1024, "message-count")


def read_body(kind: Kind, author: bytes, payload: bytes) -> Body:
    value, extensions = items(decode(payload, ENTRY_BYTES), 2)
    body = Body(extensions=read_extensions(extensions))
    fewest, most = 0, LISTED
    match kind:
        case Kind.MESSAGE:
            nonce, ciphertext = fields(value, 2)
            body.nonce, body.ciphertext = sized(nonce, 24), exactly(bytes, ciphertext)
        case Kind.CREATE:
            name, salt, suite, history = fields(value, 4)
            sized(salt, 24)
            body.name, body.from_join = exactly(str, name), uint(history, 1) == 1
            # An unknown suite only stops writers. Everything is still read by suite 1.
            body.suite = uint(suite, 16)
            require(len(body.name.encode()) <= NAME_BYTES, "name-length")
        case Kind.ADD_MEMBER:
            for who, admin, more in (fields(seat, 3) for seat in items(value)):
                body.items.append(Item(sized(who), exactly(bool, admin), read_extensions(more)))
            body.listed, fewest = [item.identity for item in body.items], 1
        case Kind.DEMOTE:
            body.listed, fewest = [sized(who) for who in items(value)], 1
        case Kind.EXCLUDE_MEMBER:
            for who, cut in (fields(excluded, 2) for excluded in items(value)):
                body.cuts[sized(who)] = optional(cut, read_cut)
            body.listed, fewest = list(body.cuts), 1
            require(len(body.cuts) == len(value), "listed-twice")
        case Kind.EPOCH_INIT:
            commitment, nonce, own, wrapped = fields(value, 4)
            body.commitment, body.nonce = sized(commitment), sized(nonce, 24)
            body.sealed_keys = [(author, read_encrypted_key(own))]
            body.wrapped_keys = read_keys(wrapped)
            body.epochs = [earlier for earlier, _ in body.wrapped_keys]
        case Kind.RE_ADD:
            epoch, nonce, keys = fields(value, 3)
            body.epochs, body.nonce = [sized(epoch)], sized(nonce, 24)
            body.sealed_keys = read_keys(keys)
            body.listed, fewest, most = [who for who, _ in body.sealed_keys], 1, 256
        case Kind.REJECT_KEY:
            epoch, sealer = fields(value, 2)
            body.epochs, body.listed = [sized(epoch)], [sized(sealer)]
        case Kind.SET_REPLICAS:
            replicas, copies = fields(value, 2)
            uint(copies, 16)
            for who, host in (items(replica, 2) for replica in items(replicas)):
                body.listed.append(sized(who))
                require(len(exactly(str, host).encode()) <= 300, "address-length")
            most = 64
        case Kind.MERGE:
            require(value is None)
    require(fewest <= len(body.listed) <= most, "list-length")
    return body


def read_extensions(value: object) -> Extensions:
    found = {}
    for number, extension in exactly(dict, value).items():
        critical, content = fields(extension, 2)
        found[uint(number, 32)] = Extension(exactly(bool, critical), exactly(bytes, content))
    return found


def read_seat(value: Any) -> tuple[bytes, int]:
    entry, place = fields(value, 2)
    return sized(entry), uint(place, 32)


def read_stamp(value: Any) -> Stamp:
    epoch, clock, count = fields(value, 3)
    return Stamp(sized(epoch), uint(clock), uint(count, 16))


def read_tip(value: Any) -> Tip:
    seq, entry = fields(value, 2)
    return Tip(uint(seq), sized(entry))


def read_cut(value: Any) -> list[Tip]:
    require(len(items(value)) <= CUT_TIPS, "cut-length")
    return [read_tip(tip) for tip in value]


def read_encrypted_key(value: Any) -> EncryptedKey:
    kind, data = items(value, 2)
    return EncryptedKey(uint(kind, 8), exactly(bytes, data))


def read_keys(value: Any) -> list[tuple[bytes, EncryptedKey]]:
    pairs = (items(pair, 2) for pair in items(value))
    return [(sized(whose), read_encrypted_key(key)) for whose, key in pairs]
