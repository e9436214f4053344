//! The room that files take.

use std::fs;
use std::path::Path;

/// The length of a file, or the sum of the lengths under a folder. What goes meanwhile counts as empty.
pub(crate) fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}
