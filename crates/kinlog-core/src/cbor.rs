//! Canonical CBOR. Only this module names `serde_cbor`, which is archived upstream.
//!
//! A struct is a map from each field's position to its value. An enum is its variant's position, in
//! an array with the variant's fields if it has any. So the order of fields and variants is part of
//! every format, and their names are not.
//!
//! Each value has exactly one accepted encoding, which [`decode`] checks by encoding it again. For
//! example, the number 5 is `05`, and `18 05` is refused. Otherwise one entry could have two ids.

use std::io;

use serde::{Deserialize, Serialize};
use serde_cbor::ser::{IoWrite, Write};

use crate::limits::CBOR_DEPTH;

/// Why bytes are not an acceptable encoding.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CborError {
    /// The input is longer than its kind of value may be.
    #[error("{size} bytes, which is over the limit of {limit}")]
    TooLarge {
        /// The input's length.
        size: usize,
        /// The greatest length allowed.
        limit: usize,
    },
    /// Arrays and maps are nested too deeply.
    #[error("data that is nested more than {CBOR_DEPTH} levels deep")]
    TooDeep,
    /// A length reaches past the end of the input.
    #[error("data that is cut short")]
    Truncated,
    /// The value has another, canonical, encoding, or uses tags, floats or open-ended lengths.
    #[error("data that is not in the one permitted encoding (canonical CBOR)")]
    NotCanonical,
    /// The value is CBOR, but not of the expected shape.
    #[error("data that does not have the expected fields")]
    WrongShape,
}

/// The canonical encoding of a value.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded_len(value));
    write(value, &mut bytes).expect("plain data always encodes");
    bytes
}

/// The length of what [`encode`] gives.
pub fn encoded_len<T: Serialize + ?Sized>(value: &T) -> usize {
    let mut counter = Counter(0);
    write(value, IoWrite::new(&mut counter)).expect("plain data always encodes");
    counter.0
}

/// Decodes at most `limit` bytes, which must be exactly what [`encode`] gives for the result.
pub fn decode<'a, T>(bytes: &'a [u8], limit: usize) -> Result<T, CborError>
where
    T: Serialize + Deserialize<'a>,
{
    let value = decode_loosely(bytes, limit)?;
    let mut expected = Expected(bytes);
    if write(&value, IoWrite::new(&mut expected)).is_err() || !expected.0.is_empty() {
        return Err(CborError::NotCanonical);
    }
    Ok(value)
}

/// As [`decode`], but skips unknown fields and does not insist on the canonical form.
pub fn decode_loosely<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
    limit: usize,
) -> Result<T, CborError> {
    if bytes.len() > limit {
        return Err(CborError::TooLarge { size: bytes.len(), limit });
    }
    skip_value(bytes, CBOR_DEPTH)?;
    serde_cbor::from_slice(bytes).map_err(|_| CborError::WrongShape)
}

/// Whether bytes start as a canonical array of `len` items does. Checking that before decoding
/// refuses a huge array of empty items, each of which is far larger in memory than when encoded.
pub fn starts_array_of(bytes: &[u8], len: u16) -> bool {
    let mut head = encode(&len);
    head[0] |= 4 << 5;
    bytes.starts_with(&head)
}

/// The two numbers with which `[a, [b, ...]]` starts, whatever follows them.
pub fn leading_numbers(bytes: &[u8]) -> Option<(u64, u64)> {
    skip_value(bytes, CBOR_DEPTH).ok().filter(|rest| rest.is_empty())?;
    let (4, 2, rest) = head(bytes).ok()? else { return None };
    let (0, first, rest) = head(rest).ok()? else { return None };
    let (4, 1.., rest) = head(rest).ok()? else { return None };
    let (0, second, _) = head(rest).ok()? else { return None };
    Some((first, second))
}

fn write<T: Serialize + ?Sized>(value: &T, to: impl Write) -> serde_cbor::Result<()> {
    value.serialize(&mut serde_cbor::Serializer::new(to).packed_format().legacy_enums())
}

/// Reads the start of a value. Returns its major type, its number or length, and what follows.
fn head(bytes: &[u8]) -> Result<(u8, u64, &[u8]), CborError> {
    let (&first, rest) = bytes.split_first().ok_or(CborError::Truncated)?;
    let (major, short) = (first >> 5, first & 31);
    let width = match short {
        0..24 => 0,
        24..28 if major != 7 => 1 << (short - 24),
        _ => return Err(CborError::NotCanonical),
    };
    let (digits, rest) = rest.split_at_checked(width).ok_or(CborError::Truncated)?;
    let number = match width {
        0 => u64::from(short),
        _ => digits.iter().fold(0, |sum, &digit| sum << 8 | u64::from(digit)),
    };
    Ok((major, number, rest))
}

/// Walks one value without allocating, and returns what follows it. Once this has passed, every
/// length in the value is backed by real bytes, so none can make the decoder over-allocate.
fn skip_value(bytes: &[u8], depth: usize) -> Result<&[u8], CborError> {
    let (major, number, mut rest) = head(bytes)?;
    match major {
        0 => Ok(rest),
        2 | 3 => {
            usize::try_from(number).ok().and_then(|n| rest.get(n..)).ok_or(CborError::Truncated)
        }
        4 | 5 => {
            let depth = depth.checked_sub(1).ok_or(CborError::TooDeep)?;
            for _ in 0..number.saturating_mul(u64::from(major) - 3) {
                rest = skip_value(rest, depth)?;
            }
            Ok(rest)
        }
        7 if (20..=22).contains(&number) => Ok(rest),
        _ => Err(CborError::NotCanonical),
    }
}

/// A writer that only counts bytes.
struct Counter(usize);

/// A writer that fails unless it is given these bytes. It holds those that are still to come.
struct Expected<'a>(&'a [u8]);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0 += bytes.len();
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl io::Write for Expected<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let matches = self.0.split_off(..bytes.len()) == Some(bytes);
        if matches { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shortest_form_is_accepted() {
        assert_eq!(decode::<u64>(&[0x05], 9), Ok(5));
        assert_eq!(decode::<u64>(&[0x18, 0x05], 9), Err(CborError::NotCanonical));
        assert_eq!(decode::<u64>(&[0xc1, 0x05], 9), Err(CborError::NotCanonical));
        assert_eq!(decode::<Vec<u64>>(&[0x9f, 0x05, 0xff], 9), Err(CborError::NotCanonical));
        assert_eq!(decode::<u64>(&[0x05, 0x05], 9), Err(CborError::WrongShape));
    }

    #[test]
    fn an_array_is_known_by_its_length() {
        for len in [1, 23, 24, 1024] {
            let array = encode(&vec![0_u8; len.into()]);
            assert!(starts_array_of(&array, len) && !starts_array_of(&array, len + 1));
        }
    }

    #[test]
    fn depth_size_and_false_lengths_are_refused() {
        assert_eq!(decode::<Vec<u64>>(&[0x81; 999], 999), Err(CborError::TooDeep));
        assert_eq!(decode::<u64>(&[0; 3], 2), Err(CborError::TooLarge { size: 3, limit: 2 }));
        for major in [0x5b, 0x9b, 0xbb] {
            let huge = [major, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
            assert_eq!(decode::<Vec<u64>>(&huge, 9), Err(CborError::Truncated));
        }
    }
}
