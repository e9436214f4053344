//! Reads the subset of CBOR that the formats use: unsigned integers, byte and text strings, arrays
//! and maps of known length, booleans and null.
//!
//! `serde_cbor` can read this too, but its parser for all of CBOR is compiled once for every type
//! that is decoded, which was a third of this crate's code. The tests check that the two agree.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::CborError;
use crate::limits::CBOR_DEPTH;

/// Decodes the one value that `bytes` hold.
pub(super) fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CborError> {
    // Once this has passed, every length in the value is backed by real bytes, so none can make a
    // visitor allocate too much, and the nesting cannot overflow the stack.
    Reader(bytes).skip(CBOR_DEPTH)?;
    let mut reader = Reader(bytes);
    match T::deserialize(&mut reader) {
        Ok(value) if reader.0.is_empty() => Ok(value),
        _ => Err(CborError::WrongShape),
    }
}

/// The bytes that have not been read yet.
struct Reader<'de>(&'de [u8]);

/// The start of a value. An array's or a map's items follow it.
enum Token<'de> {
    Unsigned(u64),
    Bytes(&'de [u8]),
    Text(&'de [u8]),
    Array(u64),
    Map(u64),
    Bool(bool),
    Null,
}

/// The value is not of the type that was asked for. No caller needs to know more than that.
#[derive(Debug, thiserror::Error)]
#[error("{}", CborError::WrongShape)]
struct Mismatch;

/// The items of an array, or the pairs of a map, that are left to read.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: u64,
}

/// An enum's variant and its fields.
struct Variant<'a, 'b, 'de> {
    items: &'a mut Items<'b, 'de>,
    form: Form,
}

/// How an enum is encoded. Only the first two are ever written.
#[derive(PartialEq)]
enum Form {
    /// The variant alone.
    Bare,
    /// An array of the variant and its fields.
    Array,
    /// A map from the variant to its fields.
    Map,
}

const NULL: u8 = 0xf6;

impl<'de> Reader<'de> {
    #[inline]
    fn token(&mut self) -> Result<Token<'de>, CborError> {
        let first = *self.0.split_off_first().ok_or(CborError::Truncated)?;
        let short = first & 31;
        let number = match short {
            0..24 => u64::from(short),
            24..28 => self
                .take(1 << (short - 24))?
                .iter()
                .fold(0, |sum, &digit| sum << 8 | u64::from(digit)),
            _ => return Err(CborError::NotCanonical),
        };
        Ok(match (first >> 5, short) {
            (0, _) => Token::Unsigned(number),
            (2, _) => Token::Bytes(self.take(number)?),
            (3, _) => Token::Text(self.take(number)?),
            (4, _) => Token::Array(number),
            (5, _) => Token::Map(number),
            (7, 20 | 21) => Token::Bool(short == 21),
            (7, 22) => Token::Null,
            _ => return Err(CborError::NotCanonical),
        })
    }

    /// Like [`Reader::token`], for the visitors. It is kept out of line, since they are many.
    #[inline(never)]
    fn next(&mut self) -> Result<Token<'de>, Mismatch> {
        self.token().map_err(|_| Mismatch)
    }

    fn take(&mut self, len: u64) -> Result<&'de [u8], CborError> {
        let len = usize::try_from(len).map_err(|_| CborError::Truncated)?;
        self.0.split_off(..len).ok_or(CborError::Truncated)
    }

    /// Passes over one value, which may nest arrays and maps `depth` deep, without allocating.
    fn skip(&mut self, depth: usize) -> Result<(), CborError> {
        let items = match self.token()? {
            Token::Array(len) => len,
            Token::Map(len) => len.saturating_mul(2),
            _ => return Ok(()),
        };
        let depth = depth.checked_sub(1).ok_or(CborError::TooDeep)?;
        for _ in 0..items {
            self.skip(depth)?;
        }
        Ok(())
    }
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let mut items = Items { reader: self, left: 0 };
        let value = match items.reader.next()? {
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Text(text) => visitor.visit_borrowed_str(utf8(text)?),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Null => visitor.visit_unit(),
            Token::Array(len) => {
                items.left = len;
                visitor.visit_seq(&mut items)
            }
            Token::Map(len) => {
                items.left = len;
                visitor.visit_map(&mut items)
            }
        };
        if items.left == 0 { value } else { Err(Mismatch) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if let [NULL, rest @ ..] = self.0 {
            self.0 = rest;
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        let start = self.0;
        let (form, left) = match self.next()? {
            Token::Array(len) => (Form::Array, len),
            Token::Map(1) if start.len() == self.0.len() + 1 => (Form::Map, 2),
            _ => {
                self.0 = start;
                (Form::Bare, 1)
            }
        };
        let mut items = Items { reader: self, left };
        let value = visitor.visit_enum(Variant { items: &mut items, form });
        if items.left == 0 { value } else { Err(Mismatch) }
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> Items<'_, 'de> {
    /// The reader, for one more item that must be there.
    fn item(&mut self) -> Result<&mut Reader<'de>, Mismatch> {
        self.left = self.left.checked_sub(1).ok_or(Mismatch)?;
        Ok(self.reader)
    }
}

impl<'de> de::SeqAccess<'de> for &mut Items<'_, 'de> {
    type Error = Mismatch;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        match self.item() {
            Ok(reader) => Ok(Some(seed.deserialize(reader)?)),
            Err(Mismatch) => Ok(None),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        usize::try_from(self.left).ok()
    }
}

impl<'de> de::MapAccess<'de> for &mut Items<'_, 'de> {
    type Error = Mismatch;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Mismatch> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mismatch> {
        seed.deserialize(&mut *self.reader)
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Mismatch;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Mismatch> {
        Ok((seed.deserialize(self.items.item()?)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Mismatch;

    fn unit_variant(self) -> Result<(), Mismatch> {
        if self.form == Form::Bare { Ok(()) } else { <()>::deserialize(self.items.item()?) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Mismatch> {
        seed.deserialize(self.items.item()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Mismatch> {
        match self.form {
            Form::Array => visitor.visit_seq(self.items),
            Form::Bare | Form::Map => self.items.item()?.deserialize_any(visitor),
        }
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        self.items.item()?.deserialize_any(visitor)
    }
}

impl de::Error for Mismatch {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

fn utf8(text: &[u8]) -> Result<&str, Mismatch> {
    str::from_utf8(text).map_err(|_| Mismatch)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Serialize;

    use super::*;
    use crate::cbor::encode;
    use crate::id::GroupId;
    use crate::testing::GROUP;

    /// Has every shape that a format can use.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Sample {
        Unit,
        Newtype(Number),
        Tuple(bool, String),
        Struct { id: Option<GroupId>, map: BTreeMap<u32, ()>, rest: Vec<Sample> },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Number(u16);

    /// Compares the two decoders on anything within the subset. Returns whether they accept it.
    fn agree(bytes: &[u8]) -> bool {
        let ours = read::<Sample>(bytes);
        if matches!(ours, Ok(_) | Err(CborError::WrongShape)) {
            assert_eq!(
                ours.as_ref().ok(),
                serde_cbor::from_slice(bytes).ok().as_ref(),
                "{bytes:02x?}"
            );
        }
        ours.is_ok()
    }

    #[test]
    fn it_agrees_with_serde_cbor_on_every_change_of_one_byte() {
        let empty = Sample::Struct { id: None, map: BTreeMap::new(), rest: Vec::new() };
        let rest = vec![
            Sample::Unit,
            Sample::Newtype(Number(300)),
            Sample::Tuple(true, "é".into()),
            empty,
        ];
        let sample = Sample::Struct { id: Some(GROUP), map: [(70_000, ())].into(), rest };
        // The second encoding has fields by name, and enums as maps.
        for bytes in [encode(&sample), serde_cbor::to_vec(&sample).unwrap()] {
            assert_eq!(read(&bytes).as_ref(), Ok(&sample));
            let mut accepted = 0;
            for at in 0..bytes.len() {
                let (before, after) = bytes.split_at(at);
                assert_eq!(read::<Sample>(before), Err(CborError::Truncated));
                agree(&[before, &after[1..]].concat());
                for byte in 0..=u8::MAX {
                    accepted += usize::from(agree(&[before, &[byte], &after[1..]].concat()));
                    agree(&[before, &[byte], after].concat());
                }
            }
            assert!(accepted > 32 * 256, "every change within the id is accepted");
        }
    }

    #[test]
    fn it_agrees_with_serde_cbor_on_each_form_of_an_enum() {
        let forms: [(&[u8], bool); 8] = [
            (&[0x82, 0, NULL], true),
            (&[0xa1, 0, NULL], true),
            (&[0x98, 2, 1, 5], true),
            (&[0xb8, 1, 1, 5], false),
            (&[0x80], false),
            (&[0x81, 0], false),
            (&[0x83, 1, 5, 5], false),
            (&[2], false),
        ];
        for (bytes, is_accepted) in forms {
            assert_eq!(agree(bytes), is_accepted, "{bytes:02x?}");
        }
    }
}
