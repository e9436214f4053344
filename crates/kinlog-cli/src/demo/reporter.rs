//! Prints the demo's steps, and checks its claims.

use crate::console::Console;
use crate::failure::{Failure, Outcome};

/// Prints each step as it happens, and fails at the first claim that is false.
pub(super) struct Reporter<'a> {
    console: &'a mut Console,
    claims: usize,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(console: &'a mut Console) -> Self {
        Self { console, claims: 0 }
    }

    /// How many claims have held.
    pub(super) fn claims(&self) -> usize {
        self.claims
    }

    pub(super) async fn heading(&mut self, title: &str) -> Outcome {
        self.say("").await?;
        self.say(title).await
    }

    pub(super) async fn comment(&mut self, words: &str) -> Outcome {
        self.say(&format!("       {words}")).await
    }

    pub(super) async fn claim(&mut self, holds: bool, words: &str) -> Outcome {
        if !holds {
            let what = "a claim of the demo is false: please report this as a bug".to_owned();
            return Err(Failure::Failed { what, details: vec![words.to_owned()] });
        }
        self.claims += 1;
        self.say(&format!("   ok  {words}")).await
    }

    pub(super) async fn say(&mut self, line: &str) -> Outcome {
        if self.console.is_json() {
            self.console.note(line).await;
            return Ok(());
        }
        self.console.line(line).await?;
        self.console.flush().await
    }
}
