//! What a link says unasked: announcements, introductions, and new membership entries.

use super::Context;
use super::frame::{Announce, Message, Packer};
use super::link::Link;
use super::share::{GroupSession, Introduction};
use crate::group::{Access, Group};
use crate::id::{GroupId, IdentityId};
use crate::index::Position;
use crate::messages::IndexError;

/// A frame takes no further log once it has this many tips.
const FRAME_TIPS: usize = 2048;

impl Link {
    /// Tells the peer of the logs that have grown, or of all.
    pub(super) fn announce(&mut self, context: Context<'_>, id: GroupId) {
        let (Some(group), Some(share)) = (context.archive.group(id), self.shares.get_mut(&id))
        else {
            return;
        };
        let (mut fresh, grown) =
            (std::mem::take(&mut share.fresh), std::mem::take(&mut share.unannounced));
        let welcome = share.serving == Access::Everything;
        if !fresh && (grown.is_empty() || !welcome) {
            return;
        }
        let mut membership =
            (fresh || grown.contains(&None)).then(|| group.membership_tips(&share.serving));
        let authors: Vec<IdentityId> = match (welcome, fresh) {
            (false, _) => Vec::new(),
            (true, true) => group.logs.keys().map(|&device| group.roster.id(device)).collect(),
            (true, false) => grown.into_iter().flatten().collect(),
        };
        let mut logs =
            authors.into_iter().map(|author| (author, group.message_tips(&author))).peekable();
        loop {
            let (mut messages, mut count) = (Vec::new(), 0);
            while let Some((author, tips)) = logs.next_if(|_| count < FRAME_TIPS) {
                count += tips.len();
                messages.push((author, tips));
            }
            let announce =
                Announce { group: id, welcome, fresh, membership: membership.take(), messages };
            self.wire.send(&Message::Announce(announce));
            fresh = false;
            if logs.peek().is_none() {
                return;
            }
        }
    }

    /// Sends membership entries that the peer has not asked for, as far as the window allows.
    pub(super) fn push(&mut self, context: Context<'_>) -> Result<(), IndexError> {
        while self.wire.has_room()
            && let Some(id) = self.to_push.pop_first()
        {
            let (Some(group), Some(share)) = (context.archive.group(id), self.shares.get_mut(&id))
            else {
                continue;
            };
            if self.introducing.contains(&id) && share.introduction == Introduction::NotMade {
                // The same is said whether the peer lacks the group or has not heard of this node,
                // so the peer need not say which.
                share.push = group.credentials(&context.me).into();
                if share.push.is_empty() {
                    // This node is out and has nothing to show. It tries again if the roster changes.
                    self.introducing.remove(&id);
                    continue;
                }
                share.introduction = Introduction::Sending;
                if let Some(seating) = group.credential(&self.peer) {
                    let mut offer = Packer::default();
                    offer.push(&context.archive.membership_entry(id, Position::CREATE)?);
                    offer.push(&context.archive.membership_entry(id, seating)?);
                    self.wire.send(&Message::Offer(id, offer.bytes.into()));
                }
            } else if share.push.is_empty() {
                share.queue_news(group, context.me, self.peer);
            }
            let mut batch = Packer::default();
            share.serving.pack(
                context.archive,
                id,
                &mut share.push,
                &mut batch,
                self.wire.window / 4,
            )?;
            if batch.count > 0 {
                self.wire.send(&Message::Batch(id, batch.bytes.into()));
            }
            if !share.push.is_empty() {
                self.to_push.insert(id);
            } else if share.introduction == Introduction::Sending {
                share.introduction = Introduction::Sent(self.wire.sent);
            }
        }
        Ok(())
    }
}

impl GroupSession {
    /// If all that the peer lacks is this node's own, sending it at once saves a round trip, which
    /// is what keeps other watchers from starting the same repair. What is only relayed waits to be
    /// asked for, unless the peer reaches no member but through this node.
    fn queue_news(&mut self, group: &Group, me: IdentityId, peer: IdentityId) {
        if !self.is_mutual() || self.answer.is_some() {
            return;
        }
        let held: Vec<_> = self.common.iter().copied().chain(self.pushed).collect();
        let lacked = group.history.beyond(&held);
        let only_from_here = |author| author == me || (self.online.is_empty() && author != peer);
        if self.tips_of(None).iter().all(|log| group.position(&log.tip.id).is_some())
            && lacked.iter().all(|&at| only_from_here(group.author_of(at)))
        {
            self.pushed = lacked.last().copied().or(self.pushed);
            self.push = lacked.into();
        }
    }
}
