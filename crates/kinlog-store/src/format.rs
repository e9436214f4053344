//! Encodes and checks the bytes of the log, as `spec/log.md` gives them. Nothing here does I/O.

use crate::{Error, Location, MAX_RECORD, Record};

pub(crate) const FILE_HEADER_LEN: usize = 52;
pub(crate) const BATCH_HEADER_LEN: usize = 40;
/// What each commit adds to a log besides its records: the header of their batch, and a commit marker.
pub const COMMIT_OVERHEAD: u64 = 2 * BATCH_HEADER_LEN as u64;
pub(crate) const RECORD_HEADER_LEN: usize = 21;
pub(crate) const BATCH_MAGIC: [u8; 4] = *b"\xF5klb";

const MAGIC: [u8; 8] = *b"\x89kinlog\n";
const VERSION: u32 = 1;
const CHECKSUM_LEN: usize = 8;

/// The kind and data of each record in one [`Disk::append`](crate::Disk::append), unchecked. A file
/// header or a commit marker has no records. A simulated disk uses this to see what is written.
pub fn records_in(appended: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let body = appended.get(BATCH_HEADER_LEN..).filter(|_| appended.starts_with(&BATCH_MAGIC));
    let mut body = body.unwrap_or_default();
    std::iter::from_fn(move || {
        let record = RawRecord::first_of(body)?;
        body = &body[record.bytes.len()..];
        Some((record.kind, &record.bytes[RECORD_HEADER_LEN..]))
    })
}

/// Encodes the header of a new log.
pub(crate) fn file_header(id: &[u8; 32]) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), id].concat();
    bytes.extend(first_u64(blake3::hash(&bytes)).to_le_bytes());
    bytes
}

/// Finds the log's id in the start of a file, which must include four bytes past the header if the
/// file has them. `None` means that the log's creation never finished.
pub(crate) fn parse_file_header(start: &[u8]) -> Result<Option<[u8; 32]>, Error> {
    let Some((header, rest)) = start.split_at_checked(FILE_HEADER_LEN) else { return Ok(None) };
    let mut fields = Fields(header);
    let magic = fields.array();
    let version = fields.u32();
    let id = fields.array();
    let checksum = fields.u64();
    if magic == MAGIC && checksum == first_u64(blake3::hash(&header[..header.len() - CHECKSUM_LEN]))
    {
        return match version {
            VERSION => Ok(Some(id)),
            0 => Err(Error::NotALog {}),
            found => Err(Error::NewerFormat { found, supported: VERSION }),
        };
    }
    if rest.is_empty() {
        return Ok(None);
    }
    if magic == MAGIC || rest.starts_with(&BATCH_MAGIC) {
        return Err(Error::Damaged { offset: 0, reason: "the file header fails its checksum" });
    }
    Err(Error::NotALog {})
}

/// Whether a file that starts with these bytes is a log, even if its header is damaged.
pub fn looks_like_a_log(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
        || start.get(FILE_HEADER_LEN..).is_some_and(|rest| rest.starts_with(&BATCH_MAGIC))
}

/// The id in a file header, unchecked.
pub(crate) fn id_in(header: &[u8; FILE_HEADER_LEN]) -> [u8; 32] {
    Fields(&header[MAGIC.len() + 4..]).array()
}

/// The fields of a batch header.
#[derive(Copy, Clone)]
pub(crate) struct BatchHeader {
    /// The length of the records that follow. It is 0 in a commit marker.
    pub(crate) body_len: u32,
    /// How much of the file was known to be durable when this batch was written.
    pub(crate) synced: u64,
    /// The check of the previous batch. This chains the batches, so that each check covers the
    /// whole log up to that point.
    pub(crate) previous: u64,
    /// A hash of the records' checksums.
    pub(crate) digest: u64,
}

/// Hashes the checksums of a batch's records, in order.
#[derive(Default)]
pub(crate) struct Digest(blake3::Hasher);

impl Digest {
    /// Adds the record with which these bytes begin.
    pub(crate) fn add(&mut self, record: &[u8]) {
        self.0.update(&record[..CHECKSUM_LEN]);
    }

    pub(crate) fn finish(&self) -> u64 {
        first_u64(self.0.finalize())
    }
}

/// Encodes and checks the batches and records of one log, under keys derived from its id.
pub(crate) struct Codec {
    batch_key: [u8; 32],
    record_key: [u8; 32],
}

impl Codec {
    pub(crate) fn new(id: &[u8; 32]) -> Codec {
        Codec {
            batch_key: blake3::derive_key("kinlog log v1 batch", id),
            record_key: blake3::derive_key("kinlog log v1 record", id),
        }
    }

    /// Encodes the header of a batch at `offset`, and returns it with its check.
    pub(crate) fn batch_header(
        &self,
        offset: u64,
        header: BatchHeader,
    ) -> ([u8; BATCH_HEADER_LEN], u64) {
        let mut bytes = [0; BATCH_HEADER_LEN];
        bytes[..4].copy_from_slice(&BATCH_MAGIC);
        bytes[4..8].copy_from_slice(&header.body_len.to_le_bytes());
        bytes[8..16].copy_from_slice(&header.synced.to_le_bytes());
        bytes[16..24].copy_from_slice(&header.previous.to_le_bytes());
        bytes[24..32].copy_from_slice(&header.digest.to_le_bytes());
        // The check covers the offset too, which is put in the check's field while it is computed.
        bytes[32..].copy_from_slice(&offset.to_le_bytes());
        let check = first_u64(blake3::keyed_hash(&self.batch_key, &bytes));
        bytes[32..].copy_from_slice(&check.to_le_bytes());
        (bytes, check)
    }

    /// Decodes a batch header and its check, if this log wrote it at this offset.
    pub(crate) fn parse_batch_header(
        &self,
        offset: u64,
        bytes: &[u8; BATCH_HEADER_LEN],
    ) -> Option<(BatchHeader, u64)> {
        let mut fields = Fields(bytes.strip_prefix(&BATCH_MAGIC)?);
        let header = BatchHeader {
            body_len: fields.u32(),
            synced: fields.u64(),
            previous: fields.u64(),
            digest: fields.u64(),
        };
        let (expected, check) = self.batch_header(offset, header);
        (expected == *bytes).then_some((header, check))
    }

    /// Adds a record to `out`, and returns its checksum.
    pub(crate) fn push_record(&self, out: &mut Vec<u8>, number: u64, kind: u8, data: &[u8]) -> u64 {
        assert!(data.len() <= MAX_RECORD, "a record holds at most {MAX_RECORD} bytes");
        let start = out.len();
        out.reserve(RECORD_HEADER_LEN + data.len());
        out.extend([0; CHECKSUM_LEN]);
        out.extend((data.len() as u32).to_le_bytes());
        out.extend(number.to_le_bytes());
        out.push(kind);
        out.extend_from_slice(data);
        let (slot, covered) = out[start..].split_at_mut(CHECKSUM_LEN);
        let checksum = first_u64(blake3::keyed_hash(&self.record_key, covered));
        slot.copy_from_slice(&checksum.to_le_bytes());
        checksum
    }

    /// Decodes the record with which `bytes`, found at `offset`, begin, if it is intact.
    pub(crate) fn parse_record(&self, offset: u64, bytes: &[u8]) -> Option<Record> {
        let RawRecord { checksum, len, number, kind, bytes } = RawRecord::first_of(bytes)?;
        let actual = first_u64(blake3::keyed_hash(&self.record_key, &bytes[CHECKSUM_LEN..]));
        (actual == checksum).then(|| Record {
            number,
            kind,
            data: bytes[RECORD_HEADER_LEN..].to_vec(),
            location: Location::new(offset, len, checksum),
        })
    }
}

/// Reads little-endian fields from bytes whose length the caller has checked.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl Fields<'_> {
    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("the length was checked");
        self.0 = rest;
        *field
    }

    pub(crate) fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    pub(crate) fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }
}

/// The first eight bytes of a hash.
pub(crate) fn first_u64(hash: blake3::Hash) -> u64 {
    Fields(hash.as_bytes()).u64()
}

/// The fields that come before a record's data.
pub(crate) struct RecordHeader {
    pub(crate) checksum: u64,
    pub(crate) len: u32,
    pub(crate) number: u64,
    pub(crate) kind: u8,
}

impl RecordHeader {
    /// Decodes the header with which `bytes` begin, unchecked, unless they are too short.
    pub(crate) fn parse(bytes: &[u8]) -> Option<RecordHeader> {
        let mut fields = Fields(bytes.get(..RECORD_HEADER_LEN)?);
        Some(RecordHeader {
            checksum: fields.u64(),
            len: fields.u32(),
            number: fields.u64(),
            kind: u8::from_le_bytes(fields.array()),
        })
    }
}

/// A record whose bytes are all present, but whose checksum has not been checked.
struct RawRecord<'a> {
    checksum: u64,
    len: u32,
    number: u64,
    kind: u8,
    /// The record's header, followed by its data.
    bytes: &'a [u8],
}

impl RawRecord<'_> {
    fn first_of(bytes: &[u8]) -> Option<RawRecord<'_>> {
        let RecordHeader { checksum, len, number, kind } = RecordHeader::parse(bytes)?;
        if len as usize > MAX_RECORD {
            return None;
        }
        let bytes = bytes.get(..RECORD_HEADER_LEN + len as usize)?;
        Some(RawRecord { checksum, len, number, kind, bytes })
    }
}
