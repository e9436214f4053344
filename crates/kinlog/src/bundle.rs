//! The bundle format: a group's entries in one stream, signed as a whole by its exporter.
//!
//! It is the magic bytes, a version, then frames of a 4-byte length and that many bytes. The first
//! frame is the [`BundleHeader`], each further one is an entry, and an empty one ends them. Last comes
//! the signature of the hash of all that went before.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use kinlog_core::crypto::{Identity, PublicKey, Purpose, Signature};
use kinlog_core::{GroupId, IdentityId, Refusal, Tips, cbor, limits};
use serde::{Deserialize, Serialize};

use crate::types::{BundleError, Error};

const MAGIC: &[u8; 14] = b"kinlog bundle\n";
const VERSION: u16 = 1;

/// A header has room for the tips of about 400,000 logs.
const HEADER_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// A chunk, the unit in which entries are verified and made durable, ends at either of these.
const CHUNK_ENTRIES: usize = 2048;
const CHUNK_BYTES: usize = 2 << 20;

/// What a bundle says before its entries.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BundleHeader {
    pub(crate) group: GroupId,
    pub(crate) exporter: IdentityId,
    /// The exporter's announcement.
    pub(crate) tips: Tips,
}

pub(crate) struct Writer<W: Write> {
    output: BufWriter<Hashing<W>>,
}

pub(crate) struct Reader<R> {
    input: BufReader<R>,
    hasher: blake3::Hasher,
    /// What has been read of the present chunk. BLAKE3 is many times faster on long inputs.
    unhashed: Vec<u8>,
    ended: bool,
}

/// Reads a bundle twice. The first reading checks its signature. The second gives its entries, and checks
/// each chunk against its hash from the first, so that a file which changes in between is refused.
pub(crate) struct SignedReader {
    reader: Reader<Box<dyn ReadSeek>>,
    /// For each chunk that is left, the hash of the bundle up to its end.
    hashes: std::vec::IntoIter<blake3::Hash>,
}

/// An input that can be read twice.
pub(crate) trait ReadSeek: Read + Seek + Send {}

impl<R: Read + Seek + Send> ReadSeek for R {}

/// Hashes all that is written through it.
struct Hashing<W>(W, blake3::Hasher);

impl<W: Write> Writer<W> {
    pub(crate) fn start(output: W, header: &BundleHeader) -> Result<Self, Error> {
        let header = cbor::encode(header);
        Refusal::unless_within("bytes of tips in a bundle", header.len(), HEADER_BYTES)?;
        let output = BufWriter::with_capacity(BUFFER_BYTES, Hashing(output, blake3::Hasher::new()));
        let mut writer = Self { output };
        writer.output.write_all(MAGIC)?;
        writer.output.write_all(&VERSION.to_be_bytes())?;
        writer.frame(&header)?;
        Ok(writer)
    }

    pub(crate) fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.write_all(&(bytes.len() as u32).to_be_bytes())?;
        self.output.write_all(bytes)
    }

    pub(crate) fn finish(mut self, exporter: &Identity) -> io::Result<W> {
        self.frame(&[])?;
        let Hashing(mut output, hasher) = self.output.into_inner()?;
        output.write_all(&exporter.sign(Purpose::Bundle, hasher.finalize().as_bytes()).0)?;
        output.flush().map(|()| output)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&written| _ = self.1.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<R: Read> Reader<R> {
    /// Reads a whole bundle and checks its signature. `note` sees the hash after each chunk.
    pub(crate) fn check(
        input: R,
        mut note: impl FnMut(blake3::Hash),
    ) -> Result<(R, BundleHeader), Error> {
        let (mut reader, header) = Self::start(input)?;
        while !reader.has_ended() {
            note(reader.chunk(|_| ())?);
        }
        Ok((reader.finish(header.exporter)?, header))
    }

    pub(crate) fn start(input: R) -> Result<(Self, BundleHeader), Error> {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        let mut reader =
            Self { input, hasher: blake3::Hasher::new(), unhashed: Vec::new(), ended: false };
        match reader.take(MAGIC.len()) {
            Ok(magic) if magic == MAGIC => {}
            Ok(_) | Err(Error::Bundle(_)) => return Err(BundleError::NotABundle.into()),
            Err(other) => return Err(other),
        }
        match u16::from_be_bytes(reader.array()?) {
            VERSION => {}
            0 => return Err(damaged("it has no version")),
            newer => return Err(BundleError::NewerFormat(newer).into()),
        }
        let header = cbor::decode(reader.frame(HEADER_BYTES)?, HEADER_BYTES);
        Ok((reader, header.map_err(|_| damaged("its opening does not decode"))?))
    }

    /// Shows `visit` the next entries, not yet verified, and returns the hash of all that has been read.
    pub(crate) fn chunk(&mut self, mut visit: impl FnMut(&[u8])) -> Result<blake3::Hash, Error> {
        let mut entries = 0;
        while !self.ended
            && entries < CHUNK_ENTRIES
            && (entries == 0 || self.unhashed.len() < CHUNK_BYTES)
        {
            match self.frame(limits::ENTRY_BYTES)? {
                [] => self.ended = true,
                entry => visit(entry),
            }
            entries += 1;
        }
        self.hasher.update(&self.unhashed);
        self.unhashed.clear();
        Ok(self.hasher.finalize())
    }

    /// Whether the last chunk has been read.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Checks the signature that follows the last chunk, and gives the input back.
    fn finish(mut self, exporter: IdentityId) -> Result<R, Error> {
        let hash = self.hasher.finalize();
        let signature = Signature(self.array()?);
        if !PublicKey::check(&exporter)
            .is_some_and(|key| key.signed(Purpose::Bundle, hash.as_bytes(), &signature))
        {
            return Err(damaged("its signature does not match"));
        }
        if !self.input.fill_buf()?.is_empty() {
            return Err(damaged("bytes follow its signature"));
        }
        Ok(self.input.into_inner())
    }

    fn frame(&mut self, limit: usize) -> Result<&[u8], Error> {
        match u32::from_be_bytes(self.array()?) as usize {
            length if length > limit => Err(damaged("a length in it is past the limit")),
            length => self.take(length),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    /// Memory grows as the bytes arrive, not as the length claims.
    fn take(&mut self, length: usize) -> Result<&[u8], Error> {
        let start = self.unhashed.len();
        if self.input.by_ref().take(length as u64).read_to_end(&mut self.unhashed)? < length {
            return Err(damaged("it is cut short"));
        }
        Ok(&self.unhashed[start..])
    }
}

impl SignedReader {
    /// Makes the first reading.
    pub(crate) fn check(mut input: Box<dyn ReadSeek>) -> Result<(Self, BundleHeader), Error> {
        let start = input.stream_position()?;
        let mut hashes = Vec::new();
        let (mut input, header) = Reader::check(input, |hash| hashes.push(hash))?;
        input.seek(SeekFrom::Start(start))?;
        Ok((Self { reader: Reader::start(input)?.0, hashes: hashes.into_iter() }, header))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.reader.has_ended()
    }

    pub(crate) fn chunks_left(&self) -> u64 {
        self.hashes.len() as u64
    }

    /// The next entries, not yet verified.
    pub(crate) fn chunk(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let mut chunk = Vec::new();
        match self.reader.chunk(|entry| chunk.push(entry.to_vec())) {
            Ok(hash) if self.hashes.next() == Some(hash) => Ok(chunk),
            Ok(_) | Err(Error::Bundle(_)) => Err(BundleError::Changed.into()),
            Err(other) => Err(other),
        }
    }
}

fn damaged(how: &'static str) -> Error {
    BundleError::Damaged(how.into()).into()
}
