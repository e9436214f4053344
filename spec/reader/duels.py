"""The winner of a duel, as in roster.md."""

from dataclasses import dataclass

from entries import Entry, Kind
from group import Group, Seniority


@dataclass
class Duel:
    group: Group
    # No arrow leaves it, so whatever one of its acts needs is either in it or stands.
    component: set[Entry]
    attackers: dict[Entry, set[Entry]]
    needs: dict[Entry, set[Entry]]

    def winners(self) -> set[Entry]:
        """The winner, and the undecided `admit`s that it needs."""
        contenders = [act for act in self.component if self.is_contender(act)]
        people = {self.group.readings[act].person for act in contenders}
        first = min(people, key=lambda person: self.order(person, contenders))
        winner = self.champion(self.of(first, contenders))
        return {winner} | self.undecided_needs(winner)

    def is_admit(self, act: Entry) -> bool:
        return self.group.content(act).request is not None

    def undecided_needs(self, act: Entry) -> set[Entry]:
        return self.needs[act] & self.component

    def is_contender(self, act: Entry) -> bool:
        return not self.is_admit(act) and all(
            self.is_admit(needed) and not self.undecided_needs(needed)
            for needed in self.undecided_needs(act)
        )

    def of(self, person: bytes, acts: list[Entry]) -> list[Entry]:
        return [act for act in acts if self.group.readings[act].person == person]

    def seniority(self, act: Entry) -> Seniority:
        return self.group.seniority(self.group.readings[act].under.role_seat)

    def champion(self, contenders: list[Entry]) -> Entry:
        seats = {act: self.group.readings[act].under.device_seat for act in contenders}
        senior = min(seats.values(), key=self.group.seniority)
        by_own_id = [act for act, seat in seats.items() if seat.holder == seat.person]
        left = by_own_id or [act for act, seat in seats.items() if seat is senior]
        return min(left, key=lambda act: (self.seniority(act), self.group.history.rank(act)))

    def order(
        self, person: bytes, contenders: list[Entry]
    ) -> tuple[bool, bool, list[Seniority], Seniority]:
        readings, theirs = self.group.readings, self.of(person, contenders)
        counts = any(readings[act].format_2 for act in self.component)
        acts = [e for e in self.component if readings[e].is_admins_act and not self.is_admit(e)]
        as_admin = sorted(map(self.seniority, self.of(person, acts)))[:1] if counts else []
        is_decisive = self.is_decisive(self.champion(theirs))
        return not is_decisive, not as_admin, as_admin, min(map(self.seniority, theirs))

    def is_decisive(self, champion: Entry) -> bool:
        def defeats(act: Entry) -> bool:
            return champion in self.attackers[act] or any(map(defeats, self.undecided_needs(act)))

        reading = self.group.readings[champion]
        seat = reading.under.device_seat
        stakes = {champion} | self.undecided_needs(champion)
        return (
            champion.kind == Kind.REMOVE_DEVICE
            and not reading.is_admins_act
            and seat.as_recovery_key
            and seat.holder == seat.person
            and all(defeats(x) for act in stakes for x in self.attackers[act] & self.component)
        )
