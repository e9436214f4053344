//! Converts input that starts with a UTF-16 byte order mark, as some Windows tools write, to UTF-8.
//!
//! Any other input passes through byte for byte, apart from a UTF-8 byte order mark, which is
//! dropped. For example, `FF FE 68 00 69 00` becomes `hi`, and `68 FF` stays `68 FF`.

use std::mem::take;

use encoding_rs::{Decoder, Encoding, UTF_8};

const LONGEST_BOM: usize = 3;

/// Converts a stream as it arrives, in pieces of any size.
pub(crate) enum Transcoder {
    /// The first bytes, while they are too few to look for a byte order mark in.
    Starting(Vec<u8>),
    PassThrough,
    Utf16(Decoder),
}

impl Transcoder {
    pub(crate) fn new() -> Self {
        Self::Starting(Vec::new())
    }

    /// Converts the next piece of the input, and appends the result to `out`.
    pub(crate) fn convert(&mut self, piece: &[u8], is_last: bool, out: &mut Vec<u8>) {
        match self {
            Self::Starting(start) => {
                start.extend_from_slice(piece);
                // A whole line is never held back, however short, since someone may have typed it.
                if start.len() < LONGEST_BOM && !start.contains(&b'\n') && !is_last {
                    return;
                }
                let start = take(start);
                let (encoding, bom_length) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
                *self = if encoding == UTF_8 {
                    Self::PassThrough
                } else {
                    Self::Utf16(encoding.new_decoder_without_bom_handling())
                };
                self.convert(&start[bom_length..], is_last, out);
            }
            Self::PassThrough => out.extend_from_slice(piece),
            Self::Utf16(decoder) => {
                let room = decoder.max_utf8_buffer_length(piece.len());
                let mut text = String::with_capacity(room.expect("a piece is far below 2 GiB"));
                // With that much room, the decoder consumes the whole piece.
                let _ = decoder.decode_to_string(piece, &mut text, is_last);
                out.extend_from_slice(text.as_bytes());
            }
        }
    }
}
