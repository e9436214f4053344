//! Passes each frame from the peer to the part of the link that it concerns.

use std::time::Duration;

use super::Link;
use crate::entry::{Entry, Malformed};
use crate::id::GroupId;
use crate::inbox::Source;
use crate::limits;
use crate::messages::IndexError;
use crate::sync::context::Context;
use crate::sync::frame::{Announce, CloseReason, Greeting, Message, Served, VERSION, Want};
use crate::sync::requests::Requests;
use crate::sync::routing::Routing;
use crate::sync::{Delivery, Ending, Receipt};

/// What a peer holds is stored at most this long after it changes.
const REMEMBER_DELAY: Duration = Duration::from_secs(600);
/// What a peer is told when it has served well-formed entries that were not admitted.
const NOT_ADMITTED: &str =
    "they were written by someone who is not a member, or depend on entries that have not arrived";

/// Why a frame could not be handled.
pub(crate) enum FrameError {
    /// The peer is at fault, and the link must be closed.
    Peer(CloseReason),
    /// This node could not read its own store.
    Index(IndexError),
}

impl From<CloseReason> for FrameError {
    fn from(reason: CloseReason) -> Self {
        Self::Peer(reason)
    }
}

impl From<IndexError> for FrameError {
    fn from(error: IndexError) -> Self {
        Self::Index(error)
    }
}

impl Link {
    /// Something is arriving from the peer.
    pub(crate) fn handle_activity(&mut self, now: Duration) {
        self.liveness.handle_activity(now);
    }

    /// Handles the peer's greeting, and chooses between this link and any `others` to the same
    /// peer.
    ///
    /// Both ends keep the link whose two nonces have the lower XOR. But an older link always gives
    /// way if it is quiet, or if the peer has restarted since it was made.
    pub(crate) fn handle_greeting(
        &mut self,
        now: Duration,
        greeting: Greeting,
        others: Vec<&mut Link>,
    ) -> Result<(), CloseReason> {
        let (lowest, highest) = greeting.versions;
        if !(lowest..=highest).contains(&VERSION) {
            return Err(CloseReason::Version(VERSION, highest));
        }
        if self.their_greeting.is_some() {
            return Ok(());
        }
        self.their_greeting = Some(greeting);
        let rank = self.our_greeting.nonce ^ greeting.nonce;
        for other in others {
            let Some(theirs) = other.their_greeting else { continue };
            if theirs.instance == greeting.instance {
                if !other.is_quiet(now) && other.our_greeting.nonce ^ theirs.nonce < rank {
                    return Err(CloseReason::Duplicate);
                }
                self.liveness.inherit(other.liveness.quiet_after_if_alive(now));
            }
            other.close(CloseReason::Duplicate);
        }
        Ok(())
    }

    /// Handles a numbered frame, whose `entries` have been unpacked and verified.
    pub(crate) fn handle_message(
        &mut self,
        context: Context<'_>,
        number: u64,
        message: Message,
        entries: Vec<Result<Entry, Malformed>>,
        requests: &mut Requests,
        routing: &mut Routing,
    ) -> Result<Option<Delivery>, FrameError> {
        // A goodbye counts whatever its number, since the frames before it may have been dropped.
        if !matches!(message, Message::Goodbye(_)) {
            self.their_greeting.ok_or(CloseReason::FrameLost)?;
            if !self.wire.receive(number, &message)? {
                return Ok(None);
            }
        }
        let peer = self.peer;
        match message {
            Message::Goodbye(reason) => self.end(Ending::Theirs(reason)),
            Message::Ack(number) => self.wire.handle_ack(number)?,
            Message::Announce(announce) => self.handle_announce(context, announce, routing)?,
            Message::Mark(round) => self.handle_mark(round)?,
            Message::Reached(round) => self.rounds.handle_reached(round),
            Message::Refresh(group) => {
                self.sessions.named_by_peer(group)?.handle_refresh(context.session(group, peer));
            }
            Message::Want(want) => self.handle_want(context, &want)?,
            Message::Batch(group, _) => {
                let context = context.session(group, peer);
                let source = Source { peer, introducer: context.joins_through_peer() };
                let is_expected = source.introducer || context.group().is_some();
                return Ok(is_expected.then_some(Delivery::Entries { group, entries, source }));
            }
            Message::Served(group, served) => {
                self.handle_served(context, group, served, requests)?
            }
            Message::Offer(group, _) => {
                return Ok(Delivery::offer(context.session(group, peer), &entries));
            }
            Message::TurnedAway(group, reason) => {
                self.sessions.named_by_peer(group)?.handle_rejection(&reason);
                self.to_remember.add(group, context.now);
            }
            Message::Full(group) => self.sessions.named_by_peer(group)?.handle_full(),
            Message::Presence(group, changes) => {
                let items = changes.len();
                self.sessions.named_by_peer(group)?.handle_presence(changes);
                self.sessions.count_items(items)?;
                routing.invalidate(group);
            }
            Message::Redeem(group, secret) => return Ok(Some(Delivery::Redeem(group, secret))),
            Message::Redeemed(group, refusal) => {
                return Ok(Some(Delivery::Redeemed(group, refusal)));
            }
        }
        Ok(None)
    }

    /// Learns what became of a batch. `is_sender` says that the batch came on this link. Other
    /// links are concerned only if the batch made the inbox drop their peers' waiting entries.
    pub(crate) fn handle_receipt(
        &mut self,
        context: Context<'_>,
        group: GroupId,
        receipt: &Receipt,
        is_sender: bool,
        requests: &mut Requests,
    ) {
        let malformed = receipt.malformed.first().filter(|_| is_sender);
        let overflowed = receipt.overflowed.contains(&self.peer);
        if malformed.is_none() && !overflowed {
            return;
        }
        // Any reaction to a stranger would reveal that this node holds the group.
        if !context.session(group, self.peer).fetches_from_peer() {
            return;
        }
        let Some(session) = self.sessions.get_mut(group) else { return };
        if malformed.is_some() {
            session.handle_malformed();
        }
        if overflowed {
            if let Some(request) = requests.finish(group, self.id) {
                session.handle_overflow(request);
            }
            self.close(CloseReason::TooManyWaiting);
        } else if let Some(fault) = malformed {
            self.reject(group, format!("an entry is malformed: {fault}"));
        }
    }

    fn handle_announce(
        &mut self,
        context: Context<'_>,
        announce: Announce,
        routing: &mut Routing,
    ) -> Result<(), CloseReason> {
        let group = announce.group;
        if announce.fresh {
            routing.invalidate(group);
        }
        let message_items: usize = announce.messages.iter().map(|(_, tips)| 1 + tips.len()).sum();
        let items = message_items + announce.membership.as_ref().map_or(0, Vec::len);
        self.sessions
            .named_by_peer(group)?
            .handle_announce(context.session(group, self.peer), announce);
        self.sessions.count_items(items)?;
        self.liveness.handle_announce(context.now);
        self.to_remember.add(group, context.now + REMEMBER_DELAY);
        Ok(())
    }

    fn handle_mark(&mut self, round: u64) -> Result<(), CloseReason> {
        let is_opening = !self.is_open();
        self.rounds.handle_mark(round)?;
        for group in self.sessions.set_goals(is_opening) {
            self.rounds.await_group(group);
        }
        Ok(())
    }

    fn handle_want(&mut self, context: Context<'_>, want: &Want) -> Result<(), FrameError> {
        if want.messages.len() > limits::WANT_LOGS {
            return Err(CloseReason::Overloaded.into());
        }
        let session = self.sessions.named_by_peer(want.group)?;
        if !session.handle_want(context.session(want.group, self.peer), want)? {
            return Err(CloseReason::Protocol.into());
        }
        self.scheduler.queue_answer(want.group);
        Ok(())
    }

    fn handle_served(
        &mut self,
        context: Context<'_>,
        group: GroupId,
        served: Served,
        requests: &mut Requests,
    ) -> Result<(), FrameError> {
        let request = requests.finish(group, self.id).ok_or(CloseReason::Protocol)?;
        let session = self.sessions.named_by_peer(group)?;
        if session.handle_served(context.session(group, self.peer), request, served)? {
            self.reject(group, NOT_ADMITTED.into());
        }
        Ok(())
    }

    /// Tells the peer why its entries were not taken, unless that is what it was last told.
    fn reject(&mut self, group: GroupId, reason: String) {
        if self.sessions.get_mut(group).is_some_and(|session| session.note_rejection(&reason)) {
            self.send(Message::TurnedAway(group, reason));
        }
    }
}
