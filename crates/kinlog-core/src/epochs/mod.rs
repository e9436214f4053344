//! Which epochs are safe to write in, and which one is preferred.
//!
//! An epoch is the period in which a group uses one key. It is *safe* if three things hold:
//!
//! - Its `epoch-init` has in its past an entry that ended each seat that is not live, every reset, and
//!   the retention that counts, which its lifetime matches.
//! - Its author, and everyone who can open a copy of its key, is a member.
//! - Every member is *entitled* to it. With shared history all members are. Otherwise only those
//!   are whose person's seat was given before the epoch began.
//!
//! For example, when Alice excludes Carol, every existing epoch becomes unsafe, and nobody writes
//! until some member starts a new one. The *candidates* are the safe epochs that no later epoch
//! follows. Of those, the one that the fewest members lack is *preferred*.

mod ages;
mod served;
mod tips;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ages::KeyAges;
pub(crate) use served::{Handover, Lookups};
use tips::EpochTips;

use crate::crypto::Commitment;
use crate::device_keys::{DeviceKeys, Key, KeyChange};
use crate::history::History;
use crate::id::EntryId;
use crate::index::{DeviceIndex, EpochNo, IndexVec, Position, sorted_set};
use crate::retention::{Lifetime, Retention};
use crate::roster::{Change, Role, Roster};
use crate::set::{DeviceSet, PositionSet};
use crate::tree::{Recipient, Tree};

#[derive(Default)]
pub(crate) struct Epochs {
    all: IndexVec<EpochNo, Epoch>,
    numbers: HashMap<Position, EpochNo>,
    tips: EpochTips,
    /// The epochs that have in their past an ender of every ended seat and every reset, and follow the retention.
    up_to_date: BTreeSet<EpochNo>,
    /// The entry whose retention counts, if any has set one, and what it has set.
    setting: Option<(Position, Option<Retention>)>,
    /// The expiring epochs, by when they expire.
    expiring: BTreeMap<(u64, EpochNo), Lifetime>,
    pub(crate) ages: KeyAges,
    /// For each epoch and sealer, the devices that have rejected that sealer's copy of the key.
    rejections: BTreeMap<(EpochNo, DeviceIndex), DeviceSet>,
    /// The epochs whose key has not been handed to everyone who is entitled to it. This is kept
    /// only if history is not shared.
    incomplete: BTreeSet<EpochNo>,
    /// Copies of what [`DeviceKeys`] has.
    resets: PositionSet,
    keyless: DeviceSet,
    /// The author of each device's last reset, by how many resets were applied before that.
    reset_authors: BTreeMap<usize, DeviceIndex>,
    /// The epoch of each entry that has added to the holders of one.
    handed: Vec<EpochNo>,
    /// How many resets there had been, and how long that list was, at each device's last reset.
    last_resets: HashMap<DeviceIndex, (usize, usize)>,
    /// How many of an epoch's first handovers are known not to serve a device. None ever serves it again.
    spent: HashMap<(EpochNo, DeviceIndex), usize>,
}

pub(crate) struct Epoch {
    pub(crate) entry: Position,
    pub(crate) author: DeviceIndex,
    pub(crate) prev: Option<EntryId>,
    pub(crate) commitment: Commitment,
    /// Whether every epoch that was applied before it is in its past.
    pub(crate) follows_all_earlier: bool,
    /// The earlier epochs whose keys its `epoch-init` carries, encrypted under its own key.
    pub(crate) wrapped: Vec<EpochNo>,
    /// The later epochs that wrap its key.
    pub(crate) wrapped_by: Vec<EpochNo>,
    /// The author's key to which its own copy is sealed, unless the entry names none that is the author's.
    pub(crate) own_key: Option<Key>,
    /// When it closes and expires, if it is an expiring one.
    pub(crate) lifetime: Option<Lifetime>,
    /// Its `re-add`s, of either kind.
    pub(crate) handovers: Vec<Handover>,
    /// The author, and everyone who knows a key that a `re-add` lists.
    recipients: DeviceSet,
    /// Of the recipients that are not members, the one with the least id. It is kept up to date only
    /// while the epoch is a tip.
    pub(crate) outsider: Option<DeviceIndex>,
    /// The devices that its `epoch-init` or a `re-add` served, after so many resets. Read it through
    /// [`Epochs::holders`].
    holders: (DeviceSet, usize),
    /// Which members are entitled to it, or `None` if history is shared, in which case all are. It says
    /// nothing of other devices, so that an exclusion need not visit every epoch.
    entitled: Option<DeviceSet>,
}

impl Epoch {
    pub(crate) fn new(
        entry: Position,
        author: DeviceIndex,
        prev: Option<EntryId>,
        commitment: Commitment,
        wrapped: Vec<EpochNo>,
        own_key: Option<Key>,
    ) -> Self {
        Self {
            entry,
            author,
            prev,
            commitment,
            follows_all_earlier: false,
            wrapped,
            wrapped_by: Vec::new(),
            own_key,
            lifetime: None,
            handovers: Vec::new(),
            recipients: DeviceSet::from_iter([author]),
            outsider: None,
            holders: Default::default(),
            entitled: None,
        }
    }

    pub(crate) fn entitled(&self, roster: &Roster) -> DeviceSet {
        let members = roster.members();
        self.entitled.as_ref().map_or_else(|| members.clone(), |some| members.intersection(some))
    }

    /// Updates [`Epoch::outsider`] for some of the recipients.
    fn note_outsiders(&mut self, roster: &Roster, recipients: &DeviceSet) {
        let outsiders = recipients.without(roster.members()).iter();
        self.outsider = outsiders.chain(self.outsider).min_by_key(|&device| roster.id(device));
    }

    fn serves_author(&self, keys: &DeviceKeys) -> bool {
        self.own_key.is_some_and(|key| !keys.is_dropped(key))
    }

    /// The members that a new epoch entitles. Only a person with a seat that its author may have missed
    /// can fail to be.
    fn find_entitled(&self, history: &History, roster: &Roster) -> DeviceSet {
        let late = roster.seats.given_from(history.first_unseen(self.entry)).iter();
        let people = sorted_set(late.filter(|seat| seat.role().is_some()).map(|seat| seat.person));
        let mut entitled = roster.members().clone();
        for (_, seat) in people.into_iter().flat_map(|person| roster.seats.under_person(person)) {
            let device = seat.holder().expect("it is a device seat");
            entitled.set(device, self.entitles(history, roster, device));
        }
        entitled
    }

    fn entitles(&self, history: &History, roster: &Roster, device: DeviceIndex) -> bool {
        let member = roster.standings.device(device).filter(|it| it.role > Role::Former);
        let mut seats = member.into_iter().flat_map(|member| roster.seats.of_person(member.person));
        seats.any(|(_, seat)| seat.is_live() && history.precedes(seat.entry, self.entry))
    }
}

impl Epochs {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn get(&self, epoch: EpochNo) -> &Epoch {
        &self.all[epoch]
    }

    pub(crate) fn number(&self, entry: Position) -> Option<EpochNo> {
        self.numbers.get(&entry).copied()
    }

    /// The epochs that are in the past of no other epoch.
    pub(crate) fn tips(&self) -> impl ExactSizeIterator<Item = EpochNo> {
        self.tips.iter()
    }

    /// The tip with the greatest depth and id.
    pub(crate) fn newest_tip(&self) -> Option<EpochNo> {
        self.tips.newest()
    }

    pub(crate) fn has_rejected(
        &self,
        device: DeviceIndex,
        epoch: EpochNo,
        sealer: DeviceIndex,
    ) -> bool {
        self.rejections.get(&(epoch, sealer)).is_some_and(|by| by.contains(device))
    }

    pub(crate) fn has_expiring(&self) -> bool {
        !self.expiring.is_empty()
    }

    /// The expiring epochs that expire after `now`.
    pub(crate) fn unexpired(&self, now: u64) -> impl Iterator<Item = (EpochNo, Lifetime)> {
        let later = self.expiring.range((now.saturating_add(1), EpochNo::default())..);
        later.map(|(&(_, epoch), &lifetime)| (epoch, lifetime))
    }

    /// The members that are entitled to an epoch, and have a key to which it may be sealed.
    pub(crate) fn receivers(&self, roster: &Roster, number: EpochNo) -> DeviceSet {
        let epoch = &self.all[number];
        match epoch.lifetime {
            Some(lifetime) => self.ages.fit_among(&epoch.entitled(roster), lifetime),
            None => epoch.entitled(roster).without(&self.keyless),
        }
    }

    /// The entry that keeps an epoch from following the retention: the setting that counts, if that is not in
    /// its past, or its own `epoch-init`, if its lifetime does not match.
    pub(crate) fn retention_fault(&self, history: &History, epoch: &Epoch) -> Option<Position> {
        let unseen =
            self.setting.map(|(at, _)| at).filter(|&at| !history.precedes(at, epoch.entry));
        let matches = match (epoch.lifetime, self.setting.and_then(|(_, retention)| retention)) {
            (Some(lifetime), Some(retention)) => lifetime.is_under(retention),
            (lifetime, retention) => lifetime.is_none() && retention.is_none(),
        };
        unseen.or((!matches).then_some(epoch.entry))
    }

    /// The safe epochs, tips or not.
    pub(crate) fn safe<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = EpochNo> + 'a {
        self.up_to_date.iter().copied().filter(|&epoch| self.is_safe(roster, epoch))
    }

    pub(crate) fn is_safe(&self, roster: &Roster, number: EpochNo) -> bool {
        let epoch = &self.all[number];
        let members = roster.members();
        self.up_to_date.contains(&number)
            && epoch.recipients.is_subset(members)
            && epoch.entitled.as_ref().is_none_or(|entitled| members.is_subset(entitled))
    }

    /// The safe tips, ordered by how many members are missing from them, and then by id.
    pub(crate) fn candidates(&self) -> impl Iterator<Item = EpochNo> {
        self.tips.candidates()
    }

    pub(crate) fn preferred(&self) -> Option<EpochNo> {
        self.candidates().next()
    }

    pub(crate) fn missing_from_preferred(&self) -> Option<usize> {
        self.tips.least_missing()
    }

    /// Records an `epoch-init` that has just been added to the history.
    pub(crate) fn insert(
        &mut self,
        history: &History,
        roster: &Roster,
        keys: &DeviceKeys,
        mut epoch: Epoch,
        shared: bool,
    ) {
        let number = self.all.next_number();
        let entry = epoch.entry;
        epoch.entitled = (!shared).then(|| epoch.find_entitled(history, roster));
        epoch.note_outsiders(roster, &epoch.recipients.clone());
        let holders = DeviceSet::from_iter(epoch.serves_author(keys).then_some(epoch.author));
        epoch.holders = (holders, self.reset_count());
        self.handed.push(number);
        self.tips.insert(history, entry, number, |at| self.numbers.get(&at).copied());
        epoch.follows_all_earlier = self.tips().len() == 1;
        self.numbers.insert(entry, number);
        for &older in &epoch.wrapped {
            self.all[older].wrapped_by.push(number);
        }
        self.expiring.extend(epoch.lifetime.map(|it| ((it.expires, number), it)));
        self.all.push(epoch);
        if self.is_up_to_date(history, roster, number) {
            self.up_to_date.insert(number);
        }
        self.update_incomplete(roster, number);
        self.update_candidate(roster, number);
    }

    /// Brings safety, entitlement and the candidates up to date with the roster.
    pub(crate) fn handle_roster_change(
        &mut self,
        history: &History,
        roster: &Roster,
        change: &Change,
    ) {
        // A new seat is in the past of no epoch, so it entitles nobody. A new device is entitled to all
        // that its person is.
        let changed_old_seats = change.overturned || !change.ended.is_empty();
        if changed_old_seats {
            self.update_ended_seats(history, roster, change);
            self.update_entitled(history, roster, change.devices.iter().copied());
        } else {
            self.update_entitled(history, roster, change.moved.iter().map(|&(device, _)| device));
        }
        if changed_old_seats || !change.moved.is_empty() {
            for tip in Vec::from_iter(self.tips()) {
                let epoch = &mut self.all[tip];
                epoch.outsider = None;
                epoch.note_outsiders(roster, &epoch.recipients.clone());
                self.update_candidate(roster, tip);
            }
        }
    }

    /// Brings safety and the candidates up to date with the retention that counts.
    pub(crate) fn handle_setting(
        &mut self,
        history: &History,
        roster: &Roster,
        setting: Option<(Position, Option<Retention>)>,
    ) {
        if std::mem::replace(&mut self.setting, setting) != setting {
            self.find_up_to_date(history, roster);
            Vec::from_iter(self.tips())
                .into_iter()
                .for_each(|it| self.update_candidate(roster, it));
        }
    }

    /// Records that an entry with this `time` has sealed an epoch to some keys and nodes. Handing over an old
    /// epoch does not make a key old, so the later of the entry's time and the epoch's closing counts.
    pub(crate) fn note_use(
        &mut self,
        (roster, tree): (&Roster, &Tree),
        epoch: EpochNo,
        recipients: &[Recipient],
        time: u64,
    ) {
        if let Some(lifetime) = self.all[epoch].lifetime {
            self.ages.receive(tree, recipients, time.max(lifetime.closes));
            self.update_candidates(roster);
        }
    }

    /// Brings safety, the holders and the candidates up to date with a key that has been published.
    pub(crate) fn handle_key_change(
        &mut self,
        roster: &Roster,
        keys: &DeviceKeys,
        change: KeyChange,
    ) {
        (self.resets, self.keyless) = (keys.resets().clone(), keys.keyless().clone());
        if change.is_reset {
            self.up_to_date.clear();
            self.drop_copies(roster, change.device);
        }
        self.ages.replace(change.device, change.current.map(|key| key?.entry));
        let [before, after] = change.current;
        if change.is_reset || before.is_none() != after.is_none() || self.has_expiring() {
            self.update_candidates(roster);
        }
    }

    fn update_candidates(&mut self, roster: &Roster) {
        for candidate in Vec::from_iter(self.candidates()) {
            self.update_candidate(roster, candidate);
        }
    }

    fn find_up_to_date(&mut self, history: &History, roster: &Roster) {
        let all = self.all.numbers();
        self.up_to_date = all.filter(|&it| self.is_up_to_date(history, roster, it)).collect();
    }

    fn update_candidate(&mut self, roster: &Roster, number: EpochNo) {
        let is_candidate = self.tips.contains(number) && self.is_safe(roster, number);
        self.tips.rank(number, is_candidate.then(|| self.missing_count(roster, number)));
    }

    fn update_ended_seats(&mut self, history: &History, roster: &Roster, change: &Change) {
        if change.overturned {
            self.find_up_to_date(history, roster);
        } else {
            self.up_to_date.retain(|&number| {
                let known = |&seat| {
                    roster.ended_before(history, roster.seats.get(seat), self.all[number].entry)
                };
                change.ended.iter().all(known)
            });
        }
    }

    fn update_entitled(
        &mut self,
        history: &History,
        roster: &Roster,
        devices: impl Iterator<Item = DeviceIndex>,
    ) {
        if self.all.first().is_none_or(|epoch| epoch.entitled.is_none()) {
            return;
        }
        let mut touched = Vec::new();
        let (members, others): (Vec<_>, Vec<_>) =
            devices.partition(|&it| roster.members().contains(it));
        if !others.is_empty() {
            touched.extend(&self.incomplete);
        }
        for device in members {
            // An epoch that was applied before any seat of a device's people never entitles that device.
            let people = roster.seats.of_device(device).map(|seat| seat.person);
            let firsts = people.filter_map(|person| roster.seats.of_person(person).next());
            let Some(first) = firsts.map(|(_, seat)| seat.entry).min() else { continue };
            for number in self.all.numbers().rev() {
                let epoch = &mut self.all[number];
                if epoch.entry <= first {
                    break;
                }
                let entitled = epoch.entitles(history, roster, device);
                if let Some(set) = &mut epoch.entitled {
                    set.set(device, entitled);
                }
                // Taking an entitlement away cannot make an epoch incomplete.
                if entitled || self.incomplete.contains(&number) {
                    touched.push(number);
                }
            }
        }
        sorted_set(touched).into_iter().for_each(|number| self.update_incomplete(roster, number));
    }

    fn is_up_to_date(&self, history: &History, roster: &Roster, epoch: EpochNo) -> bool {
        let entry = self.all[epoch].entry;
        roster.ended_unknown_to(history, entry).next().is_none()
            && (self.resets.is_empty() || self.resets.is_subset(&history.past_of(entry)))
            && self.retention_fault(history, &self.all[epoch]).is_none()
    }
}
