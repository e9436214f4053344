"""Verdicts, members, and which messages show, as in roster.md."""

from entries import Entry, Kind, Tip
from history import History, Seat


class Roster:
    def __init__(self, history: History) -> None:
        self.history = history
        self.revocations = history.of_kind(Kind.EXCLUDE_MEMBER, Kind.DEMOTE)
        held = history.membership.values()
        acts = [e for e in held if e.kind == Kind.EXCLUDE_MEMBER or history.is_admins_act(e)]
        self.attackers = {e: [x for x in self.revocations if self.attacks(x, e)] for e in acts}
        self.stands = dict.fromkeys(history.of_kind(Kind.CREATE), True)
        while undecided := [act for act in acts if act not in self.stands]:
            if not any([self.decide(act) for act in undecided]):
                self.duel(undecided)

        seats = sorted(history.seats.values(), key=history.seniority)
        self.live = [seat for seat in seats if not self.enders(seat)]
        self.members = {seat.identity for seat in self.live}
        self.admins = {
            seat.identity
            for seat in self.live
            if seat.admin and not self.bearing_on(seat, Kind.DEMOTE)
        }
        self.everyone = list(dict.fromkeys(seat.identity for seat in seats))

    def seating(self, entry: Entry) -> Entry:
        return self.history.seat_of(entry).entry

    def attacks(self, x: Entry, e: Entry) -> bool:
        past = self.history.past
        return (
            x is not e
            and e.author in x.body.listed
            and x not in past[self.seating(e)]
            and e not in past[x]
            and (x.kind == Kind.EXCLUDE_MEMBER or self.history.is_admins_act(e))
            and (x.author != e.author or x in past[e])
        )

    def decide(self, act: Entry) -> bool:
        seated = self.stands.get(self.seating(act))
        against = [self.stands.get(x) for x in self.attackers[act]]
        if seated is False or True in against:
            self.stands[act] = False
        elif seated and None not in against:
            self.stands[act] = True
        return act in self.stands

    def duel(self, undecided: list[Entry]) -> None:
        def reach(start: Entry) -> set[Entry]:
            found, work = {start}, [start]
            while work:
                act = work.pop()
                for other in (*self.attackers[act], self.seating(act)):
                    if other not in self.stands and other not in found:
                        found.add(other)
                        work.append(other)
            return found

        def order(act: Entry) -> tuple[tuple[int, bytes, int], int, bytes]:
            history = self.history
            return history.seniority(history.seat_of(act)), history.depth[act], act.id

        # The smallest set that any act reaches is a component which no arrow leaves.
        component = min(map(reach, undecided), key=len)
        winner = min((act for act in component if self.stands.get(self.seating(act))), key=order)
        self.stands[winner] = True
        self.stands.update(dict.fromkeys(self.attackers[winner], False))

    def bearing_on(self, seat: Seat, kind: Kind) -> list[Entry]:
        return [
            x
            for x in self.revocations
            if x.kind == kind
            and self.stands[x]
            and seat.identity in x.body.listed
            and x not in self.history.past[seat.entry]
        ]

    def enders(self, seat: Seat) -> set[Entry]:
        enders, entry = set(self.bearing_on(seat, Kind.EXCLUDE_MEMBER)), seat.entry
        while not self.stands[entry]:
            enders.update(x for x in self.attackers[entry] if self.stands[x])
            entry = self.seating(entry)
        return enders

    def role(self, identity: bytes) -> str:
        if identity in self.admins:
            return "admin"
        return "member" if identity in self.members else "former"

    def needs_upgrade(self) -> bool:
        return any(
            stands and act.critical and (act.kind == Kind.CREATE or self.history.is_admins_act(act))
            for act, stands in self.stands.items()
        )

    def shows(self, message: Entry) -> bool:
        seat = self.history.seat_of(message)
        cuts = [x.body.cuts[seat.identity] for x in self.bearing_on(seat, Kind.EXCLUDE_MEMBER)]
        return self.stands[seat.entry] and all(
            cut is None or any(self.is_inside(message, tip) for tip in cut) for cut in cuts
        )

    def is_inside(self, message: Entry, tip: Tip) -> bool:
        """A tip is held only if its id, its seq and the log all match."""
        entry = self.history.messages.get(tip.id)
        if entry is None or (entry.author, entry.seq) != (message.author, tip.seq):
            return (message.seq, message.id) == tip or message.seq < tip.seq
        while entry.prev and entry.seq > message.seq:
            entry = self.history.messages[entry.prev]
        return entry is message
