//! Packs neighbouring rows into pages, because sled's costs depend far more on the number of rows
//! than on their size.
//!
//! A page is stored under the key of its last row, so the first page at or after a key is the only
//! one that can hold it. For example, if there are pages under `f` and `m`, then row `h` is in the
//! page under `m`. The store's own keys, which start with byte 0, are not packed.

use std::iter::Peekable;

use super::{Changes, Direction, END, FIRST_KEY, Index, Row, Rows};
use crate::Error;

/// sled rewrites up to 16 pages to change one, so larger pages make scattered changes expensive.
const PAGE_BYTES: usize = 4 << 10;
/// Each row starts with the lengths of its key and its value.
const ROW_OVERHEAD: usize = 6;

type RowRef<'a> = (&'a [u8], &'a [u8]);

/// An index that keeps its rows in the pages of another.
pub(crate) struct Paged<I>(pub(crate) I);

impl<I: Index> Index for Paged<I> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        if key < FIRST_KEY {
            return self.0.get(key);
        }
        let Some((_, page)) = self.page_for(key)? else { return Ok(None) };
        Ok(unpack(&page)?.into_iter().find(|row| row.0 == key).map(|row| row.1.to_vec()))
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        // The scan needs every page that ends inside the range, and also the page in which the
        // range ends.
        let within = self.0.scan(from, to, direction);
        let to_key = to.to_vec();
        let last = std::iter::once_with(move || self.page_for(&to_key).transpose()).flatten();
        let pages: Rows<'_> = match direction {
            Direction::Forward => Box::new(within.chain(last)),
            Direction::Backward => Box::new(last.chain(within)),
        };
        let from = from.to_vec();
        let to = to.to_vec();
        Box::new(pages.flat_map(move |page| {
            let mut rows = match page.and_then(|page| rows_between(page, &from, &to)) {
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
            let (last, page) = self.page_for(key)?.unwrap_or((END.to_vec(), Vec::new()));
            let rows = merge(unpack(&page)?, &mut changes, &last);
            if !page.is_empty() {
                pages.insert(last, None);
            }
            pack(&rows, &mut pages);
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
    fn page_for(&self, key: &[u8]) -> Result<Option<Row>, Error> {
        if key >= END {
            return Ok(None);
        }
        self.0.scan(key.max(FIRST_KEY), END, Direction::Forward).next().transpose()
    }
}

/// Applies the changes up to the key `last` to a page's rows, and returns the new rows.
fn merge<'a, 'c: 'a>(
    old: Vec<RowRef<'a>>,
    changes: &mut Peekable<impl Iterator<Item = (&'c Vec<u8>, &'c Option<Vec<u8>>)>>,
    last: &[u8],
) -> Vec<RowRef<'a>> {
    let mut old = old.into_iter().peekable();
    let mut rows = Vec::new();
    while let Some((key, change)) = changes.next_if(|(key, _)| last == END || &key[..] <= last) {
        rows.extend(std::iter::from_fn(|| old.next_if(|row| row.0 < &key[..])));
        old.next_if(|row| row.0 == key);
        rows.extend(change.as_deref().map(|value| (&key[..], value)));
    }
    rows.extend(old);
    rows
}

/// Splits rows evenly, since a full page beside a nearly empty one would soon split again.
fn pack(rows: &[RowRef<'_>], pages: &mut Changes) {
    let size = |(key, value): &RowRef<'_>| ROW_OVERHEAD + key.len() + value.len();
    let total: usize = rows.iter().map(size).sum();
    let even = total / total.div_ceil(PAGE_BYTES).max(1);
    let mut page = Vec::new();
    let mut rows = rows.iter().peekable();
    while let Some((key, value)) = rows.next() {
        page.reserve(even.saturating_sub(page.len()));
        page.extend(u16::try_from(key.len()).expect("keys are short").to_le_bytes());
        page.extend((value.len() as u32).to_le_bytes());
        page.extend_from_slice(key);
        page.extend_from_slice(value);
        if page.len() >= even || rows.peek().is_none_or(|next| size(next) > PAGE_BYTES) {
            pages.insert(key.to_vec(), Some(std::mem::take(&mut page)));
        }
    }
}

fn unpack(mut page: &[u8]) -> Result<Vec<RowRef<'_>>, Error> {
    let mut rows = Vec::new();
    while !page.is_empty() {
        let mut next = || {
            let key = u16::from_le_bytes(page.split_off(..2)?.try_into().ok()?);
            let value = u32::from_le_bytes(page.split_off(..4)?.try_into().ok()?);
            Some((page.split_off(..key as usize)?, page.split_off(..value as usize)?))
        };
        rows.push(next().ok_or_else(|| Error::index("a page of rows is cut short"))?);
    }
    Ok(rows)
}

fn rows_between((key, page): Row, from: &[u8], to: &[u8]) -> Result<Vec<Row>, Error> {
    if &key[..] < FIRST_KEY {
        return Ok(vec![(key, page)]);
    }
    let rows = unpack(&page)?.into_iter().filter(|row| (from..to).contains(&row.0));
    Ok(rows.map(|(key, value)| (key.to_vec(), value.to_vec())).collect())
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
                let size = [0, 30, 300, 300, 5000][rng.random_range(0..5)];
                (key(&mut rng), rng.random_bool(kept).then(|| vec![rng.random(); size]))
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
    }

    #[test]
    fn rows_that_come_one_at_a_time_share_pages() {
        let mut paged = Paged(MemoryIndex::default());
        paged.apply(&[(vec![2], Some(vec![]))].into()).unwrap();
        for number in 0..2000_u16 {
            let key = [&[1], &number.to_be_bytes()[..]].concat();
            paged.apply(&[(key, Some(vec![0; 55]))].into()).unwrap();
        }
        assert!(all(&paged.0, &[], END, Direction::Forward).len() <= 2000 / 30);
    }
}
