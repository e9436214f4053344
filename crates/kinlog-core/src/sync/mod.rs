//! The sync protocol: one state machine for all of a node's links, under every transport.
//!
//! Each side *announces* the tips of what it may serve, and keeps them up to date. The other side
//! *wants* what it lacks, each log from one peer at a time, so a mesh carries each entry to each node
//! about once. The *answer* comes in batches, within a window of unacknowledged bytes.
//!
//! Inputs are the `handle_*` methods. [`SyncState::poll`] gives the frames to send, and must be called
//! only when all that the [`Archive`] holds is durable: that is what makes every acknowledgement,
//! announcement and batch durable before it is sent.

mod announce;
mod answer;
mod ask;
// The simulator reads frames, and its scripted peers write them.
#[doc(hidden)]
pub mod frame;
mod link;
mod presence;
mod receive;
mod report;
mod share;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use frame::{CloseReason, Incoming, VERSION};
pub use receive::{Delivery, Receipt};
pub use report::{PeerState, PeerView, RefusalReason};

use crate::entry::Tip;
use crate::group::{Access, Group, Span};
use crate::id::{GroupId, IdentityId};
use crate::index::Position;
use crate::invitation::{TokenRefusal, TokenSecret};
use crate::limits;
use crate::messages::{IndexError, MessageIndex};
use ask::Asks;
use frame::{Greeting, Message};
use link::Link;
use presence::Routes;
use share::Answered;

/// Names a link. The caller chooses it, and never uses one twice.
pub type LinkId = u64;

/// One of a group's logs: the message log of an author or, with none, all membership entries.
pub type Log = Option<IdentityId>;

/// What the node holds, as the state machine needs to see it.
pub trait Archive {
    /// Every group of which something is held.
    fn group_ids(&self) -> Vec<GroupId>;
    /// One of them.
    fn group(&self, id: GroupId) -> Option<&Group>;
    /// Its message entries.
    fn message_index(&self, id: GroupId) -> Box<dyn MessageIndex + '_>;
    /// The bytes of one of its membership entries.
    fn membership_entry(&self, id: GroupId, at: Position) -> Result<Vec<u8>, IndexError>;
    /// The first message entries of a span: at least one, and no more once they fill `bytes`.
    fn message_entries(
        &self,
        id: GroupId,
        span: Span,
        bytes: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError>;
    /// Whether this node was told to join a group through a peer.
    fn joins_through(&self, id: GroupId, peer: IdentityId) -> bool;
    /// Whether to ask for messages at all. Only the simulator says no.
    fn wants_messages(&self) -> bool;
    /// Whether more of a group would fit. Only a replica with a quota says no.
    fn has_room(&self, _id: GroupId) -> bool {
        true
    }
}

/// The sync state of one node.
pub struct SyncState {
    me: IdentityId,
    instance: u64,
    links: BTreeMap<LinkId, Link>,
    asks: Asks,
    routes: BTreeMap<GroupId, Routes>,
    /// Members to whom the last route has gone, each with the time until which it counts as online.
    fading: BTreeMap<(GroupId, IdentityId), Duration>,
    /// The logs that have grown since the last poll, and whether this node wrote in each.
    grown: BTreeMap<GroupId, BTreeMap<Log, bool>>,
    /// The groups in which who is online may have changed.
    stale_routes: BTreeSet<GroupId>,
    /// Tips behind which a peer sent something malformed. They outlive the link, so that
    /// reconnecting does not fetch the same again.
    poisoned: BTreeMap<(IdentityId, GroupId), Answered>,
}

/// What the node must do, or may want to know.
#[derive(Debug)]
pub enum Output {
    /// Send these frames, in order.
    Send(LinkId, Vec<Vec<u8>>),
    /// The peer's opening announcement has come.
    Opened(LinkId),
    /// Each side has all that it will take of what the other held when this round began.
    InStep(LinkId, u64),
    /// The link is over. Frames already given should still be sent.
    Closed(LinkId, Ending),
    /// A peer's state in a group has changed.
    State(IdentityId, GroupId, PeerState),
    /// A member has come online, or gone offline.
    Presence(IdentityId, GroupId, bool),
    /// A peer may have acknowledged more of a group.
    Acked(IdentityId, GroupId),
    /// What a peer holds of a group is worth storing.
    Remember(IdentityId, GroupId, PeerView),
}

/// How a link ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ending {
    /// This node ended it.
    #[error("this node ended the link: {0}")]
    Ours(CloseReason),
    /// The peer did.
    #[error("the peer ended the link: {0}")]
    Theirs(CloseReason),
    /// The transport failed, with no goodbye.
    #[error("the link broke")]
    Broken,
}

/// What every step of a poll needs to see.
#[derive(Clone, Copy)]
struct Context<'a> {
    now: Duration,
    me: IdentityId,
    archive: &'a dyn Archive,
}

impl SyncState {
    /// A node with no links. `instance` is random, and drawn anew at each start.
    pub fn new(me: IdentityId, instance: u64) -> Self {
        let (links, asks, routes, fading, grown, stale_routes, poisoned) = Default::default();
        Self { me, instance, links, asks, routes, fading, grown, stale_routes, poisoned }
    }

    /// Takes a link whose peer has proved its identity. `sought` says that this node asked for it,
    /// and `nonce` is random.
    pub fn handle_open(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        peer: IdentityId,
        sought: bool,
        nonce: u64,
    ) {
        let greeting = Greeting { versions: (VERSION, VERSION), instance: self.instance, nonce };
        let mut link = Link::new(now, peer, greeting);
        let served = |id: &GroupId| {
            archive.group(*id).is_some_and(|group| group.access(&peer) != Access::Nothing)
        };
        link.touched = archive.group_ids().into_iter().filter(served).collect();
        link.stranger = !sought && link.touched.is_empty();

        let live = || self.links.iter().filter(|(_, link)| link.ending.is_none());
        let strangers: Vec<LinkId> =
            live().filter(|(_, link)| link.stranger).map(|(&id, _)| id).collect();
        // The oldest stranger makes room, so that strangers can keep out neither members nor joiners.
        if live().count() >= limits::LINKS
            || (link.stranger && strangers.len() >= limits::STRANGER_LINKS)
        {
            let oldest = strangers.first().and_then(|id| self.links.get_mut(id));
            oldest.unwrap_or(&mut link).end(CloseReason::TooManyLinks);
        }
        self.links.insert(id, link);
    }

    /// A frame is arriving or being checked, and has not been handed in yet.
    pub fn handle_progress(&mut self, now: Duration, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.wire.hear(now);
        }
    }

    /// Ends a link, unless it has ended already.
    pub fn handle_close(&mut self, id: LinkId, ending: Ending) {
        if let Some(link) = self.links.get_mut(&id) {
            link.ending.get_or_insert(ending);
        }
    }

    /// Ends every link.
    pub fn handle_close_all(&mut self, farewell: CloseReason) {
        self.links.values_mut().for_each(|link| link.end(farewell));
    }

    /// An entry has been taken. `own` says that this node has just written it.
    pub fn handle_growth(&mut self, group: GroupId, log: Log, own: bool) {
        *self.grown.entry(group).or_default().entry(log).or_default() |= own;
    }

    /// The node has been told to join a group.
    pub fn handle_joining(&mut self, group: GroupId) {
        self.handle_growth(group, None, false);
    }

    /// Starts a round with a peer. [`Output::InStep`] for this link and round, or a later round,
    /// follows unless the link closes first.
    pub fn handle_round(&mut self, peer: IdentityId) -> Option<(LinkId, u64)> {
        let (id, link) = self.link_to(peer)?;
        Some((id, link.next_round()))
    }

    /// Asks a peer to honour a token. Returns the link on which it will answer.
    pub fn handle_redeem(
        &mut self,
        peer: IdentityId,
        group: GroupId,
        secret: TokenSecret,
    ) -> Option<LinkId> {
        let (id, link) = self.link_to(peer)?;
        link.outbox.push_back(Message::Redeem(group, secret));
        Some(id)
    }

    /// Answers a [`Delivery::Redeem`].
    pub fn handle_redeemed(&mut self, id: LinkId, group: GroupId, refusal: Option<TokenRefusal>) {
        if let Some(link) = self.links.get_mut(&id) {
            link.outbox.push_back(Message::Redeemed(group, refusal));
        }
    }

    /// Answers a [`Delivery::Offer`] for which there is no room.
    pub fn handle_no_room(&mut self, id: LinkId, group: GroupId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.outbox.push_back(Message::Full(group));
        }
    }

    /// Works out all that follows from the inputs so far. After an error, the node must read its
    /// state back and close every link; what is already in `out` is still good.
    pub fn poll(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        out: &mut Vec<Output>,
    ) -> Result<(), IndexError> {
        let context = Context { now, me: self.me, archive };
        self.drop_ended(context, out);
        for (group, logs) in std::mem::take(&mut self.grown) {
            self.links.values_mut().for_each(|link| link.handle_growth(now, group, &logs));
            if logs.contains_key(&None) {
                self.stale_routes.insert(group);
            }
        }
        for group in self.asks.take_freed() {
            self.links.values_mut().for_each(|link| link.wake_asker(now, group));
        }
        for (&id, link) in &mut self.links {
            link.review(context, &mut self.stale_routes, &self.poisoned);
            link.ask(context, id, &mut self.asks)?;
        }
        self.update_routes(context, out);

        // The windows of all links share one budget, so that many slow peers cost little memory.
        let window = (limits::WINDOWS_BYTES / self.links.len().max(1))
            .clamp(limits::LEAST_WINDOW_BYTES, limits::WINDOW_BYTES);
        for (&id, link) in &mut self.links {
            link.wire.window = window;
            link.transmit(context, id, &self.routes)?;
            if !link.wire.out.is_empty() {
                out.push(Output::Send(id, std::mem::take(&mut link.wire.out)));
            }
            link.report(context, id, out)?;
        }
        Ok(())
    }

    /// When [`SyncState::poll`] is next due, if nothing happens before.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.links.values().map(Link::deadline).chain(self.fading.values().copied()).min()
    }

    fn link_to(&mut self, peer: IdentityId) -> Option<(LinkId, &mut Link)> {
        let mut links =
            self.links.iter_mut().filter(|(_, link)| link.peer == peer && link.ending.is_none());
        links.next_back().map(|(&id, link)| (id, link))
    }

    fn drop_ended(&mut self, context: Context<'_>, out: &mut Vec<Output>) {
        self.links.values_mut().for_each(|link| link.check_limits(context.now));
        let ended: Vec<(LinkId, Link)> =
            self.links.extract_if(.., |_, link| link.ending.is_some()).collect();
        for (id, mut link) in ended {
            let ending = link.ending.expect("that is why it was taken out");
            if let Ending::Ours(farewell) = ending {
                link.wire.send(&Message::Goodbye(farewell));
                out.push(Output::Send(id, std::mem::take(&mut link.wire.out)));
            }
            let replaced = self.links.values().any(|other| other.peer == link.peer);
            for (group, share) in link.shares {
                self.asks.finish(group, id);
                self.stale_routes.insert(group);
                // A view that cannot be worked out leaves the stored one as it was.
                if let Ok(Some(view)) = share.view(context, group) {
                    out.push(Output::Remember(link.peer, group, view));
                }
                if share.reported.is_some() && !replaced {
                    out.push(Output::State(link.peer, group, PeerState::Offline));
                }
                if share.poisoned {
                    if self.poisoned.len() >= limits::LINKS {
                        self.poisoned.pop_first();
                    }
                    self.poisoned.insert((link.peer, group), share.answered);
                }
            }
            out.push(Output::Closed(id, ending));
        }
    }
}
