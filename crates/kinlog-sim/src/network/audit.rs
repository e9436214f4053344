//! Checks that no node sends, announces or acknowledges an entry before that entry is durable.
//!
//! Each frame is compared with its sender's disk as it leaves. For example, if frame 7 brought a
//! batch, then `Ack(7)` is a breach while any entry of that batch is written but not yet synced.

use std::sync::Mutex;

use kinlog_core::sync::frame::{Message, unpack};
use kinlog_core::{EntryId, UnverifiedEntry};

use super::Sent;
use super::parts::PartOf;
use crate::disk::{VirtualDisk, lock};

/// The entries that one end of a connection has been sent and has not acknowledged, each with the
/// number of its frame.
#[derive(Default)]
pub(super) struct Unacked(Mutex<Vec<(u64, EntryId)>>);

/// Describes the breach, if there is one, in a frame from the machine with this disk.
pub(super) fn audit(
    sent: &Sent,
    part: Option<PartOf>,
    disk: &VirtualDisk,
    incoming: &Unacked,
    outgoing: &Unacked,
) -> Option<String> {
    let (number, message) = sent.message()?;
    let (verb, named): (_, Vec<EntryId>) = match message {
        Message::Ack(acked) | Message::Heartbeat(acked, _) => {
            // An entry that the node refused is never written, but its frame is still acknowledged.
            let mut incoming = lock(&incoming.0);
            let acked = incoming.extract_if(.., |(frame, _)| *frame <= acked).map(|(_, id)| id);
            ("acknowledged", acked.filter(|&id| disk.is_durable(id).is_some()).collect())
        }
        Message::Announce(announce) => {
            let membership = announce.membership.into_iter().flatten().map(|log| log.tip);
            let tips = membership.chain(announce.messages.into_iter().flat_map(|(_, tips)| tips));
            ("announced", tips.map(|tip| tip.id).collect())
        }
        Message::Batch(_, packed) | Message::Offer(_, packed) => {
            let ids: Vec<_> = unpack(&packed)?
                .into_iter()
                .filter_map(|bytes| Some(UnverifiedEntry::decode(bytes).ok()?.id()))
                .collect();
            lock(&outgoing.0).extend(ids.iter().map(|&id| (number, id)));
            ("sent", ids)
        }
        Message::Part(_) => {
            let PartOf { entry: Some(id), is_last, .. } = part? else {
                return Some("sent a part of an entry that was not durable".to_owned());
            };
            lock(&outgoing.0).extend(is_last.then_some((number, id)));
            return None;
        }
        _ => return None,
    };
    let early = named.into_iter().find(|&id| disk.is_durable(id) != Some(true))?;
    Some(format!("{verb} {early} before it was durable"))
}
