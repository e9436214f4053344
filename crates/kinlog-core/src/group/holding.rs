//! How much of a group a peer holds, going by the tips that it has announced.

use super::{Group, LogTip};
use crate::entry::Tip;
use crate::id::{EntryId, IdentityId};
use crate::messages::{Shelf, ShelfError};

/// What a peer holds of the entries that are held here. Its size goes by how far the peer is
/// behind, not by the size of the group.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Holding {
    /// How many entries it holds.
    pub entries: u64,
    /// The membership entries that it holds are these, and their past.
    pub membership: Vec<EntryId>,
    /// Its tips in each message log that it may not hold in full. It holds all of every other.
    pub partly: Vec<(IdentityId, Vec<Tip>)>,
}

impl Group {
    /// What a peer holds, given membership entries that it holds and its tips in each message log.
    /// Its tips in the log of `me` are always spelt out.
    pub fn holding(
        &self,
        me: IdentityId,
        membership: &[LogTip],
        tips_in: impl Fn(&IdentityId) -> Vec<Tip>,
        shelf: &dyn Shelf,
    ) -> Result<Holding, ShelfError> {
        let lacked = self.membership_lacked(membership, true).0.len();
        let held =
            self.history.frontier(membership.iter().filter_map(|log| self.position(&log.tip.id)));
        let mut holding = Holding {
            entries: (self.membership_len() - lacked) as u64,
            membership: held.into_iter().map(|at| self.history.node(at).id).collect(),
            partly: Vec::new(),
        };
        for &person in self.logs.keys() {
            let author = self.roster.id(person);
            let (ours, mut theirs) = (self.message_tips(&author), tips_in(&author));
            theirs.sort_unstable();
            if author == me || !ours.iter().all(|tip| theirs.binary_search(tip).is_ok()) {
                holding.partly.push((author, theirs.clone()));
            }
            // For the count alone, a peer that is further along a log is taken to have the same log.
            if let [only] = ours[..]
                && theirs.iter().any(|tip| tip.seq > only.seq)
            {
                theirs.push(only);
            }
            holding.entries += self
                .messages_lacked(&author, &theirs, &[], shelf)?
                .0
                .iter()
                .map(|span| span.last - span.first + 1)
                .sum::<u64>();
        }
        Ok(holding)
    }

    /// For each branch of an author's message log, the last sequence number that leads to one of
    /// `tips`, or 0. A tip that is not held counts for nothing: it may be on another branch.
    pub fn extent(
        &self,
        author: &IdentityId,
        tips: &[Tip],
        shelf: &dyn Shelf,
    ) -> Result<Vec<u64>, ShelfError> {
        let mut extent =
            vec![0; self.person(author).map_or(0, |person| self.branches(person).len())];
        for span in self.messages_lacked(author, tips, &[], shelf)?.0 {
            extent[span.place.branch] = span.last.max(extent[span.place.branch]);
        }
        Ok(extent)
    }

    /// Whether a membership entry is one of `later`, or in the past of one.
    pub fn leads_to(&self, entry: &EntryId, later: &[EntryId]) -> bool {
        let later: Vec<_> = later.iter().filter_map(|id| self.position(id)).collect();
        self.position(entry).is_some_and(|at| self.history.leads_to(at, &later))
    }
}
