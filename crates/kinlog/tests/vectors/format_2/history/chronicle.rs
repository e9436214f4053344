//! A story with a clock, whose message entries have labels. Along the way it states what Carol makes of some
//! of them.
//!
//! A list of entries is written as their labels, with a stub in brackets: `"m1 (m3) m4"`.

use kinlog_core::entry::{Erased, HistoryPolicy, Kind};
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::{Command, Entry, EpochId, Format, Founding, Role};

use crate::device::Device;
use crate::format_2::cast::*;
use crate::format_2::story::Story;

/// When a period starts, whether periods last a day or a week.
const START: u64 = 7 * 2812 * DAY;
/// The device as which every case is read. It writes no message.
pub(super) const READER: Who = CAROL;

pub(super) struct Chronicle {
    pub(super) story: Story,
    /// The message entries, of which the story has only those that their authors have kept.
    pub(super) labelled: Vec<(String, Entry)>,
    pub(super) cases: Vec<Case>,
    now: u64,
}

/// What the reader is handed, and what is stated to follow.
#[derive(Clone)]
pub(super) struct Case {
    pub(super) name: &'static str,
    /// It is handed the membership entries among so many of the story's, and then these.
    pub(super) heard: usize,
    pub(super) given: &'static str,
    pub(super) now: u64,
    pub(super) keep: Option<u64>,
    /// The texts of its messages, sorted. One that is `missing` is its entry's label and a `?`.
    pub(super) lists: &'static str,
    pub(super) wants: u64,
    /// The other outcomes, each with its name. They are checked only where they are stated.
    pub(super) stated: Vec<(&'static str, &'static str)>,
    /// The members that are missing from the preferred epoch, if there is one.
    pub(super) missing: Option<Option<Vec<Who>>>,
}

pub(super) const fn day(number: u64) -> u64 {
    START + number * DAY
}

pub(super) fn retention(days: u64) -> Command {
    Command::SetRetention((days > 0).then_some(Retention(days * DAY)))
}

impl Chronicle {
    /// Alice, and Dave as another admin, Bob's phone and Carol. With 0 days, there is no retention.
    pub(super) fn new(days: u64) -> Self {
        let retention = (days > 0).then_some(Retention(days * DAY));
        let founding = Founding { retention, ..Founding::new(HistoryPolicy::Shared, Format::V2) };
        Self::founded(founding, carded(BOB))
    }

    pub(super) fn in_format_1() -> Self {
        Self::founded(Founding::new(HistoryPolicy::Shared, Format::V1), bare(BOB))
    }

    /// Sets everybody's clock.
    pub(super) fn at(&mut self, now: u64) -> &mut Self {
        self.now = now;
        self
    }

    /// A device that has heard of everything acts. Returns what it wrote.
    pub(super) fn act(&mut self, who: Who, act: impl FnOnce(&mut Device)) -> Vec<Entry> {
        self.story.meet();
        self.story.device(who).now = self.now;
        self.story.record(who, act)
    }

    /// Writes a call's own entry, and no more.
    pub(super) fn begin(&mut self, who: Who, call: Command) -> Entry {
        self.act(who, |device| device.begin(call)).pop().expect("the call has an entry")
    }

    /// Makes a call, and has everyone finish it.
    pub(super) fn call(&mut self, who: Who, call: Command) {
        self.begin(who, call);
        self.settle();
    }

    /// Each member does what it owes, and Alice makes sure that there is an epoch to write in.
    pub(super) fn settle(&mut self) {
        for who in [BOB, CAROL, DAVE, ALICE] {
            self.act(who, |device| while device.step() {});
        }
        self.act(ALICE, |device| {
            if device.writing_epoch().is_none() {
                device.call(Command::Rotate);
            }
        });
    }

    /// Publishes one message, whose text is its label.
    pub(super) fn says(&mut self, who: Who, label: &str) -> Entry {
        self.says_all(who, label, &[label])
    }

    pub(super) fn says_all(&mut self, who: Who, label: &str, texts: &[&str]) -> Entry {
        self.settle();
        self.writes(who, label, |device| device.draft_messages(texts).unwrap())
    }

    /// Adds any message entry to a device's log.
    pub(super) fn writes(
        &mut self,
        who: Who,
        label: &str,
        draft: impl FnOnce(&mut Device) -> Entry,
    ) -> Entry {
        let entry = self.forks(who, label, draft);
        self.act(who, |device| drop(device.keep(entry))).remove(0)
    }

    /// The same, but the device forgets the entry, so that its next one has the same sequence number.
    pub(super) fn forks(
        &mut self,
        who: Who,
        label: &str,
        draft: impl FnOnce(&mut Device) -> Entry,
    ) -> Entry {
        let mut entry = None;
        self.act(who, |device| entry = Some(draft(device)));
        self.labelled.push((label.into(), entry.clone().unwrap()));
        entry.unwrap()
    }

    /// Writes an `erase` that never expires, whatever it names.
    pub(super) fn erases(&mut self, who: Who, role: Role, label: &str, targets: Vec<Erased>) {
        self.writes(who, label, |device| device.draft_erase(role, targets, None));
    }

    /// The epoch that was started last.
    pub(super) fn last_epoch(&self) -> EpochId {
        let init = self.story.all.iter().rfind(|entry| entry.header().kind == Kind::EPOCH_INIT);
        EpochId::from_bytes(*init.unwrap().id().as_bytes())
    }

    pub(super) fn expiry(&mut self, entry: &Entry) -> u64 {
        self.story.hears(STRANGER).group.expiry_of(entry.header()).unwrap().at
    }

    /// States what the reader lists, an hour from now, if it is `given` some entries. It wants no stub.
    pub(super) fn case(
        &mut self,
        name: &'static str,
        given: &'static str,
        lists: &'static str,
    ) -> &mut Case {
        let (heard, now) = (self.story.all.len(), self.now + DAY / 24);
        let (keep, wants, stated, missing) = Default::default();
        self.cases.push(Case { name, heard, given, now, keep, lists, wants, stated, missing });
        self.cases.last_mut().unwrap()
    }

    fn founded(founding: Founding, bob: kinlog_core::Newcomer) -> Self {
        let story = Story::forged(founding, |create| create);
        let mut chronicle = Self { story, labelled: Vec::new(), cases: Vec::new(), now: START };
        chronicle.begin(ALICE, add(&[bare(DAVE)], Role::Admin));
        chronicle.call(ALICE, add(&[bob, bare(CAROL)], Role::Member));
        chronicle
    }
}

impl Case {
    pub(super) fn at(&mut self, now: u64) -> &mut Self {
        self.now = now;
        self
    }

    /// The reader has this limit, in milliseconds.
    pub(super) fn limit(&mut self, keep: u64) -> &mut Self {
        self.keep = Some(keep);
        self
    }

    pub(super) fn wants(&mut self, stubs: u64) -> &mut Self {
        self.wants = stubs;
        self
    }

    /// States the message entries of the reader's own bundle.
    pub(super) fn serves(&mut self, entries: &'static str) -> &mut Self {
        self.states("served", entries)
    }

    pub(super) fn announces(&mut self, tips: &'static str) -> &mut Self {
        self.states("tips", tips)
    }

    /// States which message entries are left after a compaction, whole or not.
    pub(super) fn keeps(&mut self, entries: &'static str) -> &mut Self {
        self.states("kept", entries)
    }

    pub(super) fn withdraws(&mut self, entries: &'static str) -> &mut Self {
        self.states("withdrawn", entries)
    }

    pub(super) fn misses(&mut self, members: Option<&[Who]>) -> &mut Self {
        self.missing = Some(members.map(Vec::from));
        self
    }

    fn states(&mut self, part: &'static str, entries: &'static str) -> &mut Self {
        self.stated.push((part, entries));
        self
    }
}

/// Names some positions of an entry in an `erase`.
pub(super) fn part_of(entry: &Entry, positions: &[(u16, u16)]) -> Erased {
    let clock = entry.header().stamp.unwrap().clock;
    Erased { clock, entry: entry.id(), positions: positions.into(), since: None }
}

/// Names the first message of an entry.
pub(super) fn target(entry: &Entry) -> Erased {
    part_of(entry, &[(0, 0)])
}
