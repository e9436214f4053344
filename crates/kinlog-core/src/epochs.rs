//! Which epochs are safe, who is served each, and which one is preferred.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fixedbitset::FixedBitSet;

use crate::crypto::Commitment;
use crate::history::{History, Position};
use crate::id::EntryId;
use crate::roster::{Change, Person, Roster};

/// An epoch's place in the order in which this peer took them.
pub(crate) type EpochNo = usize;

#[derive(Default)]
pub(crate) struct Epochs {
    all: Vec<Epoch>,
    numbers: HashMap<Position, EpochNo>,
    tips: Vec<EpochNo>,
    /// The epochs that have an ender of every ended seat in their past.
    informed: BTreeSet<EpochNo>,
    /// For each epoch and sealer, who has rejected what that sealer sealed.
    rejections: BTreeMap<(EpochNo, Person), FixedBitSet>,
}

pub(crate) struct Epoch {
    pub(crate) entry: Position,
    pub(crate) author: Person,
    pub(crate) prev: Option<EntryId>,
    pub(crate) commitment: Commitment,
    pub(crate) links: Vec<EpochNo>,
    /// Whom the re-adds of each author list.
    pub(crate) listed_by: BTreeMap<Person, FixedBitSet>,
    /// The author, and everyone whom a re-add lists.
    pub(crate) named: FixedBitSet,
    pub(crate) served: FixedBitSet,
    /// The members that are entitled to it, unless history is shared and all are.
    entitled: Option<FixedBitSet>,
}

impl Epoch {
    pub(crate) fn new(
        entry: Position,
        author: Person,
        prev: Option<EntryId>,
        commitment: Commitment,
        links: Vec<EpochNo>,
    ) -> Self {
        let (listed_by, served) = Default::default();
        let named = FixedBitSet::from_iter([author]);
        Self { entry, author, prev, commitment, links, listed_by, named, served, entitled: None }
    }

    pub(crate) fn entitled<'a>(&'a self, roster: &'a Roster) -> &'a FixedBitSet {
        self.entitled.as_ref().unwrap_or(roster.members())
    }

    /// The members that are entitled to the epoch and not served.
    pub(crate) fn missing<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = Person> + 'a {
        self.entitled(roster).difference(&self.served)
    }

    pub(crate) fn missing_count(&self, roster: &Roster) -> usize {
        self.entitled(roster).difference_count(&self.served)
    }

    fn entitles(&self, history: &History, roster: &Roster, person: Person) -> bool {
        roster.live_seats(person).any(|seat| history.precedes(seat.entry, self.entry))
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

    pub(crate) fn tips(&self) -> &[EpochNo] {
        &self.tips
    }

    pub(crate) fn has_rejected(&self, person: Person, epoch: EpochNo, sealer: Person) -> bool {
        self.rejections.get(&(epoch, sealer)).is_some_and(|by| by.contains(person))
    }

    /// The safe epochs, tips or not.
    pub(crate) fn safe<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = EpochNo> + 'a {
        self.informed.iter().copied().filter(|&epoch| self.is_safe(roster, epoch))
    }

    pub(crate) fn is_safe(&self, roster: &Roster, number: EpochNo) -> bool {
        let (epoch, members) = (&self.all[number], roster.members());
        self.informed.contains(&number)
            && epoch.named.is_subset(members)
            && members.is_subset(epoch.entitled(roster))
    }

    /// The safe tips, by fewest missing and then smallest id.
    pub(crate) fn candidates(&self, history: &History, roster: &Roster) -> Vec<EpochNo> {
        let mut safe: Vec<_> =
            self.tips.iter().copied().filter(|&k| self.is_safe(roster, k)).collect();
        safe.sort_by_cached_key(|&k| {
            (self.all[k].missing_count(roster), history.node(self.all[k].entry).id)
        });
        safe
    }

    /// Takes an `epoch-init` that has just been added to the history.
    pub(crate) fn insert(
        &mut self,
        history: &History,
        roster: &Roster,
        mut epoch: Epoch,
        shared: bool,
    ) {
        let (number, entry, author) = (self.all.len(), epoch.entry, epoch.author);
        if !shared {
            let members = roster.members().ones();
            epoch.entitled =
                Some(members.filter(|&p| epoch.entitles(history, roster, p)).collect());
        }
        self.tips.retain(|&tip| !history.precedes(self.all[tip].entry, entry));
        self.tips.push(number);
        self.numbers.insert(entry, number);
        self.all.push(epoch);
        // An entry that is the only tip has every ender in its past.
        if history.tips().len() == 1 || self.knows_every_end(history, roster, number) {
            self.informed.insert(number);
        }
        self.serve(author, number);
    }

    pub(crate) fn readd(&mut self, number: EpochNo, sealer: Person, listed: &[Person]) {
        let epoch = &mut self.all[number];
        let by_sealer = epoch.listed_by.entry(sealer).or_default();
        let room = listed.iter().max().map_or(0, |last| last + 1);
        by_sealer.grow(room);
        epoch.named.grow(room);
        by_sealer.extend(listed.iter().copied());
        epoch.named.extend(listed.iter().copied());
        for &person in listed {
            if !self.has_rejected(person, number, sealer) {
                self.serve(person, number);
            }
        }
    }

    /// Takes a `reject-key`, and works out afresh what its author is served.
    pub(crate) fn reject(&mut self, person: Person, number: EpochNo, sealer: Person) {
        self.rejections.entry((number, sealer)).or_default().grow_and_insert(person);
        for epoch in self.all.iter_mut().filter(|epoch| epoch.served.contains(person)) {
            epoch.served.remove(person);
        }
        for number in 0..self.all.len() {
            let epoch = &self.all[number];
            let counts = |(&sealer, listed): (&Person, &FixedBitSet)| {
                listed.contains(person) && !self.has_rejected(person, number, sealer)
            };
            if epoch.author == person || epoch.listed_by.iter().any(counts) {
                self.serve(person, number);
            }
        }
    }

    /// Brings safety and entitlement up to date with the roster.
    pub(crate) fn follow(&mut self, history: &History, roster: &Roster, change: &Change) {
        if change.overturned {
            let all = 0..self.all.len();
            self.informed = all.filter(|&k| self.knows_every_end(history, roster, k)).collect();
        } else if !change.ended.is_empty() {
            self.informed.retain(|&k| {
                let known = |&seat| roster.seat(seat).ended_before(history, self.all[k].entry);
                change.ended.iter().all(known)
            });
        }
        if self.all.first().is_none_or(|epoch| epoch.entitled.is_none()) {
            return;
        }
        for &person in &change.people {
            // An epoch that was taken before any of a person's seats never entitles it.
            let Some(first) = roster.seats_of(person).next() else { continue };
            for epoch in self.all.iter_mut().rev().take_while(|epoch| epoch.entry > first.entry) {
                let entitled = epoch.entitles(history, roster, person);
                if let Some(set) = &mut epoch.entitled {
                    set.grow(person + 1);
                    set.set(person, entitled);
                }
            }
        }
    }

    fn knows_every_end(&self, history: &History, roster: &Roster, epoch: EpochNo) -> bool {
        roster.ended_seats().all(|seat| seat.ended_before(history, self.all[epoch].entry))
    }

    /// Marks a person as served an epoch and, through its links, the older ones.
    fn serve(&mut self, person: Person, first: EpochNo) {
        let (mut next, mut later) = (Some(first), Vec::new());
        while let Some(number) = next {
            if !self.all[number].served.contains(person) {
                self.all[number].served.grow_and_insert(person);
                let epoch = &self.all[number];
                later.extend(epoch.links.iter().copied().filter(|&older| {
                    !self.all[older].served.contains(person)
                        && !self.has_rejected(person, older, epoch.author)
                }));
            }
            next = later.pop();
        }
    }
}
