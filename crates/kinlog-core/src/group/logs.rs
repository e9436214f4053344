//! Adds message entries to their authors' logs, and finds them there.

use std::collections::BTreeSet;

use super::apply::{PAST_MISSING, WRONG_EPOCH, WRONG_SEAT};
use super::authority::Signed;
use super::{Applied, ApplyError, Group, Published};
use crate::entry::{
    Body, Entry, Format, Header, Kind, KnownExtension, MESSAGE_WITH_DEPS, Stamp, Tip, require,
};
use crate::id::IdentityId;
use crate::index::{BranchNo, DeviceIndex};
use crate::messages::{
    Branch, Clocks, Expiry, IndexError, LogBranch, LogView, MessageIndex, MessageLog, NewMessage,
};

/// No honest log grows this long. Without a bound, a gap could take an author to where sums overflow.
const HIGHEST_AFTER_A_GAP: u64 = 1 << 40;

impl Group {
    /// The identities that have signed two entries with one sequence number.
    pub fn forked(&self) -> Vec<IdentityId> {
        let forked = |&device: &DeviceIndex| {
            self.history.log_tips(device).nth(1).is_some()
                || self.logs.get(&device).is_some_and(MessageLog::is_forked)
        };
        self.roster.seats.identities().filter(forked).map(|device| self.roster.id(device)).collect()
    }

    /// Everyone of whom a message is held.
    pub(crate) fn authors(&self) -> &BTreeSet<IdentityId> {
        self.authors.get_or_init(|| {
            let written = self.logs.iter().filter(|(_, log)| !log.branches.is_empty());
            written.map(|(&device, _)| self.roster.id(device)).collect()
        })
    }

    /// The branches of one author's message log.
    pub fn branches(&self, author: DeviceIndex) -> &[Branch] {
        self.logs.get(&author).map_or(&[], |log| &log.branches)
    }

    /// The clocks of the messages held.
    pub fn clocks(&self) -> &Clocks {
        &self.clocks
    }

    /// Whether an entry is held.
    pub fn holds(&self, entry: &Entry, index: &dyn MessageIndex) -> Result<bool, IndexError> {
        match entry.is_message() {
            true => Ok(self.find_message(&entry.header().author, entry.tip(), index)?.is_some()),
            false => Ok(self.history.position(&entry.id()).is_some()),
        }
    }

    /// Where an entry of an author's message log is, if it is held.
    pub fn find_message(
        &self,
        author: &IdentityId,
        entry: Tip,
        index: &dyn MessageIndex,
    ) -> Result<Option<LogBranch>, IndexError> {
        let Some(author) = self.device(author) else { return Ok(None) };
        let Some(log) = self.logs.get(&author) else { return Ok(None) };
        Ok(log.find(author, entry, index)?.map(|branch| LogBranch { author, branch }))
    }

    /// Whether a message entry shows, or has been withdrawn. `branch` is `None` if the entry is not held.
    pub fn shows(&self, entry: &Entry, branch: Option<BranchNo>) -> bool {
        Published::of(self, entry).is_some_and(|message| message.shows(branch))
    }

    /// When a message entry expires, if it does. Its epoch must be held.
    pub fn expiry_of(&self, header: &Header) -> Option<Expiry> {
        let at = match header.kind {
            Kind::ERASE => KnownExtension::Expires.read(&header.extensions)?,
            _ => self.lifetime(header.stamp?.epoch)?.expiry_of(header.time),
        };
        if !KnownExtension::Since.is_in(&header.extensions) {
            return Some(Expiry { at, since: None });
        }
        let named = KnownExtension::Since
            .read(&header.extensions)
            .filter(|it: &Tip| (1..header.seq).contains(&it.seq));
        Some(Expiry { at, since: named.or(header.prev.map(|id| Tip { seq: header.seq - 1, id })) })
    }

    /// One author's message log, for questions about its gaps.
    pub fn log_of(&self, author: &IdentityId) -> LogView<'_> {
        LogView(self.device(author).and_then(|device| self.logs.get(&device)))
    }

    /// As [`Group::apply`], for an entry of the node's own log. A compaction may have removed the message
    /// before it.
    pub fn apply_stored(
        &mut self,
        entry: &Entry,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        match entry.header().stamp {
            Some(stamp) => self.add_message(entry, stamp, true, index),
            None => self.apply(entry, index),
        }
    }

    /// Whether a message entry is taken without the one before it. A stub is, and so is an entry that
    /// follows one in a gap. So is an `erase`, since a node that is over its quota takes nothing else.
    pub fn may_follow_a_gap(&self, entry: &Entry) -> bool {
        let Header { author, seq, .. } = entry.header();
        let log = self.log_of(author);
        let is_erase = matches!(entry.body(), Body::Erase(_)) && self.format() >= Format::V2;
        *seq <= HIGHEST_AFTER_A_GAP
            && log.has_room_for_a_gap()
            && (entry.is_stub() || is_erase || log.has_gap_from(seq - 1))
    }

    pub(super) fn apply_message(
        &mut self,
        entry: &Entry,
        stamp: Stamp,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        self.add_message(entry, stamp, self.may_follow_a_gap(entry), index)
    }

    /// An entry that is held already keeps its place. It may bring the payload that a stub lacked.
    fn add_message(
        &mut self,
        entry: &Entry,
        stamp: Stamp,
        may_follow_a_gap: bool,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        let (header, has_payload) = (entry.header(), !entry.is_stub());
        header.seat.and_then(|seat| self.position(&seat.entry)).ok_or(WRONG_SEAT)?;
        self.epoch_number(stamp.epoch).ok_or(WRONG_EPOCH)?;
        let parents = self.parents_of(entry)?;
        let Signed { author, format, .. } = Signed::of(self, header, &parents).ok_or(WRONG_SEAT)?;
        require([(header.deps.is_empty() || format >= Format::V2, MESSAGE_WITH_DEPS)])?;
        if let Some(place) = self.find_message(&header.author, entry.tip(), index)? {
            self.logs.entry(author).or_default().branches[place.branch].has_payload |= has_payload;
            return Ok(Applied { place: Some(place), ..Applied::default() });
        }
        let mut parent = None;
        if let Some(id) = header.prev {
            parent = self.find_message(&header.author, Tip { seq: header.seq - 1, id }, index)?;
            if parent.is_none() && !may_follow_a_gap {
                return Err(PAST_MISSING.into());
            }
        }
        let (tip, prev, expiry) = (entry.tip(), header.prev, self.expiry_of(header));
        let since = expiry.and_then(|expiry| expiry.since).filter(|_| parent.is_none());
        let linked =
            since.map(|it| self.find_message(&header.author, it, index)).transpose()?.flatten();
        let [parent, linked] = [parent, linked].map(|place| place.map(|place| place.branch));
        let log = self.logs.entry(author).or_default();
        let (branches, has_twin) = (log.branches.len(), log.view().holds(tip.seq));
        let new = NewMessage { tip, prev, parent, clock: stamp.clock, has_payload, expiry, linked };
        let (branch, settles_a_cut) = log.insert(new);
        self.clocks.insert(stamp.clock);
        if let Some(authors) = self.authors.get_mut().filter(|_| branches == 0) {
            authors.insert(header.author);
        }
        Ok(Applied {
            place: Some(LogBranch { author, branch }),
            forks: has_twin && branch.index() == branches,
            rejudged: settles_a_cut.then_some(author).into_iter().collect(),
            ..Applied::default()
        })
    }
}
