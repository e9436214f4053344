//! Feeds the sync state machine, and turns what it says into effects.
//!
//! Peers hear only of what is durable. Frames are made in [`Peers::poll`] alone, which refuses to run
//! while anything is staged. For example, an entry that a peer sends is acknowledged only in the poll
//! that follows its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use kinlog_core::addresses::{AddressBook, AddressRecord};
use kinlog_core::entry::Tip;
use kinlog_core::messages::Horizon;
use kinlog_core::sync::{
    BatchOutcome, CloseReason, Decision, Delivery, Ending, HistoryChange, Incoming, LinkId, Log,
    Output, PeerState, PeerView, Petition, SyncState,
};
use kinlog_core::{EntryId, GroupId, IdentityId, LogTip, Receipt};
use rand::{CryptoRng, RngExt};

use super::archive::DbArchive;
use super::dials::Dials;
use super::duplicates::Duplicates;
use super::links::{Link, Links, NewLink, Now, Traffic};
use super::logging::ConnectionLog;
use super::news::{PeerNews, PeerReport};
use super::states::PeerStates;
use crate::engine::db::{ChangeSet, Db, LAST_SEEN};
use crate::engine::effect::{DialId, DialTicket, Effect, Purpose};
use crate::types::{Address, Change, Connection, Error, LinkError, Metrics, Retry, display_time};

/// Everything that the node knows of its peers and does not store.
pub(crate) struct Peers {
    sync: SyncState,
    links: Links,
    dials: Dials,
    duplicates: Duplicates,
    states: PeerStates,
    /// Whether links, diallers or presence have changed since discovery last asked.
    topology_changed: bool,
    effects: Vec<Effect>,
    log: ConnectionLog,
}

/// Links.
impl Peers {
    /// `instance` is random. By it, peers notice that this node has restarted.
    pub(crate) fn new(me: IdentityId, instance: u64, low_power: bool) -> Self {
        Self {
            sync: SyncState::new(me, instance, low_power),
            links: Links::default(),
            dials: Dials::default(),
            duplicates: Duplicates::new(me),
            states: PeerStates::default(),
            topology_changed: false,
            effects: Vec::new(),
            log: ConnectionLog::default(),
        }
    }

    /// Takes a new link. A peer that is neither dialled nor `expected`, and is in no group here, is held
    /// to the limits on strangers. `nonce` is random.
    pub(crate) fn open_link(
        &mut self,
        now: Now,
        db: &Db,
        link: NewLink,
        expected: bool,
        nonce: u64,
    ) {
        let NewLink { id, peer, address } = link;
        let is_wanted = address.is_some() || expected;
        self.sync.handle_open(now.elapsed, &DbArchive::of(db), id, peer, is_wanted, nonce);
        let (last_heard, traffic) = (now.unix_millis, Traffic::default());
        self.links.insert(id, Link { peer, address, last_heard, greeting: None, traffic });
    }

    pub(crate) fn close_link(&mut self, id: LinkId, ending: Ending) {
        self.sync.handle_close(id, ending);
    }

    pub(crate) fn close_all(&mut self, reason: CloseReason) {
        self.sync.handle_close_all(reason);
    }

    /// A long frame is arriving or being verified, so the peer is not silent.
    pub(crate) fn handle_progress(&mut self, now: Duration, id: LinkId) {
        self.sync.handle_progress(now, id);
        if let Some(link) = self.links.get_mut(id) {
            link.traffic.progress += 1;
        }
    }

    /// Takes a frame. If it asks something of the node, this returns that with the peer and the address
    /// at which it was dialled, and the node must deal with it before the next frame.
    pub(crate) fn handle_frame(
        &mut self,
        now: Now,
        db: &Db,
        id: LinkId,
        frame: Incoming,
    ) -> Result<Option<(Delivery, IdentityId, Option<Address>)>, Error> {
        let Some(link) = self.links.get_mut(id) else { return Ok(None) };
        link.last_heard = now.unix_millis;
        link.traffic.progress += u64::from(frame.is_progress());
        if let Some(greeting) = frame.greeting() {
            link.greeting = Some(greeting);
            if db.groups().any(|group| group.is_member_or_replica(&link.peer)) {
                self.duplicates.handle_greeting(now.elapsed, link.peer, greeting.instance);
            }
        }
        let archive = DbArchive::of(db);
        let delivery = self.sync.handle_frame(now.elapsed, &archive, id, frame);
        let delivery = delivery.map_err(|error| archive.explain(error))?;
        Ok(delivery.map(|delivery| (delivery, link.peer, link.address.clone())))
    }

    /// Learns what became of the entries in a link's last frame.
    pub(crate) fn handle_batch_outcome(
        &mut self,
        now: Duration,
        db: &Db,
        id: LinkId,
        group: GroupId,
        batch: &BatchOutcome,
    ) {
        if let Some(link) = self.links.get_mut(id) {
            link.traffic.received += batch.taken;
        }
        self.sync.handle_batch_outcome(now, &DbArchive::of(db), id, group, batch);
    }

    /// Learns of a committed write, so that the next poll announces it.
    pub(crate) fn handle_changes(&mut self, changes: &ChangeSet) {
        for (id, group) in changes.groups() {
            group.grown.iter().for_each(|(&log, &own)| self.sync.handle_growth(id, log, own));
            if group.accepted {
                self.sync.handle_joining(id);
            }
            if group.history {
                self.sync.handle_history(id, HistoryChange::Lacks);
            }
        }
    }

    pub(crate) fn handle_history(
        &mut self,
        groups: impl IntoIterator<Item = GroupId>,
        change: HistoryChange,
    ) {
        groups.into_iter().for_each(|group| self.sync.handle_history(group, change));
    }

    /// The node has room for more of these groups than it had.
    pub(crate) fn handle_room(&mut self, groups: impl IntoIterator<Item = GroupId>) {
        groups.into_iter().for_each(|group| self.sync.handle_room(group));
    }

    /// A group has been erased.
    pub(crate) fn handle_forgotten(&mut self, group: GroupId) {
        self.sync.handle_forgotten(group);
    }

    /// The device has moved to another network, so no link can be relied on, and every dialler tries now.
    pub(crate) fn handle_network_change(&mut self) {
        self.sync.handle_network_change();
        self.dials.nudge_all(&mut self.effects);
    }

    /// Takes an address record to pass on in a group, and says whether it is current and new.
    pub(crate) fn handle_record(
        &mut self,
        now: Now,
        record: &AddressRecord,
        group: Option<GroupId>,
    ) -> bool {
        self.sync.handle_record(now.unix_millis, record, group)
    }

    pub(crate) fn drop_expired_records(&mut self, unix_millis: u64) {
        self.sync.retain_records(|record| record.is_current(unix_millis));
    }

    /// Has a receipt sent to a peer, if that has a link.
    pub(crate) fn send_receipt(&mut self, peer: IdentityId, receipt: &Receipt) {
        self.sync.handle_receipt(peer, receipt);
    }

    /// Tells a peer that there is no room for the receipts in its last frame.
    pub(crate) fn refuse_receipts(&mut self, id: LinkId, group: GroupId) {
        self.sync.handle_receipts_dropped(id, group);
    }

    /// Tells a peer that this replica has no room for a group that it offered.
    pub(crate) fn refuse_offer(&mut self, id: LinkId, group: GroupId) {
        self.sync.handle_no_room(id, group);
    }

    /// Sends a petition. Returns the link on which the peer will answer, if it has one and understands it.
    pub(crate) fn petition(&mut self, peer: IdentityId, petition: Petition) -> Option<LinkId> {
        self.sync.handle_petition(peer, petition)
    }

    /// Answers a peer's petition.
    pub(crate) fn decide(&mut self, id: LinkId, petition: &Petition, decision: Decision) {
        self.sync.handle_decision(id, petition, decision);
    }

    /// Starts a round of sync with a linked peer. [`Effect::RoundEnded`] follows for the link and the
    /// round that this returns, unless the link closes first.
    pub(crate) fn start_round(&mut self, peer: IdentityId) -> Option<(LinkId, u64)> {
        self.sync.handle_round(peer)
    }

    /// Queues an effect, which is handed out with those of the next poll.
    pub(crate) fn push_effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Queues all the effects that follow from the inputs so far. An error means that the database must
    /// be loaded again; the effects are good even so.
    pub(crate) fn poll(&mut self, now: Duration, db: &Db) -> Result<PeerNews, Error> {
        assert_eq!(db.store().staged_bytes(), 0, "nothing is sent before it is durable");
        let mut outputs = Vec::new();
        let archive = DbArchive::of(db);
        let polled = self.sync.poll(now, &archive, &mut outputs);
        let mut news = PeerNews::default();
        outputs.into_iter().for_each(|output| self.handle_output(now, db, output, &mut news));
        self.update_states(now, db);
        polled.map(|()| news).map_err(|error| archive.explain(error))
    }

    /// Hands out the queued effects, in order. Call it after each poll.
    pub(crate) fn take_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    /// When the next poll is due, if nothing happens before.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.sync.poll_deadline()
    }

    fn handle_output(&mut self, now: Duration, db: &Db, output: Output, news: &mut PeerNews) {
        let effect = match output {
            Output::Send(id, frames) => {
                let Some(link) = self.links.get_mut(id) else { return };
                link.count_sent(&frames);
                Effect::Send(id, frames)
            }
            Output::Opened(id) => Effect::Opened(id),
            Output::RoundComplete(id, round) => {
                let Some(link) = self.links.get_mut(id) else { return };
                news.rounds_ended.push((id, link.peer));
                Effect::RoundEnded { link: id, round, received: link.traffic.received }
            }
            Output::Closed(id, ending) => {
                let Some(link) = self.links.remove(id) else { return };
                let is_last = self.links.to(link.peer).next().is_none();
                self.duplicates.handle_ending(now, link.peer, ending, is_last);
                self.link_ended(now, db, link.peer, ending);
                Effect::Closed { link: id, ending, received: link.traffic.received }
            }
            Output::State(peer, group, state) => {
                Effect::Notify(Change::Group { group, peer, state })
            }
            Output::Presence(who, group, online) => {
                self.topology_changed = true;
                Effect::Notify(Change::Presence { group, who, online })
            }
            Output::Remember(peer, group, view) => {
                let last_heard = self.links.last_heard(peer);
                let greeting = self.links.greeting(peer);
                return news.reports.push(PeerReport { group, peer, view, last_heard, greeting });
            }
            Output::ReceiptsTaken(peer, receipts) => {
                return news.receipts_taken.extend(receipts.into_iter().map(|it| (peer, it)));
            }
            Output::Acked(peer, group) => {
                news.acked.insert((group, peer));
                return;
            }
        };
        self.effects.push(effect);
    }

    fn link_ended(&mut self, now: Duration, db: &Db, peer: IdentityId, ending: Ending) {
        if LinkError::ended(peer, ending).is_duplicate() {
            return;
        }
        self.log.closed(now, db, &self.dials, peer, ending);
        self.dials.link_ended(peer, ending, &mut self.effects);
    }

    /// Works out each peer's state, and tells the diallers and the listeners what has changed.
    fn update_states(&mut self, now: Duration, db: &Db) {
        self.topology_changed |= self.states.update_responsive(now, &self.sync, &self.links);
        self.dials.update(|peer| self.states.responsive().contains(&peer), &mut self.effects);
        for (peer, state) in self.states.poll_changes(&self.sync, &self.links, &self.dials) {
            if state == PeerState::Connected {
                self.log.connected(now, db, &self.dials, peer);
            }
            self.effects.push(Effect::Notify(Change::Connection { peer, state }));
        }
    }
}

/// Dialling.
impl Peers {
    /// Registers a dialler that the application has asked for, in place of any for the same peer.
    pub(crate) fn dial(
        &mut self,
        now: Duration,
        address: Address,
        retry: Retry,
        rng: &mut dyn CryptoRng,
    ) -> DialTicket {
        self.register_dialler(now, address, Purpose::Requested(retry), rng)
    }

    /// Starts a dialler that the application has not asked for, in place of any for the same peer.
    pub(crate) fn start_dialler(
        &mut self,
        now: Duration,
        address: Address,
        purpose: Purpose,
        rng: &mut dyn CryptoRng,
    ) {
        let ticket = self.register_dialler(now, address, purpose, rng);
        self.effects.push(Effect::Dial(ticket));
    }

    /// Dials these replicas and no others. Peers that the application has asked for are left alone.
    pub(crate) fn dial_replicas(
        &mut self,
        now: Duration,
        wanted: BTreeMap<IdentityId, Address>,
        rng: &mut dyn CryptoRng,
    ) {
        for replica in self.dials.unwanted_replicas(&wanted) {
            self.dials.stop(replica, &mut self.effects);
            for (id, _) in self.links.to(replica).filter(|(_, link)| link.address.is_some()) {
                self.sync.handle_close(id, Ending::Ours(CloseReason::Finished));
            }
        }
        for (replica, address) in wanted {
            if !self.is_dialled(replica) || self.is_discovered(replica) {
                self.start_dialler(now, address, Purpose::Replica, rng);
            }
        }
    }

    /// Has a peer's dialler try at once, if it has one.
    pub(crate) fn nudge(&mut self, peer: IdentityId) {
        self.dials.nudge(peer, &mut self.effects);
    }

    /// Records that an attempt of a dialler has failed. If it was the `last`, the dialler has given up.
    pub(crate) fn dial_failed(
        &mut self,
        peer: IdentityId,
        id: DialId,
        failure: LinkError,
        last: bool,
    ) {
        self.topology_changed |= last;
        self.dials.attempt_failed(peer, id, failure, last, &mut self.effects);
    }

    /// Stops dialling a peer, and closes its links. Says whether it had a dialler that is shown.
    pub(crate) fn disconnect(&mut self, peer: IdentityId) -> bool {
        for (id, _) in self.links.to(peer) {
            self.sync.handle_close(id, Ending::Ours(CloseReason::Finished));
        }
        let is_shown = !self.is_discovered(peer);
        self.dials.stop(peer, &mut self.effects) && is_shown
    }

    pub(crate) fn is_dialled(&self, peer: IdentityId) -> bool {
        self.dials.is_active(peer)
    }

    /// Whether a peer is dialled only because discovery has chosen it.
    pub(crate) fn is_discovered(&self, peer: IdentityId) -> bool {
        self.dials.is_discovered(peer)
    }

    /// Whether links, diallers or presence have changed since this was last called.
    pub(crate) fn take_topology_changed(&mut self) -> bool {
        std::mem::take(&mut self.topology_changed)
    }

    fn register_dialler(
        &mut self,
        now: Duration,
        address: Address,
        purpose: Purpose,
        rng: &mut dyn CryptoRng,
    ) -> DialTicket {
        let linked = self.traffic(now, address.id()).is_some();
        self.dials.start(address, purpose, linked, rng.random(), &mut self.effects)
    }
}

/// Queries.
impl Peers {
    pub(crate) fn links(&self) -> impl Iterator<Item = (LinkId, IdentityId)> {
        self.links.iter().map(|(id, link)| (id, link.peer))
    }

    /// Each peer that has greeted, with whether it knows only format 1.
    pub(crate) fn releases(&self) -> impl Iterator<Item = (IdentityId, bool)> {
        self.links.iter().filter_map(|(_, link)| Some((link.peer, link.greeting?.is_old())))
    }

    /// The membership tips that the peer on one link has announced.
    pub(crate) fn membership_tips(&self, id: LinkId, group: GroupId) -> Vec<EntryId> {
        self.sync.membership_tips(id, group)
    }

    /// The peers that had been heard lately, as of the last poll.
    pub(crate) fn responsive(&self) -> &BTreeSet<IdentityId> {
        self.states.responsive()
    }

    pub(crate) fn address_book(&self) -> &AddressBook {
        self.sync.address_book()
    }

    pub(crate) fn has_link(&self, id: LinkId) -> bool {
        self.sync.link_state(id) != PeerState::Offline
    }

    /// Whether this node has every membership entry of a group that a link's peer had when it opened.
    pub(crate) fn has_caught_up(&self, id: LinkId, group: GroupId) -> bool {
        self.sync.group_state(id, group) == Some(PeerState::Connected)
    }

    /// Whether a link's peer is a member or a replica that has refused nothing of a group.
    pub(crate) fn takes_everything(&self, id: LinkId, group: GroupId) -> bool {
        self.sync.takes_everything(id, group)
    }

    /// The traffic of a peer's newest link, not counting links that have fallen quiet.
    pub(crate) fn traffic(&self, now: Duration, peer: IdentityId) -> Option<Traffic> {
        let live = self.links.to(peer).rfind(|&(id, _)| self.sync.is_responsive(now, id));
        live.map(|(_, link)| link.traffic)
    }

    /// Whether the node may be about to learn more of a group's membership: one of the group's peers has
    /// not been tried yet, or has announced entries that are still on their way.
    pub(crate) fn is_catching_up(&self, db: &Db, id: GroupId) -> bool {
        let is_in_group = |peer| db.find(id).is_some_and(|group| group.knows(&peer));
        self.dials.untried().any(is_in_group) || self.sync.is_catching_up(id)
    }

    /// The identities that have lately been running in two places.
    pub(crate) fn duplicates(&self, now: Duration) -> Vec<IdentityId> {
        self.duplicates.current(now)
    }

    pub(crate) fn is_online(&self, group: GroupId, member: &IdentityId) -> bool {
        self.sync.is_online(group, member)
    }

    /// The state of each peer that is linked or dialled, whatever groups it shares.
    pub(crate) fn states(&self) -> &BTreeMap<IdentityId, PeerState> {
        self.states.reported()
    }

    /// Each linked peer of a group, with its state there and, once its link has opened, what it holds.
    pub(crate) fn in_group(
        &self,
        db: &Db,
        group: GroupId,
    ) -> Result<Vec<(IdentityId, PeerState, Option<PeerView>)>, Error> {
        Ok(self.sync.peers(&DbArchive::of(db), group)?)
    }

    /// What a linked peer holds of a group.
    pub(crate) fn view(
        &self,
        db: &Db,
        group: GroupId,
        peer: IdentityId,
    ) -> Result<Option<PeerView>, Error> {
        Ok(self.sync.view(&DbArchive::of(db), group, peer)?)
    }

    /// The tips of one log that each linked peer has announced, and what it may lack before them.
    pub(crate) fn announced(
        &self,
        group: GroupId,
        log: Log,
    ) -> Vec<(IdentityId, Vec<Tip>, Horizon)> {
        self.sync.announced(group, log)
    }

    /// The message tips that are not held here, of the linked peers that have no view yet.
    pub(crate) fn unheld_so_far(
        &self,
        db: &Db,
        group: GroupId,
    ) -> Result<Vec<(IdentityId, Vec<LogTip>)>, Error> {
        Ok(self.sync.unheld_so_far(&DbArchive::of(db), group)?)
    }

    /// When a peer was last heard: on its link if it has one, and otherwise as was stored.
    pub(crate) fn last_seen(&self, db: &Db, peer: IdentityId) -> Result<Option<SystemTime>, Error> {
        let millis = match self.links.last_heard(peer) {
            None => db.get(LAST_SEEN, &peer)?,
            heard => heard,
        };
        Ok(millis.map(display_time))
    }

    /// Their `addresses` are left for discovery to fill in.
    pub(crate) fn connections(&self, db: &Db) -> Result<Vec<Connection>, Error> {
        let connection = |(&peer, &state): (&IdentityId, &PeerState)| {
            let linked_at = self.links.to(peer).next_back().and_then(|(_, it)| it.address.as_ref());
            Ok(Connection {
                peer,
                state,
                address: linked_at.or(self.dials.address(peer)).cloned(),
                addresses: Vec::new(),
                last_seen: self.last_seen(db, peer)?,
                failure: self.dials.failure(peer).cloned(),
            })
        };
        self.states().iter().map(connection).collect()
    }

    /// Fills in the figures about peers.
    pub(crate) fn report(&self, db: &Db, metrics: &mut Metrics) -> Result<(), Error> {
        metrics.redials = self.dials.redials().clone();
        for &state in self.states().values() {
            *metrics.peers.entry(state).or_default() += 1;
        }
        for group in db.groups() {
            let views = self.in_group(db, group.id())?.into_iter();
            let least = views.filter_map(|(_, _, view)| Some(view?.holding?.entries)).min();
            let lag = least.map_or(0, |least| group.entry_count_with_gaps().saturating_sub(least));
            metrics.greatest_lag = metrics.greatest_lag.max(lag);
        }
        Ok(())
    }
}
