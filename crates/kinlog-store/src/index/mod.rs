//! The ordered map that is derived from the log, and how pending changes are read through it.

mod fingerprint;
mod folder;
mod journal;
mod memory;
mod page;
mod pages;
mod sled;
mod state_file;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;

pub(crate) use folder::FolderIndex;
pub use memory::MemoryIndex;
pub(crate) use pages::Paged;
pub(crate) use state_file::StateFile;

use crate::Error;

/// The lowest key that a caller may use. Those below it are the store's own.
pub(crate) const FIRST_KEY: &[u8] = &[1];
/// An upper bound for scans. No caller's key starts with this many bytes of 255.
const END: &[u8] = &[0xFF; 64];

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// The rows of a range, read as they are asked for.
pub type Rows<'a> = Box<dyn Iterator<Item = Result<Row, Error>> + 'a>;

/// New values by key. `None` removes the row.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The order in which a range is read.
#[derive(Copy, Clone, Debug, Eq, PartialEq)]
pub enum Direction {
    /// From the lowest key up.
    Forward,
    /// From the highest key down.
    Backward,
}

/// An ordered map of bytes. Dropping it closes it.
///
/// It need not be durable: after a crash it may be empty, or as it was after any earlier
/// [`apply`](Index::apply). Every failure is [`Error::Index`].
pub trait Index: Send {
    /// The value of a row.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;
    /// The rows with `from <= key < to`. The caller must ensure that `from < to`.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_>;
    /// Makes all of the changes, or none.
    fn apply(&mut self, changes: &Changes) -> Result<(), Error>;
    /// Removes every row, and recovers from any earlier failure.
    fn reset(&mut self) -> Result<(), Error>;
    /// The sum of the lengths of its files.
    fn disk_bytes(&self) -> u64 {
        0
    }
    /// Starts an empty index that may replace this one. There is at most one such draft at a time, and
    /// dropping it before it is installed removes it.
    fn draft(&self) -> Box<dyn Index> {
        Box::new(MemoryIndex::default())
    }
    /// Makes sure that no opener finds these rows again, because a draft is about to replace this index.
    /// What takes long is left until it is dropped.
    fn make_way(&mut self) -> Result<(), Error> {
        self.reset()
    }
    /// Makes this draft the index that the next opener finds.
    fn install(&mut self) {}
}

/// Whether an index has no rows. The scan misses keys from [`END`] up, but an index with any rows
/// also has the watermark, whose key starts with byte 0.
pub(crate) fn is_empty(index: &dyn Index) -> bool {
    index.scan(&[], END, Direction::Forward).next().is_none()
}

/// Scans `index` as it would be once `overlay` was applied. Requires `from < to`.
pub(crate) fn scan_through(
    overlay: &Changes,
    index: &dyn Index,
    from: &[u8],
    to: &[u8],
    direction: Direction,
    limit: usize,
) -> Result<Vec<Row>, Error> {
    let mut changes = range(overlay, from, to, direction).peekable();
    let mut stored = index.scan(from, to, direction).peekable();
    let mut rows = Vec::new();
    while rows.len() < limit {
        // `Less` means that the change comes first.
        let order = match (changes.peek(), stored.peek(), direction) {
            (None, None, _) => break,
            (Some(_), None, _) => Ordering::Less,
            (None, Some(_), _) | (_, Some(Err(_)), _) => Ordering::Greater,
            (Some((changed, _)), Some(Ok((key, _))), Direction::Forward) => changed[..].cmp(key),
            (Some((changed, _)), Some(Ok((key, _))), Direction::Backward) => key.cmp(changed),
        };
        if order == Ordering::Greater {
            rows.extend(stored.next().transpose()?);
            continue;
        }
        if order == Ordering::Equal {
            stored.next();
        }
        if let Some((key, Some(value))) = changes.next() {
            rows.push((key.clone(), value.clone()));
        }
    }
    Ok(rows)
}

fn range<'a, V>(
    map: &'a BTreeMap<Vec<u8>, V>,
    from: &[u8],
    to: &[u8],
    direction: Direction,
) -> impl Iterator<Item = (&'a Vec<u8>, &'a V)> + use<'a, V> {
    let mut range = map.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
    std::iter::from_fn(move || direction.step(&mut range))
}

impl Direction {
    fn step<I: DoubleEndedIterator>(self, range: &mut I) -> Option<I::Item> {
        match self {
            Direction::Forward => range.next(),
            Direction::Backward => range.next_back(),
        }
    }
}
