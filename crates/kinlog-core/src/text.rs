//! Bech32, in which ids, cursors, cards, tokens and secret keys are written.

use bech32::primitives::decode::CheckedHrpstring;
use bech32::{Bech32, Checksum, Hrp};

use crate::id::ParseIdError;

/// The most bytes in a text. The longest card fits.
pub const MAX_BYTES: usize = 2000;

/// Bech32 without its limit of 1,023 characters, which a card can pass. Beyond that length the checksum
/// is no longer certain to catch a few typos, but still misses only one text in a billion.
enum LongBech32 {}

impl Checksum for LongBech32 {
    type MidstateRepr = <Bech32 as Checksum>::MidstateRepr;
    type CorrectionField = <Bech32 as Checksum>::CorrectionField;
    const ROOT_GENERATOR: Self::CorrectionField = Bech32::ROOT_GENERATOR;
    const ROOT_EXPONENTS: std::ops::RangeInclusive<usize> = Bech32::ROOT_EXPONENTS;
    const CODE_LENGTH: usize = 4096;
    const CHECKSUM_LENGTH: usize = Bech32::CHECKSUM_LENGTH;
    const GENERATOR_SH: [u32; 5] = Bech32::GENERATOR_SH;
    const TARGET_RESIDUE: u32 = Bech32::TARGET_RESIDUE;
}

/// Encodes at most [`MAX_BYTES`] behind a prefix.
pub fn encode(prefix: &str, bytes: &[u8]) -> String {
    bech32::encode::<LongBech32>(Hrp::parse_unchecked(prefix), bytes).expect("within the limit")
}

/// Reads Bech32 as people paste it: in either case, wrapped over lines, or between quotes.
pub fn decode(
    text: &str,
    prefix: &'static str,
    expected: &'static str,
) -> Result<Vec<u8>, ParseIdError> {
    let mut clean = zeroize::Zeroizing::new(String::with_capacity(text.len()));
    clean.extend(text.chars().filter(|&c| !is_padding(c)).map(|c| c.to_ascii_lowercase()));
    if !clean.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('1')) {
        return Err(ParseIdError::WrongKind { expected, prefix });
    }
    match CheckedHrpstring::new::<LongBech32>(&clean) {
        // Spare bits must be zero, so that each value has one text.
        Ok(checked)
            if checked.hrp().as_str() == prefix && checked.validate_segwit_padding().is_ok() =>
        {
            Ok(checked.byte_iter().collect())
        }
        _ => Err(ParseIdError::Mistyped),
    }
}

/// Whether a character is ignored in pasted text: white space, a quotation mark of any language, or
/// one of the invisible characters that mail and chat programs add.
pub fn is_padding(c: char) -> bool {
    let is_quote = "\"'`<>«»‹›「」".contains(c) || matches!(c, '\u{2018}'..='\u{201f}');
    c.is_whitespace() || is_quote || is_invisible(c)
}

/// Whether a character is one of those that mail and chat programs add, and that nobody sees.
pub fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    )
}
