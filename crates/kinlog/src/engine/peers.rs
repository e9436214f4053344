//! What each peer has acknowledged, kept for when it is no longer linked.

use std::collections::BTreeMap;

use kinlog_core::sync::{PeerState, PeerView, Rebuff};
use kinlog_core::{GroupId, IdentityId};
use serde::{Deserialize, Serialize};

use super::{Engine, Table};
use crate::views::display_time;
use crate::{Error, Peer};

/// The value in [`Table::Acks`]. Nothing is ever sent or withheld because of it: a link goes by the
/// peer's fresh announcement, since the peer may have been restored from a backup.
#[derive(Default, Serialize, Deserialize)]
struct Acked {
    holds: Option<u64>,
    rebuff: Option<Rebuff>,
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
            if let Some(PeerView { holds, rebuff, .. }) = view {
                known.1 = Acked { holds, rebuff };
            }
        }
        let total = held.membership.len() as u64 + held.message_entries;
        let peer = |(id, (state, Acked { holds, rebuff }))| {
            let lag = holds.map(|holds: u64| total.saturating_sub(holds));
            Ok(Peer { id, state, lag, last_seen: self.last_seen(id)?.map(display_time), rebuff })
        };
        peers.into_iter().map(peer).collect()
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
        let PeerView { holds, rebuff, unheld } = view;
        self.set_local(
            Table::Acks,
            &[&group.as_bytes()[..], peer.as_bytes()].concat(),
            Some(&Acked { holds, rebuff }),
        )?;
        if let Some(heard) = heard {
            self.set_local(Table::Seen, peer.as_bytes(), Some(&(heard - heard % 1000)))?;
        }
        self.note_announcement(group, peer, &unheld)
    }
}
