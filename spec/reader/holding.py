"""What one device can open, as in keys.md and epochs.md, and the file `keys`, as in log.md."""

from collections.abc import Iterable, Iterator

import crypto
from encoding import Refused, decode, exactly, items
from entries import ENTRY_BYTES, EncryptedKey, Entry, Kind
from epochs import Epochs
from keys import DeviceKey, Node, Sealed, identity_key

KEY_FILE_START = b"kinlog keys v1\r\n"


class Keyring:
    """`published` has the seeds of those of the device's published keys that it has kept."""

    def __init__(self, epochs: Epochs, seed: bytes, published: Iterable[bytes] = ()) -> None:
        self.epochs, self.history, self.me = epochs, epochs.history, crypto.identity_of(seed)
        entries = epochs.keys
        seeds = {crypto.identity_of(it): it for it in [seed, *published]}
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
        for k in reversed(epochs.all):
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
        if key and crypto.commitment(key, k.group, k.author, k.prev) == k.body.commitment:
            self.keys[epoch] = key
        else:
            self.bad_copies[epoch].add(sealer)

    def read(self, entry: Entry) -> list[bytes] | str:
        """An entry's messages, or the reason why there are none."""
        if entry.kind != Kind.MESSAGE or entry.stamp is None:
            return "unknown-kind"
        epoch = entry.stamp.epoch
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


def decrypt(key: bytes, nonce: bytes, encrypted: EncryptedKey) -> bytes | None:
    fits = encrypted.type == 1 and len(encrypted.data) == 48
    return crypto.decrypt(key, nonce, encrypted.data) if fits else None


def read_key_file(data: bytes, seed: bytes) -> tuple[list[bytes], bool]:
    """The seeds that are in it, and whether it is damaged."""
    key = crypto.derive("kinlog 2 key file", seed)
    records = [data[at : at + 72] for at in range(len(KEY_FILE_START), len(data), 72)]
    opened = [decrypt(key, record[:24], EncryptedKey(1, record[24:])) for record in records]
    is_whole = data.startswith(KEY_FILE_START) and None not in opened
    return [it for it in opened if it], bool(data) and not is_whole
