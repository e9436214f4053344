//! What a run knows of one machine: what has been done to it, what its log holds, and what its node reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog::{Error, Fault, Group, IdentityId, MessageId, Node, Role, Status};
use kinlog_core::model::Ids;
use kinlog_core::retention::HOUR;
use kinlog_core::{Entry, EntryId};

use super::bounds::Allowance;
use super::consumer::Consumer;
use crate::disk::VirtualDisk;

/// A clock counts as right if it is no further than this from the true time.
pub(super) const TOLERANCE: u64 = HOUR;

/// Times are true ones, unless they say otherwise.
#[derive(Default)]
pub(super) struct Device {
    pub(super) is_off: bool,
    /// Since when it has met nobody, if it is away or switched off.
    pub(super) away_since: Option<u64>,
    /// For how long it was away, until it has next been in a gathering.
    pub(super) was_away_for: u64,
    /// How far its clock is ahead.
    pub(super) skew: i64,
    /// The skew before its clock jumped ahead, and until when it must doubt that jump.
    pub(super) jump: Option<(i64, u64)>,
    /// When its clock was last set, and the latest time that it has ever shown before being set.
    pub(super) clock_set_at: u64,
    pub(super) furthest_clock: u64,
    /// Since when it has run without a break, a restore, a change of its clock, or a doubt about that.
    pub(super) steady_since: u64,
    pub(super) has_restored: bool,
    pub(super) has_compacted: bool,
    /// How many compactions it has made by itself that dropped no payload.
    pub(super) needless_compactions: usize,
    pub(super) backup: Option<VirtualDisk>,

    /// How many of its disk's new entries, and of the replacements of its log, have been checked.
    pub(super) entries_seen: usize,
    pub(super) replacements_seen: usize,
    /// The length of its log at that time.
    pub(super) log_bytes: usize,
    /// The durable entries, some of which are stubs.
    pub(super) held: BTreeMap<EntryId, Arc<Entry>>,
    /// Those that are neither messages nor about keys.
    pub(super) acts: Ids,
    /// When it came to hold each entry whole, also if it has dropped that since.
    pub(super) arrived: BTreeMap<EntryId, u64>,
    /// The message entries that it has no reason to store again, each with whether it was a stub.
    pub(super) stored: BTreeSet<(EntryId, bool)>,

    /// What its node last reported, if it holds the group.
    pub(super) report: Option<Report>,
    /// Since when it has known that it is out of the group.
    pub(super) out_since: Option<u64>,
    /// Since when its node has reported the `keep` that it has.
    pub(super) keeps_since: u64,
    /// The messages that it has shown, and has had no reason to lose.
    pub(super) readable: BTreeSet<MessageId>,
    /// The messages that it has stopped showing while its clock was wrong.
    pub(super) hidden_by_clock: BTreeSet<MessageId>,
    pub(super) allowance: Allowance,
    pub(super) consumer: Consumer,
}

/// What a node reports of the group.
#[derive(Clone)]
pub(super) struct Report {
    pub(super) status: Status,
    pub(super) members: BTreeSet<IdentityId>,
    /// Each message that it shows and can read, with its body's hash.
    pub(super) shown: BTreeMap<MessageId, [u8; 32]>,
    pub(super) is_clock_off: bool,
}

impl Device {
    pub(super) fn is_present(&self) -> bool {
        self.away_since.is_none()
    }

    pub(super) fn has_right_clock(&self) -> bool {
        self.skew.unsigned_abs() <= TOLERANCE && !self.is_clock_off()
    }

    pub(super) fn is_clock_off(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.is_clock_off)
    }

    pub(super) fn is_member(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.status.is_member())
    }

    pub(super) fn clock(&self, now: u64) -> u64 {
        now.saturating_add_signed(self.skew)
    }

    /// The latest time by which it may destroy what has expired, or is beyond its `keep`.
    pub(super) fn trusted_clock(&self, now: u64) -> u64 {
        let doubted = self.jump.filter(|&(_, until)| now < until);
        now.saturating_add_signed(doubted.map_or(self.skew, |(earlier, _)| earlier))
    }

    pub(super) fn keep(&self) -> Option<u64> {
        Some(self.report.as_ref()?.status.keep?.as_millis() as u64)
    }

    /// Whether an entry is older than it keeps, when its clock says this.
    pub(super) fn is_beyond_keep(&self, entry: &Entry, clock: u64) -> bool {
        self.keep().is_some_and(|keep| entry.header().time + keep <= clock)
    }

    pub(super) fn shows(&self, message: MessageId) -> bool {
        self.report.as_ref().is_some_and(|report| report.shown.contains_key(&message))
    }

    pub(super) fn has_payload(&self, entry: EntryId) -> bool {
        self.held.get(&entry).is_some_and(|held| !held.is_stub())
    }
}

impl Report {
    pub(super) async fn of(node: &Node, group: &Group) -> Result<Self, Error> {
        let mut shown = BTreeMap::new();
        let mut walk = group.messages();
        while let Some(page) = walk.next_page().await? {
            shown
                .extend(page.messages.iter().map(|it| (it.id, *blake3::hash(&it.body).as_bytes())));
        }
        let roster = group.roster().await?.into_iter();
        Ok(Self {
            status: group.status().await?,
            members: roster.filter(|it| it.role != Role::Former).map(|it| it.id).collect(),
            shown,
            is_clock_off: node
                .faults()
                .await?
                .iter()
                .any(|it| matches!(it, Fault::ClockOff { .. })),
        })
    }
}
