//! What an operator needs to see of a running node.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::GroupId;
use kinlog_core::sync::PeerState;

use super::link_error::LinkErrorKind;

/// A node's gauges, and its counters since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The groups held.
    pub groups: usize,
    /// Those in which this node is a member or a replica, and work is owed.
    pub unsettled_groups: usize,
    /// For how long this node has seen work owed in the one that has waited longest.
    pub oldest_unsettled: Duration,
    /// Timers that the watcher has armed.
    pub repairs_armed: u64,
    /// Repairs that it has made.
    pub repairs_made: u64,
    /// Timers that it has disarmed, because someone else did the work.
    pub repairs_called_off: u64,
    /// Repairs that could not be written, and were tried again.
    pub repairs_failed: u64,
    /// The peers that are linked or dialled, by state.
    pub peers: BTreeMap<PeerState, usize>,
    /// The most entries of one group that one linked peer lacks.
    pub greatest_lag: u64,
    /// How often a dialled peer had to be dialled again, by cause.
    pub redials: BTreeMap<LinkErrorKind, u64>,
    /// The replicas that are unhealthy for some group.
    pub unhealthy_replicas: usize,
    /// Entries that were refused for breaking a rule.
    pub refused_entries: u64,
    /// Entries that are waiting for their past, or were turned away.
    pub waiting_entries: usize,
    /// The bytes of entries in the groups that this node keeps for others.
    pub replicated_bytes: u64,
    /// Whether a quota is keeping entries out.
    pub over_quota: bool,
    /// Whether the disk is full.
    pub disk_full: bool,
    /// Whether the log has failed to be read or written, and has not been verified since.
    pub storage_failed: bool,
    /// The groups of which the log has lost entries.
    pub incomplete_groups: usize,
    /// Commits to the disk.
    pub disk_syncs: u64,
    /// The time that they took.
    pub disk_sync_time: Duration,
    /// The groups in which this device lacks the secret of its own key.
    pub groups_with_key_lost: usize,
    /// Whether its clock is far from most peers', as [`Fault::ClockOff`](crate::Fault::ClockOff) says.
    pub clock_off: bool,
    /// How often the log has been written again, by a compaction or to forget a group.
    pub log_rewrites: u64,
}

/// How many entries of one group a node holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Heights {
    /// The group.
    pub group: GroupId,
    /// In the membership logs.
    pub membership: u64,
    /// In the message logs. One entry may carry many messages.
    pub messages: u64,
}
