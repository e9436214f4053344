//! Runs jobs in rounds that share one commit, and decides what becomes of them when a round fails.
//!
//! A failed round leaves nothing behind, because the database is loaded again. Then:
//!
//! - if the index was at fault, it has been rebuilt, and every job of the round runs again;
//! - otherwise the jobs that wrote, or that met the error, fail with it, and those that only read run
//!   again, since they may have seen what has been dropped.
//!
//! For example, when a `publish` and a `status` share a round and the disk is full, the `publish` fails,
//! and the `status` is answered from the state without that message.

use std::collections::VecDeque;

use super::db::{ChangeSet, health};
use super::job::{CommandRepair, Job};
use super::parts::Engine;
use crate::types::{Error, StorageErrorKind};

/// A round takes no further job once it has staged this much.
const ROUND_BYTES: usize = 8 << 20;

/// The jobs that share one commit.
#[derive(Default)]
struct Round {
    jobs: Vec<RanJob>,
    changes: ChangeSet,
}

/// A job that has run, and waits for the commit.
struct RanJob {
    job: Box<dyn Job>,
    outcome: Result<(), Error>,
    wrote: bool,
}

impl Engine {
    /// Runs jobs in order, commits what they stage, and finishes them. A job that has a group to repair
    /// is not finished: it is returned, inside a job that makes the repair and then finishes it.
    ///
    /// An error is fatal, and every job has been finished with it.
    pub(super) fn run_jobs(&mut self, jobs: Vec<Box<dyn Job>>) -> Result<Vec<Box<dyn Job>>, Error> {
        let mut queue = VecDeque::from(jobs);
        let mut repairs: Vec<Box<dyn Job>> = Vec::new();
        // How many jobs were queued behind the round for which the index was last rebuilt.
        let mut rebuilt_at = usize::MAX;
        while !queue.is_empty() {
            let (round, staged) = self.stage_round(&mut queue);
            let Err(error) = staged.and_then(|()| self.db.commit()) else {
                self.committed.merge(round.changes);
                for RanJob { job, outcome, .. } in round.jobs {
                    match job.group_to_repair().filter(|_| outcome.is_ok()) {
                        Some(group) => {
                            repairs.push(Box::new(CommandRepair { group, command: job }))
                        }
                        None => job.finish(self, outcome),
                    }
                }
                rebuilt_at = usize::MAX;
                continue;
            };
            if let Err(fatal) = self.recover(&error) {
                for job in round.jobs.into_iter().map(|ran| ran.job).chain(queue).chain(repairs) {
                    job.finish(self, Err(fatal.clone()));
                }
                return Err(fatal);
            }
            // A round is run again only if it got further than the last one that blamed the index. So a
            // job that always blames the index fails the second time, and the retries end.
            let retry_all = error.index_fault().is_some() && queue.len() < rebuilt_at;
            if retry_all {
                rebuilt_at = queue.len();
            }
            for RanJob { job, outcome, wrote } in round.jobs.into_iter().rev() {
                if retry_all || !(wrote || matches!(outcome, Err(Error::Storage(_)))) {
                    queue.push_front(job);
                } else {
                    job.finish(self, Err(error.clone()));
                }
            }
        }
        Ok(repairs)
    }

    /// Runs jobs from the front of the queue, until enough is staged or one fails the round.
    fn stage_round(&mut self, queue: &mut VecDeque<Box<dyn Job>>) -> (Round, Result<(), Error>) {
        let mut round = Round::default();
        while self.db.store().staged_bytes() < ROUND_BYTES
            && let Some(mut job) = queue.pop_front_if(|next| round.may_take(&**next))
        {
            let before = self.db.store().last_number();
            let mut outcome = job.run(self);
            match self.db.finish_write(self.host.unix_millis()) {
                Ok(changes) => round.changes.merge(changes),
                Err(error) => outcome = Err(error),
            }
            let wrote = self.db.store().last_number() != before;
            let error =
                outcome.clone().err().inspect(|error| health::note_failure(&mut self.db, error));
            let failure = error.filter(|error| fails_the_round(error, wrote));
            round.jobs.push(RanJob { job, outcome, wrote });
            if let Some(error) = failure {
                return (round, Err(error));
            }
        }
        (round, Ok(()))
    }
}

/// Whether a job's error calls for a reload. A job that could not read the log, or found no room, has
/// left nothing behind unless it `wrote`.
fn fails_the_round(error: &Error, wrote: bool) -> bool {
    error.storage_kind().is_some_and(|kind| {
        wrote || kind == StorageErrorKind::SyncFailed || error.index_fault().is_some()
    })
}

impl Round {
    fn may_take(&self, next: &dyn Job) -> bool {
        self.jobs.last().is_none_or(|last| !last.job.is_exclusive() && !next.is_exclusive())
    }
}
