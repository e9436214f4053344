"""What has ended, how a log is trimmed, and what a node wants, as in history.md."""

from entries import Entry, Kind, Tip
from erasing import Target, targets_of
from logs import Log
from retention import expires_by, expiry, since
from roster import Roster
from showing import cut_of, shows


class Endings:
    """One node's view at the time `now`, with its `limit` if it has one."""

    def __init__(self, roster: Roster, now: int, limit: int | None = None) -> None:
        self.roster, self.group, self.now, self.limit = roster, roster.group, now, limit
        self.logs = self.group.history.logs
        # The targets that erase each entry, with whether their `erase` is published as an admin.
        self.erasures: dict[Entry, list[tuple[Target, bool]]] = {}
        for erase in self.group.history.messages.values():
            reading = self.group.readings[erase]
            if erase.kind == Kind.ERASE and reading.format_2 and shows(roster, erase):
                self.take_erase(erase)

    def take_erase(self, erase: Entry) -> None:
        by, ends = self.group.readings[erase], expiry(self.group, erase)
        for target in targets_of(erase):
            entry = self.group.history.messages.get(target.entry)
            if not (entry and entry.stamp and entry.stamp.clock == target.clock):
                continue
            of = self.group.readings[entry]
            is_allowed = by.as_admin or (not of.inert and of.person == by.person)
            is_outlasted = ends is not None and not expires_by(self.group, entry, ends)
            if is_allowed and not is_outlasted and entry.kind != Kind.ERASE:
                self.erasures.setdefault(entry, []).append((target, by.as_admin))

    def has_expired(self, entry: Entry) -> bool:
        return expires_by(self.group, entry, self.now)

    def is_too_old(self, entry: Entry, limit: int | None) -> bool:
        return limit is not None and entry.kind != Kind.ERASE and entry.time < self.now - limit

    def unerased(self, entry: Entry) -> list[int]:
        assert entry.stamp
        erased = {it for target, _ in self.erasures.get(entry, []) for it in target.positions}
        return [it for it in range(entry.stamp.messages) if it not in erased]

    def erased_since(self, entry: Entry) -> int | None:
        """There is none unless the entry is wholly erased."""
        runs = (target.since for target, as_admin in self.erasures.get(entry, []) if as_admin)
        least = min([entry.seq - 1, *(run for run in runs if run is not None)])
        return None if self.unerased(entry) else least

    def reach(self, entry: Entry, limit: int | None) -> int | None:
        """There is none unless the entry has ended."""
        reaches = [self.erased_since(entry)]
        if self.has_expired(entry) or self.is_too_old(entry, limit):
            reaches.append(0 if expiry(self.group, entry) is None else since(entry).seq)
        return min((it for it in reaches if it is not None), default=None)

    def listed(self, entry: Entry) -> list[int]:
        """The positions of an entry's messages that are listed, whether or not they can be read."""
        is_gone = self.has_expired(entry) or (entry.is_stub and self.is_too_old(entry, self.limit))
        is_listed = entry.kind != Kind.ERASE and not is_gone and shows(self.roster, entry)
        return self.unerased(entry) if is_listed else []

    def is_superseded(self, log: Log, piece: list[Entry]) -> bool:
        named = {since(it).seq for it in log.after_gaps if expiry(self.group, it) is not None}
        is_hollow = all(entry.is_stub and entry.seq not in named for entry in piece)
        return is_hollow and bool(log.gaps_from(piece[-1].seq))

    def tips(self, log: Log) -> list[Entry]:
        followed = set(map(log.prev, log.entries.values()))
        pieces = (piece for piece in log.pieces if not self.is_superseded(log, piece))
        return [piece[-1] for piece in pieces if piece[-1] not in followed]

    def is_spared(self, entry: Entry) -> bool:
        cuts = (
            cut_of(self.group, it, entry.author) for it in self.group.history.membership.values()
        )
        return any(Tip(entry.seq, entry.id) in cut for cut in cuts)

    def covers(self, later: Entry, entry: Entry, limit: int | None) -> bool:
        """Whether an entry has ended, and says the same of the one before it."""
        reach = self.reach(later, limit)
        return reach is not None and reach < entry.seq

    def trim(self, log: Log, piece: list[Entry]) -> dict[Entry, bool]:
        """The entries that remain, each with whether it is a stub."""
        left, forked = {}, {log.prev(it[0]) for it in log.pieces}
        for entry, later in zip(piece, [*piece[1:], None], strict=True):
            if self.reach(entry, None) is None:
                left[entry] = entry.is_stub
            elif (
                not (later and self.covers(later, entry, None))
                or entry in forked
                or self.is_spared(entry)
            ):
                left[entry] = True
        return left

    def served(self) -> list[tuple[Entry, bool]]:
        """What goes into a bundle: all that leads to an announced tip by prev, trimmed."""
        served: dict[Entry, bool] = {}
        for log in self.logs.values():
            reached: set[Entry] = set()
            for entry in self.tips(log):
                step: Entry | None = entry
                while step:
                    reached.add(step)
                    step = log.prev(step)
            for piece in ([it for it in piece if it in reached] for piece in log.pieces):
                served |= self.trim(log, piece) if piece else {}
        whole = (entry for entry, is_stub in served.items() if not is_stub)
        opening_gaps = (it for it in whole if self.logs[it.author].follows_a_gap(it))
        return [*((entry, True) for entry in opening_gaps), *served.items()]

    def kept(self) -> list[Entry]:
        """What a compaction leaves of other authors' entries, if it is asked for."""
        pieces = ((log, piece) for log in self.logs.values() for piece in log.pieces)
        return [it for log, piece in pieces for it in piece if not self.goes(log, piece, it)]

    def goes(self, log: Log, piece: list[Entry], entry: Entry) -> bool:
        later = [it for it in log.entries.values() if log.prev(it) is entry]
        return (
            self.reach(entry, self.limit) is not None
            and not self.is_spared(entry)
            and (bool(later) or self.is_superseded(log, piece))
            and all(self.covers(it, entry, self.limit) for it in later)
        )

    def wanted(self) -> list[Entry]:
        return [
            entry
            for log in self.logs.values()
            for piece in log.pieces
            for entry in piece
            if not self.is_too_old(entry, self.limit)
            if (entry.is_stub and self.reach(entry, None) is None) or self.wants_gap(piece, entry)
        ]

    def wants_gap(self, piece: list[Entry], entry: Entry) -> bool:
        log, erased, link = self.logs[entry.author], self.erased_since(entry), since(entry)
        return log.follows_a_gap(entry) and not (
            (self.has_expired(entry) and (link.seq == 0 or log.find(link)))
            or (erased is not None and erased < entry.seq - 1)
            or self.is_superseded(log, piece)
        )
