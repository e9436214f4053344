//! The bundle format: a group's entries in one stream, signed as a whole by its exporter.
//!
//! It is the magic bytes, a version, then frames of a 4-byte length and that many bytes. The first
//! frame is the [`Opening`], each further one is an entry, and an empty one ends them. Last comes
//! the signature of the hash of all that went before.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use kinlog_core::crypto::{Identity, PublicKey, Purpose, Signature};
use kinlog_core::{GroupId, IdentityId, Tips, cbor, limits};
use serde::{Deserialize, Serialize};

use crate::{BundleError, Error};

const MAGIC: &[u8; 14] = b"kinlog bundle\n";
const VERSION: u16 = 1;

/// An opening has room for the tips of about 400,000 logs.
const OPENING_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// A chunk, the unit in which entries are verified and made durable, ends at either of these.
const CHUNK_ENTRIES: usize = 2048;
const CHUNK_BYTES: usize = 2 << 20;

/// What a bundle says before its entries.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) group: GroupId,
    pub(crate) exporter: IdentityId,
    /// The exporter's announcement.
    pub(crate) tips: Tips,
}

pub(crate) struct Writer<W: Write> {
    output: BufWriter<W>,
    hasher: blake3::Hasher,
}

pub(crate) struct Reader<R> {
    input: BufReader<R>,
    hasher: blake3::Hasher,
    ended: bool,
}

impl<W: Write> Writer<W> {
    pub(crate) fn start(output: W, opening: &Opening) -> io::Result<Self> {
        let output = BufWriter::with_capacity(BUFFER_BYTES, output);
        let mut writer = Self { output, hasher: blake3::Hasher::new() };
        writer.put(MAGIC)?;
        writer.put(&VERSION.to_be_bytes())?;
        writer.frame(&cbor::encode(opening))?;
        Ok(writer)
    }

    pub(crate) fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put(&(bytes.len() as u32).to_be_bytes())?;
        self.put(bytes)
    }

    pub(crate) fn finish(mut self, exporter: &Identity) -> io::Result<W> {
        self.frame(&[])?;
        let signature = exporter.sign(Purpose::Bundle, self.hasher.finalize().as_bytes());
        self.output.write_all(&signature.0)?;
        self.output.flush()?;
        self.output.into_inner().map_err(io::IntoInnerError::into_error)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.output.write_all(bytes)
    }
}

impl<R: Read> Reader<R> {
    pub(crate) fn start(input: R) -> Result<(Self, Opening), Error> {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        let mut reader = Self { input, hasher: blake3::Hasher::new(), ended: false };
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
        let opening = cbor::decode(&reader.frame(OPENING_BYTES)?, OPENING_BYTES);
        Ok((reader, opening.map_err(|_| damaged("its opening does not decode"))?))
    }

    /// The next entries, not yet verified; none at the end.
    pub(crate) fn chunk(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while !self.ended && entries.len() < CHUNK_ENTRIES && bytes < CHUNK_BYTES {
            let frame = self.frame(limits::ENTRY_BYTES)?;
            bytes += frame.len();
            self.ended = frame.is_empty();
            entries.extend(Some(frame).filter(|_| !self.ended));
        }
        Ok(entries)
    }

    /// The hash of all that has been read.
    pub(crate) fn hash(&self) -> blake3::Hash {
        self.hasher.finalize()
    }

    /// Checks the signature that follows the last chunk, and gives the input back.
    pub(crate) fn finish(mut self, exporter: IdentityId) -> Result<R, Error> {
        let hash = self.hash();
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

    fn frame(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        match u32::from_be_bytes(self.array()?) as usize {
            length if length > limit => Err(damaged("a length in it is past the limit")),
            length => self.take(length),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        Ok(self.take(N)?.try_into().expect("that many were taken"))
    }

    /// Memory grows as the bytes arrive, not as the length claims.
    fn take(&mut self, length: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(length.min(BUFFER_BYTES));
        if self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(damaged("it is cut short"));
        }
        self.hasher.update(&bytes);
        Ok(bytes)
    }
}

fn damaged(how: &'static str) -> Error {
    BundleError::Damaged(how).into()
}
