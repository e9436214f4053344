//! How much of a group a peer holds, according to the tips that it has announced.

use super::{Access, Group, LogTip, Span, Tips};
use crate::entry::Tip;
use crate::id::{EntryId, IdentityId};
use crate::index::Position;
use crate::messages::{Horizon, IndexError, MessageIndex};

/// What a peer holds of the entries that are held here. Its size depends on how far the peer is
/// behind, and not on the size of the group.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Holding {
    /// How many entries it holds, counting those in gaps.
    pub entries: u64,
    /// The membership entries that it holds are these, and their past.
    pub membership: Vec<EntryId>,
    /// Its tips in each message log that it may not hold in full. It holds all of every other.
    pub partly: Vec<(IdentityId, Vec<Tip>)>,
    /// What it may lack before those tips.
    #[serde(default, skip_serializing_if = "Horizon::is_whole")]
    pub horizon: Horizon,
}

impl Group {
    /// What a peer holds, given membership entries that it holds and its tips in each message log.
    /// Its tips in the log of `me` are always listed, even if it holds all of that log.
    pub fn holding(
        &self,
        me: IdentityId,
        membership: &[LogTip],
        tips_in: impl Fn(&IdentityId) -> Vec<Tip>,
        index: &dyn MessageIndex,
    ) -> Result<Holding, IndexError> {
        let lacked = self.membership_lacked(membership, true).0.len();
        let held =
            self.history.frontier(membership.iter().filter_map(|log| self.position(&log.tip.id)));
        let mut holding = Holding {
            entries: (self.membership_len() - lacked) as u64,
            membership: held.into_iter().map(|at| self.history.node(at).id).collect(),
            ..Holding::default()
        };
        for (&device, log) in &self.logs {
            let author = self.roster.id(device);
            let ours = self.message_tips(&author);
            let mut theirs = tips_in(&author);
            theirs.sort_unstable();
            if author == me || !ours.iter().all(|tip| theirs.binary_search(tip).is_ok()) {
                holding.partly.push((author, theirs.clone()));
            }
            // Across a gap, the count can only go by sequence numbers.
            if log.has_gaps() {
                let behind = log.height().saturating_sub(theirs.last().map_or(0, |tip| tip.seq));
                let held: u64 = log.branches.iter().map(|it| it.tip.seq - it.first + 1).sum();
                holding.entries += held + log.view().skipped() - behind;
                continue;
            }
            // For the count only, a peer that is further along a log is assumed to hold this node's
            // part of it.
            if let [only] = ours[..]
                && theirs.iter().any(|tip| tip.seq > only.seq)
            {
                theirs.push(only);
            }
            holding.entries += self
                .messages_lacked(&author, &theirs, &[], index)?
                .0
                .iter()
                .map(Span::entries)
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
        index: &dyn MessageIndex,
    ) -> Result<Vec<u64>, IndexError> {
        let mut extent =
            vec![0; self.device(author).map_or(0, |device| self.branches(device).len())];
        for span in self.messages_lacked(author, tips, &[], index)?.0 {
            let last = &mut extent[span.place.branch.index()];
            *last = span.last.max(*last);
        }
        Ok(extent)
    }

    /// The entries that a peer may be served and is not known to hold, each after its past. This is
    /// for bundles, so it assumes nothing from a tip that is not held here: there is no second
    /// round trip in which to correct a wrong guess.
    pub fn lacked(
        &self,
        access: &Access,
        held: &Tips,
        index: &dyn MessageIndex,
    ) -> Result<(Vec<Position>, Vec<Span>), IndexError> {
        let mut membership = self.membership_lacked(&held.membership, false).0;
        membership.retain(|&at| self.serves(access, at));
        let theirs = held.by_author();
        let mut spans = Vec::new();
        for &device in self.logs.keys().filter(|_| *access == Access::Everything) {
            let author = self.roster.id(device);
            let known = theirs.get(&author).map_or(&[][..], Vec::as_slice);
            spans.extend(
                self.messages_lacked(&author, &self.message_tips(&author), known, index)?.0,
            );
        }
        Ok((membership, spans))
    }

    /// The entries by `me` that nobody else is known to hold: the number of membership entries, and
    /// the spans of messages. Others are known to hold the membership `entries`, the `tips` of this
    /// identity's message log, and whatever their own entries and cuts name.
    pub fn unshared(
        &self,
        me: IdentityId,
        entries: &[EntryId],
        mut tips: Vec<Tip>,
        index: &dyn MessageIndex,
    ) -> Result<(usize, Vec<Span>), IndexError> {
        let others = self.history.positions().filter(|&at| self.author_of(at) != me);
        let shared: Vec<_> =
            others.chain(entries.iter().filter_map(|id| self.position(id))).collect();
        if let Some(device) = self.device(&me) {
            let revocations = &self.roster.revocations;
            let seats = self.roster.seats.of_device(device);
            let ending = seats.flat_map(|seat| revocations.bearing_on(&self.history, seat));
            let by_others = ending.filter(|revocation| self.author_of(revocation.entry) != me);
            tips.extend(by_others.flat_map(|revocation| revocations.cut(revocation.entry, device)));
        }
        let messages = self.messages_lacked(&me, &self.message_tips(&me), &tips, index)?.0;
        Ok((self.history.beyond(&shared).len(), messages))
    }

    /// Whether a membership entry is one of `later`, or in the past of one.
    pub fn leads_to(&self, entry: &EntryId, later: &[EntryId]) -> bool {
        let later: Vec<_> = later.iter().filter_map(|id| self.position(id)).collect();
        self.position(entry).is_some_and(|at| self.history.leads_to(at, &later))
    }
}
