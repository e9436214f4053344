//! The state machine's inputs, its poll and its queries. It owns the links and what they share.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blocklists::Blocklists;
use super::context::Context;
use super::frame::{CloseReason, Frame, Greeting, Incoming, Message, VERSION};
use super::link::{FrameError, Link};
use super::requests::Requests;
use super::routing::Routing;
use super::{Archive, Delivery, Ending, LinkId, Log, Output, PeerState, PeerView, Receipt};
use crate::entry::Tip;
use crate::id::{GroupId, IdentityId};
use crate::invitation::{TokenRefusal, TokenSecret};
use crate::limits;
use crate::messages::IndexError;

/// The sync state of one node.
pub struct SyncState {
    me: IdentityId,
    instance: u64,
    links: BTreeMap<LinkId, Link>,
    requests: Requests,
    routing: Routing,
    blocklists: Blocklists,
    /// The logs that have grown since the last poll, and whether this node wrote in each.
    grown: BTreeMap<GroupId, BTreeMap<Log, bool>>,
}

impl SyncState {
    /// A node with no links. `instance` is random, and drawn anew at each start.
    pub fn new(me: IdentityId, instance: u64) -> Self {
        Self {
            me,
            instance,
            links: BTreeMap::new(),
            requests: Requests::default(),
            routing: Routing::default(),
            blocklists: Blocklists::default(),
            grown: BTreeMap::new(),
        }
    }

    /// Adds a link whose peer has proved its identity. `dialed` says that this node asked for it,
    /// and `nonce` is random.
    pub fn handle_open(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        peer: IdentityId,
        dialed: bool,
        nonce: u64,
    ) {
        let greeting = Greeting { versions: (VERSION, VERSION), instance: self.instance, nonce };
        let mut link = Link::new(self.context(now, archive), id, peer, greeting, dialed);

        let live = || self.links.values().filter(|link| !link.has_ended());
        let strangers: Vec<LinkId> =
            live().filter(|link| link.peer_is_stranger()).map(Link::id).collect();
        // The oldest stranger makes room, so that strangers can keep out neither members nor
        // joiners.
        if live().count() >= limits::LINKS
            || (link.peer_is_stranger() && strangers.len() >= limits::STRANGER_LINKS)
        {
            let oldest = strangers.first().and_then(|id| self.links.get_mut(id));
            oldest.unwrap_or(&mut link).close(CloseReason::TooManyLinks);
        }
        self.links.insert(id, link);
    }

    /// Notes that a frame is still arriving or being verified, which shows that the peer is alive.
    pub fn handle_progress(&mut self, now: Duration, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.handle_activity(now);
        }
    }

    /// Handles a frame. The node must act on what it delivers before it hands in the next frame.
    pub fn handle_frame(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        frame: Incoming,
    ) -> Result<Option<Delivery>, IndexError> {
        let context = self.context(now, archive);
        let Some(link) = self.links.get_mut(&id).filter(|link| !link.has_ended()) else {
            return Ok(None);
        };
        link.handle_activity(now);
        let outcome = match frame.0 {
            Frame::Greeting(greeting) => self.handle_greeting(now, id, greeting).map(|()| None),
            Frame::Numbered { number, message, entries } => link.handle_message(
                context,
                number,
                message,
                entries,
                &mut self.requests,
                &mut self.routing,
            ),
        };
        match outcome {
            Ok(delivery) => Ok(delivery),
            Err(FrameError::Index(error)) => Err(error),
            Err(FrameError::Peer(reason)) => {
                self.handle_close(id, Ending::Ours(reason));
                Ok(None)
            }
        }
    }

    /// Learns what became of the entries in a [`Delivery::Entries`].
    pub fn handle_receipt(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        group: GroupId,
        receipt: &Receipt,
    ) {
        if receipt.taken > 0 {
            self.requests.handle_progress(now, group, id);
        }
        let context = self.context(now, archive);
        for link in self.links.values_mut() {
            link.handle_receipt(context, group, receipt, link.id() == id, &mut self.requests);
        }
    }

    /// Ends a link, unless it has ended already.
    pub fn handle_close(&mut self, id: LinkId, ending: Ending) {
        if let Some(link) = self.links.get_mut(&id) {
            link.end(ending);
        }
    }

    /// Ends every link.
    pub fn handle_close_all(&mut self, reason: CloseReason) {
        self.links.values_mut().for_each(|link| link.close(reason));
    }

    /// Notes that an entry has been added to a log. `own` says that this node has just written it.
    pub fn handle_growth(&mut self, group: GroupId, log: Log, own: bool) {
        *self.grown.entry(group).or_default().entry(log).or_default() |= own;
    }

    /// Notes that the node has been told to join a group.
    pub fn handle_joining(&mut self, group: GroupId) {
        self.handle_growth(group, None, false);
    }

    /// Notes that the node has room for more of a group than it had.
    pub fn handle_room(&mut self, group: GroupId) {
        self.links.values_mut().for_each(|link| link.handle_room(group));
    }

    /// Notes that the node has erased a group. This must come before any other input.
    pub fn handle_forgotten(&mut self, group: GroupId) {
        self.grown.remove(&group);
        self.links.values_mut().for_each(|link| link.handle_forgotten(group));
    }

    /// Starts a round with a peer. [`Output::RoundComplete`] follows for this link, with this round or a
    /// later one, unless the link closes first.
    pub fn handle_round(&mut self, peer: IdentityId) -> Option<(LinkId, u64)> {
        let link = self.newest_link_to(peer)?;
        Some((link.id(), link.begin_round()))
    }

    /// Presents an invitation token to a peer, and returns the link on which the peer will answer.
    pub fn handle_redeem(
        &mut self,
        peer: IdentityId,
        group: GroupId,
        secret: TokenSecret,
    ) -> Option<LinkId> {
        let link = self.newest_link_to(peer)?;
        link.send(Message::Redeem(group, secret));
        Some(link.id())
    }

    /// Answers a [`Delivery::Redeem`].
    pub fn handle_redeemed(&mut self, id: LinkId, group: GroupId, refusal: Option<TokenRefusal>) {
        if let Some(link) = self.links.get_mut(&id) {
            link.send(Message::Redeemed(group, refusal));
        }
    }

    /// Answers a [`Delivery::Offer`] of a group for which there is no room.
    pub fn handle_no_room(&mut self, id: LinkId, group: GroupId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.send(Message::Full(group));
        }
    }

    /// Appends to `out` the frames and events that follow from the inputs so far. After an error,
    /// the node must reload its state and close every link; what is already in `out` is still
    /// valid.
    pub fn poll(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        out: &mut Vec<Output>,
    ) -> Result<(), IndexError> {
        let context = self.context(now, archive);
        self.remove_ended_links(context, out);
        for (group, logs) in std::mem::take(&mut self.grown) {
            self.links.values_mut().for_each(|link| link.handle_growth(now, group, &logs));
            if logs.contains_key(&None) {
                self.routing.invalidate(group);
            }
        }
        for group in self.requests.take_finished() {
            self.links.values_mut().for_each(|link| link.recheck_now(now, group));
        }
        for link in self.links.values_mut() {
            link.review(context, &mut self.routing, &self.blocklists);
            link.request(context, &mut self.requests)?;
        }
        self.update_routes(context, out);

        // The windows of all links share one budget, so that many slow peers cost little memory.
        let window = (limits::WINDOWS_BYTES / self.links.len().max(1))
            .clamp(limits::LEAST_WINDOW_BYTES, limits::WINDOW_BYTES);
        for link in self.links.values_mut() {
            link.transmit(context, window, &self.routing, out)?;
            link.report(context, out)?;
        }
        Ok(())
    }

    /// When [`SyncState::poll`] is next due, if nothing happens before.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.links.values().map(Link::deadline).chain(self.routing.deadline()).min()
    }

    /// Whether another member is connected to this node, directly or through others.
    pub fn is_online(&self, group: GroupId, member: &IdentityId) -> bool {
        self.routing.is_online(group, member)
    }

    /// Whether a peer may be about to bring membership entries that it had when its link opened.
    pub fn is_catching_up(&self, group: GroupId) -> bool {
        self.links.values().any(|link| {
            let session = link.session(group).filter(|session| session.serves_everything());
            session.is_some_and(|session| !link.is_open() || session.awaits_opening_tips())
        })
    }

    /// Whether a link has opened, and something has arrived on it recently.
    pub fn is_responsive(&self, now: Duration, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.is_open() && !link.is_quiet(now))
    }

    /// The state of a link as a whole: the least advanced among its groups that are not refused.
    pub fn link_state(&self, id: LinkId) -> PeerState {
        self.links.get(&id).map_or(PeerState::Offline, Link::state)
    }

    /// The state of one group on a link.
    pub fn group_state(&self, id: LinkId, group: GroupId) -> Option<PeerState> {
        self.links.get(&id)?.session(group)?.reported_state()
    }

    /// Whether a link's peer is a member or a replica that has refused nothing of a group. At the end
    /// of a round, it then holds all that this node held when the round began.
    pub fn takes_everything(&self, id: LinkId, group: GroupId) -> bool {
        let session = self.links.get(&id).and_then(|link| link.session(group));
        session.is_some_and(|session| session.peer_takes_everything())
    }

    /// The tips that each connected member or replica has announced in one log. Message tips count
    /// only from peers that serve this node everything.
    pub fn announced(&self, group: GroupId, log: Log) -> Vec<(IdentityId, Vec<Tip>)> {
        let tips = |link: &Link| {
            let tips = link.session(group)?.announced(log)?;
            Some((link.peer(), tips.iter().map(|log| log.tip).collect()))
        };
        self.links.values().filter(|link| link.is_open()).filter_map(tips).collect()
    }

    /// What one connected peer holds of a group.
    pub fn view(
        &self,
        archive: &dyn Archive,
        group: GroupId,
        peer: IdentityId,
    ) -> Result<Option<PeerView>, IndexError> {
        let link = self.links.values().rfind(|link| link.peer() == peer && link.is_open());
        let Some(session) = link.and_then(|link| link.session(group)) else { return Ok(None) };
        session.view(self.context(Duration::ZERO, archive).session(group, peer))
    }

    /// Each connected peer of a group, with its state and, once its link is open, what it holds.
    pub fn peers(
        &self,
        archive: &dyn Archive,
        group: GroupId,
    ) -> Result<Vec<(IdentityId, PeerState, Option<PeerView>)>, IndexError> {
        let context = self.context(Duration::ZERO, archive);
        let mut peers = Vec::new();
        for link in self.links.values() {
            if let Some(session) = link.session(group)
                && let Some(state) = session.reported_state()
            {
                let view = session.view(context.session(group, link.peer()))?;
                peers.push((link.peer(), state, view));
            }
        }
        Ok(peers)
    }

    fn context<'a>(&self, now: Duration, archive: &'a dyn Archive) -> Context<'a> {
        Context { now, me: self.me, archive }
    }

    fn newest_link_to(&mut self, peer: IdentityId) -> Option<&mut Link> {
        self.links.values_mut().rfind(|link| link.peer() == peer && !link.has_ended())
    }

    fn handle_greeting(
        &mut self,
        now: Duration,
        id: LinkId,
        greeting: Greeting,
    ) -> Result<(), FrameError> {
        let peer = self.links[&id].peer();
        let to_peer =
            self.links.values_mut().filter(|link| link.peer() == peer && !link.has_ended());
        let mut links: Vec<&mut Link> = to_peer.collect();
        let at = links.iter().position(|link| link.id() == id).expect("the greeting came on it");
        Ok(links.remove(at).handle_greeting(now, greeting, links)?)
    }

    fn update_routes(&mut self, context: Context<'_>, out: &mut Vec<Output>) {
        for id in self.routing.take_stale() {
            let Some(group) = context.archive.group(id) else { continue };
            let neighbors: Vec<_> =
                self.links.values().filter_map(|link| link.neighbor(id)).collect();
            let changed = self.routing.update(context, group, &neighbors, out);
            self.links.values_mut().for_each(|link| link.handle_routes(context.now, id, changed));
        }
        self.routing.expire(context.now, out);
    }

    fn remove_ended_links(&mut self, context: Context<'_>, out: &mut Vec<Output>) {
        self.links.values_mut().for_each(|link| link.check_limits(context.now));
        let ended: Vec<(LinkId, Link)> =
            self.links.extract_if(.., |_, link| link.has_ended()).collect();
        for (id, link) in ended {
            let peer = link.peer();
            let is_replaced = self.links.values().any(|other| other.peer() == peer);
            let (ending, sessions) = link.finish(out);
            for (group, session) in sessions {
                self.requests.finish(group, id);
                self.routing.invalidate(group);
                // If the view cannot be computed, the stored one stays as it was.
                if let Ok(Some(view)) = session.view(context.session(group, peer)) {
                    out.push(Output::Remember(peer, group, view));
                }
                if session.reported_state().is_some() && !is_replaced {
                    out.push(Output::State(peer, group, PeerState::Offline));
                }
                if let Some(blocklist) = session.into_blocklist() {
                    self.blocklists.insert(peer, group, blocklist);
                }
            }
            out.push(Output::Closed(id, ending));
        }
    }
}
