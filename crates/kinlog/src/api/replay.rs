//! Rebuilds groups from a bundle or a node's log, an entry at a time, with no key.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::io::{Read, Seek, SeekFrom};

use kinlog_core::entry::{Tip, Verifier};
use kinlog_core::{
    ApplyError, BranchNo, DeviceIndex, Entry, Group, GroupId, IdentityId, IndexError, Malformed,
    MessageIndex,
};
use kinlog_store::Store;

use crate::bundle::{ReadSeek, SignedReader};
use crate::engine::db::{ENTRY_RECORD, owner_in};
use crate::types::{ArgumentError, BundleError, EntryInfo, Error, Member, Status};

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
    ready: VecDeque<Result<Entry, Malformed>>,
    steps: u64,
    owner: Option<IdentityId>,
    groups: BTreeMap<GroupId, (Group, Branches)>,
}

/// The file that the entries come from.
enum Source {
    Log(Box<Store>),
    Bundle(Box<SignedReader>),
}

/// The branch of each message entry of one group. A node keeps this in its index.
#[derive(Default)]
struct Branches(HashMap<(DeviceIndex, Tip), BranchNo>);

impl Replay {
    /// Opens a bundle, or the file `log` of a node's folder, even one that is in use. This blocks.
    pub fn open(file: impl Read + Seek + Send + 'static) -> Result<Self, Error> {
        let (source, owner) = Source::open(Box::new(file))?;
        Ok(Self {
            source,
            verifier: Verifier::default(),
            ready: VecDeque::new(),
            steps: 0,
            owner,
            groups: BTreeMap::new(),
        })
    }

    /// Applies the next entry, and gives it with its group; nothing at the end. An entry that breaks
    /// a rule is an error, after which the replay can go on without it.
    pub fn step(&mut self) -> Result<Option<(GroupId, EntryInfo)>, Error> {
        if self.ready.is_empty() {
            self.ready = self.verifier.verify(self.source.next_chunk()?).into();
        }
        let Some(entry) = self.ready.pop_front() else { return Ok(None) };
        self.steps += 1;
        let applied = entry.map_err(ApplyError::Malformed).and_then(|entry| self.apply(&entry));
        applied
            .map(Some)
            .map_err(|why| Error::BadEntry { number: self.steps, reason: why.to_string() })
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
        Ok(self
            .group(group)?
            .roster()
            .into_iter()
            .map(|(id, role)| Member { id, role, online: false })
            .collect())
    }

    fn group(&self, id: GroupId) -> Result<&Group, Error> {
        self.groups.get(&id).map(|(group, _)| group).ok_or(Error::UnknownGroup(id))
    }

    fn apply(&mut self, entry: &Entry) -> Result<(GroupId, EntryInfo), ApplyError> {
        let id = entry.group();
        if entry.header().group.is_none() {
            self.groups.entry(id).or_insert_with(|| (Group::new(id), Branches::default()));
        }
        let (group, branches) = self
            .groups
            .get_mut(&id)
            .ok_or(Malformed::Rule("it comes before its group's `create`"))?;
        if group.holds(entry, branches)? {
            return Err(Malformed::Rule("it is there twice").into());
        }
        let void = match group.apply(entry, branches)?.place {
            Some(place) => {
                branches.0.insert((place.author, entry.tip()), place.branch);
                !group.shows(entry, Some(place.branch))
            }
            None => group.stands(&entry.id()) == Some(false),
        };
        Ok((id, EntryInfo::new(entry, void)))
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
        f.debug_struct("Replay").field("steps", &self.steps).finish_non_exhaustive()
    }
}

impl MessageIndex for Branches {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(self.0.get(&(author, entry)).copied())
    }
}
