//! A copy of a large checkpoint, from which the checkpoint is finished if the process dies halfway.
//!
//! sled frees neither memory nor room on the disk until a batch ends.
//! A large checkpoint is therefore applied in parts. Until the last part is written, the
//! watermark's row holds the journal's hash in place of a watermark. The next process then either
//! completes the index from the journal with that hash, or finds no valid watermark and rebuilds
//! the index.

use std::fs;
use std::io;
use std::path::Path;

use super::Changes;

const NAME: &str = "journal";

/// Writes the journal, and returns its hash. It only has to outlive the process, so it is not
/// synced.
pub(super) fn write(folder: &Path, changes: &Changes) -> io::Result<[u8; 32]> {
    let mut bytes = Vec::new();
    for (key, change) in changes {
        bytes.push(u8::from(change.is_some()));
        for field in [key, change.as_ref().unwrap_or(&Vec::new())] {
            bytes.extend((field.len() as u64).to_le_bytes());
            bytes.extend_from_slice(field);
        }
    }
    fs::write(folder.join(NAME), &bytes)?;
    Ok(blake3::hash(&bytes).into())
}

/// Reads the journal, if there is one with this hash.
pub(super) fn read(folder: &Path, hash: &[u8]) -> Option<Changes> {
    let bytes = fs::read(folder.join(NAME)).ok()?;
    if blake3::hash(&bytes) != *hash {
        return None;
    }
    let mut changes = Changes::new();
    let mut rest = &bytes[..];
    while let Some(&is_put) = rest.split_off_first() {
        let key = take_field(&mut rest)?;
        let value = take_field(&mut rest)?;
        changes.insert(key, (is_put == 1).then_some(value));
    }
    Some(changes)
}

/// Removes the journal. If that fails no harm is done, since no row holds its hash any more.
pub(super) fn remove(folder: &Path) {
    let _ = fs::remove_file(folder.join(NAME));
}

fn take_field(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let len = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
    Some(rest.split_off(..usize::try_from(len).ok()?)?.to_vec())
}
