//! One turn of the engine: run the jobs, commit once for all of them, and only then answer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Engine, Table};
use crate::{Error, StorageErrorKind};

/// A round takes no further job once it has staged this much.
const ROUND_BYTES: usize = 8 << 20;

/// Work on the engine.
pub(crate) trait Job: Send {
    /// Changes memory and stages records. It is called again if those had to be thrown away.
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error>;

    /// Whether it shares its round with no other job, and so starts with nothing staged.
    fn is_solitary(&self) -> bool {
        false
    }

    /// Whether it is known to need little time and memory.
    fn is_light(&self) -> bool {
        false
    }

    /// What it staged is durable.
    fn committed(&mut self) -> Next {
        Next::Done
    }

    /// Reports the outcome.
    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>);
}

/// Whether a job has more to do in this turn.
pub(crate) enum Next {
    Done,
    Again,
}

/// A job that nobody waits for, and that is not worth repeating: a frame from a link, say, since
/// a failure closes every link.
pub(crate) struct Once<F>(Option<F>);

impl<F: FnOnce(&mut Engine) -> Result<(), Error> + Send + 'static> Once<F> {
    pub(crate) fn job(work: F) -> Box<dyn Job> {
        Box::new(Self(Some(work)))
    }
}

impl<F: FnOnce(&mut Engine) -> Result<(), Error> + Send> Job for Once<F> {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.0.take().map_or(Ok(()), |work| work(engine))
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            tracing::warn!(%error, "what a peer sent could not be stored");
        }
    }
}

type Jobs = VecDeque<Box<dyn Job>>;

/// A job that has run, and waits for the commit.
struct Ran {
    job: Box<dyn Job>,
    outcome: Result<(), Error>,
    wrote: bool,
}

impl Engine {
    /// Does what was asked and whatever has fallen due, and returns when the next turn is due.
    ///
    /// An error is fatal: the engine must be dropped.
    pub(crate) fn turn(
        &mut self,
        now: Duration,
        jobs: Vec<Box<dyn Job>>,
    ) -> Result<Option<Duration>, Error> {
        self.now = now;
        self.run_jobs(jobs.into())?;
        self.follow_up()?;
        let repairs = self.due_repairs();
        if !repairs.is_empty() {
            self.run_jobs(repairs)?;
            self.follow_up()?;
        }
        let last = self.journal.last();
        self.journal.head.send_if_modified(|head| std::mem::replace(head, last) != last);
        if let Err(error) = self.checkpoint_if_due() {
            self.recover(&error)?;
        }
        self.warm_some();
        Ok([self.repair_deadline(), self.links.exchange.poll_deadline(), self.warming.due]
            .into_iter()
            .flatten()
            .min())
    }

    /// Tells pools, peers and timers of what has been committed.
    fn follow_up(&mut self) -> Result<(), Error> {
        loop {
            for id in std::mem::take(&mut self.changed) {
                self.watchers.look_at(id);
                self.pools.look_at(id);
                self.warm_later(id);
                // Only members and replicas count as holders.
                self.links.acks.send_replace(());
            }
            self.update_pools();
            self.serve_links()?;
            // It is empty unless the state has just been read back.
            if self.changed.is_empty() {
                self.update_watchers();
                return Ok(());
            }
        }
    }

    pub(super) fn run_jobs(&mut self, mut jobs: Jobs) -> Result<(), Error> {
        // How many jobs stood behind the last one for which the index was rebuilt.
        let mut rebuilt_at = usize::MAX;
        while !jobs.is_empty() {
            let (round, staged) = self.run_round(&mut jobs);
            let Err(error) = staged.and_then(|()| self.commit()) else {
                for Ran { mut job, outcome, .. } in round {
                    match outcome.as_ref().map(|()| job.committed()) {
                        Ok(Next::Again) => jobs.push_back(job),
                        _ => job.finish(self, outcome),
                    }
                }
                rebuilt_at = usize::MAX;
                continue;
            };
            if let Err(fatal) = self.recover(&error) {
                for job in round.into_iter().map(|ran| ran.job).chain(jobs) {
                    job.finish(self, Err(fatal.clone()));
                }
                return Err(fatal);
            }
            // Each job may blame the index once. The count only falls, so the retries end.
            let retry_all = error.blames_index() && jobs.len() < rebuilt_at;
            if retry_all {
                rebuilt_at = jobs.len();
            }
            for Ran { job, outcome, wrote } in round.into_iter().rev() {
                // A job that only read may have seen what has now been thrown away.
                if retry_all || !(wrote || matches!(outcome, Err(Error::Storage(_)))) {
                    jobs.push_front(job);
                } else {
                    job.finish(self, Err(error.clone()));
                }
            }
        }
        Ok(())
    }

    /// Runs jobs until enough is staged, or the store fails.
    fn run_round(&mut self, jobs: &mut Jobs) -> (Vec<Ran>, Result<(), Error>) {
        let mut round = Vec::new();
        while self.store.staged_bytes() < ROUND_BYTES
            && let Some(mut job) = jobs.pop_front_if(|next| {
                round.last().is_none_or(|last: &Ran| !last.job.is_solitary() && !next.is_solitary())
            })
        {
            let before = self.store.last_number();
            let outcome = job.run(self);
            let outcome = self.time_unsettled().and(outcome);
            self.store.end_batch();
            let failure = outcome.clone().err().filter(|error| matches!(error, Error::Storage(_)));
            round.push(Ran { job, outcome, wrote: self.store.last_number() != before });
            if let Some(error) = failure {
                return (round, Err(error));
            }
        }
        (round, Ok(()))
    }

    /// Makes what is staged durable. The real clock is read for the operator alone.
    pub(super) fn commit(&mut self) -> Result<(), Error> {
        if self.store.staged_bytes() == 0 {
            return Ok(self.store.commit()?);
        }
        let (start, outcome) = (Instant::now(), self.store.commit());
        self.counters.disk_syncs += 1;
        self.counters.disk_sync_time += start.elapsed();
        Ok(outcome?)
    }

    /// Stages when each group that a job has changed fell unsettled. That joins the job's last batch,
    /// so a crash keeps it with the entry. Entries' own times are only their authors' word.
    fn time_unsettled(&mut self) -> Result<(), Error> {
        for id in std::mem::take(&mut self.untimed) {
            let owed = self.groups.get(&id).is_some_and(|held| self.is_owed(held));
            let since = self
                .local(Table::Unsettled, id.as_bytes())?
                .unwrap_or_else(|| self.host.unix_millis());
            self.set_local(Table::Unsettled, id.as_bytes(), owed.then_some(&since))?;
        }
        Ok(())
    }

    /// Puts memory back in step with the disk after an error, unless that cannot be known.
    pub(super) fn recover(&mut self, error: &Error) -> Result<(), Error> {
        match error {
            Error::Storage(storage) if storage.kind() == StorageErrorKind::SyncFailed => {
                Err(error.clone())
            }
            _ if error.blames_index() => self.rebuild(error),
            _ => self.reload(),
        }
    }
}
