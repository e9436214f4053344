//! Joins the sources of addresses to the choice of whom to dial.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::addresses::AddressRecord;
use kinlog_core::{GroupId, IdentityId};
use rand::CryptoRng;

use super::mesh::{Mesh, Plan, View};
use super::records::Records;
use super::remembered;
use crate::engine::db::{Db, LOW_POWER};
use crate::engine::effect::{DialHints, Purpose};
use crate::engine::keys::Keys;
use crate::engine::peers::{Now, Peers};
use crate::types::{Address, Connection, Error, Settings};

/// The most addresses at which one peer is dialled.
const MOST_ADDRESSES: usize = 8;
/// How many members' addresses go in a token.
const TOKEN_MEMBERS: usize = 3;

pub(crate) struct Discovery {
    /// Absent if the node neither shares nor takes records.
    records: Option<Records>,
    /// Absent if the node dials only whom it is told to.
    mesh: Option<Mesh>,
    /// The hosts at which members have announced themselves on the local network.
    nearby: BTreeMap<IdentityId, Vec<String>>,
    /// The members that have been seen there since the last poll.
    sighted: BTreeSet<IdentityId>,
    low_power: bool,
}

impl Discovery {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            records: settings.discovery.then(Records::default),
            mesh: settings.auto_dial.then(|| Mesh::new(settings.low_power)),
            nearby: BTreeMap::new(),
            sighted: BTreeSet::new(),
            low_power: settings.low_power,
        }
    }

    /// Reads the stored records, at start-up.
    pub(crate) fn load(&self, now: Now, db: &Db, peers: &mut Peers) -> Result<(), Error> {
        self.records.as_ref().map_or(Ok(()), |_| Records::load(now, db, peers))
    }

    /// This node can now be reached at these hosts.
    pub(crate) fn set_hosts(&mut self, hosts: Vec<String>) {
        self.records.iter_mut().for_each(|records| records.set_hosts(&hosts));
    }

    /// A member has announced itself on the local network, and is worth dialling there.
    #[cfg(feature = "lan")]
    pub(crate) fn found_nearby(&mut self, peer: IdentityId, hosts: Vec<String>) {
        self.nearby.insert(peer, hosts);
        self.sighted.insert(peer);
    }

    /// Takes the records of a group's members that a peer has sent.
    pub(crate) fn handle_records(
        &mut self,
        now: Now,
        db: &mut Db,
        peers: &mut Peers,
        group: GroupId,
        received: Vec<AddressRecord>,
    ) -> Result<(), Error> {
        for record in received {
            let member = record.member();
            if let Some(records) = &mut self.records
                && records.receive(now, db, peers, group, record)?
            {
                self.handle_new_record(now, peers, member);
            }
        }
        Ok(())
    }

    /// Links, presence or membership have changed.
    pub(crate) fn handle_change(&mut self, now: Duration) {
        self.mesh.iter_mut().for_each(|mesh| mesh.schedule(now));
    }

    pub(crate) fn handle_network_change(&mut self, now: Duration) {
        self.nearby.clear();
        self.mesh.iter_mut().for_each(|mesh| mesh.handle_network_change(now));
    }

    /// Renews this node's record, and starts and stops diallers, as far as either is due.
    pub(crate) fn poll(
        &mut self,
        now: Now,
        db: &Db,
        keys: &Keys,
        peers: &mut Peers,
        rng: &mut dyn CryptoRng,
    ) -> Result<(), Error> {
        if let Some(records) = &mut self.records {
            records.renew(now, keys, peers);
            for member in records.take_waiting(now, peers) {
                self.handle_new_record(now, peers, member);
            }
        }
        for member in std::mem::take(&mut self.sighted) {
            peers.nudge(member);
            self.mesh.iter_mut().for_each(|mesh| mesh.handle_sighting(now.elapsed, member));
        }
        if !self.mesh.as_ref().is_some_and(|mesh| mesh.is_due(now.elapsed)) {
            return Ok(());
        }
        peers.drop_expired_records(now.unix_millis);
        let view = View { db, peers, known: self.found(db, peers)? };
        let plan = self.mesh.as_mut().map(|mesh| mesh.plan(now.elapsed, &view, rng));
        let Plan { dial, drop } = plan.transpose()?.unwrap_or_default();
        drop.into_iter().for_each(|peer| _ = peers.disconnect(peer));
        for (peer, probes) in dial {
            if let Some(first) = self.addresses(peers, peer, Vec::new()).into_iter().next() {
                peers.start_dialler(now.elapsed, first, Purpose::Discovered { probes }, rng);
            }
        }
        Ok(())
    }

    /// Whether a peer has shared an address, or has been seen on the local network.
    fn has_found(&self, peers: &Peers, peer: IdentityId) -> bool {
        let mut recorded =
            peers.address_book().get(&peer).into_iter().flat_map(AddressRecord::hosts);
        self.nearby.contains_key(&peer) || recorded.any(|host| Address::new(peer, host).is_ok())
    }

    /// All such peers, but for those that the application has disconnected from.
    pub(crate) fn found(&self, db: &Db, peers: &Peers) -> Result<BTreeSet<IdentityId>, Error> {
        let avoided = remembered::avoided(db)?;
        let recorded = peers.address_book().iter().map(AddressRecord::member);
        let is_dialable =
            |&id: &_| id != db.me() && !avoided.contains(&id) && self.has_found(peers, id);
        Ok(recorded.chain(self.nearby.keys().copied()).filter(is_dialable).collect())
    }

    /// When the next poll is due, if nothing happens before. A record needs no timer: it is of use only
    /// on a link, whose heartbeats bring polls.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let is_urgent = !self.sighted.is_empty() || self.records.iter().any(Records::is_outdated);
        if is_urgent { Some(Duration::ZERO) } else { self.mesh.as_ref()?.deadline() }
    }

    /// What a peer's dialler needs for its next attempt.
    pub(crate) fn hints(
        &self,
        db: &Db,
        peers: &Peers,
        peer: IdentityId,
    ) -> Result<DialHints, Error> {
        let addresses = self.addresses(peers, peer, remembered::hosts(db, peer)?);
        let low_power = self.low_power || db.get(LOW_POWER, &peer)?.is_some();
        Ok(DialHints { addresses, low_power })
    }

    /// The best address of each of a few of a group's other members. Those that are linked come first.
    pub(crate) fn some_members(
        &self,
        db: &Db,
        peers: &Peers,
        id: GroupId,
    ) -> Result<Vec<(IdentityId, String)>, Error> {
        let group = db.group(id)?;
        let mut known = self.found(db, peers)?;
        known.extend(remembered::list(db)?.iter().map(Address::id));
        let mut members = Vec::from_iter(
            known.into_iter().filter(|it| group.is_member(it) && !group.is_replica(it)),
        );
        members.sort_by_key(|member| !peers.responsive().contains(member));
        let mut chosen = Vec::new();
        for member in members.into_iter().take(TOKEN_MEMBERS) {
            let best = self.hints(db, peers, member)?.addresses.into_iter().next();
            chosen.extend(best.map(|address| (member, address.host().to_owned())));
        }
        Ok(chosen)
    }

    /// Every peer that is linked or dialled, with all its addresses.
    pub(crate) fn connections(&self, db: &Db, peers: &Peers) -> Result<Vec<Connection>, Error> {
        let mut connections = peers.connections(db)?;
        for Connection { peer, address, addresses, .. } in &mut connections {
            let dialled = address.iter().map(|address| address.host().to_owned());
            let given = dialled.chain(remembered::hosts(db, *peer)?).collect();
            *addresses = self.addresses(peers, *peer, given);
        }
        Ok(connections)
    }

    /// All the addresses of one peer, whether or not it is linked or dialled.
    pub(crate) fn addresses_of(
        &self,
        db: &Db,
        peers: &Peers,
        peer: IdentityId,
    ) -> Result<Vec<Address>, Error> {
        match self.connections(db, peers)?.into_iter().find(|it| it.peer == peer) {
            Some(connection) => Ok(connection.addresses),
            None => Ok(self.addresses(peers, peer, remembered::hosts(db, peer)?)),
        }
    }

    fn handle_new_record(&mut self, now: Now, peers: &mut Peers, member: IdentityId) {
        peers.nudge(member);
        self.mesh.iter_mut().for_each(|mesh| mesh.handle_address(now.elapsed, member));
    }

    /// The sources take turns, so that one with many hosts crowds out no other.
    fn addresses(&self, peers: &Peers, peer: IdentityId, given: Vec<String>) -> Vec<Address> {
        let nearby = self.nearby.get(&peer).map_or(&[][..], Vec::as_slice);
        let recorded = peers.address_book().get(&peer).map_or(&[][..], AddressRecord::hosts);
        let sources = [&given, nearby, recorded];
        let in_turn = (0..MOST_ADDRESSES).flat_map(|at| sources.map(|hosts| hosts.get(at)));
        let mut addresses = Vec::new();
        for address in in_turn.filter_map(|host| Address::new(peer, host?).ok()) {
            if addresses.len() < MOST_ADDRESSES && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses
    }
}
