//! Adds message entries to their authors' logs, and finds them there.

use std::collections::BTreeSet;

use super::apply::{PAST_MISSING, WRONG_EPOCH, WRONG_SEAT};
use super::authority::Signed;
use super::{Applied, ApplyError, Group, Published};
use crate::entry::{Entry, Format, MESSAGE_WITH_DEPS, Stamp, Tip, require};
use crate::id::IdentityId;
use crate::index::{BranchNo, DeviceIndex};
use crate::messages::{Branch, Clocks, IndexError, LogBranch, MessageIndex};

impl Group {
    /// The identities that have signed two entries with one sequence number.
    pub fn forked(&self) -> Vec<IdentityId> {
        let forked = |&device: &DeviceIndex| {
            self.history.log_tips(device).nth(1).is_some() || self.branches(device).len() > 1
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

    pub(super) fn apply_message(
        &mut self,
        entry: &Entry,
        stamp: Stamp,
        index: &dyn MessageIndex,
    ) -> Result<Applied, ApplyError> {
        let header = entry.header();
        header.seat.and_then(|seat| self.position(&seat.entry)).ok_or(WRONG_SEAT)?;
        self.epoch_number(stamp.epoch).ok_or(WRONG_EPOCH)?;
        let parents = self.parents_of(entry)?;
        let Signed { author, format, .. } = Signed::of(self, header, &parents).ok_or(WRONG_SEAT)?;
        require([(header.deps.is_empty() || format >= Format::V2, MESSAGE_WITH_DEPS)])?;
        let mut parent = None;
        if let Some(id) = header.prev {
            let prev = self.find_message(&header.author, Tip { seq: header.seq - 1, id }, index)?;
            parent = Some(prev.ok_or(PAST_MISSING)?.branch);
        }
        let log = self.logs.entry(author).or_default();
        let branches = log.branches.len();
        let branch = log.insert(entry.tip(), stamp.clock, parent);
        self.clocks.insert(stamp.clock);
        if let Some(authors) = self.authors.get_mut().filter(|_| branches == 0) {
            authors.insert(header.author);
        }
        // Until a cut's tip arrives, every branch counts as leading to it. Its arrival can
        // therefore withdraw entries on the other branches.
        let settles_a_cut = log.branches.len() > 1 && log.is_cut_tip(entry.tip());
        Ok(Applied {
            place: Some(LogBranch { author, branch }),
            forks: branches > 0 && branch.index() == branches,
            roles: Vec::new(),
            rejudged: settles_a_cut.then_some(author).into_iter().collect(),
            overturned: false,
        })
    }
}
