//! Sends a link's peer the receipts that the node has for it, and learns which it has taken.
//!
//! A receipt waits until the peer knows the group's roster, since the peer would drop one that names a stranger.
//! For example, Ann comes back to a replica that has a receipt from Bob, who joined while she was away. She is
//! sent it once she has fetched the entry that admitted him.

use std::collections::{BTreeMap, VecDeque};

use super::burst::Burst;
use crate::id::{GroupId, IdentityId};
use crate::limits;
use crate::receipt::Receipt;
use crate::sync::Lane;
use crate::sync::frame::Message;

#[derive(Default)]
pub(super) struct ReceiptSender {
    /// Each group's waiting receipts, by author and holder.
    queue: BTreeMap<GroupId, BTreeMap<(IdentityId, IdentityId), Receipt>>,
    /// What has been sent and not acknowledged, with the number of its frame.
    unacked: VecDeque<(u64, GroupId, Vec<Receipt>)>,
}

impl ReceiptSender {
    /// Queues a receipt, in place of an earlier one between the same two devices.
    pub(super) fn queue(&mut self, receipt: Receipt) {
        let in_group = self.queue.entry(receipt.group).or_default();
        in_group.insert((receipt.author, receipt.holder), receipt);
    }

    /// Sends what the peer is ready for, as far as the window allows. Says whether that was all of it.
    pub(super) fn send(&mut self, burst: &mut Burst<'_>) -> bool {
        if !burst.terms.is_version_2() {
            self.queue.clear();
        }
        let mut is_all = true;
        self.queue.retain(|&id, waiting| {
            let Some(group) = burst.context.archive.group(id) else { return false };
            let is_ready = burst.sessions.get(id).is_some_and(|it| it.peer_knows_roster(group));
            while is_ready && !waiting.is_empty() && burst.wire.has_room(Lane::Messages) {
                let first = waiting.extract_if(.., |_, _| true).take(limits::FRAME_RECEIPTS);
                let receipts = Vec::from_iter(first.map(|(_, receipt)| receipt));
                let frame = burst.wire.send(&Message::Receipts(id, receipts.clone()));
                self.unacked.push_back((frame, id, receipts));
            }
            is_all &= !is_ready || waiting.is_empty();
            !waiting.is_empty()
        });
        is_all
    }

    /// The peer has not kept some of a group's receipts. The node sends them again on a later link.
    pub(super) fn handle_dropped(&mut self, group: GroupId) {
        self.unacked.retain(|&(_, id, _)| id != group);
    }

    /// The receipts in the frames up to `acked`.
    pub(super) fn poll_taken(&mut self, acked: u64) -> Vec<Receipt> {
        let frames = std::iter::from_fn(|| self.unacked.pop_front_if(|sent| sent.0 <= acked));
        frames.flat_map(|(.., receipts)| receipts).collect()
    }
}
