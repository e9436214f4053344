//! The commands that concern whole people: adding, excluding, and changing a role.

use std::collections::HashSet;

use super::cuts::{Cutter, Heard};
use super::{Keep, Refusal};
use crate::author::Proposal;
use crate::card::Newcomer;
use crate::entry::{Body, Cuts, Excluded, Extensions, Format, KnownExtension, NewSeat};
use crate::group::Group;
use crate::id::IdentityId;
use crate::index::DeviceIndex;
use crate::roster::{Revocation, Role, Seat};

pub(super) struct PeopleCommands<'a> {
    pub(super) group: &'a Group,
    pub(super) caller: IdentityId,
    /// The caller's person.
    pub(super) person: DeviceIndex,
    pub(super) cutter: Cutter<'a>,
}

type Outcome = Result<Option<Proposal>, Refusal>;

impl<'a> PeopleCommands<'a> {
    pub(super) fn add(&self, newcomers: &[Newcomer], role: Role) -> Outcome {
        let mut seen = HashSet::with_capacity(newcomers.len());
        let mut seats = Vec::new();
        for newcomer in newcomers.iter().filter(|it| seen.insert(it.device())) {
            if self.is_outside(newcomer)? {
                seats.push(NewSeat::new(newcomer, role));
            }
        }
        Ok(add_member(seats))
    }

    /// A device that a sibling has seated takes the group without asking, so it needs no further seat.
    pub(super) fn offer_again(&self, members: &[Newcomer]) -> Outcome {
        let mut seen = HashSet::from([self.caller]);
        let mut seats = Vec::new();
        for member in members.iter().filter(|it| seen.insert(it.device())) {
            let device = member.device();
            let role = self.group.role(&device).filter(|&role| role > Role::Former);
            let role = role.ok_or(Refusal::TargetNotMember(device))?.min(Role::Member);
            let is_its_own = self.group.people().person_of(&device) == Some(member.person());
            seats.extend(is_its_own.then(|| NewSeat::new(member, role)));
        }
        Ok(add_member(seats))
    }

    pub(super) fn promote(&self, targets: &[IdentityId], role: Role) -> Outcome {
        let roster = &self.group.roster;
        let mut people = self.present(targets)?;
        people.retain(|&person| roster.standings.person_role(person) < Some(role));
        let seat = |person: DeviceIndex| match roster.standings.device(person) {
            Some(own) if own.person == person && own.role > Role::Former => {
                NewSeat::new(&Newcomer::Id(roster.id(person)), role)
            }
            _ => NewSeat::alone(roster.id(person), role),
        };
        Ok(add_member(people.into_iter().map(seat).collect()))
    }

    pub(super) fn demote(&self, targets: &[IdentityId], role: Role) -> Outcome {
        let Group { roster, history, .. } = self.group;
        let mut people = self.present(targets)?;
        let admins = people.iter().filter(|&&it| roster.standings.of_person(it).admins > 0).count();
        if admins == self.group.people().admin_count() {
            return Err(Refusal::LastAdmin);
        }
        // Someone who has only stepped down can still sign backdated entries from an old copy of its store.
        let is_above = |seat: &Seat| {
            let all = roster.revocations.bearing_on(history, seat);
            let mut by_others = all.filter(|it| roster.made_by(it.entry) != Some(seat.person));
            seat.is_live() && seat.role() > Some(role) && by_others.all(|it| it.leaves() > role)
        };
        people.retain(|&person| roster.seats.of_person(person).any(|(_, seat)| is_above(seat)));
        let mut extensions = Extensions::new();
        KnownExtension::Reader.flag(&mut extensions, role == Role::Reader);
        self.add_cuts(&mut extensions, self.cuts(&self.heard_from_others(&people), &people, true));
        let ids = people.iter().map(|&person| roster.id(person)).collect();
        Ok((!people.is_empty()).then_some(Proposal::Extended(Body::Demote(ids), extensions)))
    }

    pub(super) fn exclude(&self, targets: &[IdentityId], keep: Keep) -> Outcome {
        let roster = &self.group.roster;
        if targets.iter().any(|id| self.group.people().number_of_person(id) == Some(self.person)) {
            return Err(Refusal::ExcludesSelf);
        }
        let mut people = self.named(targets, Refusal::NeverSeated)?;
        // A device that is live under two people would stay a member through the other.
        let devices = targets.iter().filter_map(|id| self.group.device(id));
        let seats = devices.flat_map(|device| roster.seats.live_of_device(device));
        let mut seen = HashSet::<_>::from_iter(people.iter().copied().chain([self.person]));
        people.extend(seats.map(|seat| seat.person).filter(|&person| seen.insert(person)));
        // An admin who has left can still sign backdated entries from an old copy of its store, so
        // excluding it still has an effect.
        let only_left = |seat: &Seat| {
            roster
                .enders(&self.group.history, seat)
                .iter()
                .all(|&by| roster.made_by(by) == Some(seat.person))
        };
        people.retain(|&person| roster.seats.of_person(person).any(|(_, seat)| only_left(seat)));
        Ok((!people.is_empty()).then(|| self.exclusion(&people, keep)))
    }

    pub(super) fn leave(&self) -> Outcome {
        let people = self.group.people();
        let is_admin = self.group.role(&self.caller) == Some(Role::Admin);
        if is_admin && people.admin_count() == 1 && people.count() > 1 {
            return Err(Refusal::LastAdmin);
        }
        Ok(Some(self.exclusion(&[self.person], Keep::default())))
    }

    pub(super) fn restore_messages(&self, targets: &[IdentityId]) -> Outcome {
        let Group { roster, history, .. } = self.group;
        let people = self.named(targets, Refusal::NeverSeated)?;
        let is_other = self.is_none_of(&people);
        let heard =
            self.cutter.trusting(|peer| self.group.is_member_or_replica(peer) && is_other(peer));
        let withdraws = |seat: &Seat| {
            roster.revocations.bearing_on(history, seat).any(|it: &Revocation| !it.keeps_messages)
        };
        let mut cuts = Cuts::new();
        for &person in &people {
            let seats = roster.seats.of_person(person).chain(roster.seats.under_person(person));
            if seats.map(|(_, seat)| seat).any(withdraws) {
                cuts.extend(heard.cuts(self.group.people().holders(person)));
            }
        }
        cuts.retain(|(id, tips)| {
            let device = self.group.device(id).expect("it has had a device seat");
            let mut standing =
                roster.revocations.restores(device).iter().filter(|&&it| roster.stands(it));
            !standing.any(|&restore| roster.revocations.cut(restore, device) == tips)
        });
        Ok((!cuts.is_empty()).then_some(Proposal::Plain(Body::RestoreMessages(cuts))))
    }

    /// Whether a newcomer needs a seat, because neither it nor its person is in the group.
    fn is_outside(&self, newcomer: &Newcomer) -> Result<bool, Refusal> {
        let (roster, device) = (&self.group.roster, newcomer.device());
        let person = self.group.people().person_of_card(newcomer);
        let has_member = person.is_some_and(|person| roster.standings.of_person(person).all > 0);
        match (newcomer, person) {
            (Newcomer::Id(_), None) => Ok(true),
            _ if self.group.is_member(&device) => Ok(false),
            (Newcomer::Id(_), Some(key))
                if roster.seats.of_holder(key).any(|it| !it.1.is_a_devices()) =>
            {
                Err(Refusal::NotADevice(device))
            }
            (Newcomer::Id(_), _) if has_member => Err(Refusal::RemovedDevice(device)),
            _ => Ok(!has_member),
        }
    }

    /// The people that some identities stand for, each once.
    fn named(
        &self,
        targets: &[IdentityId],
        refusal: fn(IdentityId) -> Refusal,
    ) -> Result<Vec<DeviceIndex>, Refusal> {
        let person = |id: &IdentityId| self.group.people().number_of_person(id).ok_or(refusal(*id));
        let mut people = targets.iter().map(person).collect::<Result<Vec<_>, _>>()?;
        let mut seen = HashSet::new();
        people.retain(|&person| seen.insert(person));
        Ok(people)
    }

    /// As [`PeopleCommands::named`], for people who must be in the group.
    fn present(&self, targets: &[IdentityId]) -> Result<Vec<DeviceIndex>, Refusal> {
        match targets.iter().find(|id| self.group.people().role_of(id) <= Some(Role::Former)) {
            Some(&outsider) => Err(Refusal::TargetNotMember(outsider)),
            None => self.named(targets, Refusal::TargetNotMember),
        }
    }

    /// The body has the cut of the device whose id a person has, as in format 1, unless messages are kept.
    fn exclusion(&self, people: &[DeviceIndex], keep: Keep) -> Proposal {
        let heard = self.heard_from_others(people);
        let excluded = |&person: &DeviceIndex| {
            let identity = self.group.roster.id(person);
            Excluded { identity, cut: (!keep.messages).then(|| heard.cut(&identity)) }
        };
        let mut extensions = Extensions::new();
        KnownExtension::KeepsInvitations.flag(&mut extensions, keep.invitations);
        self.add_cuts(&mut extensions, self.cuts(&heard, people, keep.messages));
        Proposal::Extended(Body::ExcludeMember(people.iter().map(excluded).collect()), extensions)
    }

    /// The cuts of some people's devices, with or without those whose ids the people have.
    fn cuts(&self, heard: &Heard<'_>, people: &[DeviceIndex], with_own_ids: bool) -> Cuts {
        let of_person = |&person: &DeviceIndex| {
            let holders = self.group.people().holders(person).into_iter();
            heard.cuts(holders.filter(|&device| with_own_ids || device != person))
        };
        people.iter().flat_map(of_person).collect()
    }

    fn add_cuts(&self, extensions: &mut Extensions, cuts: Cuts) {
        if !cuts.is_empty() && self.group.format() >= Format::V2 {
            KnownExtension::Cuts.write(extensions, &cuts);
        }
    }

    /// What the members have announced who are not devices of these people.
    fn heard_from_others(&self, people: &[DeviceIndex]) -> Heard<'a> {
        let is_other = self.is_none_of(people);
        self.cutter.trusting(|peer| self.group.is_member(peer) && is_other(peer))
    }

    fn is_none_of(&self, people: &[DeviceIndex]) -> impl Fn(&IdentityId) -> bool + use<'a> {
        let (listed, view) = (HashSet::<_>::from_iter(people.iter().copied()), self.group.people());
        move |peer| view.number_of_person(peer).is_none_or(|person| !listed.contains(&person))
    }
}

fn add_member(seats: Vec<NewSeat>) -> Option<Proposal> {
    (!seats.is_empty()).then_some(Proposal::Plain(Body::AddMember(seats)))
}
