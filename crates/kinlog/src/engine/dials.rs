//! Which peers are being dialled, and how things stand with each peer as a whole.

use std::collections::BTreeMap;

use kinlog_core::sync::{CloseReason, Ending, PeerState};
use kinlog_core::{GroupId, IdentityId};
use rand::RngExt;
use tokio::sync::watch;

use super::{Engine, Table};
use crate::views::display_time;
use crate::{Address, Change, Connection, Error, LinkError};

/// The engine's end of a dialler. Dropping it stops the dialler.
pub(super) struct Dialling {
    address: Address,
    status: watch::Sender<DialStatus>,
    /// Whether the first attempt has ended, either way.
    tried: bool,
    failure: Option<LinkError>,
    /// Whether it is dialled only because a pool names it.
    for_pool: bool,
}

/// What a dialler, and whoever started it, waits on.
#[derive(Clone, Default)]
pub(crate) struct DialStatus {
    /// Whether there is a link to the peer, whoever dialled, on which it has been heard lately.
    pub(crate) linked: bool,
    pub(crate) gave_up: Option<LinkError>,
}

/// What a dialler needs in order to start.
pub(crate) struct DialTicket {
    pub(crate) address: Address,
    pub(crate) status: watch::Receiver<DialStatus>,
    /// Seeds its jitter.
    pub(crate) seed: u64,
}

impl Engine {
    /// Remembers the `given` addresses, and starts on them and perhaps on those remembered before.
    pub(crate) fn first_dials(
        &mut self,
        given: &[Address],
        redial: bool,
    ) -> Result<Vec<DialTicket>, Error> {
        for address in given {
            self.remember_address(address)?;
        }
        self.store.commit()?;
        let mut addresses = self
            .remembered()
            .or_else(|error| self.recover(&error).and_then(|()| self.remembered()))?;
        addresses.retain(|address| redial || given.contains(address));
        Ok(addresses.into_iter().map(|address| self.start_dial(address)).collect())
    }

    /// Takes the place of any earlier dialler of the same peer.
    pub(crate) fn start_dial(&mut self, address: Address) -> DialTicket {
        let linked = self.traffic(address.id()).is_some();
        let (status, watched) = watch::channel(DialStatus { linked, gave_up: None });
        self.links.dials.insert(
            address.id(),
            Dialling {
                address: address.clone(),
                status,
                tried: linked,
                failure: None,
                for_pool: false,
            },
        );
        DialTicket { address, status: watched, seed: self.rng.random() }
    }

    /// Dials these replicas and no others. Peers that were asked for by name are left as they are.
    pub(super) fn dial_replicas(
        &mut self,
        wanted: BTreeMap<IdentityId, Address>,
    ) -> Vec<DialTicket> {
        let unwanted = self
            .links
            .dials
            .extract_if(.., |id, dial| dial.for_pool && wanted.get(id) != Some(&dial.address));
        for (replica, _) in unwanted {
            for (&id, _) in self
                .links
                .sockets
                .iter()
                .filter(|(_, socket)| socket.peer == replica && socket.address.is_some())
            {
                self.links.exchange.handle_close(id, Ending::Ours(CloseReason::Finished));
            }
        }
        let mut tickets = Vec::new();
        for (replica, address) in wanted {
            if !self.is_dialled(replica) {
                tickets.push(self.start_dial(address));
                self.links.dials.entry(replica).and_modify(|dial| dial.for_pool = true);
            }
        }
        tickets
    }

    /// An attempt has failed. `status` tells the dialler from one that has replaced it.
    pub(crate) fn dial_failed(
        &mut self,
        peer: IdentityId,
        status: &watch::Receiver<DialStatus>,
        failure: LinkError,
        last: bool,
    ) {
        let Some(dial) = self
            .links
            .dials
            .get_mut(&peer)
            .filter(|dial| dial.status.subscribe().same_channel(status))
        else {
            return;
        };
        *self.counters.redials.entry(failure.kind()).or_default() += 1;
        if last {
            dial.status.send_modify(|status| status.gave_up = Some(failure.clone()));
        }
        if last || dial.failure.as_ref().is_none_or(|before| before.kind() != failure.kind()) {
            tracing::info!(%peer, why = %failure, retrying = !last, "peer not reached");
        }
        (dial.tried, dial.failure) = (true, Some(failure));
    }

    /// Stops dialling a peer, ends the link to it, and forgets its address.
    pub(crate) fn disconnect(&mut self, peer: IdentityId) -> Result<bool, Error> {
        let remembered = self.set_local::<String>(Table::Addresses, peer.as_bytes(), None)?;
        let dialled = self.links.dials.remove(&peer).is_some();
        self.pools.redial();
        for (&id, _) in self.links.sockets.iter().filter(|(_, socket)| socket.peer == peer) {
            self.links.exchange.handle_close(id, Ending::Ours(CloseReason::Finished));
        }
        Ok(remembered || dialled)
    }

    pub(crate) fn is_dialled(&self, peer: IdentityId) -> bool {
        self.links.dials.get(&peer).is_some_and(|dial| dial.status.borrow().gave_up.is_none())
    }

    pub(crate) fn remember_address(&mut self, address: &Address) -> Result<(), Error> {
        address.check_not(self.me())?;
        self.set_local(Table::Addresses, address.id().as_bytes(), Some(&address.host())).map(drop)
    }

    pub(crate) fn remembered(&self) -> Result<Vec<Address>, Error> {
        let rows =
            self.locals_by_id::<_, String, _>(Table::Addresses, &[], IdentityId::from_bytes)?;
        rows.into_iter().map(|(id, host)| Address::new(id, host)).collect()
    }

    pub(crate) fn connections(&self) -> Result<Vec<Connection>, Error> {
        let connection = |(&peer, &state): (&IdentityId, &PeerState)| {
            let dial = self.links.dials.get(&peer);
            let dialled_at =
                || self.links.sockets.values().find(|socket| socket.peer == peer)?.address.clone();
            Ok(Connection {
                peer,
                state,
                address: dial.map(|dial| dial.address.clone()).or_else(dialled_at),
                last_seen: self.last_seen(peer)?.map(display_time),
                failure: dial.and_then(|dial| dial.failure.clone()),
            })
        };
        self.links.states.iter().map(connection).collect()
    }

    /// Whether a peer of a group has yet to be tried, so that the node is still catching up.
    pub(super) fn is_first_dialling(&self, group: GroupId) -> bool {
        self.links.dials.iter().any(|(&peer, dial)| !dial.tried && self.knows(group, peer))
    }

    pub(super) fn link_ended(&mut self, peer: IdentityId, ending: Ending) {
        if matches!(
            ending,
            Ending::Ours(CloseReason::Duplicate) | Ending::Theirs(CloseReason::Duplicate)
        ) {
            return;
        }
        if self.is_of_note(peer) {
            tracing::info!(%peer, why = %ending, "link closed");
        } else {
            tracing::debug!(%peer, why = %ending, "link closed");
        }
        if let Some(dial) = self.links.dials.get_mut(&peer).filter(|dial| dial.tried) {
            let failure = LinkError::ended(peer, ending);
            // An attempt that fails is counted by its dialler.
            *self.counters.redials.entry(failure.kind()).or_default() +=
                u64::from(dial.failure.is_none());
            dial.failure = Some(failure);
        }
    }

    /// Whether a peer's comings and goings are logged. Strangers must not be able to fill the log,
    /// and the monitor's visits have their own record.
    fn is_of_note(&self, peer: IdentityId) -> bool {
        self.is_dialled(peer)
            || self
                .groups
                .values()
                .any(|held| held.group.is_member(&peer) && !held.group.is_replica(&self.me()))
    }

    /// Tells diallers whether they are needed, and listeners what has changed.
    pub(super) fn update_dials(&mut self) {
        let mut states = BTreeMap::new();
        let mut lively = BTreeMap::new();
        for (&id, socket) in &self.links.sockets {
            let state = self.links.exchange.link_state(id);
            if state != PeerState::Connecting || !states.contains_key(&socket.peer) {
                states.insert(socket.peer, state);
            }
            *lively.entry(socket.peer).or_insert(false) |=
                self.links.exchange.is_lively(self.now, id);
        }
        for (peer, dial) in &mut self.links.dials {
            let linked = lively.get(peer) == Some(&true);
            dial.status
                .send_if_modified(|status| std::mem::replace(&mut status.linked, linked) != linked);
            if linked {
                (dial.tried, dial.failure) = (true, None);
            }
            states.entry(*peer).or_insert(match &dial.failure {
                None if !dial.tried => PeerState::Connecting,
                Some(failure) if failure.is_refusal() => PeerState::Refused,
                _ => PeerState::Offline,
            });
        }
        let before = std::mem::replace(&mut self.links.states, states);
        let gone = before
            .keys()
            .filter(|peer| !self.links.states.contains_key(peer))
            .map(|peer| (peer, &PeerState::Offline));
        for (&peer, &state) in self.links.states.iter().chain(gone) {
            if before.get(&peer) != Some(&state) {
                if state == PeerState::Connected && self.is_of_note(peer) {
                    tracing::info!(%peer, "peer connected");
                }
                self.links.notify(Change::Connection { peer, state });
            }
        }
    }
}
