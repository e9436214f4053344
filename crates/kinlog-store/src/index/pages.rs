//! Packs neighbouring rows into [pages](super::page), because sled's costs depend far more on the number
//! of rows than on their size.
//!
//! A page is stored under the key of its last row, so the first page at or after a key is the only
//! one that can hold it. For example, if there are pages under `f` and `m`, then row `h` is in the
//! page under `m`. The store's own keys, which start with byte 0, are not packed.
//!
//! A page that one large row makes too long is stored in pieces. sled would keep a long value in a file
//! of its own, and never deletes such a file if it is closed soon after the value was replaced.

use std::iter::Peekable;

use super::page::{self, PageReader, PageWriter, RowRef};
use super::{Changes, Direction, END, FIRST_KEY, Index, Row, Rows};
use crate::{Error, varint};

/// The longest value that is stored. sled writes up to 17 values together, and gives them a file of their
/// own if they take over a quarter of a segment.
const PAGE_BYTES: usize = super::fingerprint::SEGMENT_LEN as usize / 4 / 17 * 7 / 8;
/// What the key of each piece starts with. It is one of the store's own.
const PIECES: &[u8] = b"\0piece";
/// A stored value that starts with this byte is only the number of its page's pieces. No page starts with
/// it, because the first row gives its lengths.
const IN_PIECES: u8 = 0;

/// An index that keeps its rows in the pages of another.
pub(crate) struct Paged<I>(pub(crate) I);

impl<I: Index> Index for Paged<I> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        if key < FIRST_KEY {
            return self.0.get(key);
        }
        let Some((last, stored)) = self.stored_for(key)? else { return Ok(None) };
        let page = self.join(&last, stored)?;
        let mut rows = PageReader::new(&last, &page);
        while let Some((found, value)) = rows.next_row()? {
            if found >= key {
                return Ok((found == key).then(|| value.to_vec()));
            }
        }
        Ok(None)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        // The scan needs every page that ends inside the range, and also the page in which the
        // range ends.
        let within = self.0.scan(from, to, direction);
        let to_key = to.to_vec();
        let last = std::iter::once_with(move || self.stored_for(&to_key).transpose()).flatten();
        let pages: Rows<'_> = match direction {
            Direction::Forward => Box::new(within.chain(last)),
            Direction::Backward => Box::new(last.chain(within)),
        };
        let from = from.to_vec();
        let to = to.to_vec();
        Box::new(pages.flat_map(move |page| {
            let mut rows = match page.and_then(|page| self.rows_between(page, &from, &to)) {
                Ok(rows) => rows.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
            .into_iter();
            std::iter::from_fn(move || direction.step(&mut rows))
        }))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        let mut pages = Changes::new();
        let mut changes = changes.iter().peekable();
        while let Some((key, change)) = changes.next_if(|(key, _)| &key[..] < FIRST_KEY) {
            pages.insert(key.clone(), change.clone());
        }
        while let Some((key, _)) = changes.peek() {
            let (last, stored) = self.stored_for(key)?.unwrap_or((END.to_vec(), Vec::new()));
            if !stored.is_empty() {
                pages.insert(last.clone(), None);
                pages.extend((0..count_pieces(&stored)).map(|n| (key_of_piece(&last, n), None)));
            }
            let old = self.rows_between((last.clone(), stored), FIRST_KEY, END)?;
            pack(&merge(&old, &mut changes, &last), &mut pages);
        }
        self.0.apply(&pages)
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.0.reset()
    }

    fn disk_bytes(&self) -> u64 {
        self.0.disk_bytes()
    }

    /// The draft keeps its rows as it sees fit, so it must do its own packing.
    fn draft(&self) -> Box<dyn Index> {
        self.0.draft()
    }

    fn make_way(&mut self) -> Result<(), Error> {
        self.0.make_way()
    }

    fn install(&mut self) {
        self.0.install();
    }
}

impl<I: Index> Paged<I> {
    /// What is stored for the only page that can hold a key.
    fn stored_for(&self, key: &[u8]) -> Result<Option<Row>, Error> {
        if key >= END {
            return Ok(None);
        }
        self.0.scan(key.max(FIRST_KEY), END, Direction::Forward).next().transpose()
    }

    /// The page that a stored value is, or stands for.
    fn join(&self, last: &[u8], stored: Vec<u8>) -> Result<Vec<u8>, Error> {
        let count = count_pieces(&stored);
        let mut page = if count == 0 { stored } else { Vec::new() };
        for number in 0..count {
            let piece = self.0.get(&key_of_piece(last, number))?;
            page.extend(piece.ok_or_else(|| Error::index("a piece of a page is missing"))?);
        }
        Ok(page)
    }

    fn rows_between(&self, (last, stored): Row, from: &[u8], to: &[u8]) -> Result<Vec<Row>, Error> {
        if &last[..] < FIRST_KEY {
            return Ok(Vec::from_iter((!last.starts_with(PIECES)).then_some((last, stored))));
        }
        let page = self.join(&last, stored)?;
        let (mut reader, mut rows) = (PageReader::new(&last, &page), Vec::new());
        while let Some((key, value)) = reader.next_row()?.filter(|(key, _)| *key < to) {
            if key >= from {
                rows.push((key.to_vec(), value.to_vec()));
            }
        }
        Ok(rows)
    }
}

/// Applies the changes up to the key `last` to a page's rows, and returns the new rows.
fn merge<'a, 'c: 'a>(
    old: &'a [Row],
    changes: &mut Peekable<impl Iterator<Item = (&'c Vec<u8>, &'c Option<Vec<u8>>)>>,
    last: &[u8],
) -> Vec<RowRef<'a>> {
    let mut old = old.iter().map(|(key, value)| (&key[..], &value[..])).peekable();
    let mut rows = Vec::new();
    while let Some((key, change)) = changes.next_if(|(key, _)| last == END || &key[..] <= last) {
        rows.extend(std::iter::from_fn(|| old.next_if(|row| row.0 < &key[..])));
        old.next_if(|row| row.0 == key);
        rows.extend(change.as_deref().map(|value| (&key[..], value)));
    }
    rows.extend(old);
    rows
}

/// Splits rows that do not fit in one page. Most rows are appended to a run, so the first pages are left
/// nearly full: a quite full one would split again as soon as a row in it grew.
fn pack(rows: &[RowRef<'_>], pages: &mut Changes) {
    let mut all = PageWriter::default();
    rows.iter().for_each(|(key, value)| all.push(key, value));
    let enough = if all.len() <= PAGE_BYTES { PAGE_BYTES } else { PAGE_BYTES * 7 / 8 };
    let (mut first, mut filled) = (0, PageWriter::default());
    for (at, (key, value)) in rows.iter().enumerate() {
        filled.push(key, value);
        let overflows = |next: &RowRef<'_>| filled.len() + next.0.len() + next.1.len() > PAGE_BYTES;
        if filled.len() >= enough || rows.get(at + 1).is_none_or(overflows) {
            store(key, page::encode(&rows[first..=at]), pages);
            (first, filled) = (at + 1, PageWriter::default());
        }
    }
}

fn store(last: &[u8], page: Vec<u8>, pages: &mut Changes) {
    let mut stored = page;
    if stored.len() > PAGE_BYTES {
        let page = std::mem::replace(&mut stored, vec![IN_PIECES]);
        let pieces = page.chunks(PAGE_BYTES);
        varint::put(&mut stored, pieces.len() as u64);
        pages.extend((0..).zip(pieces).map(|(n, it)| (key_of_piece(last, n), Some(it.to_vec()))));
    }
    pages.insert(last.to_vec(), Some(stored));
}

/// How many pieces a stored value stands for. It is 0 for a page that is stored whole.
fn count_pieces(stored: &[u8]) -> u32 {
    stored.strip_prefix(&[IN_PIECES]).and_then(|mut count| varint::take(&mut count)).unwrap_or(0)
}

fn key_of_piece(last: &[u8], number: u32) -> Vec<u8> {
    [PIECES, last, &number.to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::MemoryIndex;

    fn all(index: &dyn Index, from: &[u8], to: &[u8], direction: Direction) -> Vec<Row> {
        index.scan(from, to, direction).map(Result::unwrap).collect()
    }

    #[test]
    fn pages_answer_as_plain_rows_do() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let key = |rng: &mut ChaCha8Rng| vec![rng.random_range(0..4), rng.random()];
        let mut paged = Paged(MemoryIndex::default());
        let mut plain = MemoryIndex::default();
        for round in 0..300 {
            let count = rng.random_range(1..200);
            let kept = [0.9, 0.1][round / 50 % 2];
            let change = |_| {
                let key = key(&mut rng);
                let size = [0, 30, 30, 300, 5000][rng.random_range(0..5)] * key[0].min(1) as usize;
                (key, rng.random_bool(kept).then(|| vec![rng.random(); size]))
            };
            let changes: Changes = (0..count).map(change).collect();
            paged.apply(&changes).unwrap();
            plain.apply(&changes).unwrap();
            for _ in 0..5 {
                let from = key(&mut rng);
                let to = key(&mut rng);
                assert_eq!(paged.get(&from).unwrap(), plain.get(&from).unwrap());
                for way in
                    [Direction::Forward, Direction::Backward].into_iter().filter(|_| from < to)
                {
                    assert!(all(&paged, &from, &to, way) == all(&plain, &from, &to, way));
                }
            }
        }
        let stored = all(&paged.0, &[], END, Direction::Forward);
        assert!(stored.iter().all(|(_, value)| value.len() <= PAGE_BYTES));
        let rows = all(&plain, &[], END, Direction::Forward);
        paged.apply(&rows.into_iter().map(|(key, _)| (key, None)).collect()).unwrap();
        assert_eq!(all(&paged.0, &[], END, Direction::Forward), [], "pieces are left behind");
    }

    #[test]
    fn rows_that_come_one_at_a_time_share_pages() {
        let mut paged = Paged(MemoryIndex::default());
        paged.apply(&[(vec![2], Some(vec![]))].into()).unwrap();
        for number in 0..2000_u16 {
            let key = [&[1], &number.to_be_bytes()[..]].concat();
            paged.apply(&[(key, Some(vec![number as u8; 8]))].into()).unwrap();
        }
        assert!(all(&paged.0, &[], END, Direction::Forward).len() <= 2000 / 30);
    }
}
