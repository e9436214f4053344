//! Scenario files, each of which scripts a few peers in one group and says what must be true along
//! the way.

mod calls;
mod claims;
mod parse;
mod runner;
mod sync;

use parse::Script;
use runner::Runner;

use crate::fuzz::{HistoryStory, RandomRun};
use crate::world::on_virtual_clock;

/// A parsed scenario. `spec/scenarios/README.md` in the repository describes the language.
#[derive(Clone, Debug)]
pub struct Scenario {
    name: String,
    script: Script,
}

/// How entries travel in a scenario's `sync` and `wait` lines. The rules are the same for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Carrier {
    /// Over links, by the sync protocol.
    Links,
    /// In bundles, exported and imported.
    Bundles,
}

/// A line of a scenario that does not parse, or does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}:{line}: {what}")]
pub struct ScenarioError {
    name: String,
    line: usize,
    what: String,
}

impl Scenario {
    /// Reads a scenario. Its `name`, usually a path, starts the text of each failure.
    ///
    /// This also reads the story of a failed run that `kinlog sim fuzz` prints. A story has its own
    /// seed, and always runs over links.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, ScenarioError> {
        let script = parse::script(bytes).map_err(|(line, what)| ScenarioError {
            name: name.into(),
            line,
            what,
        })?;
        Ok(Self { name: name.into(), script })
    }

    /// Runs the scenario over links, and stops at the first line that does not hold.
    ///
    /// # Panics
    ///
    /// If called from async code: it makes a runtime of its own, whose clock is virtual.
    pub fn run(&self, seed: u64) -> Result<(), ScenarioError> {
        self.run_over(Carrier::Links, seed)
    }

    /// As [`Scenario::run`], with a choice of how entries travel.
    #[doc(hidden)]
    pub fn run_over(&self, carrier: Carrier, seed: u64) -> Result<(), ScenarioError> {
        let commands = match &self.script {
            Script::Commands(commands) => commands,
            Script::Story(story, lines) => return self.play(story, lines),
            Script::History(story, lines) => return self.play(story, lines),
        };
        on_virtual_clock(async {
            let mut runner = Runner::new(carrier, seed);
            for (line, command) in commands {
                let failure =
                    |Failure(what)| ScenarioError { name: self.name.clone(), line: *line, what };
                runner.run(command).await.map_err(failure)?;
            }
            Ok(())
        })
    }

    /// The run over months that the scenario is, if it is one.
    #[doc(hidden)]
    pub fn history_story(&self) -> Option<&HistoryStory> {
        if let Script::History(story, _) = &self.script { Some(story) } else { None }
    }

    fn play(&self, story: &impl RandomRun, lines: &[usize]) -> Result<(), ScenarioError> {
        story.play().map(drop).map_err(|broken| {
            let line = lines[broken.step().unwrap_or(lines.len() - 1)];
            ScenarioError { name: self.name.clone(), line, what: broken.to_string() }
        })
    }
}

impl ScenarioError {
    /// The number of the line, counted from 1.
    pub fn line(&self) -> usize {
        self.line
    }
}

/// What was expected of a line, and what was found.
struct Failure(String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(format!("expected it to succeed, found an error: {error}"))
    }
}
