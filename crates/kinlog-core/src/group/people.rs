//! The people of a group, and their devices.

use std::collections::HashMap;

use super::Group;
use crate::card::Newcomer;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, SeatNo, sorted_set};
use crate::roster::{Role, Seat, SeatKind, Target};

/// A view of a group's roster by person.
#[derive(Clone, Copy)]
pub struct People<'a>(pub(crate) &'a Group);

impl People<'_> {
    /// How many people have a member.
    pub fn count(self) -> usize {
        self.0.roster.standings.people().all
    }

    /// How many of those are admins.
    pub fn admin_count(self) -> usize {
        self.0.roster.standings.people().admins
    }

    /// The person that an identity stands for: the one that it acts as, or was last a device of, or whose
    /// id it is.
    pub fn person_of(self, id: &IdentityId) -> Option<IdentityId> {
        self.number_of_person(id).map(|person| self.0.roster.id(person))
    }

    /// The role of the person that an identity stands for.
    pub fn role_of(self, id: &IdentityId) -> Option<Role> {
        self.0.roster.standings.person_role(self.number_of_person(id)?)
    }

    /// The members that act as the person that an identity stands for, most senior first.
    pub fn devices_of(self, id: &IdentityId) -> Vec<IdentityId> {
        let roster = &self.0.roster;
        let Some(person) = self.number_of_person(id) else { return Vec::new() };
        let acts_as_it = |&device: &DeviceIndex| {
            roster
                .standings
                .device(device)
                .is_some_and(|it| it.role > Role::Former && it.person == person)
        };
        self.0.by_seniority(self.holders(person).into_iter().filter(acts_as_it))
    }

    /// The person for which a recovery key can sign, if it has a live device seat.
    pub fn recovered_by(self, key: &IdentityId) -> Option<IdentityId> {
        self.recovery_seat(key).map(|seat| self.0.roster.id(seat.person))
    }

    /// Whether the person that an identity stands for has a recovery key with a live device seat.
    pub fn has_recovery_key(self, id: &IdentityId) -> bool {
        let seats = self
            .number_of_person(id)
            .into_iter()
            .flat_map(|it| self.0.roster.seats.under_person(it));
        seats.map(|(_, seat)| seat).any(|seat| seat.is_live() && !seat.is_a_devices())
    }

    /// Whether only one person is an admin, and losing its devices would leave the group with none.
    pub fn only_admin_lacks_recovery_key(self) -> bool {
        let roster = &self.0.roster;
        let is_admin = |&device: &DeviceIndex| roster.role(device) == Some(Role::Admin);
        self.admin_count() == 1
            && roster
                .members()
                .iter()
                .find(is_admin)
                .is_some_and(|it| !self.has_recovery_key(&roster.id(it)))
    }

    /// Whether an identity can sign: it is a member, or a recovery key with a live device seat.
    pub fn can_sign(self, id: &IdentityId) -> bool {
        self.0.is_member(id) || self.recovery_seat(id).is_some()
    }

    /// Whether a standing removal lists a device under the person that `sibling` stands for. With
    /// `own_only`, that person must have made the removal itself.
    pub fn has_removed(self, sibling: &IdentityId, device: &IdentityId, own_only: bool) -> bool {
        let roster = &self.0.roster;
        let pair = self.number_of_person(sibling).zip(self.0.device(device));
        let target = pair.map(|(person, device)| Target::Device { person, device });
        let mut removals =
            target.into_iter().flat_map(|target| roster.revocations.standing(target));
        removals.any(|removal| !own_only || !roster.is_admins_act(removal.entry))
    }

    /// Whether a standing removal disowns a newcomer's card, or has removed its bare id as its own device.
    pub fn is_disowned(self, newcomer: &Newcomer) -> bool {
        let Group { roster, history, .. } = self.0;
        let disowned = |person| roster.is_disowned(history, person, &newcomer.chain());
        self.person_of_card(newcomer).is_some_and(disowned)
    }

    /// The entry that gave a device its most senior live device seat, which has its card if it has one.
    pub fn seated_by(self, device: &IdentityId) -> Option<Position> {
        self.0.seat_giver(self.0.device(device)?)
    }

    /// The live devices and recovery keys of the person that `me` acts as, which an account has disowned.
    ///
    /// `is_removed` says that of each device that the account knows. The last such device on a card decides.
    /// A key on whose card the account knows nobody goes with the device that seated it.
    pub fn disowned_by_account(
        self,
        me: &IdentityId,
        is_removed: &dyn Fn(&IdentityId) -> Option<bool>,
    ) -> Vec<IdentityId> {
        let roster = &self.0.roster;
        let Some(person) = self.number_of_person(me) else { return Vec::new() };
        let mut verdicts: HashMap<SeatNo, bool> = HashMap::new();
        let mut disowned = Vec::new();
        for (number, seat) in roster.seats.under_person(person) {
            let holder = seat.holder().expect("it is a device seat");
            let chain =
                roster.seats.linked_through(number).iter().copied().chain([roster.id(holder)]);
            let seated_by = || verdicts.get(&roster.made_under(seat.entry)?.device_seat).copied();
            let verdict = seat.kind != SeatKind::RecoveryKey(person)
                && chain.rev().find_map(|id| is_removed(&id)).or_else(seated_by) == Some(true);
            verdicts.insert(number, verdict);
            disowned.extend((verdict && seat.is_live()).then_some(holder));
        }
        sorted_set(disowned).into_iter().map(|holder| roster.id(holder)).collect()
    }

    pub(crate) fn number_of_person(self, id: &IdentityId) -> Option<DeviceIndex> {
        let Group { roster, history, .. } = self.0;
        let number = self.0.device(id)?;
        let acting = roster.senior_device_seat(history, number).map(|seat| roster.seats.get(seat));
        let last =
            || roster.seats.of_holder(number).map(|it| it.1).max_by_key(|it| it.seniority(history));
        let own = || roster.standings.person_role(number).map(|_| number);
        acting.or_else(last).map(|seat| seat.person).or_else(own)
    }

    /// The person under whom a card's recovery key has a live device seat, or else that key. A bare id is
    /// its own person.
    pub(crate) fn person_of_card(self, newcomer: &Newcomer) -> Option<DeviceIndex> {
        let seat = newcomer.card().and_then(|card| self.recovery_seat(&card.account));
        seat.map(|seat| seat.person).or_else(|| self.0.device(&newcomer.person()))
    }

    /// Every device and recovery key that has had a device seat under a person.
    pub(crate) fn holders(self, person: DeviceIndex) -> Vec<DeviceIndex> {
        sorted_set(self.0.roster.seats.under_person(person).filter_map(|(_, seat)| seat.holder()))
    }
}

impl<'a> People<'a> {
    fn recovery_seat(self, key: &IdentityId) -> Option<&'a Seat> {
        let Group { roster, history, .. } = self.0;
        let seats = roster.seats.of_holder(self.0.device(key)?).map(|(_, seat)| seat);
        let live = seats.filter(|seat| seat.is_live() && !seat.is_a_devices());
        live.min_by_key(|seat| seat.precedence(history))
    }
}
