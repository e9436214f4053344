//! Works out what a peer lacks from the entries that it says it holds.

use std::collections::{BTreeMap, BTreeSet};

use super::{Group, LogTip};
use crate::entry::Tip;
use crate::id::IdentityId;
use crate::index::{BranchNo, DeviceIndex, Position};
use crate::limits;
use crate::messages::{IndexError, MessageIndex, Place};

/// Consecutive entries on one branch of a message log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The log and the branch.
    pub place: Place,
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
    /// If `guessing`, an entry that is not held here and is further along its author's log than
    /// any that is, is taken to follow them. That is right unless the log has forked. The flag that
    /// is returned says whether it was done.
    pub(crate) fn membership_lacked(
        &self,
        known: &[LogTip],
        guessing: bool,
    ) -> (Vec<Position>, bool) {
        let mut roots = Vec::new();
        let mut lowest_unheld: BTreeMap<DeviceIndex, u64> = BTreeMap::new();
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
            let tips = self.history.log_tips(author);
            if tips.iter().all(|&tip| self.history.node(tip).seq < seq) {
                roots.extend(tips);
            }
        }
        (self.history.beyond(&roots), roots.len() > certain)
    }

    /// What to tell a peer so that it can work out which membership entries are lacking here.
    /// `common` are entries that both are known to hold.
    pub(crate) fn membership_probes(&self, common: &[Position]) -> Vec<LogTip> {
        let mine = self.history.beyond(common);
        let mut authors = BTreeSet::new();
        let latest = mine.iter().rev().filter(|&&at| authors.insert(self.history.node(at).author));
        let samples = back_from(mine.len() as u64).map(|place| &mine[place as usize - 1]);
        let probes = common.iter().chain(samples).chain(self.history.tips()).chain(latest);
        let probes: BTreeSet<Position> = probes.take(limits::WANT_LOGS).copied().collect();
        probes.into_iter().map(|at| self.log_tip(at)).collect()
    }

    /// The entries of one message log that lead to `targets` and not to `known`, oldest first, and
    /// whether some of `known` is not held.
    pub(crate) fn messages_lacked(
        &self,
        author: &IdentityId,
        targets: &[Tip],
        known: &[Tip],
        index: &dyn MessageIndex,
    ) -> Result<(Vec<Span>, bool), IndexError> {
        let Some((author, log)) = self.device(author).and_then(|p| Some((p, self.logs.get(&p)?)))
        else {
            return Ok((Vec::new(), !known.is_empty()));
        };
        let mut covered: BTreeMap<BranchNo, u64> = BTreeMap::new();
        let mut cover = |tip: Tip| -> Result<Option<Vec<Span>>, IndexError> {
            let Some(end) = log.find(author, tip, index)? else { return Ok(None) };
            let mut spans = Vec::new();
            for (branch, last) in log.ancestry(end, tip.seq) {
                let before = covered.get(&branch).copied();
                let first = before.map_or(log.branches[branch].first, |seq| seq + 1);
                if first <= last {
                    covered.insert(branch, last);
                    spans.push(Span { place: Place { author, branch }, first, last });
                }
                if before.is_some() {
                    break;
                }
            }
            Ok(Some(spans))
        };
        let (mut spans, mut unheld) = (Vec::new(), false);
        for &tip in known {
            unheld |= cover(tip)?.is_none();
        }
        for &tip in targets {
            spans.extend(cover(tip)?.into_iter().flatten().rev());
        }
        Ok((spans, unheld))
    }

    /// Single entries ever further back from each tip of a message log, for finding where it forks.
    pub(crate) fn message_samples(&self, author: DeviceIndex) -> Vec<Span> {
        let samples = self.branches(author).iter().enumerate().flat_map(|(branch, run)| {
            let branch = BranchNo::new(branch);
            let sample = move |place| {
                let seq = run.first + place - 1;
                Span { place: Place { author, branch }, first: seq, last: seq }
            };
            back_from(run.tip.seq - run.first + 1).map(sample)
        });
        samples.take(limits::WANT_LOGS).collect()
    }

    /// The entries that seat or name an identity, and all of their past: what shows a peer who has
    /// not heard of it that it belongs.
    pub(crate) fn credentials(&self, id: &IdentityId) -> Vec<Position> {
        let Some(proof) = self.credential(id) else { return Vec::new() };
        self.history
            .positions()
            .take_while(|&at| at <= proof)
            .filter(|&at| self.history.leads_to(at, &[proof]))
            .collect()
    }

    /// The entry that gave a member its most senior live seat, or that names a replica.
    pub(crate) fn credential(&self, id: &IdentityId) -> Option<Position> {
        let seat = self
            .device(id)
            .and_then(|device| self.roster.senior_seat(&self.history, device, false));
        seat.map(|seat| seat.entry)
            .or_else(|| self.pool_entry().filter(|_| self.is_replica(id)).map(|(at, _)| *at))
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
