//! One turn of the engine: run the jobs, commit, and then tell everyone else.
//!
//! An exclusion takes one turn, and goes through [`Engine::turn`] from top to bottom. Its job writes the
//! `exclude-member`, which is committed. Its repair writes the `epoch-init` and the `re-add`s, which are
//! committed too, and the caller is answered. Then the entries are sent to peers.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog_core::GroupId;
use kinlog_core::sync::CloseReason;

use super::acks;
use super::db::{self, Changes, GroupRef};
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
        // A command's own entry is committed before its repair, so that an exclusion stands even if
        // there is no room for the new epoch.
        let repairs = self.run_jobs(jobs)?;
        self.run_jobs(repairs)?;
        self.propagate(BTreeSet::new(), out)?;

        let due = self.watchers.due(now, &|id| self.peers.is_catching_up(&self.db, id));
        if !due.is_empty() {
            let repaired = due.iter().map(|repair| repair.group).collect();
            self.run_jobs(due.into_iter().map(WatcherRepair::job).collect())?;
            self.propagate(repaired, out)?;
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
        let news = self.peers.poll(self.now, &self.db, out);
        let stored = news.and_then(|news| self.store_news(news, out));
        if let Err(error) = stored.and_then(|()| self.db.checkpoint()) {
            tracing::debug!(%error, "the index was not saved");
        }
    }

    /// When the first of the watcher's timers expires.
    pub(crate) fn repair_deadline(&self) -> Option<Duration> {
        self.watchers.deadline(&|id| self.peers.is_catching_up(&self.db, id))
    }

    /// Brings the other parts up to date with what has been committed: it notifies them, exchanges frames
    /// with peers, stores what those have said, and sets the watcher's timers. Besides the groups whose
    /// membership has changed, the watcher looks at those in `to_plan`.
    fn propagate(
        &mut self,
        mut to_plan: BTreeSet<GroupId>,
        out: &mut dyn FnMut(Effect),
    ) -> Result<(), Error> {
        loop {
            let changes = std::mem::take(&mut self.committed);
            to_plan.extend(changes.membership());
            self.notify(changes, out);
            match self.peers.poll(self.now, &self.db, out) {
                Ok(news) => self.store_news(news, out)?,
                // Recovering closes every link, so the next poll has nothing to fail on.
                Err(error) => self.recover(&error)?,
            }
            // Membership changes here only if the database was loaded again, or an orphan adopted.
            if self.committed.membership().next().is_none() {
                break;
            }
        }
        self.watchers.update(self.now, &self.db, to_plan, &mut *self.rng);
        Ok(())
    }

    /// Tells the parts, and the application's listeners, of committed changes.
    fn notify(&mut self, changes: Changes, out: &mut dyn FnMut(Effect)) {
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

    /// Commits what follows from a poll of the peers. It sends nothing.
    fn store_news(&mut self, news: PeerNews, out: &mut dyn FnMut(Effect)) -> Result<(), Error> {
        let PeerNews { round_ended, reports, acked } = news;
        let mut jobs = Vec::new();
        let has_acks = !reports.is_empty() || !acked.is_empty();
        if has_acks {
            jobs.push(Once::job(Box::new(move |Self { db, peers, confirmer, .. }| {
                reports.into_iter().try_for_each(|report| acks::store_report(db, report))?;
                acked
                    .into_iter()
                    .try_for_each(|(id, peer)| confirmer.handle_ack(db, peers, id, peer))
            })));
        }
        if round_ended && db::has_orphans(&self.db) {
            jobs.push(Once::job(Box::new(|Self { db, keys, .. }| db::adopt_orphans(db, keys))));
        }
        self.run_jobs(jobs)?;
        if has_acks {
            out(Effect::AcksChanged);
        }
        Ok(())
    }
}
