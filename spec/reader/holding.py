"""What one device can open, as in keys.md and epochs.md, and the file `keys`, as in log.md."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import crypto
from encoding import Refused, decode, exactly, items
from entries import ENTRY_BYTES, EncryptedKey, Entry, Ext, Kind
from epochs import Epochs
from keys import DeviceKey, Node, Sealed, identity_key

# The start of each layout of the file `keys`, and the size of its records.
LAYOUTS = {b"kinlog keys v1\r\n": 72, b"kinlog keys v2\r\n": 177}


class KeyFile(NamedTuple):
    """The seeds of published keys, epochs' keys by their ids, and the erased epochs."""

    seeds: list[bytes]
    epochs: dict[bytes, bytes]
    erased: set[bytes]
    damaged: bool = False


class Keyring:
    def __init__(self, epochs: Epochs, seed: bytes, file: KeyFile) -> None:
        self.epochs, self.history, self.me = epochs, epochs.history, crypto.identity_of(seed)
        entries, self.erased = epochs.keys, file.erased
        seeds = {crypto.identity_of(it): it for it in [seed, *file.seeds]}
        own = [
            identity_key(self.me),
            *(k for k in entries.published.values() if k.device == self.me),
        ]
        self.secrets: dict[DeviceKey | Node, bytes] = {
            key: seeds[key.public] for key in own if key.public in seeds
        }
        self.bad_nodes: list[Node] = []
        for node in entries.all_nodes():
            self.open_node(node)

        # By the epoch's id: its key, and the authors of the copies that did not open.
        self.keys: dict[bytes, bytes] = {}
        self.bad_copies: dict[bytes, set[bytes]] = {k.id: set() for k in epochs.all}
        # An epoch was taken after all that it wraps, so going backwards meets it before them.
        for k in (k for k in reversed(epochs.all) if k.id not in file.erased):
            if k.id in file.epochs:
                self.offer(k.id, self.me, file.epochs[k.id])
            for sealed in filter(None, [entries.own_copies.get(k.id), *entries.readds[k.id]]):
                for key in self.tries(sealed):
                    self.offer(k.id, sealed.entry.author, key)
            for earlier, wrapped in k.body.wrapped_keys if k.id in self.keys else []:
                wrapping = crypto.wrapping_key(self.keys[k.id], k.group, earlier)
                self.offer(earlier, k.author, decrypt(wrapping, k.body.nonce, wrapped))

    def tries(self, sealed: Sealed) -> Iterator[bytes | None]:
        """What each copy that it can try decrypts to."""
        sender = sealed.sender.public
        for to, copy in sealed.copies:
            if to in self.secrets:
                secret = crypto.shared(self.secrets[to], sender)
                key = crypto.sealing_key(
                    secret, self.history.group, sealed.binding, sender, to.public
                )
                yield decrypt(key, sealed.nonce, copy)

    def open_node(self, node: Node) -> None:
        tried = list(self.tries(node))
        good = [seed for seed in tried if seed and crypto.identity_of(seed) == node.public]
        if good:
            self.secrets[node] = good[0]
        elif tried:
            self.bad_nodes.append(node)

    def offer(self, epoch: bytes, sealer: bytes, key: bytes | None) -> None:
        k = self.history.membership[epoch]
        if epoch in self.erased:
            return
        if key and crypto.commitment(key, k.group, k.author, k.prev) == k.body.commitment:
            self.keys[epoch] = key
        else:
            self.bad_copies[epoch].add(sealer)

    def read(self, entry: Entry) -> list[bytes] | str:
        """An entry's messages, or the reason why there are none."""
        if entry.is_stub:
            return "missing"
        if entry.kind != Kind.MESSAGE or entry.stamp is None:
            return "unknown-kind"
        epoch = entry.stamp.epoch
        if epoch in self.erased:
            return "expired"
        if epoch not in self.keys:
            entitled = self.me in self.epochs.entitled(self.history.membership[epoch])
            return "key-pending" if entitled else "not-entitled"
        key = crypto.message_key(self.keys[epoch], epoch)
        plain = crypto.decrypt(key, entry.body.nonce, entry.body.ciphertext, entry.associated)
        try:
            bodies = items(decode(plain or b"", ENTRY_BYTES), entry.stamp.messages)
            return [exactly(bytes, body) for body in bodies]
        except Refused:
            return "garbled"

    def topic(self, entry: Entry) -> str | None:
        """The topic of an entry whose messages can be read."""
        if entry.stamp is None or Ext.TOPIC not in entry.body.extensions:
            return None
        key = crypto.derive("kinlog 2 topic key", self.keys[entry.stamp.epoch], entry.stamp.epoch)
        encrypted = entry.body.extensions[Ext.TOPIC].value
        padded = crypto.decrypt(key, entry.body.nonce, encrypted) or b""
        plain = padded.rstrip(b"\0")
        text = plain.decode(errors="ignore")
        has_control = any(unicodedata.category(character) == "Cc" for character in text)
        is_padded = len(padded) == -(-len(plain) // 16) * 16
        is_text = text.encode() == plain and not has_control
        return text if is_text and is_padded and 1 <= len(plain) <= 64 else None


def decrypt(key: bytes, nonce: bytes, encrypted: EncryptedKey) -> bytes | None:
    fits = encrypted.type == 1 and len(encrypted.data) == 48
    return crypto.decrypt(key, nonce, encrypted.data) if fits else None


def read_key_file(data: bytes, seed: bytes) -> KeyFile:
    """Its start may be damaged, so the layout is the one in which any record decrypts."""
    key = crypto.derive("kinlog 2 key file", seed)
    for start in sorted(LAYOUTS, key=lambda start: not data.startswith(start)):
        records = [
            data[at:][: LAYOUTS[start]] for at in range(len(start), len(data), LAYOUTS[start])
        ]
        whole = (it for it in records if len(it) == LAYOUTS[start])
        opened = filter(None, (crypto.decrypt(key, it[:24], it[24:]) for it in whole))
        # Each record's kind, name and secret. One of the first layout is a seed alone.
        read = [(it[0], it[33:65], it[105:]) if len(it) > 32 else (1, b"", it) for it in opened]
        if read := [record for record in read if 1 <= record[0] <= 5]:
            return KeyFile(
                seeds=[secret for kind, _, secret in read if kind in (1, 2)],
                epochs={name: secret for kind, name, secret in read if kind == 4},
                erased={name for kind, name, _ in read if kind == 5},
                damaged=not data.startswith(start) or len(read) < len(records),
            )
    return KeyFile([], {}, set(), damaged=data not in (b"", *LAYOUTS))
