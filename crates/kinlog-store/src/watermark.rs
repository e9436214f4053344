//! Positions in the log, and the row in which the index says how far it has got.

use crate::format::{FILE_HEADER_LEN, Fields};

/// The index row that holds the [`Watermark`]. Callers' keys never start with byte 0.
pub(crate) const WATERMARK_KEY: &[u8] = b"\0watermark";

/// The point just after a batch, with all that is needed to continue reading or writing from there.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub(crate) struct Position {
    /// Where the batch starts.
    pub(crate) batch: u64,
    /// Where it ends.
    pub(crate) end: u64,
    /// Its check, which depends on every batch before it.
    pub(crate) check: u64,
    /// The number of the last record so far.
    pub(crate) number: u64,
}

impl Position {
    /// The point before the first batch.
    pub(crate) const START: Position =
        Position { batch: 0, end: FILE_HEADER_LEN as u64, check: 0, number: 0 };
}

/// Which log an index describes, and how much of it.
///
/// It never points past a commit marker at the end of the log, because a crash may lose that
/// marker.
pub(crate) struct Watermark {
    pub(crate) log_id: [u8; 32],
    pub(crate) position: Position,
}

impl Watermark {
    const LEN: usize = 64;

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let Position { batch, end, check, number } = self.position;
        let fields = [batch, end, check, number].map(u64::to_le_bytes);
        [&self.log_id, fields.as_flattened()].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Watermark> {
        let mut fields = (bytes.len() == Self::LEN).then_some(Fields(bytes))?;
        let log_id = fields.array();
        let [batch, end, check, number] = std::array::from_fn(|_| fields.u64());
        Some(Watermark { log_id, position: Position { batch, end, check, number } })
    }
}
