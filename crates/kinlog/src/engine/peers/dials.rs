//! The peers that are being dialled, and how each dialler has fared.
//!
//! A peer has at most one dialler. For example, connecting to a peer at a new address stops the dialler
//! of its old one, and a failure that the old dialler still reports is ignored.

use std::collections::BTreeMap;

use kinlog_core::IdentityId;
use kinlog_core::sync::{Ending, PeerState};

use crate::engine::effect::{DialId, DialTicket, Effect};
use crate::types::{Address, LinkError, LinkErrorKind};

#[derive(Default)]
pub(super) struct Dials {
    by_peer: BTreeMap<IdentityId, Dial>,
    started: u64,
    /// How often a peer has had to be dialled again, by cause.
    redials: BTreeMap<LinkErrorKind, u64>,
}

/// Why a peer is dialled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The application has asked for it.
    Requested,
    /// A group's pool names it as a replica.
    Replica,
}

struct Dial {
    id: DialId,
    address: Address,
    purpose: Purpose,
    /// What the dialler has last been told: whether the peer has a live link.
    linked: bool,
    /// Whether the first attempt has ended, either way.
    tried: bool,
    gave_up: bool,
    failure: Option<LinkError>,
}

impl Dials {
    /// Registers a dialler, in place of any earlier one for the same peer.
    pub(super) fn start(
        &mut self,
        address: Address,
        purpose: Purpose,
        linked: bool,
        seed: u64,
        effects: &mut Vec<Effect>,
    ) -> DialTicket {
        self.stop(address.id(), effects);
        self.started += 1;
        let ticket =
            DialTicket { id: DialId(self.started), address: address.clone(), linked, seed };
        let dial = Dial {
            id: ticket.id,
            address,
            purpose,
            linked,
            tried: linked,
            gave_up: false,
            failure: None,
        };
        self.by_peer.insert(dial.address.id(), dial);
        ticket
    }

    /// Stops a peer's dialler, and says whether it had one.
    pub(super) fn stop(&mut self, peer: IdentityId, effects: &mut Vec<Effect>) -> bool {
        let stopped = self.by_peer.remove(&peer).map(|dial| Effect::DialStopped(dial.id));
        stopped.map(|effect| effects.push(effect)).is_some()
    }

    /// The replicas that are being dialled, though not at an address that is `wanted`.
    pub(super) fn unwanted_replicas(
        &self,
        wanted: &BTreeMap<IdentityId, Address>,
    ) -> Vec<IdentityId> {
        let replicas = self.by_peer.iter().filter(|(_, dial)| dial.purpose == Purpose::Replica);
        let unwanted = replicas.filter(|(id, dial)| wanted.get(id) != Some(&dial.address));
        unwanted.map(|(&id, _)| id).collect()
    }

    /// Records that an attempt has failed. If it was the `last`, the dialler has given up.
    pub(super) fn attempt_failed(
        &mut self,
        peer: IdentityId,
        id: DialId,
        failure: LinkError,
        last: bool,
        effects: &mut Vec<Effect>,
    ) {
        let Some(dial) = self.by_peer.get_mut(&peer).filter(|dial| dial.id == id) else { return };
        *self.redials.entry(failure.kind()).or_default() += 1;
        if last {
            dial.gave_up = true;
            effects.push(Effect::DialGaveUp(id, failure.clone()));
        }
        if last || dial.failure.as_ref().is_none_or(|before| before.kind() != failure.kind()) {
            tracing::info!(%peer, why = %failure, retrying = !last, "peer not reached");
        }
        dial.tried = true;
        dial.failure = Some(failure);
    }

    /// Records why a dialled peer's link has ended.
    pub(super) fn link_ended(&mut self, peer: IdentityId, ending: Ending) {
        let Some(dial) = self.by_peer.get_mut(&peer).filter(|dial| dial.tried) else { return };
        let failure = LinkError::ended(peer, ending);
        // If the link never opened, the dialler reports the failed attempt, and it is counted then.
        *self.redials.entry(failure.kind()).or_default() += u64::from(dial.failure.is_none());
        dial.failure = Some(failure);
    }

    /// Tells each dialler whether its peer has a live link, if that has changed.
    pub(super) fn update(
        &mut self,
        is_linked: impl Fn(IdentityId) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        for (&peer, dial) in &mut self.by_peer {
            let linked = is_linked(peer);
            if std::mem::replace(&mut dial.linked, linked) != linked {
                effects.push(Effect::DialLinked(dial.id, linked));
            }
            if linked {
                dial.tried = true;
                dial.failure = None;
            }
        }
    }

    /// Each dialled peer, with the state that it is in unless it has a link.
    pub(super) fn states(&self) -> impl Iterator<Item = (IdentityId, PeerState)> {
        self.by_peer.iter().map(|(&peer, dial)| match &dial.failure {
            None if !dial.tried => (peer, PeerState::Connecting),
            Some(failure) if failure.is_refusal() => (peer, PeerState::Refused),
            _ => (peer, PeerState::Offline),
        })
    }

    /// The peers whose first attempt has not ended yet.
    pub(super) fn untried(&self) -> impl Iterator<Item = IdentityId> {
        self.by_peer.iter().filter(|(_, dial)| !dial.tried).map(|(&peer, _)| peer)
    }

    /// Whether a peer has a dialler that has not given up.
    pub(super) fn is_active(&self, peer: IdentityId) -> bool {
        self.by_peer.get(&peer).is_some_and(|dial| !dial.gave_up)
    }

    pub(super) fn address(&self, peer: IdentityId) -> Option<&Address> {
        self.by_peer.get(&peer).map(|dial| &dial.address)
    }

    pub(super) fn failure(&self, peer: IdentityId) -> Option<&LinkError> {
        self.by_peer.get(&peer)?.failure.as_ref()
    }

    pub(super) fn redials(&self) -> &BTreeMap<LinkErrorKind, u64> {
        &self.redials
    }
}
