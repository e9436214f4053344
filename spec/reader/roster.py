"""Verdicts and members, as in roster.md."""

from attacks import REVOCATIONS, attackers, bears_on, leaves, needs
from duels import Duel
from entries import Entry, Kind
from group import Group
from seats import Role, Seat


class Roster:
    def __init__(self, group: Group) -> None:
        self.group = group
        acts = [entry for entry, reading in group.readings.items() if reading.is_act]
        self.attackers = {act: attackers(group, act) for act in acts}
        self.needs = {act: needs(group, act) for act in acts}
        self.stands: dict[Entry, bool] = {}
        while undecided := [act for act in acts if act not in self.stands]:
            if not any([self.decide(act) for act in undecided]):
                self.duel(undecided)

        self.seats = sorted(group.seats, key=group.seniority)
        live = [seat for seat in self.seats if not self.enders(seat)]
        # The live role seats, and the role of each person who has one.
        self.role_seats = [seat for seat in live if seat.role]
        by_role = sorted(self.role_seats, key=self.present_role)
        self.roles = {seat.person: self.present_role(seat) for seat in by_role}
        # Each member and each live recovery key, with the person of the seat that takes precedence.
        live = sorted(live, key=lambda seat: seat.is_foreign)[::-1]
        self.members = {s.device: s.person for s in live if s.device}
        self.recovery_keys = {s.holder: s.person for s in live if s.holder and s.as_recovery_key}

    def decide(self, act: Entry) -> bool:
        needed = [self.stands.get(other) for other in self.needs[act]]
        against = [self.stands.get(x) for x in self.attackers[act]]
        if False in needed or True in against:
            self.stands[act] = False
        elif None not in needed + against:
            self.stands[act] = True
        return act in self.stands

    def duel(self, undecided: list[Entry]) -> None:
        def reach(start: Entry) -> set[Entry]:
            found, work = {start}, [start]
            while work:
                act = work.pop()
                for other in self.attackers[act] | self.needs[act]:
                    if other not in self.stands and other not in found:
                        found.add(other)
                        work.append(other)
            return found

        # The smallest set that any act reaches is a component which no arrow leaves.
        component = min(map(reach, undecided), key=len)
        for winner in Duel(self.group, component, self.attackers, self.needs).winners():
            self.stands[winner] = True
            self.stands.update(dict.fromkeys(self.attackers[winner], False))

    def standing(self, *kinds: Kind) -> list[Entry]:
        return [entry for entry in self.group.effective(*kinds) if self.stands[entry]]

    def bearing_on(self, seat: Seat) -> list[Entry]:
        return [x for x in self.standing(*REVOCATIONS) if bears_on(self.group, x, seat)]

    def enders(self, seat: Seat) -> set[Entry]:
        enders, void = {x for x in self.bearing_on(seat) if x.kind != Kind.DEMOTE}, {seat.entry}
        while void := {act for act in void if not self.stands[act]}:
            enders.update(x for act in void for x in self.attackers[act] if self.stands[x])
            void = {needed for act in void for needed in self.needs[act]}
        return enders

    def present_role(self, seat: Seat) -> Role:
        return min([seat.role, *(leaves(self.group, x) for x in self.bearing_on(seat))])

    def role(self, device: bytes) -> Role:
        return self.roles[self.members[device]] if device in self.members else Role.FORMER

    def everyone(self) -> dict[bytes, bytes]:
        """The members and the former members in the roster's order, each with its person."""
        last = {seat.holder: seat.person for seat in self.seats if seat.holder}
        people = last | self.recovery_keys | self.members
        return {seat.device: people[seat.device] for seat in self.seats if seat.device}

    def name(self) -> str:
        settings = sorted(self.standing(Kind.SET_SETTINGS), key=self.group.history.rank)
        names = [entry.body.name for entry in self.standing(Kind.CREATE)]
        names += [name for e in settings if (name := self.group.content(e).name) is not None]
        return names[-1] if names else ""

    def needs_upgrade(self) -> bool:
        return any(
            reading.critical and (reading.is_admins_act or act.kind == Kind.CREATE)
            for act, reading in self.group.readings.items()
            if self.stands.get(act) and not reading.content.request
        )
