//! Records, and the locations by which an index finds them again.

use crate::format::Fields;
use crate::varint;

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

/// Where a record is. It has the record's length and a part of its checksum, so that a location which is
/// out of date is all but certain to give an error, and not another record.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub struct Location {
    pub(crate) offset: u64,
    pub(crate) len: u32,
    check: [u8; 2],
}

impl Location {
    /// The length of an encoded location.
    pub const LEN: usize = 14;

    pub(crate) fn new(offset: u64, len: u32, checksum: u64) -> Location {
        Location { offset, len, check: (checksum as u16).to_le_bytes() }
    }

    /// Encodes the location, for an index row.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..8].copy_from_slice(&self.offset.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.len.to_le_bytes());
        bytes[12..].copy_from_slice(&self.check);
        bytes
    }

    /// Decodes a location. It is not checked until the record is read.
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Location {
        let mut fields = Fields(bytes);
        Location { offset: fields.u64(), len: fields.u32(), check: fields.array() }
    }

    /// Appends a shorter encoding of varying length, which is shortest for an offset close to `near`.
    pub fn pack(self, near: u64, out: &mut Vec<u8>) {
        let distance = self.offset.wrapping_sub(near) as i64;
        out.extend(self.check);
        varint::put(out, self.len.into());
        // The offset comes last, where a page shares its high bytes between rows. The sign goes in the
        // lowest bit, so that a short way back is a small number too.
        varint::put(out, ((distance << 1) ^ (distance >> 63)) as u64);
    }

    /// Takes from the start of `bytes` what [`pack`](Location::pack) wrote with the same `near`.
    pub fn unpack(near: u64, bytes: &mut &[u8]) -> Option<Location> {
        let check = bytes.split_off(..2)?.try_into().ok()?;
        let len = varint::take(bytes)?;
        let folded: u64 = varint::take(bytes)?;
        let offset = near.wrapping_add((folded >> 1) ^ (folded & 1).wrapping_neg());
        Some(Location { offset, len, check })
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
