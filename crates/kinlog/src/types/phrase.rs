//! The recovery phrase of an account.

use std::fmt;
use std::str::FromStr;

use bip39::{Language, Mnemonic};
use kinlog_core::{IdentityId, crypto, text};
use rand::Rng;
use zeroize::Zeroizing;

use crate::host::system_rng;

/// How many words a phrase has, and how many bytes they stand for.
const WORDS: usize = 12;
const ENTROPY_BYTES: usize = 16;

/// The twelve words of BIP-39 from which an account's recovery key follows.
///
/// Whoever has them can take the account over, and they are the only way back once every device is lost.
/// So have the person write them down, and keep them on no device. A node never stores them. They are
/// zeroized when dropped, and never printed.
#[derive(Clone)]
pub struct Phrase(Mnemonic);

/// Why a text is not a recovery phrase. It never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PhraseError {
    /// The word at this position, counted from 1, is not in the list of BIP-39.
    #[error("word {0} of the phrase is not one that phrases use: check its spelling")]
    UnknownWord(usize),
    /// It has this many words.
    #[error("a phrase has {WORDS} words, and this has {0}: give all of them, and nothing else")]
    WordCount(usize),
    /// Every word is in the list, but they do not belong together.
    #[error(
        "the words are valid, but the phrase is not: check for a wrong word, and check their order"
    )]
    Checksum,
}

impl Phrase {
    /// A new phrase, from the system's randomness.
    pub fn generate() -> Self {
        let mut entropy = Zeroizing::new([0; ENTROPY_BYTES]);
        system_rng().fill_bytes(&mut *entropy);
        Self::from_entropy(*entropy)
    }

    /// The phrase that 16 secret, random bytes determine.
    pub fn from_entropy(entropy: [u8; 16]) -> Self {
        let words = Mnemonic::from_entropy_in(Language::English, &*Zeroizing::new(entropy));
        Self(words.expect("BIP-39 allows 128 bits"))
    }

    /// The words, to show to their owner.
    pub fn expose_words(&self) -> impl Iterator<Item = &'static str> {
        self.0.words()
    }

    /// The id of its account, which is the public half of the recovery key.
    pub fn account(&self) -> IdentityId {
        self.recovery_key().id()
    }

    pub(crate) fn recovery_key(&self) -> crypto::Identity {
        let seed = Zeroizing::new(self.0.to_seed_normalized(""));
        crypto::Identity::from_seed(&Zeroizing::new(blake3::derive_key(
            "kinlog 2 recovery key",
            &*seed,
        )))
    }
}

/// Reads a phrase as people type it: in any case, on one line or many, with or without numbers and
/// punctuation. If every word has its number, the numbers give the order, so columns can be read across.
impl FromStr for Phrase {
    type Err = PhraseError;

    fn from_str(typed: &str) -> Result<Self, PhraseError> {
        let mut clean = Zeroizing::new(String::with_capacity(typed.len()));
        clean.extend(
            typed.chars().filter(|&c| !text::is_invisible(c)).map(|c| c.to_ascii_lowercase()),
        );
        let words = in_order(&clean);
        if let Some(at) = words.iter().position(|word| Language::English.find_word(word).is_none())
        {
            return Err(PhraseError::UnknownWord(at + 1));
        }
        if words.len() != WORDS {
            return Err(PhraseError::WordCount(words.len()));
        }
        let line = Zeroizing::new(words.join(" "));
        Mnemonic::parse_in_normalized(Language::English, &line)
            .map(Self)
            .or(Err(PhraseError::Checksum))
    }
}

impl fmt::Debug for Phrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Phrase(..)")
    }
}

/// The words of a text, without their numbers.
fn in_order(text: &str) -> Vec<&str> {
    let mut words: Vec<(Option<usize>, &str)> = Vec::new();
    let mut number = None;
    for token in text.split(|c: char| !c.is_alphanumeric()) {
        let word = token.trim_start_matches(|c: char| c.is_ascii_digit());
        number = token[..token.len() - word.len()].parse().ok().or(number);
        if !word.is_empty() {
            words.push((number.take(), word));
        }
    }
    let mut numbered = words.clone();
    numbered.sort_by_key(|&(number, _)| number);
    let is_complete = numbered.iter().zip(1..).all(|(&(number, _), place)| number == Some(place));
    (if is_complete { numbered } else { words }).into_iter().map(|(_, word)| word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second of BIP-39's own test vectors.
    const TEXT: &str =
        "legal winner thank year wave sausage worth useful legal winner thank yellow";

    #[test]
    fn a_phrase_is_taken_as_people_type_it() {
        let words: Vec<&str> = TEXT.split(' ').collect();
        let each = |form: &dyn Fn(usize, &str) -> String| {
            (1..).zip(&words).map(|(n, word)| form(n, word)).collect::<String>()
        };
        let columns =
            (0..6).map(|n| format!("{}. {}\t{}. {}\n", n + 1, words[n], n + 7, words[n + 6]));
        let forms = [
            format!("\u{feff}“{}”\r\n", TEXT.to_uppercase()),
            each(&|n, word| format!("{n:02}) {word}\r\n")),
            each(&|n, word| format!("{n}{word},")),
            each(&|_, word| format!("1. {word}\n")),
            each(&|_, word| format!("• {}\u{ad}{}\u{a0}", &word[..2], &word[2..])),
            TEXT.replace(' ', "-"),
            columns.collect(),
        ];
        for form in forms {
            let phrase: Phrase = form.parse().unwrap();
            assert_eq!(phrase.account(), Phrase::from_entropy([0x7f; 16]).account(), "{form}");
        }
    }

    #[test]
    fn a_fault_is_named_and_no_word_is_repeated() {
        let fault = |text: &str| text.parse::<Phrase>().unwrap_err();
        assert_eq!(fault(&TEXT.replace("sausage", "sosage")), PhraseError::UnknownWord(6));
        assert_eq!(fault(&TEXT.replace("worth", "w0rth")), PhraseError::UnknownWord(7));
        assert_eq!(fault(&TEXT.replace("year wave", "yearwave")), PhraseError::UnknownWord(4));
        assert_eq!(fault(&TEXT.replace(" yellow", "")), PhraseError::WordCount(11));
        assert_eq!(fault(""), PhraseError::WordCount(0));
        assert_eq!(fault(&TEXT.replace("year wave", "wave year")), PhraseError::Checksum);
        assert_eq!(format!("{:?}", TEXT.parse::<Phrase>()), "Ok(Phrase(..))");
    }
}
