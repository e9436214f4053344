//! One turn of the engine: run the jobs, commit, and then tell everyone else.
//!
//! An exclusion goes through [`Engine::step`] once, from top to bottom. Its job writes the
//! `exclude-member`, which is committed. Its repair writes the `epoch-init` and the `re-add`s, which are
//! committed too, and the caller is answered. Then the entries are sent to peers.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog_core::sync::{CloseReason, HistoryChange, LinkId, Room};
use kinlog_core::{GroupId, IdentityId};

use super::acks;
use super::db::{self, ChangeSet, GroupRef, loss, room};
use super::effect::Effect;
use super::job::{Job, Once, WatcherRepair};
use super::parts::Engine;
use super::peers::PeerNews;
use super::upkeep_jobs::{CompactionSlice, Look};
use crate::types::{Change, Error};

impl Engine {
    /// Runs the queued jobs and any repair whose timer has expired, commits them, and gives `out` the
    /// effects. Returns when the next turn is due, if nothing happens before.
    ///
    /// An error is fatal: the engine must be dropped without being closed.
    pub(crate) fn turn(
        &mut self,
        now: Duration,
        jobs: Vec<Box<dyn Job>>,
        out: &mut dyn FnMut(Effect),
    ) -> Result<Option<Duration>, Error> {
        self.now = now;
        self.look_for_room(false);
        let clocks = self.clocks();
        self.db.set_time(clocks.unix_millis);
        let mut to_plan = BTreeSet::new();
        if self.upkeep.tick(clocks) {
            to_plan.extend(self.db.groups().map(|group| group.id()));
            self.peers.handle_history(to_plan.iter().copied(), HistoryChange::Clock);
        }
        let Self { discovery, db, keys, peers, rng, .. } = self;
        if let Err(error) = discovery.poll(clocks, db, keys, peers, &mut **rng) {
            self.recover(&error)?;
        }
        self.step(jobs, to_plan, out)?;
        let due = self.watchers.due(now, &|id| self.peers.is_catching_up(&self.db, id));
        if !due.is_empty() {
            let repaired = due.iter().map(|repair| repair.group).collect();
            self.step(due.into_iter().map(WatcherRepair::job).collect(), repaired, out)?;
        }
        self.upkeep.handle_keys(self.keys.take_unswept());
        if let Some(rekeyed) = self.upkeep.poll_look(clocks) {
            self.step(vec![Box::new(Look)], rekeyed, out)?;
        }
        if let Some(goal) = self.upkeep.poll_compaction(&self.db) {
            self.step(vec![CompactionSlice::job(goal)], BTreeSet::new(), out)?;
        }
        out(Effect::LastEvent(self.db.last_event()));

        if let Err(error) = self.db.checkpoint_if_due() {
            self.recover(&error)?;
        }
        self.precomputer.run_slice(now, &mut self.keys, |id| self.db.find(id).map(GroupRef::rules));
        if self.peers.take_topology_changed() {
            self.discovery.handle_change(now);
        }
        let deadlines = [
            self.discovery.deadline(),
            self.repair_deadline(),
            self.peers.deadline(),
            self.upkeep.deadline(),
            self.precomputer.deadline(),
            room::deadline(&self.db),
        ];
        Ok(deadlines.into_iter().flatten().min())
    }

    /// Says goodbye to peers, and saves the index so that the next opener has nothing to replay.
    pub(crate) fn close(mut self, out: &mut dyn FnMut(Effect)) {
        self.peers.close_all(CloseReason::Finished);
        // A node that is closing must start no dialler or timer because of earlier changes.
        self.committed = ChangeSet::default();
        let said_goodbye = self.step(Vec::new(), BTreeSet::new(), out);
        if let Err(error) = said_goodbye.and_then(|()| self.db.checkpoint()) {
            tracing::debug!(%error, "the index was not saved");
        }
    }

    /// When the first of the watcher's timers expires.
    pub(crate) fn repair_deadline(&self) -> Option<Duration> {
        self.watchers.deadline(&|id| self.peers.is_catching_up(&self.db, id))
    }

    /// Runs some jobs, and does all that follows from them. The watcher looks again at the groups whose
    /// membership they change, and at those in `to_plan`.
    fn step(
        &mut self,
        jobs: Vec<Box<dyn Job>>,
        mut to_plan: BTreeSet<GroupId>,
        out: &mut dyn FnMut(Effect),
    ) -> Result<(), Error> {
        // A command's own entry is committed before its repair, so that an exclusion stands even if
        // there is no room for the new epoch.
        let repairs = self.run_jobs(jobs)?;
        self.run_jobs(repairs)?;
        if self.postponed_requests.is_due(&self.db) {
            self.run_jobs(vec![store_postponed_requests()])?;
        }
        let mut has_judged = false;
        loop {
            let changes = std::mem::take(&mut self.committed);
            to_plan.extend(
                changes.groups().filter(|(_, it)| it.membership || it.requests).map(|it| it.0),
            );
            if changes.groups().any(|(_, group)| group.concerns_account) {
                to_plan.extend(self.db.groups().map(|group| group.id()));
            }
            self.notify(changes, out);
            // If accepting an offer cannot be stored, the reload makes the offers stale again.
            let may_judge = !has_judged && room::on_disk(&self.db) > Room::Nothing;
            if may_judge && self.offer_policy.poll_stale(|link| self.peers.has_link(link)) {
                has_judged = true;
                self.run_jobs(vec![judge_offers_again()])?;
                continue;
            }
            self.courier.poll(&self.db, &mut self.peers);
            let queued = self.receipts.poll(&self.db, &self.keys, &mut self.peers);
            let news = match queued.and_then(|()| self.peers.poll(self.now, &self.db)) {
                Ok(news) => news,
                Err(error) => self.recover(&error).map(|()| PeerNews::default())?,
            };
            // With no room at all, storing what peers say would fail, and close every link.
            let can_store = room::on_disk(&self.db) > Room::Nothing;
            // What follows from the end of a round must be durable before anyone is told of it.
            if !news.rounds_ended.is_empty() && can_store {
                self.run_jobs(vec![finish_rounds(news.rounds_ended.clone())])?;
            }
            self.peers.take_effects().for_each(&mut *out);
            // What peers have acknowledged is stored last, so that no frame waits for its commit.
            if news.has_acks() && can_store {
                self.run_jobs(vec![store_acks(news)])?;
                out(Effect::AcksChanged);
            }
            // Membership has changed again only if a round has refilled a group, or the database reloaded.
            if self.committed.membership().next().is_none() {
                break;
            }
        }
        for group in self.watchers.update(self.clocks(), &self.db, to_plan, &mut *self.rng) {
            out(Effect::Notify(Change::KeyContested { group }));
        }
        Ok(())
    }

    /// Tells the parts, and the application's listeners, of committed changes.
    fn notify(&mut self, changes: ChangeSet, out: &mut dyn FnMut(Effect)) {
        self.peers.handle_changes(&changes);
        if self.watchers.is_on() && self.host.has_threads() {
            for (id, first) in changes.groups().filter_map(|(id, c)| Some((id, c.first_newcomer?)))
            {
                self.precomputer.schedule(self.now, id, first);
            }
        }
        let membership: Vec<GroupId> = changes.membership().collect();
        let expiring = |id: &GroupId| self.db.find(*id).is_some_and(|it| it.has_had_retention());
        self.upkeep.handle_keys(membership.iter().copied().filter(expiring));
        if changes.groups().any(|(_, group)| group.history) {
            self.upkeep.handle_endings(self.now);
        }
        self.offer_policy.handle_changes(&self.db, &changes);
        self.courier.handle_changes(&changes);
        self.receipts.handle_changes(&changes);
        changes.notifications.into_iter().map(Effect::Notify).for_each(&mut *out);
        if !membership.is_empty() {
            // Only members and replicas count as holders.
            out(Effect::AcksChanged);
            self.discovery.handle_change(self.now);
        }
        for dropped in self.pools.handle_membership(&self.db, &membership) {
            out(Effect::VisitDroppedReplica(dropped));
        }
        if let Some(replicas) = self.pools.poll_dials() {
            self.peers.dial_replicas(self.now, replicas, &mut *self.rng);
            out(Effect::CheckReplicas);
        }
    }
}

fn judge_offers_again() -> Box<dyn Job> {
    Once::job(Box::new(|Engine { db, offer_policy, .. }| offer_policy.judge_again(db)))
}

fn store_postponed_requests() -> Box<dyn Job> {
    Once::job(Box::new(|Engine { db, postponed_requests, host, .. }| {
        postponed_requests.retry(db, host.unix_millis())
    }))
}

/// A round may have brought back what the log had lost, or taken a former member's last messages to a peer.
fn finish_rounds(links: Vec<(LinkId, IdentityId)>) -> Box<dyn Job> {
    Once::job(Box::new(move |Engine { db, keys, peers, .. }| {
        let lacking = db::adopt_orphans(db, keys)?;
        for (link, peer) in links {
            for id in loss::in_doubt(db) - &lacking {
                if let Some(view) =
                    peers.view(db, id, peer)?.filter(|_| peers.has_caught_up(link, id))
                {
                    loss::handle_caught_up(db, id, peer, &view.unheld)?;
                }
            }
            let unknown = db.groups().filter(|&group| acks::is_delivery_unknown(db, group));
            let taken =
                unknown.map(|group| group.id()).filter(|&id| peers.takes_everything(link, id));
            Vec::from_iter(taken).into_iter().try_for_each(|id| acks::store_delivery(db, id))?;
        }
        Ok(())
    }))
}

fn store_acks(PeerNews { reports, acked, receipts_taken, .. }: PeerNews) -> Box<dyn Job> {
    Once::job(Box::new(move |Engine { db, peers, confirmer, receipts, .. }| {
        // Reports come with every link, and would use up the reserve of a full disk.
        if room::on_disk(db) == Room::Everything {
            reports.into_iter().try_for_each(|report| acks::store_report(db, report))?;
            receipts_taken
                .iter()
                .try_for_each(|(peer, it)| receipts.handle_taken(db, *peer, it))?;
        }
        acked.into_iter().try_for_each(|(id, peer)| confirmer.handle_ack(db, peers, id, peer))
    }))
}
