//! What peers have said that the node stores.

use std::collections::BTreeSet;

use kinlog_core::sync::frame::Greeting;
use kinlog_core::sync::{LinkId, PeerView};
use kinlog_core::{GroupId, IdentityId, Receipt};

/// What a poll has learned that the database should follow.
#[derive(Default)]
pub(crate) struct PeerNews {
    /// The links on which a round of sync has ended, so that each side may hold what it lacked.
    pub(crate) rounds_ended: Vec<(LinkId, IdentityId)>,
    pub(crate) reports: Vec<PeerReport>,
    /// The peers that may have acknowledged more of a group.
    pub(crate) acked: BTreeSet<(GroupId, IdentityId)>,
    /// Receipts, each with a peer that has taken it.
    pub(crate) receipts_taken: Vec<(IdentityId, Receipt)>,
}

/// What a peer holds of a group, by its own word.
pub(crate) struct PeerReport {
    pub(crate) group: GroupId,
    pub(crate) peer: IdentityId,
    pub(crate) view: PeerView,
    /// When the peer was last heard, if that is worth storing.
    pub(crate) last_heard: Option<u64>,
    /// Its latest greeting, if the report comes from a link.
    pub(crate) greeting: Option<Greeting>,
}

impl PeerNews {
    pub(crate) fn has_acks(&self) -> bool {
        !(self.reports.is_empty() && self.acked.is_empty() && self.receipts_taken.is_empty())
    }
}
