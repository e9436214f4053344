//! Computes what a peer lacks, from the entries that it says it holds.
//!
//! A peer that holds an entry also holds that entry's past. For example, if a log ends at entry 9
//! here and the peer names entry 6, it lacks 7 to 9. If it names an entry that is not held here, it
//! is either further along or on another branch. It then names entries ever further back, from
//! which the fork can be found in one more round trip.

use std::collections::{HashMap, HashSet};

use super::{Group, LogTip};
use crate::entry::Tip;
use crate::id::IdentityId;
use crate::index::{BranchNo, DeviceIndex, Position, sorted_set};
use crate::limits;
use crate::messages::{IndexError, LogBranch, MessageIndex};

/// Consecutive entries on one branch of a message log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The log and the branch.
    pub place: LogBranch,
    /// The first sequence number.
    pub first: u64,
    /// The last.
    pub last: u64,
}

impl Span {
    /// How many entries it has.
    pub fn entries(&self) -> u64 {
        self.last - self.first + 1
    }
}

impl Group {
    /// The membership entries that are not in the past of `known`, each after its own past.
    ///
    /// If `guessing`, an entry in `known` that is not held here, and has a higher sequence number
    /// than any of its author's that are, is assumed to follow them. That is right unless the log
    /// has forked. The returned flag says whether this assumption was made.
    pub(crate) fn membership_lacked(
        &self,
        known: &[LogTip],
        guessing: bool,
    ) -> (Vec<Position>, bool) {
        let mut roots = Vec::new();
        let mut lowest_unheld: HashMap<DeviceIndex, u64> = HashMap::new();
        for log in known {
            match (self.position(&log.tip.id), self.device(&log.author)) {
                (Some(at), _) => roots.push(at),
                (None, Some(author)) if guessing => {
                    let lowest = lowest_unheld.entry(author).or_insert(log.tip.seq);
                    *lowest = log.tip.seq.min(*lowest);
                }
                (None, _) => {}
            }
        }
        let certain = roots.len();
        for (author, seq) in lowest_unheld {
            if self.history.log_tips(author).all(|tip| self.history.node(tip).seq < seq) {
                roots.extend(self.history.log_tips(author));
            }
        }
        (self.history.beyond(&roots), roots.len() > certain)
    }

    /// What to tell a peer so that it can work out which membership entries are lacking here.
    /// `common` are entries that both are known to hold.
    pub(crate) fn membership_probes(&self, common: &[Position]) -> Vec<LogTip> {
        let mine = self.history.beyond(common);
        let mut authors = HashSet::new();
        let latest = mine.iter().rev().filter(|&&at| authors.insert(self.history.node(at).author));
        let samples = back_from(mine.len() as u64).map(|nth| &mine[nth as usize - 1]);
        let probes = common.iter().chain(samples).chain(self.history.tips()).chain(latest);
        let probes = sorted_set(probes.take(limits::WANT_LOGS).copied());
        probes.into_iter().map(|at| self.log_tip(at)).collect()
    }

    /// The entries of one message log that lead to `targets` and not to `known`, oldest first. The
    /// returned flag says whether any of `known` is not held, and lies in no gap.
    pub(crate) fn messages_lacked(
        &self,
        author: &IdentityId,
        targets: &[Tip],
        known: &[Tip],
        index: &dyn MessageIndex,
    ) -> Result<(Vec<Span>, bool), IndexError> {
        let Some((author, log)) =
            self.device(author).and_then(|device| Some((device, self.logs.get(&device)?)))
        else {
            return Ok((Vec::new(), !known.is_empty()));
        };
        let mut covered: HashMap<BranchNo, u64> = HashMap::new();
        let mut cover = |tip: Tip| -> Result<Option<Vec<Span>>, IndexError> {
            let Some(end) = log.find(author, tip, index)? else { return Ok(None) };
            let mut spans = Vec::new();
            for (branch, last) in log.ancestry(end, tip.seq) {
                let before = covered.get(&branch).copied();
                let first = before.map_or(log.branches[branch].first, |seq| seq + 1);
                if first <= last {
                    covered.insert(branch, last);
                    spans.push(Span { place: LogBranch { author, branch }, first, last });
                }
                if before.is_some() {
                    break;
                }
            }
            Ok(Some(spans))
        };
        let mut spans = Vec::new();
        let mut unheld = false;
        for &tip in known {
            unheld |= cover(tip)?.is_none() && !log.view().has_gap_from(tip.seq);
        }
        for &tip in targets {
            spans.extend(cover(tip)?.into_iter().flatten().rev());
        }
        Ok((spans, unheld))
    }

    /// Single entries at growing distances behind each tip of a message log, from which a peer can
    /// find where the log has forked.
    pub(crate) fn message_samples(&self, author: DeviceIndex) -> Vec<Span> {
        let samples = self.branches(author).iter().enumerate().flat_map(|(number, branch)| {
            let place = LogBranch { author, branch: BranchNo::new(number) };
            let sample = move |nth| {
                let seq = branch.first + nth - 1;
                Span { place, first: seq, last: seq }
            };
            back_from(branch.tip.seq - branch.first + 1).map(sample)
        });
        samples.take(limits::WANT_LOGS).collect()
    }

    /// The entry that seats an identity or names it as a replica, and all of that entry's past.
    /// They prove to a peer that has not heard of the identity that it belongs to the group.
    ///
    /// A device that is out shows its last seat. It may be the only one to hold that entry, as after a
    /// recovery, and a peer would fetch nothing from it otherwise.
    pub(crate) fn credentials(&self, id: &IdentityId) -> Vec<Position> {
        let seats = self.device(id).into_iter().flat_map(|it| self.roster.seats.of_device(it));
        let last_seat = || seats.map(|seat| seat.entry).max();
        let Some(proof) = self.credential(id).or_else(last_seat) else { return Vec::new() };
        self.history
            .positions()
            .take_while(|&at| at <= proof)
            .filter(|&at| self.history.leads_to(at, &[proof]))
            .collect()
    }

    /// The entry that gave a member its most senior live device seat, or that names a replica.
    pub(crate) fn credential(&self, id: &IdentityId) -> Option<Position> {
        self.device(id).and_then(|device| self.seat_giver(device)).or_else(|| {
            self.pool.current(&self.roster).filter(|_| self.is_replica(id)).map(|(at, _)| *at)
        })
    }

    /// The entry that an offer shows: the one that gave a member its least senior live device seat, so that
    /// a further seat makes a new offer, or the one that names a replica.
    pub(crate) fn offered_entry(&self, id: &IdentityId) -> Option<Position> {
        let seats =
            self.device(id).into_iter().flat_map(|device| self.roster.seats.live_of_device(device));
        let newest = seats.max_by_key(|seat| seat.seniority(&self.history));
        newest.map(|seat| seat.entry).or_else(|| self.credential(id))
    }

    pub(crate) fn log_tip(&self, at: Position) -> LogTip {
        LogTip { author: self.author_of(at), tip: self.history.tip(at) }
    }
}

/// `last`, then 1, 3, 7 and so on below it, down to 1.
fn back_from(last: u64) -> impl Iterator<Item = u64> {
    (0..63)
        .map(|step| (1 << step) - 1)
        .take_while(move |&back| back < last)
        .map(move |back| last - back)
}
