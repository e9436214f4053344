//! Bech32, in which ids, cursors, tokens and secret keys are written.

use bech32::primitives::decode::CheckedHrpstring;
use bech32::{Bech32, Hrp};

use crate::id::ParseIdError;

/// Encodes bytes behind a prefix. Panics if there are more than Bech32 can hold, which is about
/// 620.
pub fn encode(prefix: &str, bytes: &[u8]) -> String {
    bech32::encode::<Bech32>(Hrp::parse_unchecked(prefix), bytes).expect("within Bech32's length")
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
    match CheckedHrpstring::new::<Bech32>(&clean) {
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
    let is_unseen = matches!(
        c,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    c.is_whitespace() || is_quote || is_unseen
}
