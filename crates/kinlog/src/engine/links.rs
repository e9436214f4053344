//! Feeds the sync state machine with frames, and carries out what it says once all is durable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kinlog_core::invitation::TokenRefusal;
use kinlog_core::sync::{
    CloseReason, Delivery, Ending, Incoming, LinkId, Output, PeerState, SyncState,
};
use kinlog_core::{GroupId, IdentityId};
use rand::RngExt;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::dials::Dialling;
use super::{Engine, Once};
use crate::{Address, Change, Error};

/// Changes that a slow listener may fall behind by.
const CHANGES: usize = 1024;
/// A peer that has acknowledged this many bytes without reading them is dropped.
const UNWRITTEN_BYTES: usize = 64 << 20;
/// Acknowledgements and marks are shorter than this, and do not count as progress.
const IDLE_FRAME_BYTES: usize = 32;

pub(super) struct Links {
    pub(super) exchange: SyncState,
    pub(super) sockets: BTreeMap<LinkId, Socket>,
    pub(super) dials: BTreeMap<IdentityId, Dialling>,
    pub(super) changes: broadcast::Sender<Change>,
    /// Wakes those who follow what peers hold.
    pub(super) acks: watch::Sender<()>,
    /// The state last reported of each peer that is linked or dialled.
    pub(super) states: BTreeMap<IdentityId, PeerState>,
}

/// The engine's end of one link.
pub(crate) struct Socket {
    pub(super) peer: IdentityId,
    /// Where it was dialled, if it was.
    pub(super) address: Option<Address>,
    /// When the peer was last heard, in milliseconds since 1970.
    pub(super) heard: u64,
    /// The entries taken from it.
    received: u64,
    /// Grows whenever entries move, either way.
    progress: u64,
    out: mpsc::UnboundedSender<Outbound>,
    unwritten: Arc<AtomicUsize>,
    /// Callers that wait for a round. A dropped sender tells them that the link has closed.
    rounds: Vec<(u64, oneshot::Sender<u64>)>,
    pub(super) redeeming: BTreeMap<GroupId, Vec<oneshot::Sender<Option<TokenRefusal>>>>,
}

/// What the task that runs a link is told.
pub(crate) enum Outbound {
    Frames(Vec<Vec<u8>>),
    Opened,
    /// How the link ended, and how many entries were taken on it.
    Closed(Ending, u64),
}

impl Links {
    pub(super) fn new(me: IdentityId, instance: u64) -> Self {
        let (sockets, dials, acks, states) = Default::default();
        Self {
            exchange: SyncState::new(me, instance),
            sockets,
            dials,
            changes: broadcast::Sender::new(CHANGES),
            acks,
            states,
        }
    }

    pub(super) fn notify(&self, change: Change) {
        let _ = self.changes.send(change);
    }
}

impl Socket {
    /// `unwritten` counts the bytes in `out`, and its reader must subtract what it writes.
    pub(crate) fn new(
        peer: IdentityId,
        address: Option<Address>,
        out: mpsc::UnboundedSender<Outbound>,
        unwritten: Arc<AtomicUsize>,
    ) -> Self {
        let (rounds, redeeming) = Default::default();
        Self {
            peer,
            address,
            heard: 0,
            received: 0,
            progress: 0,
            out,
            unwritten,
            rounds,
            redeeming,
        }
    }
}

impl Engine {
    pub(crate) fn changes(&self) -> broadcast::Receiver<Change> {
        self.links.changes.subscribe()
    }

    pub(crate) fn link_count(&self) -> usize {
        self.links.sockets.len()
    }

    pub(crate) fn watch_acks(&self) -> watch::Receiver<()> {
        self.links.acks.subscribe()
    }

    pub(crate) fn open_link(&mut self, id: LinkId, mut socket: Socket) {
        let (now, nonce) = (self.now, self.rng.random());
        socket.heard = self.host.unix_millis();
        let sought = socket.address.is_some() || self.joining.expects(socket.peer);
        let (exchange, holdings) = self.exchange();
        exchange.handle_open(now, &holdings, id, socket.peer, sought, nonce);
        self.links.sockets.insert(id, socket);
    }

    pub(crate) fn close_link(&mut self, id: LinkId, ending: Ending) {
        self.links.exchange.handle_close(id, ending);
    }

    pub(crate) fn link_progress(&mut self, id: LinkId) {
        self.links.exchange.handle_progress(self.now, id);
        self.links.sockets.entry(id).and_modify(|socket| socket.progress += 1);
    }

    pub(crate) fn receive_frame(&mut self, id: LinkId, frame: Incoming) -> Result<(), Error> {
        let Some(socket) = self.links.sockets.get_mut(&id) else { return Ok(()) };
        socket.heard = self.host.unix_millis();
        socket.progress += frame.entry_count() as u64;
        let (now, peer, address) = (self.now, socket.peer, socket.address.clone());
        let (exchange, holdings) = self.exchange();
        match exchange.handle_frame(now, &holdings, id, frame)? {
            None => {}
            Some(Delivery::Entries { group, entries, source }) => {
                let receipt = self.receive(group, entries, source)?;
                if let Some(why) = receipt.malformed.first().filter(|_| self.welcomes(group, peer))
                {
                    tracing::warn!(%group, %peer, %why, entries = receipt.malformed.len(), "entries refused");
                }
                self.links.sockets.entry(id).and_modify(|socket| socket.received += receipt.taken);
                let (exchange, holdings) = self.exchange();
                exchange.handle_receipt(now, &holdings, id, group, &receipt);
            }
            Some(Delivery::Offer { as_replica: true, by, .. })
                if !self.joining.serves([peer, by]) => {}
            Some(Delivery::Offer { as_replica: true, group, .. }) if self.quota.full => {
                self.links.exchange.handle_no_room(id, group)
            }
            Some(Delivery::Offer { group, name, seating, by, as_replica }) => {
                self.note_offer(group, name, (seating, by, as_replica), (peer, address))?;
            }
            Some(Delivery::Redeem(group, secret)) => {
                let refusal = self.redeem(group, &secret, peer)?;
                self.links.exchange.handle_redeemed(id, group, refusal);
            }
            Some(Delivery::Redeemed(group, refusal)) => {
                let waiting = self
                    .links
                    .sockets
                    .get_mut(&id)
                    .and_then(|socket| socket.redeeming.remove(&group));
                for caller in waiting.into_iter().flatten() {
                    let _ = caller.send(refusal);
                }
            }
        }
        Ok(())
    }

    /// Starts a round with a linked peer. Its end gives the number of entries taken on the link.
    pub(crate) fn start_round(&mut self, peer: IdentityId) -> Option<oneshot::Receiver<u64>> {
        let (id, round) = self.links.exchange.handle_round(peer)?;
        let (reply, answer) = oneshot::channel();
        self.links.sockets.get_mut(&id)?.rounds.push((round, reply));
        Some(answer)
    }

    /// The entries taken on the lively link to a peer, and a number that grows as entries move.
    pub(crate) fn traffic(&self, peer: IdentityId) -> Option<(u64, u64)> {
        let lively = |(id, socket): &(&LinkId, &Socket)| {
            socket.peer == peer && self.links.exchange.is_lively(self.now, **id)
        };
        self.links
            .sockets
            .iter()
            .rfind(lively)
            .map(|(_, socket)| (socket.received, socket.progress))
    }

    /// Sends what is to be sent. Nothing may be staged: peers hear only of what is durable.
    pub(super) fn serve_links(&mut self) -> Result<(), Error> {
        loop {
            assert_eq!(self.store.staged_bytes(), 0, "nothing is sent before it is durable");
            let (now, mut outputs) = (self.now, Vec::new());
            let (exchange, holdings) = self.exchange();
            let polled = exchange.poll(now, &holdings, &mut outputs);
            let in_step = outputs.iter().any(|output| matches!(output, Output::InStep(..)));
            if in_step && polled.is_ok() && self.has_orphans() {
                self.run_jobs([Once::job(Self::adopt_orphans)].into())?;
            }
            let (mut views, mut acked) = (Vec::new(), BTreeSet::new());
            for output in outputs {
                match output {
                    Output::Remember(peer, group, view) => {
                        views.push((peer, group, view, self.heard(peer)))
                    }
                    Output::Acked(peer, group) => drop(acked.insert((group, peer))),
                    other => self.carry_out(other),
                }
            }
            self.update_dials();
            // Reading the state back closes every link, so the next poll has nothing to fail on.
            if let Err(error) = polled {
                self.recover(&error.into())?;
                continue;
            }
            if !views.is_empty() || !acked.is_empty() {
                let remember = move |engine: &mut Self| {
                    views.into_iter().try_for_each(|view| engine.remember(view))?;
                    acked.into_iter().try_for_each(|(group, peer)| engine.take_ack(group, peer))
                };
                self.run_jobs([Once::job(remember)].into())?;
                self.links.acks.send_replace(());
            }
            return Ok(());
        }
    }

    fn carry_out(&mut self, output: Output) {
        let Links { sockets, exchange, .. } = &mut self.links;
        match output {
            Output::Send(id, frames) => {
                let Some(socket) = sockets.get_mut(&id) else { return };
                socket.progress +=
                    frames.iter().filter(|frame| frame.len() > IDLE_FRAME_BYTES).count() as u64;
                let bytes = frames.iter().map(Vec::len).sum();
                if socket.unwritten.fetch_add(bytes, Ordering::Relaxed) > UNWRITTEN_BYTES {
                    exchange.handle_close(id, Ending::Ours(CloseReason::Overloaded));
                } else if socket.out.send(Outbound::Frames(frames)).is_err() {
                    exchange.handle_close(id, Ending::Broken);
                }
            }
            Output::Opened(id) => {
                let _ = sockets.get(&id).map(|socket| socket.out.send(Outbound::Opened));
            }
            Output::InStep(id, round) => {
                let Some(socket) = sockets.get_mut(&id) else { return };
                for (_, caller) in socket.rounds.extract_if(.., |(wanted, _)| *wanted <= round) {
                    let _ = caller.send(socket.received);
                }
            }
            Output::Closed(id, ending) => {
                let Some(socket) = sockets.remove(&id) else { return };
                let _ = socket.out.send(Outbound::Closed(ending, socket.received));
                self.link_ended(socket.peer, ending);
            }
            Output::State(peer, group, state) => {
                self.links.notify(Change::Group { group, peer, state })
            }
            Output::Presence(who, group, online) => {
                self.links.notify(Change::Presence { group, who, online })
            }
            Output::Remember(..) | Output::Acked(..) => {}
        }
    }

    /// Whether a peer is a member or a replica. Only those are trusted not to fill a log.
    pub(super) fn welcomes(&self, group: GroupId, peer: IdentityId) -> bool {
        self.groups.get(&group).is_some_and(|held| held.group.welcomes(&peer))
    }

    pub(super) fn knows(&self, group: GroupId, peer: IdentityId) -> bool {
        self.groups.get(&group).is_some_and(|held| held.group.knows(&peer))
    }
}
