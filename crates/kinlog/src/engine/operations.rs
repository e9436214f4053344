//! The operations that need more than one part. Jobs call them, so each only stages unless it says
//! otherwise.

use kinlog_core::entry::Verifier;
use kinlog_core::invitation::Token;
use kinlog_core::sync::{
    BatchOutcome, Decision, Delivery, HistoryChange, Incoming, LinkId, Petition,
};
use kinlog_core::{Announced, Command, Entry, GroupId, IdentityId, Malformed, Source, Tips};
use rand::RngExt;

use super::acks;
use super::db::rebuild::{self, Goal, Slice};
use super::db::{self, EVICTED, GroupRef, health, loss, room};
use super::discovery::remembered;
use super::effect::{DialTicket, Effect};
use super::invites::offers::IncomingOffer;
use super::invites::policy::OfferRefusal;
use super::invites::{links, requests, tokens};
use super::parts::Engine;
use super::peers::NewLink;
use super::removal::Remover;
use crate::types::{Address, Error, Forgotten, InviteOptions, Metrics, Retry};

impl Engine {
    /// Writes a command's own entry. What that leaves owed is for a repair to write. Returns how many
    /// entries that peers have announced it withdraws.
    pub(crate) fn command(&mut self, id: GroupId, command: &Command) -> Result<u64, Error> {
        let announced = match command.has_cuts() {
            true => acks::announced(&self.db, &self.peers, id)?,
            false => Announced::new(),
        };
        let group = self.db.find(id).map(GroupRef::rules);
        let outside = |group| acks::outside_cut(group, self.db.me(), command, &announced);
        let withdrawn = group.map_or(0, outside);
        self.writer().command(id, command, &announced).map(|()| withdrawn)
    }

    /// Lends what removing an account's devices from a group needs.
    pub(crate) fn remover(&mut self, group: GroupId) -> Result<Remover<'_>, Error> {
        loss::complete_group(&self.db, group)?;
        let announced = acks::announced(&self.db, &self.peers, group)?;
        Ok(Remover { writer: self.writer(), group, announced })
    }

    /// Stages a new invitation, whose token names this node's `hosts` and some members' addresses.
    pub(crate) fn invite(
        &mut self,
        id: GroupId,
        hosts: &[String],
        options: &InviteOptions,
    ) -> Result<Token, Error> {
        let members = self.discovery.some_members(&self.db, &self.peers, id)?;
        tokens::issue(self.writer(), id, hosts, members, options)
    }

    pub(crate) fn open_link(&mut self, link: NewLink) {
        let expected = self.offer_policy.expects(&self.db, link.peer);
        self.receipts.handle_link(link.peer);
        self.peers.open_link(self.clocks(), &self.db, link, expected, self.rng.random());
    }

    /// Takes a frame from a link, and does what it asks.
    pub(crate) fn receive_frame(
        &mut self,
        link: LinkId,
        frame: Incoming,
        verifier: &Verifier,
    ) -> Result<(), Error> {
        let delivery = self.peers.handle_frame(self.clocks(), &self.db, link, frame)?;
        let Some((delivery, peer, address)) = delivery else { return Ok(()) };
        match delivery {
            Delivery::Entries { group, entries, source } => {
                self.receive_on_link(link, group, entries, source)?;
            }
            Delivery::Unverified { group, entry, source } => {
                self.receive_on_link(link, group, verifier.verify(vec![entry]), source)?;
            }
            Delivery::Addresses(group, records) => {
                let now = self.clocks();
                self.discovery.handle_records(
                    now,
                    &mut self.db,
                    &mut self.peers,
                    group,
                    records,
                )?;
            }
            Delivery::Offer { group, name, added_in: adding_entry, by, as_replica, is_account } => {
                let offer = IncomingOffer {
                    group,
                    name,
                    adding_entry,
                    by,
                    as_replica,
                    is_account,
                    peer,
                    address,
                };
                let refusal =
                    self.offer_policy.handle_offer(self.now, &mut self.db, link, offer)?;
                if refusal == Some(OfferRefusal::NoRoom) {
                    self.peers.refuse_offer(link, group);
                }
            }
            Delivery::Petition(petition) => {
                if let Some(decision) = self.decide(peer, &petition)? {
                    self.peers.decide(link, &petition, decision);
                }
            }
            Delivery::Receipts(group, receipts) => {
                self.receipts.receive(
                    &mut self.db,
                    &mut self.peers,
                    (link, peer),
                    group,
                    receipts,
                )?;
            }
            Delivery::Time(unix_millis) => self.upkeep.handle_time(self.now, peer, unix_millis),
            Delivery::Answer(answer) => self.peers.push_effect(Effect::Answered(link, answer)),
        }
        Ok(())
    }

    /// Stages what a peer asks for, and returns the answer, if it gets one.
    pub(crate) fn decide(
        &mut self,
        peer: IdentityId,
        petition: &Petition,
    ) -> Result<Option<Decision>, Error> {
        let decision = match petition {
            Petition::Redeem(group, secret) => tokens::redeem(self.writer(), *group, secret, peer),
            Petition::Link(group, secret, consent) => {
                links::redeem(self.writer(), *group, (secret, *consent), peer)
            }
            Petition::Join(request) if request.claim.bearer.device() == peer => {
                requests::redeem(self.writer(), request)
            }
            Petition::Join(request) => {
                let now = self.host.unix_millis();
                return self
                    .postponed_requests
                    .handle_request(&mut self.db, peer, request, now)
                    .map(|()| None);
            }
            Petition::Recover(_) => return Ok(None),
        };
        decision.map(Some)
    }

    fn receive_on_link(
        &mut self,
        link: LinkId,
        group: GroupId,
        entries: Vec<Result<Entry, Malformed>>,
        source: Source,
    ) -> Result<(), Error> {
        let peer = source.peer;
        let batch = self.receive(group, entries, source)?;
        // Only members and replicas are trusted not to fill the operator's log.
        if let Some(why) = batch.malformed.first()
            && self.db.find(group).is_some_and(|group| group.is_member_or_replica(&peer))
        {
            tracing::warn!(%group, %peer, %why, entries = batch.malformed.len(), "entries refused");
        }
        self.peers.handle_batch_outcome(self.now, &self.db, link, group, &batch);
        Ok(())
    }

    /// Takes entries from a link or a bundle.
    pub(crate) fn receive(
        &mut self,
        id: GroupId,
        entries: Vec<Result<Entry, Malformed>>,
        source: Source,
    ) -> Result<BatchOutcome, Error> {
        db::receive(&mut self.db, &mut self.keys, id, entries, source)
    }

    /// Ends the import of a bundle, whose exporter announced these tips.
    pub(crate) fn finish_import(
        &mut self,
        id: GroupId,
        exporter: IdentityId,
        tips: &Tips,
    ) -> Result<(), Error> {
        self.confirmer.handle_bundle(&mut self.db, &self.peers, id, exporter, tips)?;
        self.peers.push_effect(Effect::AcksChanged);
        let lacking = db::adopt_orphans(&mut self.db, &mut self.keys)?;
        if let Some(group) = self.db.find(id).filter(|_| loss::in_doubt(&self.db).contains(&id))
            && !lacking.contains(&id)
            && tips.membership.iter().all(|log| group.position(&log.tip.id).is_some())
        {
            let unheld = group.unheld(&tips.messages, &group.message_index())?;
            loss::handle_caught_up(&mut self.db, id, exporter, &unheld)?;
        }
        Ok(())
    }

    /// Durably remembers the `given` addresses, and registers a dialler for each. With `all`, it does so
    /// for those that were remembered before too. This is for start-up, and is no job.
    pub(crate) fn first_dials(
        &mut self,
        given: &[Address],
        all: bool,
    ) -> Result<Vec<DialTicket>, Error> {
        given.iter().try_for_each(|address| remembered::insert(&mut self.db, address))?;
        self.db.commit()?;
        let load = |engine: &mut Self| {
            engine.discovery.load(engine.clocks(), &engine.db, &mut engine.peers)?;
            remembered::list(&engine.db)
        };
        let mut addresses = match load(self) {
            Ok(addresses) => addresses,
            Err(error) => self.recover(&error).and_then(|()| load(self))?,
        };
        addresses.retain(|address| all || given.contains(address));
        Ok(addresses.into_iter().map(|address| self.dial(address, Retry::forever())).collect())
    }

    /// Stages an address that the application has given.
    pub(crate) fn remember(&mut self, address: &Address) -> Result<(), Error> {
        self.offer_policy.handle_known_peer(&self.db);
        remembered::insert(&mut self.db, address)
    }

    /// Registers a dialler, in place of any earlier one for the same peer.
    pub(crate) fn dial(&mut self, address: Address, retry: Retry) -> DialTicket {
        self.peers.dial(self.now, address, retry, &mut *self.rng)
    }

    /// Stops dialling a peer, closes its links and forgets its addresses. Says whether it had any.
    pub(crate) fn disconnect(&mut self, peer: IdentityId) -> Result<bool, Error> {
        let was_remembered = remembered::remove(&mut self.db, peer)?;
        let was_dialled = self.peers.disconnect(peer);
        remembered::avoid(&mut self.db, peer)?;
        self.pools.handle_disconnect();
        Ok(was_remembered || was_dialled)
    }

    /// The device has moved to another network, so what has been learned of who answers no longer holds.
    pub(crate) fn handle_network_change(&mut self) {
        self.peers.handle_network_change();
        self.discovery.handle_network_change(self.now);
        self.pools.handle_network_change(&self.db);
        self.peers.push_effect(Effect::CheckReplicas);
    }

    /// Checks that a group may be erased, and says what would go with it. With `force`, it stages that
    /// this node will not be its replica again.
    pub(crate) fn prepare_to_forget(
        &mut self,
        id: GroupId,
        force: bool,
    ) -> Result<Forgotten, Error> {
        let (group, me) = (self.db.group(id)?, self.db.me());
        // Once every member has gone, nobody is left to take a replica out of the pool.
        let is_needed = !force && group.is_replica(&me) && group.member_count() > 0;
        let is_evicted = force && room::was_taken_as_replica(&self.db, id);
        if (group.is_member(&me) && !is_evicted) || is_needed {
            return Err(Error::StillInGroup(id));
        }
        let undelivered = acks::undelivered(&self.db, &self.peers, id)?;
        let forgotten = Forgotten { entries: group.entry_count(), undelivered };
        if force {
            self.db.set(EVICTED, id.as_bytes(), Some(&()))?;
        }
        Ok(forgotten)
    }

    /// Stages what a compaction that the application has asked for needs, and returns its goal.
    pub(crate) fn prepare_to_compact(&mut self) -> Result<Goal, Error> {
        self.upkeep.demand_compaction(self.clocks(), &mut self.db, &self.peers)
    }

    /// Does the next slice of building the index again, and perhaps the log too. Returns how far it has come,
    /// unless it is durably finished. The job must be exclusive.
    pub(crate) fn rebuild(&mut self, goal: Goal) -> Result<Option<(u64, u64)>, Error> {
        let (old_index_was_wrong, shrunk) =
            match rebuild::advance(&mut self.db, &mut self.keys, goal)? {
                Slice::Partial(done, total) => return Ok(Some((done, total))),
                Slice::Installed { old_index_was_wrong, shrunk } => (old_index_was_wrong, shrunk),
            };
        self.peers.handle_history(shrunk, HistoryChange::Compacted);
        // The new keyrings may have opened a key that was erased while they were being built.
        let expiring = self.db.groups().filter(|group| group.has_had_retention());
        self.upkeep.handle_keys(expiring.map(|group| group.id()));
        if let Goal::Forget(id) = goal {
            self.peers.handle_forgotten(id);
        }
        if goal != Goal::Index {
            self.peers.handle_room(room::lift_quota(&mut self.db));
            self.offer_policy.handle_room();
        }
        if old_index_was_wrong {
            self.reload(None)?;
        }
        if let Goal::Forget(id) = goal {
            // If this fails, the secrets still go when their times come.
            self.upkeep.handle_keys(self.keys.stored(id).map(|_| id));
            db::key_state::forget_keys(&mut self.db, &mut self.keys, &mut *self.rng, id)?;
        }
        Ok(None)
    }

    /// Tries for room on a full disk, if that is due or `at_once`, and fetches what it had to leave out.
    pub(crate) fn look_for_room(&mut self, at_once: bool) {
        if room::poll_disk(&mut self.db, self.now, at_once) {
            let held = self.db.groups().map(|group| group.id());
            self.peers.handle_room(held.chain(self.db.offers().keys().copied()));
            self.offer_policy.handle_room();
        }
    }

    pub(crate) fn metrics(&self) -> Result<Metrics, Error> {
        let mut metrics = Metrics::default();
        self.db.report(&mut metrics);
        health::report(&self.db, &mut metrics);
        self.peers.report(&self.db, &mut metrics)?;
        self.pools.report(&mut metrics);
        self.watchers.report(&self.db, self.host.unix_millis(), &mut metrics)?;
        Ok(metrics)
    }
}
