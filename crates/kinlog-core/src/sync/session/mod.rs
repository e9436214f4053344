//! The state of one group on one link.
//!
//! A session is made of parts that each own one side of the conversation, and this module passes
//! what one part knows to another. It sends nothing itself: the link decides when each group gets a
//! turn, and polls the session for what to send.

mod announcer;
mod backlog;
mod introduction;
mod presence;
mod pusher;
mod refiller;
mod refusals;
mod remote;
mod requester;
mod responder;

use announcer::{Announcement, Announcer};
pub(super) use backlog::{Budget, Packed};
use introduction::{Introduction, pack_offer};
use presence::Presence;
use pusher::Pusher;
use refiller::Refiller;
use refusals::Refusals;
use remote::Remote;
pub(super) use requester::Allowance;
use requester::Requester;
use responder::{AnswerPart, Responder};

use super::context::SessionContext;
use super::frame::{Announce, Message, Packer, Served, Want};
use super::requests::{Request, Requests};
use super::routing::Distances;
use super::{Lane, Log, PeerState, PeerView, RefusalReason, Room, TipsByLog};
use crate::group::{Access, Group, LogTip};
use crate::id::IdentityId;
use crate::index::Position;
use crate::limits;
use crate::messages::{Horizon, IndexError};

#[derive(Default)]
pub(crate) struct GroupSession {
    announcer: Announcer,
    remote: Remote,
    requester: Requester,
    refiller: Refiller,
    responder: Responder,
    pusher: Pusher,
    introduction: Introduction,
    /// The entry that the introduction's offer showed.
    offered: Option<Position>,
    presence: Presence,
    refusals: Refusals,
    /// The state that the node was last told of.
    reported: Option<PeerState>,
}

/// What the link must do after [`GroupSession::review`].
pub(crate) struct Review {
    /// What the peer may be served has changed.
    pub(crate) access_changed: bool,
    /// The peer must be sent a fresh announcement.
    pub(crate) announce: bool,
    /// This node fetches the group from the peer, and should look for something to request.
    pub(crate) fetch: bool,
    /// The peer must be asked to announce afresh, because some of its tips were discarded.
    pub(crate) refresh: bool,
    /// The peer is a member that has not announced the group, and has had no introduction.
    pub(crate) introduce: bool,
}

// Who serves whom, and the announcements that say so.
impl GroupSession {
    pub(crate) fn serves_everything(&self) -> bool {
        self.announcer.serves_everything()
    }

    /// What the peer may be served, as of the last review.
    pub(crate) fn access(&self) -> &Access {
        self.announcer.access()
    }

    /// Whether the peer is a member or a replica, and has announced the group.
    pub(crate) fn peer_has_announced(&self) -> bool {
        self.serves_everything() && self.remote.serves_us().is_some()
    }

    /// Whether each side serves the other everything.
    pub(crate) fn is_mutual(&self) -> bool {
        self.serves_everything() && self.remote.serves_us() == Some(true)
    }

    /// The peer's tips in a log, if they can be relied on. Membership tips count even from a peer
    /// that no longer serves this node, since they confirm that it has heard of this node's
    /// leaving.
    pub(crate) fn announced(&self, log: Log) -> Option<&[LogTip]> {
        let is_reliable = match log {
            None => self.peer_has_announced(),
            Some(_) => self.is_mutual() && !self.remote.has_discarded_tips(),
        };
        is_reliable.then(|| self.remote.tips(log))
    }

    /// How many tips and presences the peer has made this node keep.
    pub(crate) fn stored_items(&self) -> usize {
        self.presence.reached_by_peer().len() + self.remote.stored_items()
    }

    /// Brings the session up to date with the group, in which the peer now has this `access`.
    pub(crate) fn review(&mut self, context: SessionContext<'_>, access: Access) -> Review {
        if let Some(group) = context.group() {
            self.remote.compare_with(group);
        }
        let access_changed = self.announcer.set_access(access);
        let offer_is_outdated = self.has_started_introduction()
            && self.remote.serves_us().is_none()
            && context
                .group()
                .is_some_and(|group| group.offered_entry(&context.peer) != self.offered);
        if access_changed || offer_is_outdated {
            // A peer that has been added again is offered the group again.
            self.introduction = Introduction::NotStarted;
        }
        let fetch = context.fetches_from_peer();
        if !fetch {
            self.requester.clear_goals();
        }
        Review {
            access_changed,
            announce: self.announcer.owes_fresh_announcement(),
            fetch,
            refresh: fetch && self.remote.take_discarded_tips(),
            introduce: self.serves_everything()
                && self.remote.serves_us().is_none()
                && !self.has_started_introduction(),
        }
    }

    /// Looks at what this node lacks before its tips, and returns the frame that tells the peer, if that is news.
    pub(crate) fn review_history(
        &mut self,
        context: SessionContext<'_>,
    ) -> Result<Option<Message>, IndexError> {
        let is_mutual = self.is_mutual();
        match self.serves_everything() {
            true => self.refiller.review(context, is_mutual),
            false => {
                self.refiller.give_up();
                Ok(None)
            }
        }
    }

    /// This node's clock has been set, so the peer is told the time again.
    pub(crate) fn handle_clock_change(&mut self) {
        self.refiller = Refiller::default();
    }

    /// The group's message logs have lost entries, which changes their branches and perhaps their tips.
    pub(crate) fn handle_compacted(&mut self) {
        self.responder.handle_compacted();
        self.pusher.handle_compacted();
        if self.serves_everything() {
            self.announcer.refresh();
        }
    }

    pub(crate) fn handle_horizon(&mut self, horizon: Horizon) {
        self.responder.keep = horizon.keep;
        self.remote.set_horizon(horizon);
        // The peer may have what it lacked, or a clock that it has put right.
        self.refiller.ask_again();
    }

    /// What the peer may lack before its tips.
    pub(crate) fn horizon(&self) -> &Horizon {
        self.remote.horizon()
    }

    pub(crate) fn handle_growth(&mut self, logs: impl Iterator<Item = Log>) {
        self.announcer.handle_growth(logs);
    }

    pub(crate) fn handle_announce(&mut self, context: SessionContext<'_>, announce: Announce) {
        if announce.is_withdrawal() {
            // The peer is now like any that has not joined, and is introduced to the group afresh.
            self.remote = Remote::default();
            self.requester.handle_withdrawal();
            self.introduction = Introduction::NotStarted;
            self.pusher = Pusher::default();
            self.refusals = Refusals::default();
            self.refiller = Refiller::default();
            return self.responder.cut_short();
        }
        if announce.fresh {
            self.pusher.forget_pushed();
            self.refusals.forget_peer_reason();
        }
        if announce.welcome && self.remote.serves_us() == Some(false) {
            self.requester.handle_access_restored();
        }
        let logs = self.remote.handle_announce(announce, context.fetches_from_peer());
        self.requester.handle_new_tips(logs);
    }

    /// The peer asks for a fresh announcement. A stranger is ignored.
    pub(crate) fn handle_refresh(&mut self, context: SessionContext<'_>) {
        if context.group().is_some_and(|group| context.knows_peer(group)) {
            self.announcer.refresh();
        }
    }

    /// This node has erased the group. Only what the peer has said of it is kept, in case this node
    /// takes the group again.
    pub(crate) fn handle_forgotten(&mut self) {
        let Self { mut remote, mut responder, .. } = std::mem::take(self);
        remote.forget_common();
        responder.cut_short();
        self.requester.handle_room(&remote);
        (self.remote, self.responder) = (remote, responder);
    }

    /// The peer has summarised its message tips. Returns whether this node wants to know them.
    pub(crate) fn handle_summary(&mut self, context: SessionContext<'_>) -> bool {
        let is_fetching = context.fetches_from_peer();
        if !is_fetching {
            self.remote.discard_tips();
        }
        is_fetching
    }

    pub(crate) fn handle_summarised(&mut self) {
        self.announcer.handle_summarised();
    }

    pub(crate) fn has_news(&self) -> bool {
        self.announcer.has_news()
    }

    pub(crate) fn poll_announcement(
        &mut self,
        group: &Group,
        most_logs: usize,
        may_summarise: bool,
    ) -> Option<Announcement> {
        self.announcer.poll(group, most_logs, may_summarise)
    }

    pub(crate) fn list_tips(
        &mut self,
        group: &Group,
        with_membership: bool,
        authors: Vec<IdentityId>,
    ) -> Announce {
        self.announcer.list(group, with_membership, authors)
    }

    /// Whether the peer has said that it holds every membership entry that this node does.
    pub(crate) fn peer_knows_roster(&self, group: &Group) -> bool {
        let tips = group.history.tips();
        self.is_mutual()
            && self.remote.common().iter().filter(|at| tips.contains(at)).count() == tips.len()
    }
}

// Fetching from the peer.
impl GroupSession {
    /// Whether membership entries that the peer's first announcement named may still come.
    pub(crate) fn awaits_opening_tips(&self) -> bool {
        self.remote.lacks_opening_tips() && self.requester.wants_membership()
    }

    pub(crate) fn wants_anything(&self) -> bool {
        self.requester.wants_anything() || self.refiller.wants_anything()
    }

    /// Whether something is wanted that the link could ask for now.
    pub(crate) fn wants_within(&self, allowance: Allowance) -> bool {
        (allowance.membership && self.requester.wants_membership())
            || (allowance.logs > 0 && self.wants_anything())
    }

    /// Returns true, once, when the peer has something for which this node has no room.
    pub(crate) fn poll_full(&mut self, context: SessionContext<'_>) -> bool {
        context.room() < Room::Everything && self.wants_anything() && self.refusals.note_own_full()
    }

    /// This node has room for more of the group than it had.
    pub(crate) fn handle_room(&mut self) {
        self.requester.handle_room(&self.remote);
        self.refiller.ask_again();
        self.refusals.forget_own_full();
    }

    pub(crate) fn poll_request(
        &mut self,
        context: SessionContext<'_>,
        requests: &Requests,
        allowance: Allowance,
    ) -> Result<Option<(Want, Request)>, IndexError> {
        match self.requester.poll(
            context,
            &self.remote,
            self.announcer.access(),
            requests,
            allowance,
        )? {
            None if allowance.logs > 0 => {
                self.refiller.poll(context, requests, allowance.logs.min(limits::WANT_LOGS))
            }
            request => Ok(request),
        }
    }

    /// Handles the end of an answer. Returns whether it brought entries that were not admitted, for
    /// a reason that the peer has not been told: they were well formed, and there was room for
    /// them.
    pub(crate) fn handle_served(
        &mut self,
        context: SessionContext<'_>,
        request: Request,
        served: Served,
    ) -> Result<bool, IndexError> {
        let abandoned_any = self.requester.handle_served(context, &self.remote, request, served)?;
        let could_take = context.room() == Room::Everything && context.fetches_from_peer();
        Ok(abandoned_any && !self.requester.peer_sent_malformed() && could_take)
    }

    pub(crate) fn handle_malformed(&mut self) {
        self.requester.handle_malformed();
    }

    pub(crate) fn handle_overflow(&mut self, request: Request) {
        self.requester.handle_overflow(request);
    }

    /// Notes why this node rejects the peer's entries, and returns whether that is news to the
    /// peer.
    pub(crate) fn note_rejection(&mut self, reason: &str) -> bool {
        self.refusals.note_own_reason(reason)
    }

    pub(crate) fn restore_blocklist(&mut self, blocklist: &TipsByLog) {
        self.requester.restore_blocklist(blocklist);
    }

    /// The tips that no later link should request from this peer, if it sent a malformed entry.
    pub(crate) fn into_blocklist(self) -> Option<TipsByLog> {
        self.requester.into_blocklist()
    }

    /// A round has begun, which ends only when all that the peer has announced so far is fetched.
    pub(crate) fn set_goals(&mut self) {
        self.requester.set_goals(&self.remote);
    }

    pub(crate) fn has_goals(&self) -> bool {
        self.requester.has_goals() || self.refiller.wants_anything()
    }

    pub(crate) fn clear_goals(&mut self) {
        self.refiller.give_up();
        self.requester.clear_goals();
    }

    pub(crate) fn remove_met_goals(
        &mut self,
        context: SessionContext<'_>,
    ) -> Result<(), IndexError> {
        self.requester.remove_met_goals(context)
    }
}

// Sending entries to the peer.
impl GroupSession {
    pub(crate) fn is_answering(&self, lane: Lane) -> bool {
        self.responder.is_answering(lane)
    }

    /// Starts an answer.
    pub(crate) fn handle_want(
        &mut self,
        context: SessionContext<'_>,
        want: &Want,
    ) -> Result<(), IndexError> {
        // A peer with no room asks neither for messages nor for a group that is new to it.
        if !want.messages.is_empty() || self.remote.serves_us().is_none() {
            self.refusals.set_peer_full(false);
        }
        self.responder.handle_want(context, want)
    }

    pub(crate) fn poll_answer(
        &mut self,
        context: SessionContext<'_>,
        lane: Lane,
        budget: Budget,
    ) -> Result<Option<AnswerPart>, IndexError> {
        self.responder.poll(context, self.announcer.access(), lane, budget)
    }

    pub(crate) fn handle_rejection(&mut self, reason: &str) {
        self.refusals.handle_reason(reason);
    }

    pub(crate) fn handle_full(&mut self) {
        self.refusals.set_peer_full(true);
    }

    /// Whether the peer fetches all that this node announces, and has refused none of it.
    pub(crate) fn peer_takes_everything(&self) -> bool {
        self.peer_has_announced()
            && !self.refusals.peer_is_full()
            && self.refusals.peer_reason().is_none()
    }

    pub(crate) fn has_started_introduction(&self) -> bool {
        self.introduction != Introduction::NotStarted
    }

    /// Queues the entries that show that this node belongs to the group, and returns the offer that
    /// goes before them. A node that is out of the group offers it to nobody.
    pub(crate) fn start_introduction(
        &mut self,
        context: SessionContext<'_>,
        group: &Group,
    ) -> Result<Option<Packer>, IndexError> {
        self.offered = group.offered_entry(&context.peer);
        self.pusher.set_queue(self.introduction.start(context, group));
        if group.is_member_or_replica(&context.me) { pack_offer(context, group) } else { Ok(None) }
    }

    pub(crate) fn is_introduction_acknowledged(&self, acked: u64) -> bool {
        self.introduction.is_acknowledged(acked)
    }

    /// Whether other members' membership entries are pushed to the peer too. They are not while the
    /// link opens, because the peer is then requesting what it lacks.
    pub(crate) fn pushes_relayed_entries(&self) -> bool {
        self.is_only_route() && self.reported == Some(PeerState::Connected)
    }

    /// Queues new membership entries for pushing, unless some are being pushed or served.
    pub(crate) fn queue_new_entries(&mut self, context: SessionContext<'_>) {
        if self.pusher.is_idle() && self.is_mutual() && !self.is_answering(Lane::Membership) {
            self.pusher.queue_new_entries(context, &self.remote, self.is_only_route());
        }
    }

    /// Queues the `erase`s that may make room for a peer that has none. Says whether any is new.
    pub(crate) fn queue_erases(&mut self, context: SessionContext<'_>) -> Result<bool, IndexError> {
        let is_needed = self.is_mutual() && self.refusals.peer_is_full();
        Ok(is_needed && self.pusher.queue_erases(context, &self.remote)?)
    }

    pub(crate) fn poll_push(
        &mut self,
        context: SessionContext<'_>,
        budget: Budget,
    ) -> Result<Packed, IndexError> {
        self.pusher.poll(context, self.announcer.access(), budget)
    }

    /// Notes that all which was queued for pushing has been sent, in frames up to this number.
    pub(crate) fn handle_pushed(&mut self, last_frame: u64) {
        self.introduction.handle_sent(last_frame);
    }
}

// Presence, and what the node is told about the peer.
impl GroupSession {
    pub(crate) fn reached_by_peer(&self) -> &Distances {
        self.presence.reached_by_peer()
    }

    pub(crate) fn has_sent_presence(&self) -> bool {
        self.presence.has_sent_any()
    }

    pub(crate) fn handle_presence(&mut self, changes: Vec<(IdentityId, u8)>) {
        self.presence.handle_changes(changes);
    }

    pub(crate) fn poll_presence(
        &mut self,
        online: &Distances,
        most: usize,
    ) -> Vec<(IdentityId, u8)> {
        self.presence.poll_changes(online, most)
    }

    pub(crate) fn reported_state(&self) -> Option<PeerState> {
        self.reported
    }

    /// Returns the peer's state, if that has changed since it was last reported.
    pub(crate) fn poll_state(
        &mut self,
        context: SessionContext<'_>,
        link_is_open: bool,
        introducing: bool,
    ) -> Option<PeerState> {
        let belongs = |group: &Group| group.access(&context.me) == Access::Everything;
        let caught_up =
            || context.group().is_some_and(belongs) && !self.remote.lacks_opening_tips();
        let state = match (self.announcer.access(), self.remote.serves_us()) {
            // A peer that has never had a part in the group has no state in it.
            (Access::Nothing, _) if !context.joins_through_peer() => {
                self.reported.map(|_| PeerState::Refused)?
            }
            _ if !link_is_open => PeerState::Connecting,
            (Access::Notice(_), _) | (_, Some(false)) => PeerState::Refused,
            (_, None) if introducing || self.responder.was_asked() => PeerState::CatchingUp,
            (_, None) => PeerState::Refused,
            (Access::Everything, Some(true)) if caught_up() => PeerState::Connected,
            (_, Some(true)) => PeerState::CatchingUp,
        };
        (self.reported.replace(state) != Some(state)).then_some(state)
    }

    /// The message tips that the peer has announced, and that this node does not hold.
    pub(crate) fn unheld(&self, context: SessionContext<'_>) -> Result<Vec<LogTip>, IndexError> {
        self.remote.missing_message_tips(context)
    }

    /// What the peer holds, unless it is a stranger or its link is still opening.
    pub(crate) fn view(&self, context: SessionContext<'_>) -> Result<Option<PeerView>, IndexError> {
        let is_known = *self.announcer.access() != Access::Nothing
            && self.reported.is_some_and(|state| state != PeerState::Connecting);
        let Some(group) = context.group().filter(|_| is_known) else { return Ok(None) };
        let unheld = self.unheld(context)?;
        let holding = self.is_mutual().then(|| self.remote.holding(context, group)).transpose()?;
        Ok(Some(PeerView { holding, refusal: self.refusal_reason(), unheld }))
    }

    fn refusal_reason(&self) -> Option<RefusalReason> {
        match (self.announcer.access(), self.remote.serves_us()) {
            (_, Some(false)) => Some(RefusalReason::WeAreOut),
            (Access::Notice(_), _) => Some(RefusalReason::PeerIsOut),
            _ if self.refusals.peer_is_full() => Some(RefusalReason::OverQuota),
            (_, None) if self.reported == Some(PeerState::Refused) => {
                Some(RefusalReason::NotShared)
            }
            _ => self.refusals.peer_reason().map(|reason| RefusalReason::TurnedAway(reason.into())),
        }
    }

    /// Whether the peer reaches no member except through this node.
    fn is_only_route(&self) -> bool {
        self.presence.reached_by_peer().is_empty()
    }
}
