"""The preferred epoch, the digest, keys and messages, as in epochs.md."""

import crypto
from encoding import Refused, decode, exactly, items
from entries import ENTRY_BYTES, EncryptedKey, Entry, Kind
from roster import Roster
from seats import Role

ROLE_BYTES = {Role.MEMBER: b"\0", Role.ADMIN: b"\1", Role.READER: b"\2"}


class Epochs:
    def __init__(self, roster: Roster) -> None:
        self.roster, self.history = roster, roster.group.history
        self.all = self.history.of_kind(Kind.EPOCH_INIT)
        self.from_join = any(e.body.from_join for e in self.history.of_kind(Kind.CREATE))
        self.rejections = {
            (e.author, e.body.listed[0], e.body.epochs[0])
            for e in self.history.of_kind(Kind.REJECT_KEY)
        }
        # An epoch was taken after all that it wraps, so going backwards meets it before them.
        self.served: dict[Entry, set[bytes]] = {}
        for k in reversed(self.all):
            offers = [(e.author, set(e.body.listed)) for e in self.readds(k)]
            offers += [(e.author, who) for e, who in self.served.items() if k.id in e.body.epochs]
            self.served[k] = {k.author} | {
                who for by, some in offers for who in some if (who, by, k.id) not in self.rejections
            }
        tips = [k for k in self.all if not any(k in self.history.past[e] for e in self.all)]
        candidates = sorted(filter(self.is_safe, tips), key=lambda k: (len(self.missing(k)), k.id))
        self.preferred = candidates[0] if candidates else None
        self.settled = self.preferred is not None and not self.missing(self.preferred)

    def readds(self, k: Entry) -> list[Entry]:
        return [e for e in self.history.of_kind(Kind.RE_ADD) if e.body.epochs == [k.id]]

    def entitled(self, k: Entry) -> set[bytes]:
        past = self.history.past[k]
        people = {s.person for s in self.roster.role_seats if not self.from_join or s.entry in past}
        return {device for device, person in self.roster.members.items() if person in people}

    def missing(self, k: Entry) -> set[bytes]:
        return self.entitled(k) - self.served[k]

    def is_safe(self, k: Entry) -> bool:
        enders = map(self.roster.enders, self.roster.group.seats)
        named = {k.author}.union(*(e.body.listed for e in self.readds(k)))
        return all(not some or some & self.history.past[k] for some in enders) and named <= set(
            self.roster.members
        ) <= self.entitled(k)

    def digest(self) -> bytes:
        members = (who + ROLE_BYTES[self.roster.role(who)] for who in sorted(self.roster.members))
        epoch = self.preferred.id if self.preferred else bytes(32)
        return crypto.derive("kinlog 1 state digest", self.history.group, epoch, *members)


class Keyring:
    """The keys that one identity holds."""

    def __init__(self, epochs: Epochs, seed: bytes) -> None:
        self.epochs, self.history, self.me = epochs, epochs.history, crypto.identity_of(seed)
        self.keys: dict[bytes, bytes] = {}
        group = self.history.group
        for entry in self.history.of_kind(Kind.EPOCH_INIT, Kind.RE_ADD):
            body, starts = entry.body, entry.kind == Kind.EPOCH_INIT
            epoch = entry.id if starts else body.epochs[0]
            binding = body.commitment if starts else epoch
            for sealed in (sealed for who, sealed in body.sealed_keys if who == self.me):
                secret = crypto.shared(seed, entry.author)
                sealing = crypto.sealing_key(secret, group, binding, entry.author, self.me)
                self.open(epoch, sealing, body.nonce, sealed)
        for k in reversed(epochs.all):
            for earlier, wrapped in k.body.wrapped_keys if k.id in self.keys else []:
                wrapping = crypto.wrapping_key(self.keys[k.id], group, earlier)
                self.open(earlier, wrapping, k.body.nonce, wrapped)

    def open(self, epoch: bytes, under: bytes, nonce: bytes, encrypted: EncryptedKey) -> None:
        k = self.history.membership[epoch]
        key = crypto.decrypt(under, nonce, encrypted.data) if encrypted.type == 1 else None
        if key is None or len(key) != 32:
            return
        if crypto.commitment(key, k.group, k.author, k.prev) == k.body.commitment:
            self.keys[epoch] = key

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
