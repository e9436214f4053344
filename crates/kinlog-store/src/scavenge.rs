//! Finds every record that is still intact in a damaged log.

use crate::format::{
    self, BATCH_HEADER_LEN, BATCH_MARKER, Codec, FILE_HEADER_LEN, Fields, RECORD_HEADER_LEN,
};
use crate::{Disk, Error, Location, MAX_RECORD, Record, recovery};

/// How much is read at a time.
const WINDOW: usize = 1 << 20;

/// A walk through a log that steps over damage a byte at a time, and never writes.
pub struct Scavenger {
    disk: Box<dyn Disk>,
    size: u64,
    /// The log's id with its keys, unless the file's header is beyond repair.
    keys: Option<([u8; 32], Codec)>,
    at: u64,
    window: (u64, Vec<u8>),
    number: u64,
    skipped: u64,
}

impl Scavenger {
    /// Starts a walk. Only a log of a later format is refused.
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
        let (keys, at) = (id.map(|id| (id, Codec::new(&id))), FILE_HEADER_LEN as u64);
        Ok(Scavenger { disk, size, keys, at, window: (0, Vec::new()), number: 0, skipped })
    }

    /// The log's id. Without it no checksum can be checked, so records are known only by their
    /// shape, and the caller must keep only those that prove themselves.
    pub fn id(&self) -> Option<[u8; 32]> {
        self.keys.as_ref().map(|(id, _)| *id)
    }

    /// How many bytes so far were part of nothing intact.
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
                // A number that no checksum bears out must not shut out the records after it.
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
            None => bytes.starts_with(&BATCH_MARKER),
        })
    }

    fn record(&mut self) -> Result<Option<Record>, Error> {
        let Some(header) = self.peek(RECORD_HEADER_LEN)?.get(..RECORD_HEADER_LEN) else {
            return Ok(None);
        };
        let mut fields = Fields(header);
        let (checksum, len, number, [kind]) =
            (fields.u64(), fields.u32(), fields.u64(), fields.array());
        // Random bytes almost never pass this, so few long checksums are computed for nothing.
        if len as usize > MAX_RECORD || !follows(self.number, number) {
            return Ok(None);
        }
        let (offset, whole) = (self.at, RECORD_HEADER_LEN + len as usize);
        let Some((bytes, after)) = self.peek(whole + RECORD_HEADER_LEN)?.split_at_checked(whole)
        else {
            return Ok(None);
        };
        let (bytes, fits) = (bytes.to_vec(), can_follow(number, after));
        Ok(match &self.keys {
            Some((_, codec)) => codec.parse_record(offset, &bytes),
            // A real header, read a byte early, looks like that of a record 256 times as long.
            None if len == 0 || !fits => None,
            None => Some(Record {
                number,
                kind,
                data: bytes[RECORD_HEADER_LEN..].to_vec(),
                location: Location { offset, len, checksum },
            }),
        })
    }

    /// At least `len` bytes from here on, or all that are left.
    fn peek(&mut self, len: usize) -> Result<&[u8], Error> {
        let left = (self.size - self.at).try_into().unwrap_or(usize::MAX);
        if self.at + len.min(left) as u64 > self.window.0 + self.window.1.len() as u64 {
            self.window =
                (self.at, recovery::read(&*self.disk, self.at, len.max(WINDOW).min(left))?);
        }
        Ok(&self.window.1[(self.at - self.window.0) as usize..])
    }
}

fn follows(earlier: u64, later: u64) -> bool {
    (1..1 << 32).contains(&later.wrapping_sub(earlier))
}

/// Whether these bytes can come after the record with this number: the file's end, a batch, or a
/// later record.
fn can_follow(number: u64, after: &[u8]) -> bool {
    let Some(header) = after.get(..RECORD_HEADER_LEN) else { return true };
    let mut fields = Fields(header);
    let (_checksum, len, next) = (fields.u64(), fields.u32(), fields.u64());
    after.starts_with(&BATCH_MARKER) || (len as usize <= MAX_RECORD && follows(number, next))
}

/// The id in a damaged header, as it stands or with one bit put right, if the first batch bears it out.
fn recover_id(start: &[u8]) -> Option<[u8; 32]> {
    let (header, batch) = start.split_first_chunk::<FILE_HEADER_LEN>()?;
    let (found, batch) = (format::id_in(header), batch.first_chunk()?);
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
