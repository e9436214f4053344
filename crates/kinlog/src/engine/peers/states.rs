//! The state of each peer, whatever groups it shares, as the application is told of it.
//!
//! A peer can have several links and a dialler at once. For example, while a second link to a connected peer
//! is still opening, the peer stays connected.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{PeerState, SyncState};

use super::dials::Dials;
use super::links::Links;

#[derive(Default)]
pub(super) struct PeerStates {
    /// The state that was last reported of each peer that is linked or dialled.
    reported: BTreeMap<IdentityId, PeerState>,
    /// The peers that have a link on which they have been heard lately.
    responsive: BTreeSet<IdentityId>,
}

impl PeerStates {
    pub(super) fn reported(&self) -> &BTreeMap<IdentityId, PeerState> {
        &self.reported
    }

    pub(super) fn responsive(&self) -> &BTreeSet<IdentityId> {
        &self.responsive
    }

    /// Works out which peers are responsive, and says whether that has changed.
    pub(super) fn update_responsive(
        &mut self,
        now: Duration,
        sync: &SyncState,
        links: &Links,
    ) -> bool {
        let live = links.iter().filter(|&(id, _)| sync.is_responsive(now, id));
        let live = BTreeSet::from_iter(live.map(|(_, link)| link.peer));
        std::mem::replace(&mut self.responsive, live) != self.responsive
    }

    /// Works out each peer's state, and returns those that have changed.
    pub(super) fn poll_changes(
        &mut self,
        sync: &SyncState,
        links: &Links,
        dials: &Dials,
    ) -> Vec<(IdentityId, PeerState)> {
        let mut states = BTreeMap::new();
        for (id, link) in links.iter() {
            let state = sync.link_state(id);
            if state != PeerState::Connecting || !states.contains_key(&link.peer) {
                states.insert(link.peer, state);
            }
        }
        for (peer, state) in dials.states() {
            states.entry(peer).or_insert(state);
        }
        let before = std::mem::replace(&mut self.reported, states);
        let gone = before.keys().filter(|peer| !self.reported.contains_key(peer));
        let all = self.reported.iter().chain(gone.map(|peer| (peer, &PeerState::Offline)));
        let changed = all.filter(|(peer, state)| before.get(peer) != Some(state));
        changed.map(|(&peer, &state)| (peer, state)).collect()
    }
}
