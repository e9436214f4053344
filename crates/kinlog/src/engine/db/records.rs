//! The kinds of record in a node's log. The numbers and shapes here are a stored format.

use kinlog_core::cbor;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::rows;
use crate::types::Error;

/// The kind of record that holds one entry.
pub const ENTRY_RECORD: u8 = 1;
/// The kind of record that holds a [`LocalRecord`].
pub(super) const LOCAL_RECORD: u8 = 2;
/// The kind of record that holds a salvaged entry whose past was lost.
pub(super) const ORPHAN_RECORD: u8 = 3;

/// Sets a key in one of the node's own tables or, with no value, clears it.
#[derive(Serialize, Deserialize)]
pub(super) struct LocalRecord {
    pub(super) table: u8,
    pub(super) key: ByteBuf,
    pub(super) value: Option<ByteBuf>,
}

impl LocalRecord {
    pub(super) fn encode(&self) -> Vec<u8> {
        cbor::encode(self)
    }

    pub(super) fn decode(data: &[u8]) -> Result<Self, Error> {
        rows::decode(data)
    }
}
