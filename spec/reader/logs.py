"""One author's message log, with its stubs, gaps and pieces, as in history.md."""

from entries import Entry, Tip
from erasing import targets_of

HIGHEST_AFTER_A_GAP = 2**40
OPEN_GAPS = 1024
ALL_GAPS = 16_384


class Log:
    def __init__(self) -> None:
        self.entries: dict[bytes, Entry] = {}
        self.pieces: list[list[Entry]] = []
        # The entries that followed a gap when they were taken.
        self.after_gaps: list[Entry] = []

    def find(self, tip: Tip) -> Entry | None:
        entry = self.entries.get(tip.id)
        return entry if entry and entry.seq == tip.seq else None

    def prev(self, entry: Entry) -> Entry | None:
        return self.find(Tip(entry.seq - 1, entry.prev)) if entry.prev else None

    def follows_a_gap(self, entry: Entry) -> bool:
        return entry.prev is not None and self.prev(entry) is None

    def gaps_from(self, seq: int) -> list[Entry]:
        """The entries that follow the gaps which a seq is under."""
        return [it for it in self.after_gaps if it.seq > seq and self.follows_a_gap(it)]

    def has_seq(self, seq: int) -> bool:
        return any(entry.seq == seq for entry in self.entries.values())

    def can_take(self, entry: Entry, format_2: bool) -> bool:
        """Whether an entry's prev is held, or it can do without."""
        has_room = len(self.gaps_from(0)) < OPEN_GAPS and len(self.after_gaps) < ALL_GAPS
        may_skip = entry.is_stub or bool(self.gaps_from(entry.seq - 1))
        may_skip = may_skip or (format_2 and bool(targets_of(entry)))
        may_skip = may_skip and has_room and entry.seq <= HIGHEST_AFTER_A_GAP
        return may_skip or not self.follows_a_gap(entry)

    def add(self, entry: Entry) -> None:
        prev = self.prev(entry)
        self.entries[entry.id] = entry
        self.after_gaps += [entry] if self.follows_a_gap(entry) else []
        if piece := next((piece for piece in self.pieces if piece[-1] is prev), None):
            piece.append(entry)
        else:
            self.pieces.append([entry])
