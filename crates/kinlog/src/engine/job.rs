//! Jobs: the units of work that a turn runs.

use kinlog_core::GroupId;

use super::parts::Engine;
use super::repair::DueRepair;
use crate::types::Error;

/// Work on the engine, and whoever waits for it.
pub(crate) trait Job: Send {
    /// Changes memory and stages records. It is called again if those had to be dropped.
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error>;

    /// Whether it shares its commit with no other job, and so starts with nothing staged.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// Whether it is known to need little time and memory.
    fn is_light(&self) -> bool {
        false
    }

    /// The group in which this identity must write all that it owes, once what the job staged is durable
    /// and before the job is finished.
    fn group_to_repair(&self) -> Option<GroupId> {
        None
    }

    /// Reports the outcome. If that is a success, all that the job wrote or read is durable.
    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>);
}

/// A job that nobody waits for, and that is not repeated after a failure. A frame from a peer is one:
/// the failure closes every link, and the peer sends again what is still missing.
pub(crate) struct Once(Option<Box<OnceWork>>);

type OnceWork = dyn FnOnce(&mut Engine) -> Result<(), Error> + Send;

impl Once {
    pub(crate) fn job(work: Box<OnceWork>) -> Box<dyn Job> {
        Box::new(Self(Some(work)))
    }
}

impl Job for Once {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.0.take().map_or(Ok(()), |work| work(engine))
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            tracing::warn!(%error, "what a peer sent could not be stored");
        }
    }
}

/// The second half of a command: the new epoch and the `re-add`s that its entry has made necessary.
pub(super) struct CommandRepair {
    pub(super) group: GroupId,
    /// The command's job, whose entry is durable and whose caller is still waiting.
    pub(super) command: Box<dyn Job>,
}

impl Job for CommandRepair {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        engine.writer().repair(self.group).map(drop)
    }

    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>) {
        self.command.finish(engine, outcome.map_err(Error::after_change));
    }
}

/// The same work, started by a watcher's timer.
pub(super) struct WatcherRepair {
    due: DueRepair,
    entries: u64,
}

impl WatcherRepair {
    pub(super) fn job(due: DueRepair) -> Box<dyn Job> {
        Box::new(Self { due, entries: 0 })
    }
}

impl Job for WatcherRepair {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.entries =
            engine.writer().repair_while(self.due.group, &|step| self.due.allows(step))?;
        Ok(())
    }

    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>) {
        engine.watchers.handle_outcome(engine.now, self.due.group, outcome.map(|()| self.entries));
    }
}
