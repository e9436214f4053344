"""The preferred epoch and the digest, as in epochs.md."""

import crypto
from entries import Entry, Kind
from keys import DeviceKey, Node, listed, receivers
from retention import DAY, follows_retention, lifetime, setting_that_counts
from roster import Roster
from seats import Role

ROLE_BYTES = {Role.MEMBER: b"\0", Role.ADMIN: b"\1", Role.READER: b"\2"}


class Epochs:
    def __init__(self, roster: Roster) -> None:
        self.roster, self.history = roster, roster.group.history
        self.keys = keys = roster.group.keys
        self.all = self.history.of_kind(Kind.EPOCH_INIT)
        self.setting = setting_that_counts(roster.group, roster.stands)
        self.lifetimes = {k: it for k in self.all if (it := lifetime(roster.group, k))}
        self.from_join = any(e.body.from_join for e in self.history.of_kind(Kind.CREATE))
        self.rejections = {
            (e.author, e.body.listed[0], e.body.epochs[0])
            for e in self.history.of_kind(Kind.REJECT_KEY)
        }
        by_node: dict[Node, set[bytes]] = {}
        for node in keys.all_nodes():
            by_node[node] = keys.reached(node, by_node)
        # An epoch was taken after all that it wraps, so going backwards meets it before them.
        self.served: dict[Entry, set[bytes]] = {}
        for k in reversed(self.all):
            offers = [(it.entry.author, keys.reached(it, by_node)) for it in keys.readds[k.id]]
            offers += [(e.author, who) for e, who in self.served.items() if k.id in e.body.epochs]
            own = keys.own_copies.get(k.id)
            self.served[k] = (keys.reached(own, {}) if own else set()) | {
                who for by, some in offers for who in some if (who, by, k.id) not in self.rejections
            }
        tips = [k for k in self.all if not any(k in self.history.past[e] for e in self.all)]
        candidates = sorted(filter(self.is_safe, tips), key=lambda k: (len(self.missing(k)), k.id))
        self.preferred = candidates[0] if candidates else None
        self.settled = self.preferred is not None and not self.missing(self.preferred)

    def entitled(self, k: Entry) -> set[bytes]:
        past = self.history.past[k]
        people = {s.person for s in self.roster.role_seats if not self.from_join or s.entry in past}
        return {device for device, person in self.roster.members.items() if person in people}

    def missing(self, k: Entry) -> set[bytes]:
        return {who for who in self.entitled(k) - self.served[k] if self.may_receive(who, k)}

    def may_receive(self, device: bytes, k: Entry) -> bool:
        keys = [key for key in self.keys.live_keys(device) if self.keys.may_be_current(key)]
        if k not in self.lifetimes:
            return bool(keys)
        published = {self.history.rank(key.entry): key for key in keys if key.entry}
        closes, period = self.lifetimes[k].closes, self.lifetimes[k].period
        return bool(published) and all(
            closes - date <= 30 * DAY + period for date in self.uses(published[max(published)])
        )

    def uses(self, key: DeviceKey) -> list[int]:
        """The dates at which a key has received expiring epochs."""
        return [
            max(sealed.entry.time, stated.closes)
            for k, stated in self.lifetimes.items()
            for sealed in [self.keys.own_copies.get(k.id), *self.keys.readds[k.id]]
            if sealed and key in receivers(sealed)
        ]

    def is_safe(self, k: Entry) -> bool:
        past, enders = self.history.past[k], map(self.roster.enders, self.roster.group.seats)
        has_heard = all(not some or some & past for some in enders) and self.keys.resets <= past
        has_heard = has_heard and follows_retention(self.roster.group, k, self.setting)
        named = {k.author}.union(*map(listed, self.keys.readds[k.id]))
        return has_heard and named <= set(self.roster.members) <= self.entitled(k)

    def digest(self) -> bytes:
        members = (who + ROLE_BYTES[self.roster.role(who)] for who in sorted(self.roster.members))
        epoch = self.preferred.id if self.preferred else bytes(32)
        return crypto.derive("kinlog 1 state digest", self.history.group, epoch, *members)
