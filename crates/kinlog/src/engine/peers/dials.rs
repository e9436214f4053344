//! The peers that are being dialled, and how each dialler has fared.
//!
//! A peer has at most one dialler. For example, connecting to a peer at a new address stops the dialler
//! of its old one, and a failure that the old dialler still reports is ignored.
//!
//! The diallers that discovery starts are not shown, and their failures are not counted: it is normal
//! for a member to be away.

use std::collections::BTreeMap;

use kinlog_core::IdentityId;
use kinlog_core::sync::{Ending, PeerState};

use crate::engine::effect::{DialId, DialTicket, Effect, Purpose};
use crate::types::{Address, LinkError, LinkErrorKind};

#[derive(Default)]
pub(super) struct Dials {
    by_peer: BTreeMap<IdentityId, Dial>,
    started: u64,
    /// How often a peer has had to be dialled again, by cause.
    redials: BTreeMap<LinkErrorKind, u64>,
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
        let id = DialId(self.started);
        let dial = Dial {
            id,
            address: address.clone(),
            purpose: purpose.clone(),
            linked,
            tried: linked,
            gave_up: false,
            failure: None,
        };
        self.by_peer.insert(address.id(), dial);
        DialTicket { id, address, purpose, linked, seed }
    }

    /// Stops a peer's dialler, and says whether it had one.
    pub(super) fn stop(&mut self, peer: IdentityId, effects: &mut Vec<Effect>) -> bool {
        let stopped = self.by_peer.remove(&peer).map(|dial| Effect::DialStopped(dial.id));
        stopped.map(|effect| effects.push(effect)).is_some()
    }

    /// Tells a peer's dialler to try at once, if it has one.
    pub(super) fn nudge(&self, peer: IdentityId, effects: &mut Vec<Effect>) {
        effects.extend(self.by_peer.get(&peer).map(|dial| Effect::DialNow(dial.id)));
    }

    pub(super) fn nudge_all(&self, effects: &mut Vec<Effect>) {
        effects.extend(self.by_peer.values().map(|dial| Effect::DialNow(dial.id)));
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
        if dial.is_discovered() {
            tracing::debug!(%peer, why = %failure, "member not reached");
            self.stop(peer, effects);
            return;
        }
        if dial.purpose == Purpose::Replica && dial.failure.is_none() {
            effects.push(Effect::CheckReplicas);
        }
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
    pub(super) fn link_ended(
        &mut self,
        peer: IdentityId,
        ending: Ending,
        effects: &mut Vec<Effect>,
    ) {
        let dial = self.by_peer.get_mut(&peer).filter(|dial| dial.tried && !dial.is_discovered());
        let Some(dial) = dial else { return };
        if dial.purpose == Purpose::Replica && dial.failure.is_none() {
            effects.push(Effect::CheckReplicas);
        }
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
        self.shown().map(|(peer, dial)| match &dial.failure {
            None if !dial.tried => (peer, PeerState::Connecting),
            Some(failure) if failure.is_refusal() => (peer, PeerState::Refused),
            _ => (peer, PeerState::Offline),
        })
    }

    /// The peers whose first attempt has not ended yet.
    pub(super) fn untried(&self) -> impl Iterator<Item = IdentityId> {
        self.shown().filter(|(_, dial)| !dial.tried).map(|(peer, _)| peer)
    }

    /// Whether a peer has a dialler that has not given up.
    pub(super) fn is_active(&self, peer: IdentityId) -> bool {
        self.by_peer.get(&peer).is_some_and(|dial| !dial.gave_up)
    }

    /// Whether a peer's dialler is one that discovery has started.
    pub(super) fn is_discovered(&self, peer: IdentityId) -> bool {
        self.by_peer.get(&peer).is_some_and(Dial::is_discovered)
    }

    pub(super) fn address(&self, peer: IdentityId) -> Option<&Address> {
        self.by_peer.get(&peer).filter(|dial| !dial.is_discovered()).map(|dial| &dial.address)
    }

    pub(super) fn failure(&self, peer: IdentityId) -> Option<&LinkError> {
        self.by_peer.get(&peer)?.failure.as_ref()
    }

    pub(super) fn redials(&self) -> &BTreeMap<LinkErrorKind, u64> {
        &self.redials
    }

    fn shown(&self) -> impl Iterator<Item = (IdentityId, &Dial)> {
        let all = self.by_peer.iter().map(|(&peer, dial)| (peer, dial));
        all.filter(|(_, dial)| !dial.is_discovered())
    }
}

impl Dial {
    fn is_discovered(&self) -> bool {
        matches!(self.purpose, Purpose::Discovered { .. })
    }
}
