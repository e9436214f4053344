"""A group's entries with their pasts, as in entries.md."""

from collections import defaultdict

from encoding import require
from entries import Entry, Kind
from logs import Log


class History:
    def __init__(self, group: bytes) -> None:
        self.group = group
        self.membership: dict[bytes, Entry] = {}
        self.messages: dict[bytes, Entry] = {}
        self.logs: dict[bytes, Log] = defaultdict(Log)
        self.past: dict[Entry, set[Entry]] = {}
        self.depth: dict[Entry, int] = {}

    def holds(self, entry_id: bytes) -> bool:
        return entry_id in self.membership or entry_id in self.messages

    def is_complete(self, entry: Entry, format_2: bool) -> bool:
        """Whether all that an entry depends on directly is held."""
        needs_no_prev = entry.stamp and self.logs[entry.author].can_take(entry, format_2)
        unheld = {dep for dep in dependencies(entry) if not self.holds(dep)}
        return unheld <= ({entry.prev} if needs_no_prev else set())

    def fill(self, entry: Entry) -> None:
        """For an entry that is held already, perhaps as a stub."""
        if (held := self.messages.get(entry.id)) and not entry.is_stub:
            held.is_stub, held.payload, held.body = False, entry.payload, entry.body

    def of_kind(self, *kinds: Kind) -> list[Entry]:
        return [entry for entry in self.membership.values() if entry.kind in kinds]

    def rank(self, entry: Entry) -> tuple[int, bytes]:
        return self.depth[entry], entry.id

    def check(self, entry: Entry, format_2: bool) -> set[Entry]:
        """Checks all but an entry's seat against its past, and returns its membership past."""
        if entry.stamp and entry.seat:
            named, epochs = [*entry.deps, entry.seat[0], entry.stamp.epoch], [entry.stamp.epoch]
            require(entry.seat[0] in self.membership, "seat")
            require(entry.stamp.epoch in self.membership, "epoch")
            require(self.logs[entry.author].can_take(entry, format_2), "missing-past")
        else:
            named, epochs = dependencies(entry), entry.body.epochs
        require(all(dep in self.membership for dep in named), "missing-past")
        require(entry.stamp or follows(entry, self.membership), "previous")
        parents = {self.membership[dep] for dep in named}
        past = parents.union(*(self.past[parent] for parent in parents))
        require({k.id for k in past if k.kind == Kind.EPOCH_INIT}.issuperset(epochs), "epoch")
        return past

    def add(self, entry: Entry, past: set[Entry]) -> None:
        if entry.stamp:
            self.messages[entry.id] = entry
            self.logs[entry.author].add(entry)
        else:
            self.membership[entry.id], self.past[entry] = entry, past
            self.depth[entry] = 1 + max(map(self.depth.__getitem__, past), default=0)


def dependencies(entry: Entry) -> list[bytes]:
    named = [entry.seat[0], entry.stamp.epoch] if entry.stamp and entry.seat else []
    return named + entry.deps + ([entry.prev] if entry.prev else [])


def follows(entry: Entry, held: dict[bytes, Entry]) -> bool:
    if entry.prev is None:
        return True
    prev = held.get(entry.prev)
    return prev is not None and (prev.author, prev.seq + 1) == (entry.author, entry.seq)
