"""Device keys and tree nodes, as in keys.md."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import crypto
from cards import Request
from encoding import Refused, decode, exactly, fields, items, require, sized, uint
from entries import (
    ENTRY_BYTES,
    EncryptedKey,
    Entry,
    Ext,
    Kind,
    read_encrypted_key,
    read_extensions,
)

RECIPIENTS = 256
NODES = 1024

KINDS = (Kind.DEVICE_KEY, Kind.TREE_NODES, Kind.RE_ADD_BY_KEY, Kind.REJECT_NODE)


class DeviceKey(NamedTuple):
    device: bytes
    public: bytes
    # Its `device-key` or `admit`, unless it is the identity.
    entry: Entry | None = None


@dataclass(eq=False)
class Sealed:
    """The copies of one secret in one entry."""

    entry: Entry
    sender: DeviceKey
    nonce: bytes
    binding: bytes
    copies: list[tuple["DeviceKey | Node", EncryptedKey]]

    @property
    def recipients(self) -> list["DeviceKey | Node"]:
        return [recipient for recipient, _ in self.copies]


@dataclass(eq=False)
class Node(Sealed):
    index: int
    known_by: set[bytes] = field(default_factory=set)

    @property
    def public(self) -> bytes:
        return self.binding


def identity_key(device: bytes) -> DeviceKey:
    return DeviceKey(device, device)


def listed(sealed: Sealed) -> set[bytes]:
    """The devices that own a recipient, or know one."""
    each = (it.known_by if isinstance(it, Node) else {it.device} for it in sealed.recipients)
    return {device for some in each for device in some}


def receivers(sealed: Sealed) -> set[DeviceKey]:
    """The device keys that are its recipients, or those of a node below it."""
    each = (receivers(it) if isinstance(it, Node) else {it} for it in sealed.recipients)
    return {key for some in each for key in some}


class KeyEntries:
    """What the entries about keys say, but for `reject-key`s and wrapped keys."""

    def __init__(self, pasts: dict[Entry, set[Entry]]) -> None:
        self.pasts = pasts
        self.published: dict[Entry, DeviceKey] = {}
        self.resets: set[Entry] = set()
        # In the order in which they were taken.
        self.nodes: dict[Entry, list[Node]] = {}
        self.rejections: set[tuple[bytes, Node]] = set()
        # By the epoch's id: its own copy, if it has an own key, and its `re-add`s of both kinds.
        self.own_copies: dict[bytes, Sealed] = {}
        self.readds: dict[bytes, list[Sealed]] = {}
        # The identity that each place of an entry names.
        self.places: dict[Entry, list[bytes]] = {}

    def is_dropped(self, key: DeviceKey) -> bool:
        is_written = key.entry and key.entry.kind == Kind.DEVICE_KEY
        known = self.pasts[key.entry] | {key.entry} if key.entry and is_written else set()
        return any(reset.author == key.device for reset in self.resets - known)

    def live_keys(self, device: bytes) -> list[DeviceKey]:
        """Those that are not dropped. A device has a current key if it has any of these."""
        keys = [identity_key(device), *self.published.values()]
        return [key for key in keys if key.device == device and not self.is_dropped(key)]

    def may_be_current(self, key: DeviceKey) -> bool:
        """The key in a request gives way to any `device-key` that is not in its past."""
        written = {
            e for e in self.published if e.kind == Kind.DEVICE_KEY and e.author == key.device
        }
        return not key.entry or key.entry in written or written <= self.pasts[key.entry]

    def reached(self, sealed: Sealed, by_node: dict[Node, set[bytes]]) -> set[bytes]:
        """`by_node` has the answers for the nodes among its recipients."""
        found: set[bytes] = set()
        for recipient in sealed.recipients:
            if isinstance(recipient, Node):
                found |= by_node[recipient]
            elif not self.is_dropped(recipient):
                found.add(recipient.device)
        return {device for device in found if (device, sealed) not in self.rejections}

    def all_nodes(self) -> list[Node]:
        return [node for nodes in self.nodes.values() for node in nodes]

    def take_epoch_init(self, entry: Entry, past: set[Entry], format_2: bool) -> None:
        body, key = entry.body, identity_key(entry.author)
        self.readds[entry.id] = []
        if format_2 and Ext.DEVICE_KEY in body.extensions:
            try:
                named = decode(body.extensions[Ext.DEVICE_KEY].value, ENTRY_BYTES)
                key = self.key_of_author(entry, named, past)
            except Refused:
                return
        copy = body.sealed_keys[0][1]
        self.own_copies[entry.id] = Sealed(entry, key, body.nonce, body.commitment, [(key, copy)])

    def take_admit(self, entry: Entry, request: Request) -> None:
        if request.device_key:
            self.published[entry] = DeviceKey(request.chain[-1], request.device_key, entry)

    def take_plain_readd(self, entry: Entry) -> None:
        body, epoch = entry.body, entry.body.epochs[0]
        sealed = Sealed(entry, identity_key(entry.author), body.nonce, epoch, [])
        sealed.copies += [(identity_key(who), copy) for who, copy in body.sealed_keys]
        self.readds[epoch].append(sealed)

    def take(self, entry: Entry, past: set[Entry]) -> None:
        """For the kinds 18 to 21. If the entry is inert, it raises `Refused` and keeps nothing."""
        value, extensions = items(decode(entry.payload, ENTRY_BYTES), 2)
        read_extensions(extensions)
        match entry.kind:
            case Kind.DEVICE_KEY:
                public, reset = fields(value, 2)
                require(crypto.is_valid(sized(public)))
                self.resets |= {entry} if exactly(bool, reset) else set()
                self.published[entry] = DeviceKey(entry.author, public, entry)
            case Kind.TREE_NODES:
                sealing, listing = fields(value, 2)
                require(1 <= len(items(listing)) <= NODES)
                sender, nonce, sources = self.read_sealing(entry, sealing, past)
                nodes: list[Node] = []
                for public, sealed in (items(it, 2) for it in listing):
                    copies = self.read_copies(sealed, sources, nodes)
                    node = Node(entry, sender, nonce, sized(public), copies, len(nodes))
                    node.known_by = listed(node) | {entry.author}
                    nodes.append(node)
                self.nodes[entry] = nodes
            case Kind.RE_ADD_BY_KEY:
                epoch, sealing, sealed = fields(value, 3)
                require(find(epoch, past).kind == Kind.EPOCH_INIT)
                sender, nonce, sources = self.read_sealing(entry, sealing, past)
                copies = self.read_copies(sealed, sources, [])
                self.readds[epoch].append(Sealed(entry, sender, nonce, epoch, copies))
            case Kind.REJECT_NODE:
                named, index = fields(value, 2)
                nodes = self.nodes.get(find(named, past), [])
                require(uint(index, 32) < len(nodes))
                self.rejections.add((entry.author, nodes[index]))

    def key_of_author(self, entry: Entry, named: Any, past: set[Entry]) -> DeviceKey:
        key = self.published.get(find(named, past))
        if key is None or key.device != entry.author:
            raise Refused("inert")
        return key

    def read_sealing(
        self, entry: Entry, value: Any, past: set[Entry]
    ) -> tuple[DeviceKey, bytes, list[Entry]]:
        named, nonce, sources = fields(value, 3)
        sender = identity_key(entry.author)
        if named is not None:
            sender = self.key_of_author(entry, named, past)
        return sender, sized(nonce, 24), [find(source, past) for source in items(sources)]

    def read_copies(
        self, value: Any, sources: list[Entry], earlier: list[Node]
    ) -> list[tuple[DeviceKey | Node, EncryptedKey]]:
        require(1 <= len(items(value)) <= RECIPIENTS)
        copies = []
        for number, index, copy in (items(it, 3) for it in value):
            require(uint(number, 32) <= len(sources))
            keys = self.named_by(sources[number - 1]) if number else [*earlier]
            require(uint(index, 32) < len(keys))
            copies.append((keys[index], read_encrypted_key(copy)))
        return copies

    def named_by(self, source: Entry) -> list[DeviceKey | Node]:
        published = [self.published[source]] if source in self.published else []
        identities = map(identity_key, self.places.get(source, []))
        return [*self.nodes.get(source, []), *identities, *published]


def find(named: Any, past: set[Entry]) -> Entry:
    for entry in past:
        if entry.id == sized(named):
            return entry
    raise Refused("inert")
