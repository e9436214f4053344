//! Rebuilds groups from a bundle or a node's log, an entry at a time, with no key.
//!
//! A reader may not rely on the order of a bundle's entries (`spec/bundles.md`). So an entry that
//! comes before its past waits for that, and one that is repeated is skipped.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::io::{Read, Seek, SeekFrom};

use kinlog_core::entry::{Tip, Verifier};
use kinlog_core::{
    ApplyError, BranchNo, DeviceIndex, Entry, EntryId, Format, Group, GroupId, IdentityId,
    IndexError, Malformed, MessageIndex,
};
use kinlog_store::Store;

use crate::bundle::{ReadSeek, SignedReader};
use crate::engine::db::{ENTRY_RECORD, owner_in};
use crate::types::{ArgumentError, BundleError, EntryInfo, Error, Member, Status};

/// How many bytes of entries may wait for their past. A short entry counts as [`LEAST_COST`].
const WAITING_BYTES: usize = 256 << 20;
const LEAST_COST: usize = 1 << 10;

/// The state of one or more groups, rebuilt by the same rules that a node applies.
///
/// Every signature is checked, and the file is only read. Once all is replayed, each
/// [`Status::digest`] is that of the node which wrote the file.
///
/// ```no_run
/// let mut replay = kinlog::Replay::open(std::fs::File::open("club.bundle")?)?;
/// while let Some((group, entry)) = replay.step()? {
///     println!("after {}: settled is {}", entry.kind, replay.status(group)?.settled);
/// }
/// # Ok::<(), kinlog::Error>(())
/// ```
pub struct Replay {
    source: Source,
    verifier: Verifier,
    /// The entries to try next, each with its place in the file.
    ready: VecDeque<Numbered>,
    waiting: Waiting,
    /// How many entries have been read from the file.
    read: u64,
    owner: Option<IdentityId>,
    groups: BTreeMap<GroupId, (Group, Branches)>,
}

/// An entry's place in the file, and what came of checking it.
type Numbered = (u64, Result<Entry, Malformed>);

/// The file that the entries come from.
enum Source {
    Log(Box<Store>),
    Bundle(Box<SignedReader>),
}

/// The branch of each message entry of one group. A node keeps this in its index.
#[derive(Default)]
struct Branches(HashMap<(DeviceIndex, Tip), BranchNo>);

/// The entries that came before their past.
#[derive(Default)]
struct Waiting {
    /// Each by its place in the file, with the entry that it waits for.
    entries: BTreeMap<u64, (Entry, EntryId)>,
    /// The places of the entries that wait for each missing one.
    dependants: HashMap<EntryId, BTreeSet<u64>>,
    bytes: usize,
}

/// What became of an entry that breaks no rule.
enum Tried {
    Applied(Box<EntryInfo>),
    Repeated,
    Lacks(EntryId),
}

impl Replay {
    /// Opens a bundle, or the file `log` of a node's folder, even one that is in use. This blocks.
    pub fn open(file: impl Read + Seek + Send + 'static) -> Result<Self, Error> {
        let (source, owner) = Source::open(Box::new(file))?;
        Ok(Self {
            source,
            verifier: Verifier::default(),
            ready: VecDeque::new(),
            waiting: Waiting::default(),
            read: 0,
            owner,
            groups: BTreeMap::new(),
        })
    }

    /// Applies the next entry, and gives it with its group; nothing at the end. An entry that breaks
    /// a rule is an error, after which the replay can go on without it.
    ///
    /// Entries come in the file's order, except that each comes after its past, and only once. One
    /// whose past is not in the file is an error at the end.
    pub fn step(&mut self) -> Result<Option<(GroupId, EntryInfo)>, Error> {
        let bad = |number, why: &dyn ToString| Error::BadEntry { number, reason: why.to_string() };
        loop {
            if self.waiting.bytes > WAITING_BYTES
                && let Some((number, _)) = self.waiting.pop_first()
            {
                let limit = WAITING_BYTES >> 20;
                let why = format!("its past has not come, and at most {limit} MiB may wait");
                return Err(bad(number, &why));
            }
            let Some((number, entry)) = self.next_ready()? else {
                let Some((number, entry)) = self.waiting.pop_first() else { return Ok(None) };
                let why = match self.groups.contains_key(&entry.group()) {
                    true => "it depends on an entry that is missing or not valid",
                    false => "its group's `create` is not in the file",
                };
                return Err(bad(number, &why));
            };
            let entry = entry.map_err(|why| bad(number, &why))?;
            match self.try_apply(&entry).map_err(|why| bad(number, &why))? {
                Tried::Repeated => {}
                Tried::Lacks(missing) => self.waiting.insert(number, entry, missing),
                Tried::Applied(info) => {
                    for (number, freed) in self.waiting.release(entry.id()).into_iter().rev() {
                        self.ready.push_front((number, Ok(freed)));
                    }
                    return Ok(Some((entry.group(), *info)));
                }
            }
        }
    }

    /// The identity whose log it is, or that exported the bundle.
    pub fn owner(&self) -> Option<IdentityId> {
        self.owner
    }

    /// The groups so far, each with its name.
    pub fn groups(&self) -> impl Iterator<Item = (GroupId, &str)> {
        self.groups.iter().map(|(&id, (group, _))| (id, group.name()))
    }

    /// A group's state so far. Its `role` is the owner's, and `has_key` is false.
    pub fn status(&self, group: GroupId) -> Result<Status, Error> {
        Ok(Status::of(self.group(group)?, self.owner, |_| false))
    }

    /// Everyone who has had a seat in a group so far.
    pub fn roster(&self, group: GroupId) -> Result<Vec<Member>, Error> {
        Ok(Member::all_of(self.group(group)?, |_| false))
    }

    fn group(&self, id: GroupId) -> Result<&Group, Error> {
        self.groups.get(&id).map(|(group, _)| group).ok_or(Error::UnknownGroup(id))
    }

    fn next_ready(&mut self) -> Result<Option<Numbered>, Error> {
        if self.ready.is_empty() {
            self.ready
                .extend((self.read + 1..).zip(self.verifier.verify(self.source.next_chunk()?)));
            self.read += self.ready.len() as u64;
        }
        Ok(self.ready.pop_front())
    }

    fn try_apply(&mut self, entry: &Entry) -> Result<Tried, ApplyError> {
        let (id, header) = (entry.group(), entry.header());
        if header.group.is_none() {
            self.groups.entry(id).or_insert_with(|| (Group::new(id), Branches::default()));
        }
        let Some((group, branches)) = self.groups.get_mut(&id) else {
            // A group's id is that of its `create`.
            return Ok(Tried::Lacks(EntryId::from_bytes(*id.as_bytes())));
        };
        if group.holds(entry, branches)? {
            return Ok(Tried::Repeated);
        }
        if let Some(missing) = header.membership_deps().find(|dep| group.position(dep).is_none()) {
            return Ok(Tried::Lacks(missing));
        }
        // A compaction may have removed the message before any of a node's own log.
        let is_compacted = matches!(self.source, Source::Log(_)) && group.format() >= Format::V2;
        let needs_prev = entry.is_message() && !is_compacted && !group.may_follow_a_gap(entry);
        if let Some(id) = header.prev.filter(|_| needs_prev)
            && group
                .find_message(&header.author, Tip { seq: header.seq - 1, id }, branches)?
                .is_none()
        {
            return Ok(Tried::Lacks(id));
        }
        let void = match group.apply_stored(entry, branches)?.place {
            Some(place) => {
                branches.0.insert((place.author, entry.tip()), place.branch);
                !group.shows(entry, Some(place.branch))
            }
            None => group.is_without_effect(&entry.id()),
        };
        Ok(Tried::Applied(Box::new(EntryInfo::new(group, entry, void))))
    }
}

impl Waiting {
    fn insert(&mut self, number: u64, entry: Entry, missing: EntryId) {
        self.bytes += Self::cost(&entry);
        self.dependants.entry(missing).or_default().insert(number);
        self.entries.insert(number, (entry, missing));
    }

    /// Takes the entries that waited for this one, in the file's order.
    fn release(&mut self, arrived: EntryId) -> Vec<(u64, Entry)> {
        let numbers = self.dependants.remove(&arrived).unwrap_or_default();
        let take = |number| Some((number, self.entries.remove(&number)?.0));
        let freed = Vec::from_iter(numbers.into_iter().filter_map(take));
        self.bytes -= freed.iter().map(|(_, entry)| Self::cost(entry)).sum::<usize>();
        freed
    }

    /// Gives up on the entry that is first in the file.
    fn pop_first(&mut self) -> Option<(u64, Entry)> {
        let (number, (entry, missing)) = self.entries.pop_first()?;
        self.bytes -= Self::cost(&entry);
        let others = self.dependants.get_mut(&missing).expect("each entry is listed");
        others.remove(&number);
        if others.is_empty() {
            self.dependants.remove(&missing);
        }
        Some((number, entry))
    }

    fn cost(entry: &Entry) -> usize {
        entry.bytes().len().max(LEAST_COST)
    }
}

impl Source {
    /// Also returns the identity whose log it is, or that exported the bundle.
    fn open(mut file: Box<dyn ReadSeek>) -> Result<(Self, Option<IdentityId>), Error> {
        let mut start = Vec::new();
        file.seek(SeekFrom::Start(0))?;
        file.by_ref().take(64).read_to_end(&mut start)?;
        file.seek(SeekFrom::Start(0))?;
        if kinlog_store::looks_like_a_log(&start) {
            let store = Store::read_only(file)?;
            let owner = store.read_batch(None)?.and_then(|(records, _)| owner_in(records.first()?));
            return Ok((Self::Log(Box::new(store)), owner));
        }
        match SignedReader::check(file) {
            Ok((reader, header)) => Ok((Self::Bundle(Box::new(reader)), Some(header.exporter))),
            Err(Error::Bundle(BundleError::NotABundle)) => Err(ArgumentError::NotReplayable.into()),
            Err(other) => Err(other),
        }
    }

    /// The next entries, not yet verified. There are none at the end.
    fn next_chunk(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        match self {
            Self::Bundle(reader) if reader.has_ended() => Ok(Vec::new()),
            Self::Bundle(reader) => reader.chunk(),
            Self::Log(store) => {
                while let Some(batch) = store.next_unindexed()? {
                    let entries = batch.into_iter().filter(|record| record.kind == ENTRY_RECORD);
                    let entries: Vec<_> = entries.map(|record| record.data).collect();
                    if !entries.is_empty() {
                        return Ok(entries);
                    }
                }
                Ok(Vec::new())
            }
        }
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("read", &self.read).finish_non_exhaustive()
    }
}

impl MessageIndex for Branches {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}
