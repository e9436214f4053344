//! Reads a bundle or a log from a pipe, and checks it as it arrives.
//!
//! Both formats are read twice, so a pipe is copied to a temporary file. The copy stops as soon as
//! the input cannot be what is expected, and its reader then reports the fault as for any file. For
//! example, `import /dev/zero` copies one buffer of zeros, which is refused as no bundle.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use kinlog::{BundleError, Error, Inventory};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;

use crate::console::{Input, Source, Stream};
use crate::failure::{Failure, Outcome};
use crate::task;

/// The most that is copied, so that an endless input which looks right does not fill the disk.
const MAX_BYTES: u64 = 16 << 30;
/// How a node's log starts: see `spec/log.md`.
const LOG_MAGIC: &[u8; 8] = b"\x89kinlog\n";

/// What an input may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expected {
    Bundle,
    BundleOrLog,
}

/// Returns the input as a file that can be read twice.
pub(crate) async fn rewindable(input: Input, expected: Expected) -> Outcome<File> {
    if let Source::File(file) = input.source {
        return Ok(file);
    }
    let name = input.name.clone();
    let stream = BlockingStream::new(input);
    let copied = task::blocking(move || copy(stream, expected, MAX_BYTES)).await.flatten();
    copied.map_err(|error| {
        let advice = "save it to a file, and name that while no `kinlog watch` runs on the folder";
        Failure::new(format!("cannot keep a temporary copy of {name}: {error}; {advice}"))
    })
}

/// An input for code that runs on a blocking thread.
pub(crate) struct BlockingStream {
    stream: Stream,
    runtime: Handle,
}

impl BlockingStream {
    pub(crate) fn new(input: Input) -> Self {
        Self { stream: input.into_stream(), runtime: Handle::current() }
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.block_on(self.stream.read(buffer))
    }
}

fn copy(input: impl Read, expected: Expected, limit: u64) -> io::Result<File> {
    let mut tee = Tee { input, copy: tempfile::tempfile()?, copied: 0, limit };
    let mut start = Vec::new();
    tee.by_ref().take(LOG_MAGIC.len() as u64).read_to_end(&mut start)?;
    match Inventory::read(Read::chain(&start[..], &mut tee)) {
        Err(Error::Io(error)) => return Err(io::Error::new(error.kind(), error)),
        Err(Error::Bundle(BundleError::NotABundle))
            if expected == Expected::BundleOrLog && start == LOG_MAGIC =>
        {
            io::copy(&mut tee, &mut io::sink())?;
        }
        _ => {}
    }
    tee.copy.rewind()?;
    Ok(tee.copy)
}

/// Copies all that is read through it, up to a limit.
struct Tee<R> {
    input: R,
    copy: File,
    copied: u64,
    limit: u64,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.copied += length as u64;
        if self.copied > self.limit {
            return Err(io::Error::other(format!("the limit on one is {} GiB", self.limit >> 30)));
        }
        self.copy.write_all(&buffer[..length]).map(|()| length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 1 << 20;

    #[test]
    fn the_copy_stops_where_the_input_goes_wrong() {
        for start in [&b""[..], b"kinlog bundle\n\0\x01", LOG_MAGIC] {
            let copied = copy(Read::chain(start, io::repeat(0)), Expected::Bundle, LIMIT).unwrap();
            assert!(copied.metadata().unwrap().len() < LIMIT / 8);
        }
    }

    #[test]
    fn an_endless_input_that_looks_right_ends_at_the_limit() {
        let endless = Read::chain(&LOG_MAGIC[..], io::repeat(0));
        let error = copy(endless, Expected::BundleOrLog, LIMIT).unwrap_err();
        assert!(error.to_string().contains("the limit on one is"), "{error}");
    }
}
