//! A little colour, for terminals only.

use std::env;
use std::io::{self, IsTerminal};

use serde::{Deserialize, Serialize};

use crate::text;

/// Which of a caller's streams take colour.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Colours {
    pub(crate) out: bool,
    pub(crate) err: bool,
}

/// What a colour says.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tint {
    Good,
    Warning,
    Error,
}

/// A line in which a few words may be coloured.
pub(crate) struct Tinted {
    before: String,
    words: Option<(&'static str, Tint)>,
    after: String,
}

impl Colours {
    /// Those of this process's streams that are terminals, unless `NO_COLOR` is set to anything.
    pub(crate) fn of_process() -> Self {
        let wanted = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { out: wanted && is_screen(&io::stdout()), err: wanted && is_screen(&io::stderr()) }
    }
}

impl Tinted {
    pub(crate) fn new(words: &'static str, tint: Tint, after: impl Into<String>) -> Self {
        Self { before: String::new(), words: Some((words, tint)), after: after.into() }
    }

    /// A line for standard error, whose `error:` is coloured if it starts with one.
    pub(crate) fn complaint(line: &str) -> Self {
        let line = text::without_secrets(line);
        match line.strip_prefix("error:") {
            Some(rest) => Self::new("error:", Tint::Error, rest),
            None => line.into(),
        }
    }

    pub(crate) fn between(self, before: &str, after: &str) -> Self {
        Self { before: format!("{before}{}", self.before), after: self.after + after, ..self }
    }

    /// The colour goes on after neutralising, so that its sequences are the only live ones.
    pub(crate) fn render(&self, in_colour: bool) -> String {
        let (before, after) = (text::neutralise(&self.before), text::neutralise(&self.after));
        let Some((words, tint)) = self.words else { return format!("{before}{after}") };
        let code = match tint {
            _ if !in_colour => return format!("{before}{words}{after}"),
            Tint::Good => "32",
            Tint::Warning => "33",
            Tint::Error => "1;31",
        };
        format!("{before}\x1b[{code}m{words}\x1b[0m{after}")
    }
}

impl From<String> for Tinted {
    fn from(line: String) -> Self {
        Self { before: line, words: None, after: String::new() }
    }
}

/// Whether a stream is a terminal that understands escape sequences.
pub(crate) fn is_screen(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
