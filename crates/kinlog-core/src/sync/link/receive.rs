//! Passes each frame from the peer to the part of the link that it concerns.

use std::time::Duration;

use super::Link;
use super::catalog::Catalog;
use super::terms::Terms;
use crate::addresses::AddressRecord;
use crate::id::GroupId;
use crate::inbox::Source;
use crate::limits;
use crate::messages::IndexError;
use crate::sync::context::Context;
use crate::sync::frame::{
    Announce, CloseReason, Greeting, Message, Part, Scope, Served, Summary, Verified, Want,
};
use crate::sync::requests::Requests;
use crate::sync::routing::Routing;
use crate::sync::{BatchOutcome, Delivery, Ending, Lane, RecoveryProof};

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
    /// A frame has come from the peer.
    pub(crate) fn handle_activity(&mut self, now: Duration) {
        self.liveness.handle_activity(now);
    }

    /// Some more bytes of a long frame have come, or it is still being verified.
    pub(crate) fn handle_progress(&mut self, now: Duration) {
        self.liveness.handle_activity(now);
        self.liveness.handle_opening(now);
        self.wire.heartbeat.handle_use(now);
    }

    /// Handles the peer's greeting, and chooses between this link and any `others` to the same
    /// peer.
    ///
    /// Both ends keep the link whose two nonces have the lower XOR. But an older link always gives
    /// way if it has been silent, or if the peer has restarted since it was made.
    pub(crate) fn handle_greeting(
        &mut self,
        now: Duration,
        greeting: Greeting,
        others: Vec<&mut Link>,
    ) -> Result<(), CloseReason> {
        let terms = Terms::agree(self.greeting, greeting)?;
        if self.terms.is_some() {
            return Ok(());
        }
        self.terms = Some(terms);
        self.liveness.handle_opening(now);
        if let Some((pace, follows)) = terms.pace() {
            self.wire.heartbeat.set_pace(pace, follows);
        }
        for other in others {
            let Some(older) = other.terms else { continue };
            if older.instance == terms.instance {
                if !other.liveness.gives_way(now) && older.rank() < terms.rank() {
                    return Err(CloseReason::Duplicate);
                }
                self.liveness.inherit(other.liveness.quiet_after_if_alive(now));
            }
            other.close(CloseReason::Duplicate);
        }
        Ok(())
    }

    /// Skips a frame of a kind that a later release has added. Version 1 allows no such frame.
    pub(crate) fn handle_unknown(&mut self, now: Duration, number: u64) -> Result<(), CloseReason> {
        if !self.terms.ok_or(CloseReason::FrameLost)?.is_version_2() {
            return Err(CloseReason::Protocol);
        }
        self.wire.receive(now, number, true).map(drop)
    }

    /// Handles a numbered frame. What was packed in it has been verified.
    pub(crate) fn handle_message(
        &mut self,
        context: Context<'_>,
        number: u64,
        (message, verified): (Message, Verified),
        requests: &mut Requests,
        routing: &mut Routing,
    ) -> Result<Option<Delivery>, FrameError> {
        // A goodbye counts whatever its number, since the frames before it may have been dropped.
        if let Message::Goodbye(reason) = message {
            self.end(Ending::Theirs(reason));
            return Ok(None);
        }
        let terms = self.terms.ok_or(CloseReason::FrameLost)?;
        if message.version() > terms.version {
            return Err(CloseReason::Protocol.into());
        }
        if let Message::Heartbeat(_, seconds) = message {
            self.liveness.handle_heartbeat(seconds);
        }
        if !self.wire.receive(context.now, number, !message.is_ack())? {
            return Ok(None);
        }
        let context = Context { recovery_key: self.recovery_key, ..context };
        self.dispatch(context, terms, (message, verified), requests, routing)
    }

    fn dispatch(
        &mut self,
        context: Context<'_>,
        terms: Terms,
        (message, Verified { entries, records }): (Message, Verified),
        requests: &mut Requests,
        routing: &mut Routing,
    ) -> Result<Option<Delivery>, FrameError> {
        let peer = self.peer;
        match message {
            Message::Goodbye(_) => {}
            Message::Ack(number) => self.wire.handle_ack(context.now, number)?,
            Message::Heartbeat(number, _) => {
                self.wire.handle_ack(context.now, number)?;
                self.wire.heartbeat.handle_peers(context.now);
            }
            Message::Announce(announce) => self.handle_announce(context, announce, routing)?,
            Message::Summary(summary) => self.handle_summary(context, terms, &summary, routing)?,
            Message::Expand(request) => self.scheduler.queue_expansion(request),
            Message::Expanded(scope) => self.handle_expanded(scope)?,
            Message::Mark(round) => {
                self.rounds.handle_mark(round)?;
                self.advance_opening_and_round();
            }
            Message::Reached(round) => self.rounds.handle_reached(round),
            Message::Refresh(group) => {
                self.sessions.named_by_peer(group)?.handle_refresh(context.session(group, peer));
            }
            Message::Want(want) => self.handle_want(context, terms, &want)?,
            Message::Batch(group, _) => {
                let source = self.source(context, group);
                return Ok(source.map(|source| Delivery::Entries { group, entries, source }));
            }
            Message::Part(part) => return Ok(self.handle_part(context, part, requests)?),
            Message::Resume(entry, held) => self.scheduler.entries.handle_resume(entry, held),
            Message::Served(group, served) => {
                let is_for_membership =
                    !terms.is_version_2() && requests.is_open(group, Lane::Membership, self.id);
                let lane = if is_for_membership { Lane::Membership } else { Lane::Messages };
                self.handle_served(context, group, lane, served, requests)?;
            }
            Message::MembershipServed(group, served) => {
                self.handle_served(context, group, Lane::Membership, served, requests)?;
            }
            Message::Addresses(group, _) => return Ok(self.handle_records(context, group, records)),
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
            Message::Horizon(group, horizon, time) => {
                let items = horizon.lacking.len();
                self.sessions.named_by_peer(group)?.handle_horizon(horizon);
                self.sessions.count_items(items)?;
                self.to_remember.add(group, context.now + REMEMBER_DELAY);
                let is_in =
                    context.archive.group(group).is_some_and(|it| it.is_member_or_replica(&peer));
                return Ok(is_in.then_some(Delivery::Time(time)));
            }
            Message::Receipts(group, receipts) => {
                return Ok(Some(Delivery::Receipts(group, receipts)));
            }
            Message::ReceiptsDropped(group) => self.scheduler.receipts.handle_dropped(group),
            Message::Recover(proof) => self.handle_recovery(context, &proof)?,
            message @ (Message::Redeem(..)
            | Message::Join(_)
            | Message::Link(..)
            | Message::Redeemed(..)
            | Message::Decided(..)
            | Message::Recoverable(_)) => return Ok(Delivery::of_petition_or_answer(message)),
        }
        Ok(None)
    }

    /// Learns what became of a batch. `is_sender` says that the batch came on this link. Other
    /// links are concerned only if the batch made the inbox drop their peers' waiting entries.
    pub(crate) fn handle_batch_outcome(
        &mut self,
        context: Context<'_>,
        group: GroupId,
        batch: &BatchOutcome,
        is_sender: bool,
        requests: &mut Requests,
    ) {
        let malformed = batch.malformed.first().filter(|_| is_sender);
        let overflowed = batch.overflowed.contains(&self.peer);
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
            let open = [Lane::Membership, Lane::Messages]
                .map(|lane| requests.finish(group, lane, self.id));
            open.into_iter().flatten().for_each(|request| session.handle_overflow(request));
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
        if announce.fresh || !self.session(group).is_some_and(|session| session.is_mutual()) {
            routing.invalidate(group);
        }
        if announce.is_withdrawal() {
            self.scheduler.entries.cancel_parts(group);
        }
        let message_items: usize = announce.messages.iter().map(|(_, tips)| 1 + tips.len()).sum();
        let items = message_items + announce.membership.as_ref().map_or(0, Vec::len);
        self.sessions
            .named_by_peer(group)?
            .handle_announce(context.session(group, self.peer), announce);
        self.sessions.count_items(items)?;
        self.liveness.handle_opening(context.now);
        self.to_remember.add(group, context.now + REMEMBER_DELAY);
        Ok(())
    }

    fn handle_summary(
        &mut self,
        context: Context<'_>,
        terms: Terms,
        summary: &Summary,
        routing: &mut Routing,
    ) -> Result<(), CloseReason> {
        self.liveness.handle_opening(context.now);
        if let Scope::Logs(group) = summary.scope
            && !self
                .sessions
                .named_by_peer(group)?
                .handle_summary(context.session(group, self.peer))
        {
            return Ok(());
        }
        let catalog =
            Catalog { context, peer: self.peer, sessions: &self.sessions, nonces: terms.nonces };
        let comparison = self.reconciler.compare(&catalog, summary);
        comparison.expand.into_iter().for_each(|request| self.send(Message::Expand(request)));
        comparison
            .same
            .into_iter()
            .try_for_each(|same| self.handle_announce(context, same, routing))
    }

    /// What the peer holds is reported only once all its tips are known.
    fn handle_expanded(&mut self, scope: Scope) -> Result<(), CloseReason> {
        match self.reconciler.handle_expanded(scope)? {
            Some(Scope::Logs(group)) => self.sessions.mark_dirty(group),
            Some(Scope::Messages) => self.sessions.mark_all_dirty(),
            Some(Scope::Memberships) | None => {}
        }
        self.advance_opening_and_round();
        Ok(())
    }

    /// A mark takes effect once the tips behind the summaries that came before it are known.
    fn advance_opening_and_round(&mut self) {
        if !self.is_open && self.rounds.peer_has_marked() && self.reconciler.knows_memberships() {
            self.is_open = true;
            self.sessions.mark_all_dirty();
        }
        if self.reconciler.is_done()
            && let Some(is_opening) = self.rounds.poll_goals()
        {
            for group in self.sessions.set_goals(is_opening) {
                self.rounds.await_group(group);
            }
        }
    }

    fn handle_want(
        &mut self,
        context: Context<'_>,
        terms: Terms,
        want: &Want,
    ) -> Result<(), FrameError> {
        if want.messages.len() > limits::WANT_LOGS {
            return Err(CloseReason::Overloaded.into());
        }
        let session = self.sessions.named_by_peer(want.group)?;
        let is_second = match terms.is_version_2() {
            true => session.is_answering(want.lane()),
            false => session.is_answering(Lane::Membership) || session.is_answering(Lane::Messages),
        };
        if is_second {
            return Err(CloseReason::Protocol.into());
        }
        session.handle_want(context.session(want.group, self.peer), want)?;
        self.scheduler.entries.queue_answer(want.group, want.lane());
        Ok(())
    }

    /// From now on the peer is served every group in which its recovery key has a live device seat.
    fn handle_recovery(
        &mut self,
        context: Context<'_>,
        proof: &RecoveryProof,
    ) -> Result<(), CloseReason> {
        let key = proof.check(self.peer, context.me).ok_or(CloseReason::Protocol)?;
        if self.recovery_key.replace(key).is_some_and(|earlier| earlier != key) {
            self.sessions.mark_all_dirty();
        }
        let mut groups = context.archive.group_ids();
        groups.retain(|&id| context.archive.group(id).is_some_and(|it| it.is_recoverable_by(&key)));
        groups.truncate(limits::LINK_GROUPS);
        groups.iter().for_each(|&group| self.sessions.mark_dirty(group));
        self.send(Message::Recoverable(groups));
        Ok(())
    }

    /// Who sent a group's entries, unless this node neither holds the group nor is joining it.
    fn source(&self, context: Context<'_>, group: GroupId) -> Option<Source> {
        let context = context.session(group, self.peer);
        let is_old = self.peer_is_old();
        let source = Source { peer: self.peer, introducer: context.joins_through_peer(), is_old };
        (source.introducer || context.group().is_some()).then_some(source)
    }

    fn handle_part(
        &mut self,
        context: Context<'_>,
        part: Part,
        requests: &mut Requests,
    ) -> Result<Option<Delivery>, CloseReason> {
        let group = part.group;
        // Someone who is out of the group must not keep others from being asked.
        let is_in = self.session(group).is_some_and(|session| session.serves_everything())
            || context.session(group, self.peer).joins_through_peer();
        if is_in && !part.bytes.is_empty() {
            requests.handle_progress(context.now, group, self.id, false);
        }
        let entry = self.partials.handle_part(part, self.peer_is_stranger())?;
        let whole = entry.zip(self.source(context, group));
        Ok(whole.map(|(entry, source)| Delivery::Unverified { group, entry, source }))
    }

    /// Keeps the records of a group's members, if the peer is in that group too.
    fn handle_records(
        &self,
        context: Context<'_>,
        id: GroupId,
        mut records: Vec<AddressRecord>,
    ) -> Option<Delivery> {
        let group = context.archive.group(id).filter(|it| it.is_member_or_replica(&self.peer))?;
        records.retain(|record| group.is_member(&record.member()));
        Some(Delivery::Addresses(id, records))
    }

    fn handle_served(
        &mut self,
        context: Context<'_>,
        group: GroupId,
        lane: Lane,
        served: Served,
        requests: &mut Requests,
    ) -> Result<(), FrameError> {
        let request = requests.finish(group, lane, self.id).ok_or(CloseReason::Protocol)?;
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
