//! What the reference model says about one set of entries, kept so that it is worked out once.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{EntryId, EpochId, Format, IdentityId, Role};
use kinlog_core::Entry;
use kinlog_core::entry::{Body, Kind};
use kinlog_core::model::{Ids, Model, Seat, SeatKind};

use super::EntryLog;
use crate::fuzz::rare::{RareBranch, Reached};

#[derive(Default)]
pub(crate) struct Expected {
    pub(crate) name: String,
    pub(crate) is_account: bool,
    pub(crate) is_format_2: bool,
    /// Whether it was founded in format 2, or an `upgrade` stands.
    pub(crate) is_upgraded: bool,
    /// The role of each device that has had a seat.
    pub(crate) roles: BTreeMap<IdentityId, Role>,
    /// The person that each member acts as.
    pub(crate) people: BTreeMap<IdentityId, IdentityId>,
    /// The role of each person who has a live seat.
    pub(crate) person_roles: BTreeMap<IdentityId, Role>,
    /// The recovery keys that have live device seats, each with its person.
    pub(crate) recovery_keys: BTreeMap<IdentityId, IdentityId>,
    /// The seats of devices, most senior first.
    pub(crate) seats: Vec<DeviceSeat>,
    pub(crate) removals: Vec<Removal>,
    pub(crate) preferred: Option<EpochId>,
    pub(crate) settled: bool,
    /// The message entries that are visible.
    pub(crate) shown: Ids,
    /// Those of them that were published as an admin.
    pub(crate) shown_as_admin: Ids,
    /// The former members, each with the entries that ended its seats and its people's.
    pub(super) out: BTreeMap<IdentityId, Ids>,
    /// The resets that are held, each with its author.
    pub(crate) resets: BTreeMap<EntryId, IdentityId>,
    pub(super) reached: Reached,
}

pub(crate) struct DeviceSeat {
    pub(crate) device: IdentityId,
    pub(crate) person: IdentityId,
    /// The keys on its card, with the device last.
    pub(crate) chain: Vec<IdentityId>,
    /// The author of the entry that gave it.
    pub(crate) by: IdentityId,
    /// The authors of its enders.
    pub(crate) ended_by: Vec<IdentityId>,
}

/// One device that a standing `remove-device` lists.
pub(crate) struct Removal {
    pub(crate) person: IdentityId,
    pub(crate) device: IdentityId,
    /// Whether that person made the removal itself.
    pub(crate) is_own: bool,
}

impl Expected {
    pub(super) fn of(log: &EntryLog) -> Self {
        let Some(create) = log.entries.first() else { return Self::default() };
        let model = log.model();
        let ids = BTreeSet::from_iter(model.device_seats().map(|(seat, _)| seat.identity));
        let keys = model.live().filter(|seat| seat.kind == SeatKind::RecoveryKey);
        let with_role = |seat: Seat| Some((seat.person, model.person_role(seat.person)?));
        let candidates = model.candidates();
        let mut view = Self {
            name: model.name().unwrap_or_default().to_owned(),
            is_account: create.founds_account(),
            is_format_2: model.format() == Format::V2,
            is_upgraded: model.is_upgraded(),
            roles: ids.iter().filter_map(|&id| Some((id, model.role(id)?))).collect(),
            people: ids.iter().filter_map(|&id| Some((id, model.person_of(id)?))).collect(),
            person_roles: model
                .live()
                .filter(|it| it.role().is_some())
                .filter_map(with_role)
                .collect(),
            recovery_keys: keys
                .filter_map(|it| Some((it.identity, model.recovers(it.identity)?)))
                .collect(),
            preferred: candidates.first().copied(),
            settled: candidates.first().is_some_and(|&epoch| model.missing(epoch).is_empty()),
            ..Self::default()
        };
        view.reached.mark(RareBranch::Duel, !model.duels.is_empty());
        view.reached.mark(RareBranch::ForkedEpochs, candidates.len() > 1);
        view.read_seats(&model);
        view.read_acts(&model);
        view.read_resets(&model);
        view.read_messages(&model);
        view
    }

    pub(crate) fn is_member(&self, id: IdentityId) -> bool {
        self.people.contains_key(&id)
    }

    /// Whether work is owed, and someone is out or has healed. That includes every dangling exclusion.
    pub(crate) fn has_dangling_work(&self) -> bool {
        !self.settled && self.out.len() + self.resets.len() > 0
    }

    /// Whether two devices are members, and act as one person.
    pub(crate) fn are_siblings(&self, a: IdentityId, b: IdentityId) -> bool {
        self.is_member(a) && self.people.get(&a) == self.people.get(&b)
    }

    /// The id of the account, if this is an account's group.
    pub(crate) fn account_id(&self) -> Option<IdentityId> {
        self.seats.first().filter(|_| self.is_account).map(|seat| seat.person)
    }

    pub(crate) fn seats_of(&self, device: IdentityId) -> impl Iterator<Item = &DeviceSeat> {
        self.seats.iter().filter(move |seat| seat.device == device)
    }

    fn read_seats(&mut self, model: &Model<'_>) {
        for (seat, enders) in model.device_seats() {
            let (device, entry) = (seat.identity, model.entry(seat.at.entry));
            let card = entry.card_of(device);
            self.seats.push(DeviceSeat {
                device,
                person: seat.person,
                chain: card.map_or(vec![device], |card| card.chain().collect()),
                by: entry.header().author,
                ended_by: enders.iter().map(|&id| model.entry(id).header().author).collect(),
            });
            if !self.is_member(device) {
                let is_persons = |it: &Seat| it.role().is_some() && it.person == seat.person;
                let of_person = model.seats().iter().filter(|(it, _)| is_persons(it));
                let all = enders.iter().chain(of_person.flat_map(|(_, enders)| enders));
                self.out.entry(device).or_default().extend(all);
                self.reached.mark(RareBranch::VoidSeat, !model.stands(seat.at.entry));
            }
        }
    }

    fn read_acts(&mut self, model: &Model<'_>) {
        let mut upgrades = 0;
        for entry in model.all() {
            let (id, stands) = (entry.id(), model.stands(entry.id()));
            match model.effect(id) {
                Some(Body::RemoveDevice(removal)) if stands => {
                    let is_own = !model.is_admins_act(id);
                    let listed = removal.devices.iter();
                    self.removals.extend(listed.map(|&(person, device)| Removal {
                        person,
                        device,
                        is_own,
                    }));
                    self.reached.mark(RareBranch::AdminsRemoval, !is_own);
                }
                Some(Body::RemoveDevice(_)) => self.reached.mark(RareBranch::VoidRemoval, true),
                Some(Body::Admit(_)) => self.reached.mark(RareBranch::VoidAdmission, !stands),
                Some(Body::Upgrade) if stands => upgrades += 1,
                Some(Body::Upgrade) => self.reached.mark(RareBranch::VoidUpgrade, true),
                _ => {}
            }
        }
        self.reached.mark(RareBranch::ConcurrentUpgrades, upgrades > 1);
    }

    fn read_resets(&mut self, model: &Model<'_>) {
        let is_reset = |it: &&Entry| matches!(it.body(), Body::DeviceKey(key) if key.reset);
        let resets = model.all().into_iter().filter(is_reset);
        self.resets = resets.map(|entry| (entry.id(), entry.header().author)).collect();
        let follows = |a, b| model.past(a).contains(&b);
        let has_rival = |(&a, by): (&EntryId, &IdentityId)| {
            let mut others = self.resets.iter().filter(|(b, other)| **b != a && *other == by);
            others.any(|(&b, _)| !follows(a, b) && !follows(b, a))
        };
        let is_concurrent = self.resets.iter().any(has_rival);
        self.reached.mark(RareBranch::ConcurrentResets, is_concurrent);
    }

    fn read_messages(&mut self, model: &Model<'_>) {
        for entry in model.all().into_iter().filter(|entry| entry.is_message()) {
            let as_admin = model.published(entry).is_some_and(|(role, _)| role == Role::Admin);
            if model.shows(entry) {
                self.shown.insert(entry.id());
                self.shown_as_admin.extend(as_admin.then_some(entry.id()));
                self.reached.mark(
                    RareBranch::MessagesRestored,
                    model.is_restored(entry) && !model.withdrawers(entry).is_empty(),
                );
            } else if as_admin {
                let is_demotion = |x| model.entry(x).header().kind == Kind::DEMOTE;
                let by_demotion = model.withdrawers(entry).into_iter().any(is_demotion);
                self.reached.mark(RareBranch::AdminsMessageWithdrawn, by_demotion);
            }
        }
    }
}

/// Whether the only members without the preferred key are those who have rejected it from every one
/// of `holders`. The planner never offers the same key from the same sealer twice, so nothing more
/// can be done for them.
pub(crate) fn only_rejecters_are_missing(log: &EntryLog, holders: &[IdentityId]) -> bool {
    let model = log.model();
    model.candidates().first().is_some_and(|&epoch| {
        model.missing(epoch).into_iter().all(|member| {
            !holders.contains(&member)
                && holders.iter().all(|&holder| model.rejected(member, holder, epoch))
        })
    })
}
