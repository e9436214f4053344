//! What one pass of the monitor looks at, and how it judges a replica.
//!
//! A replica is fine if it holds all that this node held when the pass began, or is gaining. For example,
//! one that holds 7 of 10 entries is fine if it held 6 at the last pass, and behind if it held 7.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::monitor::ReplicaFault;
use kinlog_core::sync::{PeerView, RefusalReason};
use kinlog_core::{GroupId, IdentityId};

use crate::types::Address;

/// The groups and replicas of one pass. The groups are cut into slices, and each pass takes the next.
#[derive(Default)]
pub(crate) struct Pass {
    pub(crate) slice: u64,
    pub(crate) slices: u64,
    /// Each group, with how many of its entries were held when the pass began.
    pub(crate) groups: BTreeMap<GroupId, u64>,
    /// Every replica of those groups, with each address that a pool gives it.
    pub(crate) replicas: BTreeMap<IdentityId, BTreeSet<Address>>,
    /// Those that have long been unreachable, and are worth only one packet.
    pub(crate) silent: BTreeSet<IdentityId>,
}

/// What a pass has found of one replica in one group.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    pub(crate) group: GroupId,
    pub(crate) replica: IdentityId,
    /// How many entries it lacks of those that were held when the pass began.
    pub(crate) lag: u64,
    pub(crate) fault: Option<ReplicaFault>,
}

/// A finding that has turned its replica unhealthy or, if it has no fault, healthy again.
pub(crate) struct HealthChange(pub(crate) Finding);

/// How many entries a replica lacks of `expected`, and what is wrong with it. It has no `view` if it did
/// not answer. One that lags is healthy for as long as it holds more than it `held_before`.
pub(super) fn judge(
    view: Option<PeerView>,
    expected: u64,
    held_before: Option<u64>,
) -> (u64, Option<ReplicaFault>) {
    let holds = view.as_ref().and_then(|view| view.holding.as_ref()).map_or(0, |held| held.entries);
    let fault = match view {
        None => Some(ReplicaFault::Unreachable),
        Some(_) if holds >= expected => None,
        Some(PeerView { refusal: Some(RefusalReason::OverQuota), .. }) => {
            Some(ReplicaFault::OverQuota)
        }
        Some(PeerView { holding: None, .. }) => Some(ReplicaFault::Refusing),
        Some(_) if held_before.is_none_or(|before| holds > before) => None,
        Some(_) => Some(ReplicaFault::Behind),
    };
    (expected.saturating_sub(holds), fault)
}
