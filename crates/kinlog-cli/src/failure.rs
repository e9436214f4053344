//! How a command can end other than well, and the exit code of each way.

use std::io;

pub(crate) const WRONG_USAGE: u8 = 2;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Each text says what failed, then what to try.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The command was refused, or failed. The details are printed a line each.
    Failed { what: String, details: Vec<String> },
    /// The library refused, or failed.
    Library(kinlog::Error),
    /// The command failed, and has said all that there is to say.
    Reported,
    /// The arguments contradict each other.
    Usage(String),
    /// `status --check` found work owed.
    NotSettled,
    /// Whoever read the output has had enough of it.
    ClosedPipe,
    /// The command ran in another process, which has said all, and ended with this code.
    Relayed(u8),
    /// A command that follows was told to stop, which is how it ends.
    Stopped,
    /// A command that follows has printed all up to here, and must go on in another process.
    /// One that does not follow events has no cursor.
    Moved(Option<kinlog::Cursor>),
}

impl Failure {
    pub(crate) fn new(what: impl Into<String>) -> Self {
        Self::Failed { what: what.into(), details: Vec::new() }
    }

    pub(crate) fn reading(name: &str, error: &io::Error) -> Self {
        Self::new(format!("cannot read {name}: {error}; check the path and its permissions"))
    }

    pub(crate) fn writing(name: &str, error: &io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Self::ClosedPipe;
        }
        let advice = "check the path, its permissions and the free space";
        Self::new(format!("cannot write {name}: {error}; {advice}"))
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::ClosedPipe | Self::Stopped => 0,
            Self::Failed { .. } | Self::Library(_) | Self::Reported | Self::Moved(_) => 1,
            Self::Usage(_) => WRONG_USAGE,
            Self::NotSettled => 3,
            Self::Relayed(code) => *code,
        }
    }

    /// What goes to standard error.
    pub(crate) fn lines(&self) -> Vec<String> {
        let (what, details) = match self {
            Self::Failed { what, details } => (what.clone(), &details[..]),
            Self::Library(error) => (error.to_string(), &[][..]),
            Self::Usage(what) => (what.clone(), &[][..]),
            _ => {
                return Vec::new();
            }
        };
        let details = details.iter().map(|detail| format!("  {detail}"));
        [format!("error: {what}")].into_iter().chain(details).collect()
    }
}

impl From<kinlog::Error> for Failure {
    fn from(error: kinlog::Error) -> Self {
        Self::Library(error)
    }
}
