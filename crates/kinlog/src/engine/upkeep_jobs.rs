//! The jobs with which a node erases keys and compacts its log, without being asked.

use super::db::rebuild::Goal;
use super::job::Job;
use super::parts::Engine;
use crate::types::Error;

/// Erases the secrets that are due, and decides whether to compact.
pub(super) struct Look;

/// One slice of a compaction.
pub(super) struct CompactionSlice {
    goal: Goal,
    is_finished: bool,
}

impl Job for Look {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        let now = engine.clocks();
        let Engine { db, keys, peers, rng, watchers, upkeep, .. } = engine;
        upkeep.look(now, (db, keys, peers), &mut **rng, watchers.is_on())
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            tracing::warn!(%error, "expired keys could not be erased; trying again in a minute");
        }
    }
}

impl CompactionSlice {
    pub(super) fn job(goal: Goal) -> Box<dyn Job> {
        Box::new(Self { goal, is_finished: false })
    }
}

impl Job for CompactionSlice {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        engine.rebuild(self.goal).map(|progress| self.is_finished = progress.is_none())
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>) {
        engine.upkeep.handle_slice(engine.now, self.goal, outcome.map(|()| self.is_finished));
    }
}
