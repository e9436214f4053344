//! Finds every record that is still intact in a damaged log.
//!
//! Each record has its own checksum, so it can be used even if the rest of its batch is lost.
//! Wherever there is neither a batch header nor a record, the search moves on by one byte. For
//! example, a flipped bit in the second of a batch's three records loses that record alone.

use crate::format::{
    self, BATCH_HEADER_LEN, BATCH_MAGIC, Codec, FILE_HEADER_LEN, RECORD_HEADER_LEN, RecordHeader,
};
use crate::{Disk, Error, Location, MAX_RECORD, Record, recovery};

/// How much is read at a time.
const WINDOW: usize = 1 << 20;

/// A search through a log for intact records. It never writes.
pub struct Scavenger {
    disk: Box<dyn Disk>,
    size: u64,
    /// The log's id with its keys, unless the file's header is beyond repair.
    keys: Option<([u8; 32], Codec)>,
    at: u64,
    /// The part of the file that is in memory, which starts at `window_start`.
    window: Vec<u8>,
    window_start: u64,
    /// The number of the last record whose checksum was verified.
    number: u64,
    skipped: u64,
}

impl Scavenger {
    /// Starts a search. It refuses only a log in a later format.
    pub fn new(disk: Box<dyn Disk>) -> Result<Scavenger, Error> {
        let size = disk.size().map_err(|e| Error::io("read the log", &e))?;
        let start = recovery::read(
            &*disk,
            0,
            size.min((FILE_HEADER_LEN + BATCH_HEADER_LEN) as u64) as usize,
        )?;
        let (id, skipped) = match format::parse_file_header(&start) {
            Ok(Some(id)) => (Some(id), 0),
            Err(error @ Error::NewerFormat { .. }) => return Err(error),
            _ => (recover_id(&start), size.min(FILE_HEADER_LEN as u64)),
        };
        Ok(Scavenger {
            disk,
            size,
            keys: id.map(|id| (id, Codec::new(&id))),
            at: FILE_HEADER_LEN as u64,
            window: Vec::new(),
            window_start: 0,
            number: 0,
            skipped,
        })
    }

    /// The log's id, unless it is lost. Without it no checksum can be verified, so records are
    /// recognised only by their shape, and the caller must keep only those that it can verify in
    /// another way, such as by a signature.
    pub fn id(&self) -> Option<[u8; 32]> {
        self.keys.as_ref().map(|(id, _)| *id)
    }

    /// How many bytes so far belonged to no intact record or header.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The next intact record, whatever has become of the rest of its batch.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while self.at < self.size {
            if self.is_batch_header()? {
                self.at += BATCH_HEADER_LEN as u64;
            } else if let Some(record) = self.record()? {
                self.at += (RECORD_HEADER_LEN + record.data.len()) as u64;
                // An unverified number may be far too high, and must not cause later records to be
                // refused.
                self.number = if self.keys.is_some() { record.number } else { 0 };
                return Ok(Some(record));
            } else {
                self.at += 1;
                self.skipped += 1;
            }
        }
        Ok(None)
    }

    fn is_batch_header(&mut self) -> Result<bool, Error> {
        let Some(&bytes) = self.peek(BATCH_HEADER_LEN)?.first_chunk() else { return Ok(false) };
        Ok(match &self.keys {
            Some((_, codec)) => codec.parse_batch_header(self.at, &bytes).is_some(),
            None => bytes.starts_with(&BATCH_MAGIC),
        })
    }

    fn record(&mut self) -> Result<Option<Record>, Error> {
        let Some(header) = RecordHeader::parse(self.peek(RECORD_HEADER_LEN)?) else {
            return Ok(None);
        };
        let RecordHeader { checksum, len, number, kind } = header;
        // Random bytes almost never pass this test, which saves computing long checksums in vain.
        if len as usize > MAX_RECORD || !follows(self.number, number) {
            return Ok(None);
        }
        let offset = self.at;
        let whole = RECORD_HEADER_LEN + len as usize;
        let Some((bytes, after)) = self.peek(whole + RECORD_HEADER_LEN)?.split_at_checked(whole)
        else {
            return Ok(None);
        };
        let bytes = bytes.to_vec();
        let fits = can_follow(number, after);
        Ok(match &self.keys {
            Some((_, codec)) => codec.parse_record(offset, &bytes),
            // A real header, read a byte early, looks like that of a record 256 times as long.
            None if len == 0 || !fits => None,
            None => Some(Record {
                number,
                kind,
                data: bytes[RECORD_HEADER_LEN..].to_vec(),
                location: Location::new(offset, len, checksum),
            }),
        })
    }

    /// Returns at least `len` bytes from the present offset, or all that are left.
    fn peek(&mut self, len: usize) -> Result<&[u8], Error> {
        let left = (self.size - self.at).try_into().unwrap_or(usize::MAX);
        if self.at + len.min(left) as u64 > self.window_start + self.window.len() as u64 {
            self.window = recovery::read(&*self.disk, self.at, len.max(WINDOW).min(left))?;
            self.window_start = self.at;
        }
        Ok(&self.window[(self.at - self.window_start) as usize..])
    }
}

fn follows(earlier: u64, later: u64) -> bool {
    (1..1 << 32).contains(&later.wrapping_sub(earlier))
}

/// Whether these bytes can come after the record with this number: the file's end, a batch, or a
/// later record.
fn can_follow(number: u64, after: &[u8]) -> bool {
    let Some(next) = RecordHeader::parse(after) else { return true };
    after.starts_with(&BATCH_MAGIC)
        || (next.len as usize <= MAX_RECORD && follows(number, next.number))
}

/// Recovers the id from a damaged file header. It tries the id as it stands, and then with each bit
/// flipped, until the first batch header passes its check under that id.
fn recover_id(start: &[u8]) -> Option<[u8; 32]> {
    let (header, batch) = start.split_first_chunk::<FILE_HEADER_LEN>()?;
    let found = format::id_in(header);
    let batch = batch.first_chunk()?;
    let flipped = (0..256).map(|bit| {
        let mut id = found;
        id[bit / 8] ^= 1 << (bit % 8);
        id
    });
    [found]
        .into_iter()
        .chain(flipped)
        .find(|id| Codec::new(id).parse_batch_header(FILE_HEADER_LEN as u64, batch).is_some())
}
