//! The bytes of a page: rows in the order of their keys, each without the start that its key shares with
//! the one before.
//!
//! A row is a number, perhaps two more, the rest of its key, and its value. The first number is twice the
//! shared length, plus 1 if the lengths of the key and the value follow. Otherwise they are as in the row
//! before. For example, the row `abd` → `y` after `abc` → `x` is the three bytes `04`, `d` and `y`.

use crate::{Error, varint};

/// A page that is being written.
#[derive(Default)]
pub(super) struct PageWriter<'a> {
    bytes: Vec<u8>,
    key: &'a [u8],
    value_len: usize,
}

/// Reads the rows of a page in order.
pub(super) struct PageReader<'a> {
    rest: &'a [u8],
    key: Vec<u8>,
    value_len: usize,
}

impl<'a> PageWriter<'a> {
    pub(super) fn push(&mut self, key: &'a [u8], value: &[u8]) {
        let shared = key.iter().zip(self.key).take_while(|(a, b)| a == b).count();
        let has_lengths = (key.len(), value.len()) != (self.key.len(), self.value_len);
        varint::put(&mut self.bytes, 2 * shared as u64 + u64::from(has_lengths));
        if has_lengths {
            varint::put(&mut self.bytes, key.len() as u64);
            varint::put(&mut self.bytes, value.len() as u64);
        }
        self.bytes.extend_from_slice(&key[shared..]);
        self.bytes.extend_from_slice(value);
        (self.key, self.value_len) = (key, value.len());
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

impl<'a> PageReader<'a> {
    pub(super) fn new(page: &'a [u8]) -> Self {
        Self { rest: page, key: Vec::new(), value_len: 0 }
    }

    /// The next key and value, if there is another row.
    pub(super) fn next_row(&mut self) -> Result<Option<(&[u8], &'a [u8])>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let value = self.advance().ok_or_else(|| Error::index("a page of rows is cut short"))?;
        Ok(Some((&self.key, value)))
    }

    fn advance(&mut self) -> Option<&'a [u8]> {
        let first: usize = varint::take(&mut self.rest)?;
        let mut key_len = self.key.len();
        if first % 2 == 1 {
            key_len = varint::take(&mut self.rest)?;
            self.value_len = varint::take(&mut self.rest)?;
        }
        let shared = Some(first / 2).filter(|&shared| shared <= self.key.len())?;
        self.key.truncate(shared);
        self.key.extend_from_slice(self.rest.split_off(..key_len.checked_sub(shared)?)?);
        self.rest.split_off(..self.value_len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_like_the_last_costs_one_byte_more_than_what_differs() {
        let mut page = PageWriter::default();
        page.push(b"abc", b"x");
        page.push(b"abd", b"y");
        assert_eq!(page.into_bytes(), b"\x01\x03\x01abcx\x04dy");
    }

    #[test]
    fn a_malformed_page_is_an_error() {
        let huge = [&[1][..], &[0xFF; 9], &[1, 0]].concat();
        for page in [&b"\x01\x03\x01abc"[..], b"\x02", b"\x01\x02\x00ab\x05\x01\x00", &huge] {
            let mut reader = PageReader::new(page);
            assert!((0..2).any(|_| reader.next_row().is_err()), "{page:?}");
        }
    }
}
