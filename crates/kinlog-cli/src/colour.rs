//! Colours a few key words, such as `error:`, on terminals only.

use std::env;
use std::io::{self, IsTerminal};

use serde::{Deserialize, Serialize};

use crate::{platform, text};

/// Which of a caller's streams take colour.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColourSupport {
    pub(crate) out: bool,
    pub(crate) err: bool,
}

/// What some coloured words mean, which decides their colour.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Style {
    Success,
    Warning,
    Error,
}

/// A line in which a few words may be coloured.
pub(crate) struct StyledLine {
    before: String,
    words: Option<(&'static str, Style)>,
    after: String,
}

impl ColourSupport {
    /// Enables colour on each of this process's streams that is a terminal, unless `NO_COLOR` is
    /// set.
    pub(crate) fn of_process() -> Self {
        let wanted = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            out: wanted && is_ansi_terminal(&io::stdout()),
            err: wanted && is_ansi_terminal(&io::stderr()),
        }
    }
}

impl StyledLine {
    pub(crate) fn new(words: &'static str, style: Style, after: impl Into<String>) -> Self {
        Self { before: String::new(), words: Some((words, style)), after: after.into() }
    }

    /// A line for standard error, whose `error:` is coloured if it starts with one.
    pub(crate) fn error(line: &str) -> Self {
        let line = text::without_secrets(line);
        match line.strip_prefix("error:") {
            Some(rest) => Self::new("error:", Style::Error, rest),
            None => line.into(),
        }
    }

    pub(crate) fn surround(self, before: &str, after: &str) -> Self {
        Self { before: format!("{before}{}", self.before), after: self.after + after, ..self }
    }

    /// Escapes the text and then adds the colour, so the only escape sequences in the result are
    /// ours.
    pub(crate) fn render(&self, in_colour: bool) -> String {
        let before = text::escape_controls(&self.before);
        let after = text::escape_controls(&self.after);
        let Some((words, style)) = self.words else { return format!("{before}{after}") };
        let code = match style {
            _ if !in_colour => return format!("{before}{words}{after}"),
            Style::Success => "32",
            Style::Warning => "33",
            Style::Error => "1;31",
        };
        format!("{before}\x1b[{code}m{words}\x1b[0m{after}")
    }
}

impl From<String> for StyledLine {
    fn from(line: String) -> Self {
        Self { before: line, words: None, after: String::new() }
    }
}

/// Whether a stream is a terminal that understands escape sequences.
pub(crate) fn is_ansi_terminal(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
        && platform::enable_escapes()
}
