//! One turn of the engine: run the jobs, commit, and then tell everyone else.
//!
//! An exclusion goes through [`Engine::step`] once, from top to bottom. Its job writes the
//! `exclude-member`, which is committed. Its repair writes the `epoch-init` and the `re-add`s, which are
//! committed too, and the caller is answered. Then the entries are sent to peers.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog_core::GroupId;
use kinlog_core::sync::CloseReason;

use super::acks;
use super::db::{self, ChangeSet, GroupRef};
use super::effect::Effect;
use super::job::{Job, Once, WatcherRepair};
use super::parts::Engine;
use super::peers::PeerNews;
use crate::types::Error;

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
        self.step(jobs, BTreeSet::new(), out)?;
        let due = self.watchers.due(now, &|id| self.peers.is_catching_up(&self.db, id));
        if !due.is_empty() {
            let repaired = due.iter().map(|repair| repair.group).collect();
            self.step(due.into_iter().map(WatcherRepair::job).collect(), repaired, out)?;
        }
        out(Effect::LastEvent(self.db.last_event()));

        if let Err(error) = self.db.checkpoint_if_due() {
            self.recover(&error)?;
        }
        self.precomputer.run_slice(now, &mut self.keys, |id| self.db.find(id).map(GroupRef::rules));
        let deadlines =
            [self.repair_deadline(), self.peers.deadline(), self.precomputer.deadline()];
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
        loop {
            let changes = std::mem::take(&mut self.committed);
            to_plan.extend(changes.membership());
            self.notify(changes, out);
            let news = match self.peers.poll(self.now, &self.db) {
                Ok(news) => news,
                Err(error) => self.recover(&error).map(|()| PeerNews::default())?,
            };
            // A round of sync may have brought the past of salvaged entries. Those must be durable
            // before anyone is told that the round has ended.
            if news.round_ended && db::has_orphans(&self.db) {
                self.run_jobs(vec![adopt_orphans()])?;
            }
            self.peers.take_effects().for_each(&mut *out);
            // What peers have acknowledged is stored last, so that no frame waits for its commit.
            if news.has_acks() {
                self.run_jobs(vec![store_acks(news)])?;
                out(Effect::AcksChanged);
            }
            // Membership has changed again only if an orphan was adopted, or the database reloaded.
            if self.committed.membership().next().is_none() {
                break;
            }
        }
        self.watchers.update(self.now, &self.db, to_plan, &mut *self.rng);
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
        changes.notifications.into_iter().map(Effect::Notify).for_each(&mut *out);
        if !membership.is_empty() {
            // Only members and replicas count as holders.
            out(Effect::AcksChanged);
        }
        for dropped in self.pools.handle_membership(&self.db, &membership) {
            out(Effect::VisitDroppedReplica(dropped));
        }
        if let Some(replicas) = self.pools.poll_dials() {
            self.peers.dial_replicas(self.now, replicas, &mut *self.rng);
        }
    }
}

fn adopt_orphans() -> Box<dyn Job> {
    Once::job(Box::new(|Engine { db, keys, .. }| db::adopt_orphans(db, keys)))
}

fn store_acks(PeerNews { reports, acked, .. }: PeerNews) -> Box<dyn Job> {
    Once::job(Box::new(move |Engine { db, peers, confirmer, .. }| {
        reports.into_iter().try_for_each(|report| acks::store_report(db, report))?;
        acked.into_iter().try_for_each(|(id, peer)| confirmer.handle_ack(db, peers, id, peer))
    }))
}
