//! The bytes of a page: rows in the order of their keys, each without the start of its key and the end of
//! its value, as far as it shares those with the row before. The first row is compared with the key of the
//! last, under which the page is stored.
//!
//! A row is a number, perhaps two more, the rest of its key, and the rest of its value. The first number is
//! eight times the length of the key's rest, plus twice the length of the value's shared end, plus 1 if the
//! lengths of the whole key and value follow. Otherwise those are as in the row before. For example, the row
//! `abd` → `yz` after `abc` → `xz` is the three bytes 10, `d` and `y`.

use crate::{Error, varint};

/// The most bytes that a value shares with the one before.
const SHARED_END: usize = 3;

pub(super) type RowRef<'a> = (&'a [u8], &'a [u8]);

/// A page that is being written.
#[derive(Default)]
pub(super) struct PageWriter<'a> {
    bytes: Vec<u8>,
    key: &'a [u8],
    value: &'a [u8],
}

/// Reads the rows of a page in order.
pub(super) struct PageReader<'a> {
    rest: &'a [u8],
    key: Vec<u8>,
    value: Vec<u8>,
}

/// The page of some rows, of which there must be at least one.
pub(super) fn encode(rows: &[RowRef<'_>]) -> Vec<u8> {
    let mut page = PageWriter { key: rows[rows.len() - 1].0, ..PageWriter::default() };
    rows.iter().for_each(|(key, value)| page.push(key, value));
    page.bytes
}

impl<'a> PageWriter<'a> {
    pub(super) fn push(&mut self, key: &'a [u8], value: &'a [u8]) {
        let start = key.iter().zip(self.key).take_while(|(a, b)| a == b).count();
        let from_end = value.iter().rev().zip(self.value.iter().rev()).take(SHARED_END);
        let end = from_end.take_while(|(a, b)| a == b).count();
        let has_lengths =
            self.bytes.is_empty() || (key.len(), value.len()) != (self.key.len(), self.value.len());
        let first = 8 * (key.len() - start) + 2 * end + usize::from(has_lengths);
        varint::put(&mut self.bytes, first as u64);
        if has_lengths {
            varint::put(&mut self.bytes, key.len() as u64);
            varint::put(&mut self.bytes, value.len() as u64);
        }
        self.bytes.extend_from_slice(&key[start..]);
        self.bytes.extend_from_slice(&value[..value.len() - end]);
        (self.key, self.value) = (key, value);
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }
}

impl<'a> PageReader<'a> {
    pub(super) fn new(last: &[u8], page: &'a [u8]) -> Self {
        Self { rest: page, key: last.to_vec(), value: Vec::new() }
    }

    /// The next key and value, if there is another row.
    pub(super) fn next_row(&mut self) -> Result<Option<RowRef<'_>>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        self.advance().ok_or_else(|| Error::index("a page of rows is cut short"))?;
        Ok(Some((&self.key, &self.value)))
    }

    fn advance(&mut self) -> Option<()> {
        let first: usize = varint::take(&mut self.rest)?;
        let (key_rest, end) = (first / 8, first % 8 / 2);
        let (key_len, value_len) = match first % 2 {
            0 => (self.key.len(), self.value.len()),
            _ => (varint::take(&mut self.rest)?, varint::take(&mut self.rest)?),
        };
        self.key.truncate(key_len.checked_sub(key_rest).filter(|&start| start <= self.key.len())?);
        self.key.extend_from_slice(self.rest.split_off(..key_rest)?);
        let value_rest = self.rest.split_off(..value_len.checked_sub(end)?)?;
        match self.value.len().checked_sub(end)? {
            len if len == value_rest.len() => self.value[..len].copy_from_slice(value_rest),
            len => self.value = [value_rest, &self.value[len..]].concat(),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_like_the_last_costs_one_byte_more_than_what_differs() {
        assert_eq!(encode(&[(b"abc", b"xz"), (b"abd", b"yz")]), b"\x09\x03\x02cxz\x0Ady");
    }

    #[test]
    fn a_malformed_page_is_an_error() {
        let huge = [&[1, 0][..], &[0xFF; 9], &[1]].concat();
        let shares_too_much = [&b"\x09\x02\x00a"[..], b"\x0B\x01\x01a", b"\x09\x01\x00a\x10bc"];
        for page in shares_too_much.into_iter().chain([&b"\x19\x03\x01abc"[..], &huge]) {
            let mut reader = PageReader::new(&[], page);
            assert!((0..2).any(|_| reader.next_row().is_err()), "{page:?}");
        }
    }
}
