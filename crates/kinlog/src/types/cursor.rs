//! Positions in the event stream.

use std::fmt;
use std::str::FromStr;

use kinlog_core::{ParseIdError, text};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "kincursor";

/// The position of one event in one node's stream. It stays the same across restarts and rebuilds.
/// A [compaction](crate::Node::compact) may give an event about a message a lower one, but a reader can still
/// go on from the old.
///
/// Later events have greater cursors. Its text starts with `kincursor1`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// A tag of the log, which tells a cursor of this folder from one of another.
    pub(crate) log: u64,
    pub(crate) event: EventPosition,
    /// Which message of the event's entry it is. The greatest value comes after all of them.
    pub(crate) message: u16,
}

/// Where a stored event is in the stream. Consumers' cursors store it, so its shape is a format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EventPosition {
    /// The number of the record that caused the event.
    pub(crate) record: u64,
    /// Which of that record's events it is.
    pub(crate) step: u32,
    /// The start of the record's hash. It tells this record from another with the same number, in a copy
    /// of the log that has diverged.
    pub(crate) check: u32,
}

/// Why this node cannot resume from a cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CursorError {
    /// It comes from another folder.
    #[error(
        "the cursor is from another node's folder: use that folder, or start from the beginning"
    )]
    Foreign,
    /// It is from beyond this log's end, or from a part that has since been written differently.
    #[error(
        "the cursor is from beyond the end of this node's log, as when a folder has been restored \
         from a backup: start from the beginning, and skip the messages whose ids are known"
    )]
    Lost,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EventPosition { record, step, check } = self.event;
        let parts: [&[u8]; 5] = [
            &self.log.to_be_bytes(),
            &record.to_be_bytes(),
            &step.to_be_bytes(),
            &check.to_be_bytes(),
            &self.message.to_be_bytes(),
        ];
        f.pad(&text::encode(PREFIX, &parts.concat()))
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Cursor {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let parse = |bytes: &[u8]| {
            let (log, rest) = bytes.split_first_chunk()?;
            let (record, rest) = rest.split_first_chunk()?;
            let (step, rest) = rest.split_first_chunk()?;
            let (check, message) = rest.split_first_chunk()?;
            let event = EventPosition {
                record: u64::from_be_bytes(*record),
                step: u32::from_be_bytes(*step),
                check: u32::from_be_bytes(*check),
            };
            let message = u16::from_be_bytes(message.try_into().ok()?);
            Some(Self { log: u64::from_be_bytes(*log), event, message })
        };
        parse(&text::decode(text, PREFIX, "an event's place")?).ok_or(ParseIdError::Mistyped)
    }
}
