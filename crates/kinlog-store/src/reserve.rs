//! Room that is set aside beside the log, for the records that must get in when the disk is full.
//!
//! The reserve is a file of filler. For example, when another program fills the disk, the next commit of
//! messages fails. A commit of an exclusion fails too, shortens the filler, and then succeeds.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use crate::platform;

/// The size of a folder's reserve: enough for an exclusion from a group of 10,000.
pub const RESERVE_BYTES: u64 = 1 << 20;
/// Under a limit on the size of a file, the reserve is at most one part in this many of that limit.
const LIMIT_SHARE: u64 = 8;

/// The room that is set aside for one log.
pub trait Reserve: Send {
    /// Sets the room aside, unless that has been done. It fails for lack of room unless the log can also
    /// be `log_len` long, and `spare` bytes longer still. Only those are tried out on the disk.
    fn keep(&mut self, log_len: u64, spare: u64) -> io::Result<()>;
    /// Gives at least so many bytes of the room to the log, or all that is left. Says whether there was any.
    fn release(&mut self, bytes: u64) -> bool;
}

/// The reserve of a log that needs none, such as one in memory.
pub(crate) struct NoReserve;

/// A reserve in a real folder.
pub(crate) struct FileReserve {
    path: PathBuf,
    is_kept: bool,
}

impl Reserve for NoReserve {
    fn keep(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn release(&mut self, _: u64) -> bool {
        false
    }
}

impl FileReserve {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { path, is_kept: false }
    }
}

impl Reserve for FileReserve {
    fn keep(&mut self, log_len: u64, spare: u64) -> io::Result<()> {
        // Filler cannot stand in for room under such a limit, so the log stops short of it instead.
        let limit = platform::file_size_limit();
        let size = RESERVE_BYTES.min(limit / LIMIT_SHARE);
        if log_len + spare + size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.is_kept && spare == 0 {
            return Ok(());
        }
        let mut file = platform::open_private_file(&self.path)?;
        let had = file.seek(SeekFrom::End(0))?;
        // Zeros would take no room on a file system that compresses.
        let mut filler =
            blake3::Hasher::new().finalize_xof().take(size.saturating_sub(had) + spare);
        let filled = io::copy(&mut filler, &mut file);
        platform::truncate(&file, if filled.is_ok() { size } else { had })?;
        self.is_kept |= filled.is_ok();
        filled.map(drop)
    }

    fn release(&mut self, bytes: u64) -> bool {
        self.is_kept = false;
        let shorten = || {
            let file = platform::open_file(&self.path)?;
            let had = file.metadata()?.len();
            platform::truncate(&file, had.saturating_sub(bytes)).map(|()| had > 0)
        };
        shorten().unwrap_or(false)
    }
}
