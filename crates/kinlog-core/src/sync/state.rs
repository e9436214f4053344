//! The state machine's inputs, its poll and its queries. It owns the links and what they share.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blocklists::Blocklists;
use super::context::Context;
use super::frame::{CloseReason, FIRST_VERSION, Frame, Greeting, Incoming, Message, VERSION};
use super::link::{FrameError, Link, Share};
use super::partials::Resumable;
use super::requests::Requests;
use super::routing::Routing;
use super::{
    Archive, BatchOutcome, Decision, Delivery, Ending, HistoryChange, LinkId, Log, Output,
    PeerState, PeerView, Petition,
};
use crate::addresses::{AddressBook, AddressRecord};
use crate::entry::Tip;
use crate::group::LogTip;
use crate::id::{EntryId, GroupId, IdentityId};
use crate::limits;
use crate::messages::{Horizon, IndexError};
use crate::receipt::Receipt;

/// The sync state of one node.
pub struct SyncState {
    me: IdentityId,
    instance: u64,
    low_power: bool,
    links: BTreeMap<LinkId, Link>,
    requests: Requests,
    routing: Routing,
    blocklists: Blocklists,
    resumable: Resumable,
    book: AddressBook,
    /// The logs that have grown since the last poll, and whether this node wrote in each.
    grown: BTreeMap<GroupId, BTreeMap<Log, bool>>,
}

impl SyncState {
    /// A node with no links. `instance` is random, and drawn anew at each start.
    pub fn new(me: IdentityId, instance: u64, low_power: bool) -> Self {
        Self {
            me,
            instance,
            low_power,
            links: BTreeMap::new(),
            requests: Requests::default(),
            routing: Routing::default(),
            blocklists: Blocklists::default(),
            resumable: Resumable::default(),
            book: AddressBook::default(),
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
        let Self { instance, low_power, .. } = *self;
        let greeting = Greeting { versions: (FIRST_VERSION, VERSION), instance, nonce, low_power };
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
            link.handle_progress(now);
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
            Frame::Numbered(number, message, verified) => {
                let Self { requests, routing, .. } = self;
                link.handle_message(context, number, (message, verified), requests, routing)
            }
            Frame::Unknown(number) => {
                link.handle_unknown(now, number).map(|()| None).map_err(FrameError::Peer)
            }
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
    pub fn handle_batch_outcome(
        &mut self,
        now: Duration,
        archive: &dyn Archive,
        id: LinkId,
        group: GroupId,
        batch: &BatchOutcome,
    ) {
        if batch.taken > 0 {
            self.requests.handle_progress(now, group, id, true);
        }
        let context = self.context(now, archive);
        for link in self.links.values_mut() {
            link.handle_batch_outcome(context, group, batch, link.id() == id, &mut self.requests);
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

    /// Notes that the device has moved to another network. Each link is quiet until it is heard again.
    pub fn handle_network_change(&mut self) {
        self.links.values_mut().for_each(Link::handle_network_change);
    }

    /// Takes an address record to pass on in a group, and says whether it is current and new. This
    /// node's own needs no group, since it goes to them all.
    pub fn handle_record(
        &mut self,
        unix_millis: u64,
        record: &AddressRecord,
        group: Option<GroupId>,
    ) -> bool {
        let member = record.member();
        let is_news = self.book.insert(unix_millis, record);
        let mut groups = Vec::from_iter(group.filter(|_| self.book.get(&member) == Some(record)));
        for link in self.links.values().filter(|link| is_news && link.peer() == member) {
            groups.extend(link.groups().filter(|&group| link.neighbor(group).is_some()));
        }
        if self.book.share(&member, groups) || is_news {
            self.links.values_mut().for_each(|link| link.handle_record(member));
        }
        is_news
    }

    /// Forgets the address records for which `keep` is false.
    pub fn retain_records(&mut self, keep: impl FnMut(&AddressRecord) -> bool) {
        self.book.retain(keep);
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

    /// Notes a change in the history that the node holds of a group. A compaction must be noted before any
    /// other input.
    pub fn handle_history(&mut self, group: GroupId, change: HistoryChange) {
        self.links.values_mut().for_each(|link| link.handle_history(group, change));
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

    /// Sends a petition to a peer, and returns the link on which the peer will answer. There is none if
    /// the peer has no link, or is too old to understand it.
    pub fn handle_petition(&mut self, peer: IdentityId, petition: Petition) -> Option<LinkId> {
        let message = petition.into_message();
        let link =
            self.newest_link_to(peer).filter(|it| message.version() == 1 || !it.peer_is_old())?;
        link.send(message);
        Some(link.id())
    }

    /// Answers a [`Delivery::Petition`].
    pub fn handle_decision(&mut self, id: LinkId, petition: &Petition, decision: Decision) {
        if let Some((link, reply)) = self.links.get_mut(&id).zip(petition.reply(decision)) {
            link.send(reply);
        }
    }

    /// Has a receipt sent to a peer, if that has a link. [`Output::ReceiptsTaken`] follows once the peer has it.
    pub fn handle_receipt(&mut self, peer: IdentityId, receipt: &Receipt) {
        let links = self.links.values_mut().filter(|link| link.peer() == peer);
        links.for_each(|link| link.queue_receipt(receipt.clone()));
    }

    /// Answers a [`Delivery::Receipts`] for which there is no room.
    pub fn handle_receipts_dropped(&mut self, id: LinkId, group: GroupId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.send(Message::ReceiptsDropped(group));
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
            link.resume(&mut self.resumable);
            link.review(context, &mut self.routing, &self.blocklists)?;
            link.request(context, &mut self.requests)?;
        }
        self.update_routes(context, out);

        // The windows of all links share one budget, so that many slow peers cost little memory.
        let bytes = (limits::WINDOWS_BYTES / self.links.len().max(1))
            .clamp(limits::LEAST_WINDOW_BYTES, limits::WINDOW_BYTES);
        let busy_links = self.links.values().filter(|link| link.is_busy()).count();
        let share = Share { bytes, busy_links };
        for link in self.links.values_mut() {
            link.transmit(context, share, &self.routing, &self.book, out)?;
            link.report(context, out)?;
        }
        Ok(())
    }

    /// When [`SyncState::poll`] is next due, if nothing happens before.
    pub fn poll_deadline(&self) -> Option<Duration> {
        self.links.values().map(Link::deadline).chain(self.routing.deadline()).min()
    }

    /// The address records that are being passed on.
    pub fn address_book(&self) -> &AddressBook {
        &self.book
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
    pub fn announced(&self, group: GroupId, log: Log) -> Vec<(IdentityId, Vec<Tip>, Horizon)> {
        let tips = |link: &Link| {
            let session = link.session(group)?;
            let tips = session.announced(log)?.iter().map(|log| log.tip).collect();
            Some((link.peer(), tips, session.horizon().clone()))
        };
        let is_known = |link: &&Link| link.is_open() && (log.is_none() || link.knows_logs(group));
        self.links.values().filter(is_known).filter_map(tips).collect()
    }

    /// The membership tips that the peer on one link has announced.
    pub fn membership_tips(&self, id: LinkId, group: GroupId) -> Vec<EntryId> {
        let session = self.links.get(&id).and_then(|link| link.session(group));
        let tips = session.and_then(|session| session.announced(None)).unwrap_or_default();
        tips.iter().map(|log| log.tip.id).collect()
    }

    /// The message tips that are not held here, of the peers that have only told some of theirs so far.
    pub fn unheld_so_far(
        &self,
        archive: &dyn Archive,
        group: GroupId,
    ) -> Result<Vec<(IdentityId, Vec<LogTip>)>, IndexError> {
        let context = self.context(Duration::ZERO, archive);
        let mut unheld = Vec::new();
        for link in self.links.values().filter(|link| !link.knows_logs(group)) {
            if let Some(session) = link.session(group).filter(|it| it.serves_everything()) {
                unheld.push((link.peer(), session.unheld(context.session(group, link.peer()))?));
            }
        }
        Ok(unheld)
    }

    /// What one connected peer holds of a group.
    pub fn view(
        &self,
        archive: &dyn Archive,
        group: GroupId,
        peer: IdentityId,
    ) -> Result<Option<PeerView>, IndexError> {
        let link = self.links.values().rfind(|link| link.peer() == peer && link.is_open());
        link.map_or(Ok(None), |link| link.view(self.context(Duration::ZERO, archive), group))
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
                peers.push((link.peer(), state, link.view(context, group)?));
            }
        }
        Ok(peers)
    }

    fn context<'a>(&self, now: Duration, archive: &'a dyn Archive) -> Context<'a> {
        Context { now, me: self.me, archive, recovery_key: None }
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
            let mut joined = Vec::from_iter(neighbors.iter().map(|neighbor| neighbor.peer));
            joined.retain(|peer| self.book.share(peer, [id]));
            for link in self.links.values_mut() {
                link.handle_routes(context.now, id, changed);
                joined.iter().for_each(|&member| link.handle_record(member));
            }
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
            for group in link.groups() {
                // If the view cannot be computed, the stored one stays as it was.
                if let Ok(Some(view)) = link.view(context, group) {
                    out.push(Output::Remember(peer, group, view));
                }
            }
            self.requests.remove_link(id);
            let (ending, sessions) = link.finish(&mut self.resumable, out);
            for (group, session) in sessions {
                self.routing.invalidate(group);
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
