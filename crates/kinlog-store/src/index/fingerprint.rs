//! A hash of the parts of sled's files in which sled itself would not notice damage.
//!
//! sled finds its pages through a snapshot, and reports a page that fails its checksum. When it
//! opens, it also replays what it wrote after the snapshot, and there it silently skips damage,
//! which leaves rows missing or stale. So that part is hashed on closing, and again before opening.
//! Each opening takes a new snapshot, so the cost depends on what the last run wrote, and not on
//! the size of the index.
//!
//! This module depends on the file layout of sled 0.34. With another layout, the hash would detect
//! less damage, but would do no harm.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::format::{Fields, first_u64};
use crate::platform;

/// The size of the segments into which sled divides its data file. A few of them are always in use for
/// garbage, however small the index is.
pub(super) const SEGMENT_LEN: u64 = 64 << 10;
/// The file that holds the segments, and that sled locks.
pub(super) const DATA_FILE: &str = "db";

/// A segment's header holds a checksum, the segment's position in sled's own log, and one more
/// position.
const SEGMENT_HEADER_LEN: usize = 20;
/// sled stores positions with these bits inverted.
const POSITION_MASK: u64 = u64::MAX >> 1;

/// Hashes the database in `folder`, which must not be open.
pub(super) fn of(folder: &Path) -> io::Result<u64> {
    let snapshots = names(folder)?.into_iter();
    let snapshot = snapshots
        .filter_map(|name| u64::from_str_radix(name.strip_prefix("snap.")?, 16).ok())
        .max()
        .unwrap_or(0);
    let file = File::open(folder.join(DATA_FILE))?;
    let len = file.metadata()?.len();
    let mut hasher = blake3::Hasher::new();
    hasher.update(&snapshot.to_le_bytes()).update(&len.to_le_bytes());

    let mut segment = Vec::new();
    let starts = (0..len).step_by(SEGMENT_LEN as usize);
    for start in starts.filter(|start| len - start >= SEGMENT_HEADER_LEN as u64) {
        let mut header = [0; SEGMENT_HEADER_LEN];
        platform::read_at(&file, start, &mut header)?;
        hasher.update(&header);
        let position = Fields(&header[4..]).u64() ^ POSITION_MASK;
        if position.saturating_add(SEGMENT_LEN) > snapshot {
            segment.resize(SEGMENT_LEN.min(len - start) as usize, 0);
            platform::read_at(&file, start, &mut segment)?;
            hasher.update(&segment);
        }
    }

    // A page too large for a segment is a file that is named after its position.
    let blobs = folder.join("blobs");
    for name in names(&blobs)? {
        if name.parse().is_ok_and(|position: u64| position >= snapshot) {
            hasher.update(name.as_bytes()).update_reader(File::open(blobs.join(&name))?)?;
        }
    }
    Ok(first_u64(hasher.finalize()))
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
