//! What each peer has acknowledged, kept for when it is no longer linked.

use std::collections::BTreeMap;

use kinlog_core::sync::{PeerState, PeerView, RefusalReason};
use kinlog_core::{GroupId, Holding, IdentityId, Tips};
use serde::{Deserialize, Serialize};

use super::rows::GroupShelf;
use super::{Engine, Table};
use crate::views::display_time;
use crate::{Error, Peer};

/// When a replica was last seen, or last saw a peer, is stored only to this precision.
const SELDOM_MILLIS: u64 = 3_600_000;

/// The value in [`Table::Acks`]. Nothing is ever sent or withheld because of it: a link goes by the
/// peer's fresh announcement, since the peer may have been restored from a backup.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Acked {
    pub(super) holding: Option<Holding>,
    /// The record of the group's last entry at the time.
    pub(super) through: u64,
    rebuff: Option<RefusalReason>,
}

impl Engine {
    pub(crate) fn peers(&self, id: GroupId) -> Result<Vec<Peer>, Error> {
        let held = self.held(id)?;
        let stored = self.locals_by_id(Table::Acks, id.as_bytes(), IdentityId::from_bytes)?;
        let mut peers: BTreeMap<IdentityId, (PeerState, Acked)> =
            stored.into_iter().map(|(peer, acked)| (peer, (PeerState::Offline, acked))).collect();
        for (&peer, &state) in self.links.states.iter().filter(|(peer, _)| held.group.knows(peer)) {
            peers.entry(peer).or_insert((state, Acked::default())).0 = state;
        }
        for (peer, state, view) in self.links.exchange.peers(&self.holdings(), id)? {
            let known = peers.entry(peer).or_insert((state, Acked::default()));
            known.0 = state;
            if let Some(PeerView { holding, rebuff, .. }) = view {
                known.1 = Acked { holding, through: held.last_record, rebuff };
            }
        }
        let peer = |(id, (state, Acked { holding, rebuff, .. }))| {
            let lag =
                holding.map(|holding: Holding| held.entries().saturating_sub(holding.entries));
            Ok(Peer { id, state, lag, last_seen: self.last_seen(id)?.map(display_time), rebuff })
        };
        peers.into_iter().map(peer).collect()
    }

    /// How many entries of a group are held, and about how many more a linked peer has announced.
    pub(crate) fn backlog(&self, id: GroupId, peer: IdentityId) -> Result<(u64, u64), Error> {
        let (held, view) = (self.held(id)?, self.links.exchange.view(&self.holdings(), id, peer)?);
        let ahead = view.iter().flat_map(|view| &view.unheld).map(|log| {
            let ours = held.group.message_tips(&log.author).iter().map(|tip| tip.seq).max();
            log.tip.seq.saturating_sub(ours.unwrap_or(0))
        });
        Ok((held.entries(), ahead.fold(0, u64::saturating_add)))
    }

    /// When a linked peer was last heard.
    pub(super) fn heard(&self, peer: IdentityId) -> Option<u64> {
        self.links
            .sockets
            .values()
            .filter(|socket| socket.peer == peer)
            .map(|socket| socket.heard)
            .max()
    }

    pub(super) fn last_seen(&self, peer: IdentityId) -> Result<Option<u64>, Error> {
        self.heard(peer)
            .map_or_else(|| self.local(Table::Seen, peer.as_bytes()), |heard| Ok(Some(heard)))
    }

    /// Stages whatever is new in a view of a peer, which was last heard at the time given.
    pub(super) fn remember(
        &mut self,
        (peer, group, view, heard): (IdentityId, GroupId, PeerView, Option<u64>),
    ) -> Result<(), Error> {
        let (PeerView { holding, rebuff, unheld }, held) = (view, self.held(group)?);
        let acked = Acked { holding, through: held.last_record, rebuff };
        let (key, out) =
            ([*group.as_bytes(), *peer.as_bytes()].concat(), !self.welcomes(group, peer));
        // Neither the monitor's visits nor someone who is out may make the log grow.
        let seldom = out || held.group.is_replica(&peer) || held.group.is_replica(&self.me());
        let grain = if seldom { SELDOM_MILLIS } else { 1000 };
        let says_out = |acked: Acked| {
            matches!(acked.rebuff, Some(RefusalReason::PeerIsOut | RefusalReason::WeAreOut))
        };
        if !(out && self.local(Table::Acks, &key)?.is_some_and(says_out)) {
            self.set_local(Table::Acks, &key, Some(&acked))?;
        }
        let stored: Option<u64> = self.local(Table::Seen, peer.as_bytes())?;
        if let Some(heard) =
            heard.filter(|heard| stored.is_none_or(|stored| stored.abs_diff(*heard) >= grain))
        {
            self.set_local(Table::Seen, peer.as_bytes(), Some(&heard))?;
        }
        self.note_announcement(group, peer, &unheld)
    }

    /// A linked peer may hold more than it did.
    pub(super) fn take_ack(&mut self, group: GroupId, peer: IdentityId) -> Result<(), Error> {
        if self.unconfirmed(group)?.is_empty() {
            return Ok(());
        }
        self.confirm(group)?;
        // The other peers that are needed may only come after this one has gone, or after a crash.
        if self.confirm_after > 1
            && !self.unconfirmed(group)?.is_empty()
            && let Some(view) = self.links.exchange.view(&self.holdings(), group, peer)?
        {
            self.remember((peer, group, view, None))?;
        }
        Ok(())
    }

    /// A bundle's opening is an announcement like any other: its exporter durably held all that.
    pub(crate) fn note_bundle(
        &mut self,
        id: GroupId,
        exporter: IdentityId,
        tips: &Tips,
    ) -> Result<(), Error> {
        let Some(held) = self.groups.get(&id).filter(|held| held.group.knows(&exporter)) else {
            return Ok(());
        };
        if exporter == self.me() || !held.group.welcomes(&exporter) {
            return self.note_announcement(id, exporter, &tips.messages);
        }
        let mut logs: BTreeMap<IdentityId, Vec<_>> = BTreeMap::new();
        tips.messages.iter().for_each(|log| logs.entry(log.author).or_default().push(log.tip));
        let tips_in = |author: &IdentityId| logs.get(author).cloned().unwrap_or_default();
        let holding = held.group.holding(
            self.me(),
            &tips.membership,
            tips_in,
            &GroupShelf::new(&self.store, held.number),
        )?;
        let view = PeerView { holding: Some(holding), rebuff: None, unheld: tips.messages.clone() };
        self.remember((exporter, id, view, None))?;
        self.links.acks.send_replace(());
        self.confirm(id)
    }
}
