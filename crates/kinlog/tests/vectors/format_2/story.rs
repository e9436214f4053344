//! A history that several devices write, with the outcome that each entry is meant to have.

use std::collections::BTreeMap;

use kinlog_core::entry::{Body, HistoryPolicy};
use kinlog_core::{Command, Entry, EntryId, Format, Founding, GroupId, JoinRequest, Role};

use super::cast::*;
use super::draft::{Draft, Place};
use crate::device::{Device, verify};

/// What becomes of an entry, once every entry of its story is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It stands or shows, or has no verdict.
    Counts,
    /// It is void, or is a message that does not show.
    Void,
    Inert,
}

/// Each device hears of the others' entries only when the story says so.
pub(super) struct Story {
    /// Every entry, each after its past.
    pub(super) all: Vec<Entry>,
    /// The outcomes other than [`Outcome::Counts`].
    pub(super) stated: BTreeMap<EntryId, Outcome>,
    /// The devices as which the bundle is read.
    pub(super) readers: Vec<Who>,
    /// Requests to join, each with a time and the answer that it gets at the end.
    pub(super) requests: Vec<(JoinRequest, u64, &'static str)>,
    devices: BTreeMap<Who, Device>,
    /// How many entries everyone has heard of.
    shared: usize,
}

impl Story {
    /// Alice founds a group in format 2, with her phone's card.
    pub(super) fn new() -> Self {
        Self::founded(HistoryPolicy::Shared, Format::V2)
    }

    pub(super) fn founded(history: HistoryPolicy, format: Format) -> Self {
        Self::forged(Founding { history, format, ..Self::founding() }, |create| create)
    }

    pub(super) fn founding() -> Founding {
        Founding { card: Some(card(ALICE)), ..Founding::new(HistoryPolicy::Shared, Format::V2) }
    }

    /// Alice founds a group with a `create` that has been changed.
    pub(super) fn forged(founding: Founding, edit: impl FnOnce(Draft) -> Draft) -> Self {
        let create = Device::new(ALICE, GroupId::from_bytes([0; 32]), 0).draft_create(&founding);
        let all = vec![verify(edit(Draft::of(ALICE, &create)).sign()).unwrap()];
        let (stated, readers, requests, devices) = Default::default();
        Self { all, stated, readers, requests, devices, shared: 1 }
    }

    pub(super) fn create(&self) -> Entry {
        self.all[0].clone()
    }

    pub(super) fn device(&mut self, who: Who) -> &mut Device {
        let (group, seed) = (self.all[0].group(), u64::from(who) << 32 | self.all.len() as u64);
        let device = self.devices.entry(who).or_insert_with(|| Device::new(who, group, seed));
        device.pull(&self.all[..self.shared]);
        device
    }

    /// One device hears of every entry so far.
    pub(super) fn hears(&mut self, who: Who) -> &mut Device {
        let all = self.all.clone();
        self.device(who).pull(&all);
        self.device(who)
    }

    /// Everyone does.
    pub(super) fn meet(&mut self) {
        self.shared = self.all.len();
    }

    /// A device goes back to what it held when everyone last met.
    pub(super) fn restore_backup(&mut self, who: Who) {
        self.devices.remove(&who);
    }

    /// Everyone meets, a device repairs the keys, and everyone meets again.
    pub(super) fn settle(&mut self, who: Who) {
        self.meet();
        self.record(who, |device| device.call(Command::Repair));
        self.meet();
    }

    /// A call whose entry stands, and of which everyone hears at once.
    pub(super) fn openly(&mut self, who: Who, call: Command) -> Entry {
        self.meet();
        let entry = self.stands(who, call);
        self.meet();
        entry
    }

    pub(super) fn stands(&mut self, who: Who, call: Command) -> Entry {
        let mut written = self.record(who, |device| device.begin(call.clone()));
        written.pop().unwrap_or_else(|| panic!("{who} writes nothing for {call:?}"))
    }

    pub(super) fn void(&mut self, who: Who, call: Command) -> Entry {
        let entry = self.stands(who, call);
        self.state(Outcome::Void, entry)
    }

    /// A message, published in a role, that shows.
    pub(super) fn shows(&mut self, who: Who, role: Role, text: &str) -> Entry {
        let entry = self.device(who).draft_messages_as(role, &[text]).expect(text);
        self.record(who, |device| drop(device.keep(entry))).remove(0)
    }

    pub(super) fn withdrawn(&mut self, who: Who, role: Role, text: &str) -> Entry {
        let entry = self.shows(who, role, text);
        self.state(Outcome::Void, entry)
    }

    pub(super) fn draft(&mut self, who: Who, place: Place<'_>, body: Body) -> Draft {
        Draft::new(self.device(who), who, place, body)
    }

    /// Signs a draft, which must be well formed.
    pub(super) fn forge(&mut self, outcome: Outcome, draft: Draft) -> Entry {
        let (who, entry) = (draft.who, verify(draft.sign()).unwrap());
        self.record(who, |device| drop(device.keep(entry.clone())));
        self.state(outcome, entry)
    }

    /// States the answer to a request that comes before its invitation expires.
    pub(super) fn answers(&mut self, request: JoinRequest, answer: &'static str) {
        self.requests.push((request, EXPIRES - 1, answer));
    }

    /// Lets a device act, and returns what it wrote.
    pub(super) fn record(&mut self, who: Who, act: impl FnOnce(&mut Device)) -> Vec<Entry> {
        let device = self.device(who);
        let before = device.log.len();
        act(device);
        let written = device.log[before..].to_vec();
        self.all.extend(written.clone());
        written
    }

    fn state(&mut self, outcome: Outcome, entry: Entry) -> Entry {
        self.stated.extend((outcome != Outcome::Counts).then_some((entry.id(), outcome)));
        entry
    }
}
