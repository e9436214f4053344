//! Places in the event stream.

use std::fmt;
use std::str::FromStr;

use kinlog_core::{ParseIdError, text};

use crate::engine::Spot;

const PREFIX: &str = "kincursor";

/// The place of one event in one node's stream. It stays the same across restarts and rebuilds.
///
/// Later events have greater cursors. Its text starts with `kincursor1`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// Stands for the folder.
    pub(crate) log: u64,
    pub(crate) spot: Spot,
    /// Which message of an entry it is. The greatest means all of them.
    pub(crate) position: u16,
}

/// Why a cursor means nothing to this node.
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
        let Spot { record, step, check } = self.spot;
        let parts: [&[u8]; 5] = [
            &self.log.to_be_bytes(),
            &record.to_be_bytes(),
            &step.to_be_bytes(),
            &check.to_be_bytes(),
            &self.position.to_be_bytes(),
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
            let (check, position) = rest.split_first_chunk()?;
            let (record, step, check) = (
                u64::from_be_bytes(*record),
                u32::from_be_bytes(*step),
                u32::from_be_bytes(*check),
            );
            let position = u16::from_be_bytes(position.try_into().ok()?);
            Some(Self {
                log: u64::from_be_bytes(*log),
                spot: Spot { record, step, check },
                position,
            })
        };
        parse(&text::decode(text, PREFIX, "an event's place")?).ok_or(ParseIdError::Mistyped)
    }
}
