//! The ways in which a command can fail or end early, with the message and the exit code of each.

use std::io;

use kinlog::{AccountError, Error, Refusal};

pub(crate) const WRONG_USAGE: u8 = 2;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Every message says what failed, and then what to try.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The command was refused, or failed. The details are printed a line each.
    Failed { what: String, details: Vec<String> },
    /// The library refused, or failed.
    Library(Error),
    /// The command failed, and has already printed any message.
    Reported,
    /// The arguments contradict each other.
    Usage(String),
    /// `status --check` found a group that is not settled, or a fault of the node.
    NotSettled,
    /// `join` has left its request with a replica, and no member has answered it yet.
    Pending,
    /// The reader of the output closed it, as `head` does. This is not an error.
    ClosedPipe,
    /// The command failed in the server, with this exit code. Its message has been printed.
    Relayed(u8),
    /// A command with `--follow` was told to stop, which is its normal end.
    Stopped,
    /// A command with `--follow` must resume at the next server, after this cursor.
    /// `holders --follow` reads no events, and so has no cursor.
    Handover(Option<kinlog::Cursor>),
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
            Self::Failed { .. } | Self::Library(_) | Self::Reported | Self::Handover(_) => 1,
            Self::Usage(_) => WRONG_USAGE,
            Self::NotSettled => 3,
            Self::Pending => 4,
            Self::Relayed(code) => *code,
        }
    }

    /// The message for standard error, which may be empty.
    pub(crate) fn lines(&self) -> Vec<String> {
        let (what, details) = match self {
            Self::Failed { what, details } => (what.clone(), &details[..]),
            Self::Library(error) => (describe(error), &[][..]),
            Self::Usage(what) => (what.clone(), &[][..]),
            _ => return Vec::new(),
        };
        let details = details.iter().map(|detail| format!("  {detail}"));
        [format!("error: {what}")].into_iter().chain(details).collect()
    }
}

/// The message for a library error. The library knows nothing of this program's commands, so where
/// one of them is the remedy, it is named here.
pub(crate) fn describe(error: &Error) -> String {
    if is_damaged_log(error) {
        return format!("{error}: run `kinlog verify --salvage`");
    }
    let commands = match error {
        Error::IncompleteGroup(_) => return format!("{error} with `kinlog verify --accept-loss`"),
        Error::KeyLost { .. } => "`kinlog repair`",
        Error::Account(AccountError::NoAccount) => "`kinlog account create`, `kinlog device join`",
        Error::Refused(Refusal::ExcludesSelf) => "`kinlog leave`, `kinlog device remove`",
        Error::Refused(Refusal::NeedsFormat2) => "`kinlog upgrade GROUP`",
        Error::Refused(Refusal::NotADevice(_)) => "`kinlog account` prints it",
        Error::Refused(Refusal::NotOwnDevice(_)) => "`kinlog device list`",
        _ => return error.to_string(),
    };
    format!("{error} ({commands})")
}

/// Whether an error is about damage that `verify --salvage` can deal with.
pub(crate) fn is_damaged_log(error: &Error) -> bool {
    matches!(error, Error::Storage(error) if error.damaged_at().is_some())
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}
