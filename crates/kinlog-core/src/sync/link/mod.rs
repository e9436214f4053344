//! One connection to a peer, which carries every group that the two share.
//!
//! A poll takes a link through four steps: [`Link::review`], [`Link::request`], [`Link::transmit`]
//! and [`Link::report`]. The review comes before any frame is made, so a link stops serving a peer
//! the moment that the peer is excluded. What frames from the peer do is in [`receive`].

mod addresses;
mod burst;
mod catalog;
mod due;
mod entries;
mod expander;
mod heartbeat;
mod liveness;
mod path;
mod receipts;
mod receive;
mod reconciler;
mod rounds;
mod scheduler;
mod sessions;
mod splitter;
mod terms;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use burst::Burst;
use due::DueGroups;
use liveness::Liveness;
pub(super) use receive::FrameError;
use reconciler::Reconciler;
use rounds::Rounds;
use scheduler::Scheduler;
use sessions::Sessions;
use terms::Terms;
pub(super) use wire::Share;
use wire::Wire;

use super::blocklists::Blocklists;
use super::context::Context;
use super::frame::{Announce, CloseReason, Greeting, Message};
use super::partials::{Partials, Resumable};
use super::requests::Requests;
use super::routing::{Neighbor, Routing};
use super::session::{Allowance, GroupSession};
use super::{Ending, HistoryChange, Lane, LinkId, Log, Output, PeerState, PeerView};
use crate::addresses::AddressBook;
use crate::group::Access;
use crate::id::{GroupId, IdentityId};
use crate::messages::IndexError;
use crate::receipt::Receipt;

/// News that this node only relays waits this long. More of it then shares a frame, and the
/// author's own announcement reaches the peer first.
const RELAY_DELAY: Duration = Duration::from_millis(40);
/// How often a link that is waiting for its turn to request a log checks whether the turn has come.
const RECHECK: Duration = Duration::from_millis(500);
/// About how many bytes one log takes in a request.
const WANTED_LOG_BYTES: usize = 128;

pub(crate) struct Link {
    id: LinkId,
    peer: IdentityId,
    /// The recovery key for which the peer has proved that it acts.
    recovery_key: Option<IdentityId>,
    greeting: Greeting,
    /// Absent until the peer's greeting has come. Only then is it known what may be sent.
    terms: Option<Terms>,
    ending: Option<Ending>,
    wire: Wire,
    liveness: Liveness,
    rounds: Rounds,
    sessions: Sessions,
    reconciler: Reconciler,
    partials: Partials,
    scheduler: Scheduler,
    /// The groups in which there may be something to request.
    to_request: DueGroups,
    /// The groups in which what the peer holds has changed since the node last stored it.
    to_remember: DueGroups,
    is_open: bool,
    opening_reported: bool,
}

impl Link {
    /// `dialed` says that this node asked for the link.
    pub(super) fn new(
        context: Context<'_>,
        id: LinkId,
        peer: IdentityId,
        greeting: Greeting,
        dialed: bool,
    ) -> Self {
        let is_served =
            |&group: &GroupId| context.session(group, peer).peer_access() != Access::Nothing;
        let mut served = BTreeSet::new();
        served.extend(context.archive.group_ids().into_iter().filter(is_served));
        Self {
            id,
            peer,
            recovery_key: None,
            greeting,
            terms: None,
            ending: None,
            wire: Wire::new(context.now, greeting.encode()),
            liveness: Liveness::new(context.now),
            rounds: Rounds::new(),
            sessions: Sessions::new(served, dialed),
            reconciler: Reconciler::default(),
            partials: Partials::default(),
            scheduler: Scheduler::default(),
            to_request: DueGroups::default(),
            to_remember: DueGroups::default(),
            is_open: false,
            opening_reported: false,
        }
    }

    pub(super) fn id(&self) -> LinkId {
        self.id
    }

    pub(super) fn peer(&self) -> IdentityId {
        self.peer
    }

    /// Whether the peer came unasked, and is in none of this node's groups.
    pub(super) fn peer_is_stranger(&self) -> bool {
        self.sessions.peer_is_stranger()
    }

    /// Whether the peer has said which groups it serves, and what it holds of their membership.
    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the peer has greeted, and speaks only version 1. Such a release knows only format 1.
    pub(super) fn peer_is_old(&self) -> bool {
        self.terms.is_some_and(|terms| !terms.is_version_2())
    }

    pub(super) fn is_quiet(&self, now: Duration) -> bool {
        self.liveness.is_quiet(now)
    }

    /// Whether it is waiting for an acknowledgement.
    pub(super) fn is_busy(&self) -> bool {
        self.wire.unacked_bytes() > 0
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn session(&self, group: GroupId) -> Option<&GroupSession> {
        self.sessions.get(group)
    }

    /// Whether the peer's summaries have been followed up, so that all its tips in a group are known.
    pub(super) fn knows_logs(&self, group: GroupId) -> bool {
        self.reconciler.knows_logs(group)
    }

    /// What the peer holds of a group, once all its tips are known.
    pub(super) fn view(
        &self,
        context: Context<'_>,
        group: GroupId,
    ) -> Result<Option<PeerView>, IndexError> {
        let session = self.session(group).filter(|_| self.knows_logs(group));
        session.map_or(Ok(None), |session| session.view(context.session(group, self.peer)))
    }

    /// The groups that have a session.
    pub(super) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.sessions.ids_in(..)
    }

    /// The least advanced state among the link's groups that are not refused.
    pub(super) fn state(&self) -> PeerState {
        if !self.is_open() {
            return PeerState::Connecting;
        }
        let in_any_group =
            |state| self.sessions.iter().any(|session| session.reported_state() == Some(state));
        let states = [PeerState::CatchingUp, PeerState::Connected, PeerState::Refused];
        states.into_iter().find(|&state| in_any_group(state)).unwrap_or(PeerState::Connected)
    }

    /// The peer as a first hop to other members, if each side serves the other the whole group.
    pub(super) fn neighbor(&self, group: GroupId) -> Option<Neighbor<'_>> {
        let session = self.session(group).filter(|session| session.is_mutual())?;
        Some(Neighbor { link: self.id, peer: self.peer, reaches: session.reached_by_peer() })
    }

    /// When the link must next be polled, if nothing happens before.
    pub(super) fn deadline(&self) -> Duration {
        let announce = self.scheduler.deadline(&self.wire).filter(|_| self.terms.is_some());
        let remember = self.to_remember.deadline().filter(|_| self.reconciler.is_done());
        let timers = self.wire.heartbeat.due().min(self.liveness.deadline(self.is_open()));
        let work = [announce, self.to_request.deadline(), remember];
        work.into_iter().flatten().fold(timers, Duration::min)
    }

    /// Ends the link in the next poll. The first ending that is given counts.
    pub(super) fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    pub(super) fn close(&mut self, reason: CloseReason) {
        self.end(Ending::Ours(reason));
    }

    /// Returns a round that covers all that this node holds now.
    pub(super) fn begin_round(&mut self) -> u64 {
        self.rounds.begin()
    }

    pub(super) fn send(&mut self, message: Message) {
        self.scheduler.queue_control(message);
    }

    /// Some of a group's logs have grown. Each comes with whether this node wrote in it.
    pub(super) fn handle_growth(
        &mut self,
        now: Duration,
        group: GroupId,
        logs: &BTreeMap<Log, bool>,
    ) {
        if logs.contains_key(&None) {
            self.sessions.mark_dirty(group);
        }
        let Some(session) = self.sessions.get_mut(group) else { return };
        if session.serves_everything() {
            session.handle_growth(logs.keys().copied());
            let wrote_any = logs.values().any(|&own| own);
            let due = if wrote_any { now } else { now + RELAY_DELAY };
            self.scheduler.queue_announcement(group, Lane::of(logs), due);
            if logs.get(&None).is_some_and(|&own| own || session.pushes_relayed_entries()) {
                self.scheduler.entries.queue_push(group);
            }
        }
        self.recheck_now(now, group);
    }

    /// A member's address record has changed.
    pub(super) fn handle_record(&mut self, member: IdentityId) {
        self.scheduler.addresses.handle_record(member);
    }

    pub(super) fn queue_receipt(&mut self, receipt: Receipt) {
        self.scheduler.receipts.queue(receipt);
    }

    /// The link may not have survived. A new round makes the peer answer, and until it has, the
    /// link counts as quiet.
    pub(super) fn handle_network_change(&mut self) {
        self.liveness.handle_network_change();
        self.rounds.begin();
    }

    /// Takes over the entries that an earlier link to the peer left unfinished, and tells the peer.
    pub(super) fn resume(&mut self, resumable: &mut Resumable) {
        if self.terms.is_some_and(Terms::is_version_2)
            && let Some(earlier) = resumable.take(self.peer)
        {
            for (entry, held) in self.partials.resume(earlier) {
                self.send(Message::Resume(entry, held));
            }
        }
    }

    /// This node has room for more of a group than it had.
    pub(super) fn handle_room(&mut self, group: GroupId) {
        if let Some(session) = self.sessions.get_mut(group) {
            session.handle_room();
            self.sessions.mark_dirty(group);
        }
    }

    /// Something has changed about the history that this node holds of a group.
    pub(super) fn handle_history(&mut self, group: GroupId, change: HistoryChange) {
        let Some(session) = self.sessions.get_mut(group) else { return };
        match change {
            HistoryChange::Lacks => {}
            HistoryChange::Clock => session.handle_clock_change(),
            HistoryChange::Compacted => session.handle_compacted(),
        }
        self.sessions.mark_dirty(group);
    }

    /// This node has erased a group. A peer that took it for a holder is told.
    pub(super) fn handle_forgotten(&mut self, group: GroupId) {
        let Some(session) = self.sessions.get_mut(group) else { return };
        if session.serves_everything() {
            self.scheduler.queue_control(Message::Announce(Announce::withdrawal(group)));
        }
        session.handle_forgotten();
        self.scheduler.entries.cancel_parts(group);
        self.scheduler.cancel_introduction(group);
        self.sessions.mark_dirty(group);
    }

    /// If the link is waiting for its turn to request something of a group, it checks again now.
    pub(super) fn recheck_now(&mut self, now: Duration, group: GroupId) {
        if self.to_request.contains(group) {
            self.to_request.add(group, now);
        }
    }

    /// A group's routes have been computed again, and `changed` says whether any differs.
    pub(super) fn handle_routes(&mut self, now: Duration, group: GroupId, changed: bool) {
        let is_outdated = |session: &GroupSession| {
            session.is_mutual() && (changed || !session.has_sent_presence())
        };
        if self.session(group).is_some_and(is_outdated) {
            self.scheduler.queue_presence(group, now + RELAY_DELAY);
        }
    }

    /// Closes the link if a timer has expired, or if its peer reads too little.
    pub(super) fn check_limits(&mut self, now: Duration) {
        if let Some(reason) = self.liveness.timeout(now, self.is_open()) {
            self.close(reason);
        } else if self.scheduler.is_overloaded() {
            self.close(CloseReason::Overloaded);
        }
    }

    /// Decides afresh what the peer may be served of each dirty group, and queues what follows.
    pub(super) fn review(
        &mut self,
        context: Context<'_>,
        routing: &mut Routing,
        blocklists: &Blocklists,
    ) -> Result<(), IndexError> {
        let context = Context { recovery_key: self.recovery_key, ..context };
        for group in self.sessions.dirty() {
            let context = context.session(group, self.peer);
            let access = context.peer_access();
            let Some(session) = self.sessions.for_review(group, access != Access::Nothing) else {
                continue;
            };
            if let Some(blocklist) = blocklists.get(self.peer, group) {
                session.restore_blocklist(blocklist);
            }
            let review = session.review(context, access);
            if let Some(horizon) = session.review_history(context)? {
                self.scheduler.queue_control(horizon);
            }
            if session.queue_erases(context)? {
                self.scheduler.entries.queue_push(group);
            }
            if review.access_changed {
                self.scheduler.cancel_introduction(group);
                routing.invalidate(group);
            }
            if review.announce {
                self.scheduler.queue_announcement(group, Lane::Membership, context.now);
                self.rounds.begin();
            }
            if review.fetch {
                self.to_request.add(group, context.now);
            } else {
                self.rounds.finish_group(group);
            }
            if review.refresh {
                self.send(Message::Refresh(group));
                self.rounds.begin();
            }
            if review.introduce && self.is_open() {
                self.scheduler.queue_introduction(group);
            }
        }
        Ok(())
    }

    /// Queues a request for each group that is due, and in which this peer has something to fetch.
    pub(super) fn request(
        &mut self,
        context: Context<'_>,
        requests: &mut Requests,
    ) -> Result<(), IndexError> {
        let context = Context { recovery_key: self.recovery_key, ..context };
        let has_lanes = self.terms.is_some_and(Terms::is_version_2);
        let most_logs = self.wire.window().div_ceil(WANTED_LOG_BYTES).max(1);
        for group in self.to_request.take_due(context.now) {
            let context = context.session(group, self.peer);
            let Some(session) = self.sessions.get_mut(group) else { continue };
            let awaited_opening = session.awaits_opening_tips();
            if !context.fetches_from_peer() {
                session.clear_goals();
            } else {
                let [asks_membership, asks_messages] = [Lane::Membership, Lane::Messages]
                    .map(|lane| requests.is_open(group, lane, self.id));
                // In version 1 the two lanes are one.
                let membership = !asks_membership && (has_lanes || !asks_messages);
                let logs = if asks_membership || asks_messages { 0 } else { most_logs };
                if logs > 0 && session.poll_full(context) {
                    self.scheduler.queue_control(Message::Full(group));
                }
                let allowance = Allowance { membership, logs };
                if let Some((want, request)) = session.poll_request(context, requests, allowance)? {
                    self.scheduler.queue_want(want);
                    requests.insert(group, self.id, request, self.wire.path_delay());
                } else if session.wants_within(allowance) {
                    self.to_request.add(group, context.now + RECHECK);
                }
                session.remove_met_goals(context)?;
            }
            if !session.has_goals() {
                self.rounds.finish_group(group);
            }
            if session.awaits_opening_tips() != awaited_opening {
                self.sessions.mark_dirty(group);
            }
        }
        Ok(())
    }

    /// Gives the transport the frames that fit.
    pub(super) fn transmit(
        &mut self,
        context: Context<'_>,
        share: Share,
        routing: &Routing,
        book: &AddressBook,
        out: &mut Vec<Output>,
    ) -> Result<(), IndexError> {
        self.wire.begin_burst(context.now, share);
        if let Some(terms) = self.terms {
            self.scheduler.send(&mut Burst {
                context,
                link: self.id,
                peer: self.peer,
                terms,
                routing,
                book,
                wire: &mut self.wire,
                sessions: &mut self.sessions,
                rounds: &mut self.rounds,
            })?;
        }
        self.wire.end_burst();
        self.liveness.handle_poll(
            context.now,
            self.wire.awaits_ack_since(),
            self.wire.path_delay(),
        );
        let frames = self.wire.take_frames();
        if !frames.is_empty() {
            out.push(Output::Send(self.id, frames));
        }
        Ok(())
    }

    /// Tells the node what has changed about the peer.
    pub(super) fn report(
        &mut self,
        context: Context<'_>,
        out: &mut Vec<Output>,
    ) -> Result<(), IndexError> {
        self.scheduler.finish_introductions(&mut self.sessions, self.wire.last_acked());
        self.report_receipts(out);
        let is_open = self.is_open();
        for group in self.sessions.take_dirty() {
            let Some(session) = self.sessions.get_mut(group) else { continue };
            if is_open && session.peer_has_announced() {
                out.push(Output::Acked(self.peer, group));
            }
            let context = context.session(group, self.peer);
            let introducing = self.scheduler.is_introducing(group);
            if let Some(state) = session.poll_state(context, is_open, introducing) {
                out.push(Output::State(self.peer, group, state));
                if matches!(state, PeerState::Connected | PeerState::Refused) {
                    self.to_remember.add(group, context.now);
                }
            }
        }
        if self.reconciler.is_done() {
            for group in self.to_remember.take_due(context.now) {
                let view = self.view(context, group)?;
                out.extend(view.map(|view| Output::Remember(self.peer, group, view)));
            }
        }
        if is_open && !std::mem::replace(&mut self.opening_reported, true) {
            out.push(Output::Opened(self.id));
        }
        if self.reconciler.is_done()
            && let Some(round) = self.rounds.poll_completed(self.wire.last_acked())
        {
            out.push(Output::RoundComplete(self.id, round));
        }
        Ok(())
    }

    /// Takes apart a link that has ended. It says goodbye if this node ended it, and returns how it
    /// ended and its sessions.
    pub(super) fn finish(
        mut self,
        resumable: &mut Resumable,
        out: &mut Vec<Output>,
    ) -> (Ending, BTreeMap<GroupId, GroupSession>) {
        self.report_receipts(out);
        if !self.peer_is_stranger() {
            resumable.insert(self.peer, std::mem::take(&mut self.partials));
        }
        let ending = self.ending.expect("only a link that has ended is finished");
        if let Ending::Ours(reason) = ending {
            self.wire.send(&Message::Goodbye(reason));
            out.push(Output::Send(self.id, self.wire.take_frames()));
        }
        (ending, self.sessions.into_map())
    }

    fn report_receipts(&mut self, out: &mut Vec<Output>) {
        let taken = self.scheduler.receipts.poll_taken(self.wire.last_acked());
        out.extend((!taken.is_empty()).then_some(Output::ReceiptsTaken(self.peer, taken)));
    }
}
