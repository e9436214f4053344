//! Writes `erase` entries.
//!
//! One that names only its own person's messages is published as a member, and any other as an admin. So a
//! demotion that it had not heard of withdraws only what needed the role.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use kinlog_core::entry::{ERASED_ENTRIES, Erased, Kind, Tip};
use kinlog_core::messages::Expiry;
use kinlog_core::{
    Entry, EpochId, Format, GroupId, IdentityId, MessageId, Published, Refusal, Role,
};
use kinlog_store::Direction;

use crate::engine::db::{Gone, GroupRef, loss};
use crate::engine::writer::Writer;
use crate::types::Error;

/// A run of erased entries goes with its headers from this length on. Each such run leaves a gap in its log,
/// and a log may have only so many.
const SHORTEST_RUN: u64 = 64;
/// One step of a sweep ends once it has read this much.
const SWEEP_BYTES: usize = 4 << 20;

/// Erases all of a group's messages of one sort, in steps.
#[derive(Clone)]
pub(crate) struct Sweep {
    /// The people whose messages go or, with `None`, that all withdrawn ones do.
    people: Option<BTreeSet<IdentityId>>,
    bookmark: Option<Vec<u8>>,
    /// For each author, the last entry that has been swept, and the sequence number after which all have.
    runs: HashMap<IdentityId, (Tip, u64)>,
    /// The authors of the `erase`s that it has passed. A cut would not reach those across a gap.
    erasers: HashSet<IdentityId>,
    /// How many messages it has erased.
    pub(crate) erased: u64,
    pub(crate) is_finished: bool,
}

/// The targets of one `erase`.
struct Draft {
    targets: Vec<Erased>,
    role: Role,
    /// That of the first target. Any would do.
    epoch: Option<EpochId>,
    /// When the last target expires, unless one never does.
    expires: Option<u64>,
    messages: u64,
}

/// Stages that some messages are erased, and returns how many had not gone already. It writes nothing unless
/// this identity may erase them all.
pub(crate) fn erase(
    mut writer: Writer<'_>,
    id: GroupId,
    messages: &BTreeSet<MessageId>,
) -> Result<u64, Error> {
    let (group, now) = (writable_group(&writer, id)?, writer.db.now());
    let mut by_entry: BTreeMap<&[u8], Vec<MessageId>> = BTreeMap::new();
    for message in messages {
        by_entry.entry(&message.as_bytes()[..40]).or_default().push(*message);
    }
    let mut drafts: Vec<Draft> = Vec::new();
    for ids in by_entry.into_values() {
        let entry = writer.db.entry_at(group.message_index().row(ids[0])?.location)?;
        let last = ids[ids.len() - 1];
        if entry.header().kind == Kind::ERASE
            || entry.message_ids().nth(last.position().into()).is_none()
        {
            return Err(Error::UnknownMessage(last));
        }
        if drafts.last().is_none_or(|draft| draft.targets.len() == ERASED_ENTRIES) {
            drafts.push(Draft::new());
        }
        let draft = drafts.last_mut().expect("there is one with room");
        draft.add(group, &entry, ids.iter().map(|id| id.position()), None, now)?;
    }
    drafts.into_iter().map(|draft| draft.write(&mut writer, id)).sum()
}

impl Sweep {
    /// Of all messages by the people whom these devices belong to.
    pub(crate) fn of_people(group: GroupRef<'_>, who: &[IdentityId]) -> Result<Self, Error> {
        let person = |id: &IdentityId| {
            let person = group.people().person_of(id).or(group.knows(id).then_some(*id));
            person.ok_or(Refusal::NeverSeated(*id))
        };
        let people = who.iter().map(person).collect::<Result<_, _>>()?;
        Ok(Self { people: Some(people), ..Self::of_withdrawn() })
    }

    pub(crate) fn of_withdrawn() -> Self {
        Self {
            people: None,
            bookmark: None,
            runs: HashMap::new(),
            erasers: HashSet::new(),
            erased: 0,
            is_finished: false,
        }
    }

    /// Stages the next `erase`, if the next entries call for one.
    pub(crate) fn step(&mut self, mut writer: Writer<'_>, id: GroupId) -> Result<(), Error> {
        let (group, now) = (writable_group(&writer, id)?, writer.db.now());
        let me = group.people().person_of(&writer.db.me());
        let is_only_own =
            self.people.as_ref().is_some_and(|all| all.iter().all(|&it| Some(it) == me));
        group.check_publisher(writer.db.me(), !is_only_own)?;
        let rows = group.message_index().by_clock(
            None,
            self.bookmark.as_deref(),
            Direction::Forward,
            ERASED_ENTRIES,
        )?;
        self.is_finished = rows.is_empty();
        let (mut draft, mut bytes) = (Draft::new(), 0);
        for (bookmark, row) in rows {
            let entry = writer.db.entry_at(row.location)?;
            let is_swept = match &self.people {
                Some(people) => {
                    Published::of(&group, &entry).is_some_and(|it| people.contains(&it.person()))
                }
                None => !group.shows(&entry, Some(row.branch)),
            };
            if entry.header().kind == Kind::ERASE {
                self.erasers
                    .extend(group.shows(&entry, Some(row.branch)).then_some(entry.header().author));
            } else if is_swept {
                let positions = entry.message_ids().map(|id| id.position());
                draft.add(group, &entry, positions, self.extend_run(group, &entry), now)?;
            }
            self.bookmark = Some(bookmark);
            bytes += row.location.size();
            if bytes >= SWEEP_BYTES {
                break;
            }
        }
        self.erased += draft.write(&mut writer, id)?;
        Ok(())
    }

    /// Returns where the run of swept entries that ends at this one begins, if it is long enough.
    fn extend_run(&mut self, group: GroupRef<'_>, entry: &Entry) -> Option<u64> {
        let header = entry.header();
        let run = self.runs.get(&header.author).filter(|(last, _)| Some(last.id) == header.prev);
        let since = run.map_or(header.seq - 1, |&(_, since)| since);
        // What an expiring entry links to must stay as a stub.
        let since = since.max(group.expiry_of(header).map_or(0, Expiry::since_seq));
        self.runs.insert(header.author, (entry.tip(), since));
        (header.seq - since >= SHORTEST_RUN && !self.erasers.contains(&header.author))
            .then_some(since)
    }
}

impl Draft {
    fn new() -> Self {
        Self { targets: Vec::new(), role: Role::Member, epoch: None, expires: Some(0), messages: 0 }
    }

    /// Adds those messages of an entry that have not gone already. The positions must come in order.
    fn add(
        &mut self,
        group: GroupRef<'_>,
        entry: &Entry,
        positions: impl Iterator<Item = u16>,
        since: Option<u64>,
        now: u64,
    ) -> Result<(), Error> {
        let (me, gone) = (group.keys().me(), Gone::of(group, entry, now)?);
        let positions =
            Vec::from_iter(positions.filter(|&position| gone.reason(position).is_none()));
        let Some(stamp) = entry.header().stamp.filter(|_| !positions.is_empty()) else {
            return Ok(());
        };
        if Published::of(&group, entry).map(|it| it.person()) != group.people().person_of(&me) {
            group.check_publisher(me, true)?;
            self.role = Role::Admin;
        }
        self.epoch.get_or_insert(stamp.epoch);
        self.expires =
            self.expires.zip(group.expiry_of(entry.header())).map(|(at, it)| at.max(it.at));
        self.messages += positions.len() as u64;
        let positions = positions
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| (run[0], run[run.len() - 1]))
            .collect();
        self.targets.push(Erased { clock: stamp.clock, entry: entry.id(), positions, since });
        Ok(())
    }

    /// Stages it, unless it names nothing, and returns how many messages it names.
    fn write(self, writer: &mut Writer<'_>, id: GroupId) -> Result<u64, Error> {
        let Self { mut targets, role, epoch, expires, messages } = self;
        targets.sort_by_key(|target| (target.clock, target.entry));
        if let Some(epoch) = epoch {
            let erase = writer.compose(id, |author, group, _| {
                author.erase(role, group, epoch, targets, expires)
            })?;
            writer.ingest(&erase)?;
        }
        Ok(messages)
    }
}

fn writable_group<'a>(writer: &'a Writer<'_>, id: GroupId) -> Result<GroupRef<'a>, Error> {
    let group = loss::complete_group(writer.db, id)?;
    group.check_publisher(writer.db.me(), false)?;
    if group.format() < Format::V2 { Err(Refusal::NeedsFormat2.into()) } else { Ok(group) }
}
