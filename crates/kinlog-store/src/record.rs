//! Records, and the locations by which an index finds them again.

use crate::format::Fields;

/// The most data that one record holds: 16 MiB.
pub const MAX_RECORD: usize = 16 << 20;

/// The most data that the records of one batch hold together: 128 MiB.
pub const MAX_BATCH: usize = 128 << 20;

/// One record of the log.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Record {
    /// The record's number. It is at least 1, and higher than that of every earlier record.
    pub number: u64,
    /// A tag that says what the data is. The store gives it no meaning.
    pub kind: u8,
    /// The bytes that were staged.
    pub data: Vec<u8>,
    /// Where [`Store::read`](crate::Store::read) finds this record.
    pub location: Location,
}

/// Where a record is, with its checksum, so that no other record can be read in its place.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub struct Location {
    pub(crate) offset: u64,
    pub(crate) len: u32,
    pub(crate) checksum: u64,
}

impl Location {
    /// The length of an encoded location.
    pub const LEN: usize = 20;

    /// Encodes the location, for an index row.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&self.offset.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.len.to_le_bytes());
        bytes[12..].copy_from_slice(&self.checksum.to_le_bytes());
        bytes
    }

    /// Decodes a location. It is not checked until the record is read.
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Location {
        let mut fields = Fields(bytes);
        Location { offset: fields.u64(), len: fields.u32(), checksum: fields.u64() }
    }

    /// Where in the log the record starts.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// The length of the record's data.
    pub fn size(self) -> usize {
        self.len as usize
    }
}
