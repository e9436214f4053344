//! Topics, by which an application sorts its messages: notes, display names, pins and so on.
//!
//! A topic is encrypted like the messages of its entry, and is an extension of the same payload. So a replica
//! cannot read it, it ends when they do, and a release that knows nothing of topics still reads the messages.

use crate::commands::Refusal;
use crate::limits;

/// A topic is padded with zeros to a multiple of this, so that its length says little about it.
const PADDING_STEP: usize = 16;

/// Text of 1 to [`limits::TOPIC_BYTES`] bytes, without control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic(String);

impl Topic {
    /// Checks a text.
    pub fn new(text: &str) -> Result<Self, Refusal> {
        Refusal::unless_within("bytes in a topic", text.len(), limits::TOPIC_BYTES)?;
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Refusal::InvalidTopic);
        }
        Ok(Self(text.to_owned()))
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The plain text that is encrypted for it.
    pub(crate) fn padded(&self) -> Vec<u8> {
        let mut plain = self.0.as_bytes().to_vec();
        plain.resize(plain.len().next_multiple_of(PADDING_STEP), 0);
        plain
    }

    /// Reverses [`Topic::padded`], and takes nothing that it would not give.
    pub(crate) fn from_padded(plain: &[u8]) -> Option<Self> {
        let topic = Self::new(str::from_utf8(plain).ok()?.trim_end_matches('\0')).ok()?;
        (topic.padded() == plain).then_some(topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_short_text_without_control_characters() {
        let [longest, too_long] = [32, 33].map(|count| "é".repeat(count));
        let texts = ["a", "field notes", &longest, "", "a\n", "a\0", "\u{9b}1m", &too_long];
        assert_eq!(
            texts.map(|text| Topic::new(text).is_ok()),
            [0, 1, 2, 3, 4, 5, 6, 7].map(|at| at < 3)
        );
    }

    #[test]
    fn short_topics_have_one_length_and_one_encoding() {
        for (text, length) in [("a", 16), ("sixteen bytes ok", 16), ("seventeen bytes ok", 32)] {
            let topic = Topic::new(text).unwrap();
            let padded = topic.padded();
            assert_eq!(padded.len(), length);
            assert_eq!(Topic::from_padded(&padded), Some(topic));
            assert_eq!(Topic::from_padded(&[padded, vec![0; 16]].concat()), None);
        }
        assert_eq!([&b"a"[..], &[0; 16], &[0xff; 16]].map(Topic::from_padded), [None, None, None]);
    }
}
