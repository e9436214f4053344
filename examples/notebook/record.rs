//! What the notebook puts in kinlog's messages.
//!
//! Each kind of record has a topic of its own, so the few names and pins are found without reading the notes.

use kinlog::{EpochId, Group, IdentityId, Message, MessageId, Messages, PublishOptions};
use serde::{Deserialize, Serialize};

use super::Result;

const NOTES: &str = "note";
/// The notes that have a photo.
pub(super) const PHOTOS: &str = "photo";
pub(super) const NAMES: &str = "name";
pub(super) const PINS: &str = "pin";

const LONGEST_NAME: usize = 32;

/// The body of one message, in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Record {
    /// A note, with any text.
    Note { text: String, photo: Option<Photo> },
    /// A person's display name. It counts if it comes from that person, or from an admin.
    Name { person: IdentityId, name: String },
    /// The note to show first. It counts if it comes from an admin.
    Pin { note: MessageId },
}

/// What a note says of its photo, which is stored and sent outside kinlog. The note is signed, so the hash
/// proves which photo its author meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Photo {
    /// The BLAKE3 hash of the encrypted file.
    pub hash: [u8; 32],
    /// The epoch whose key it is encrypted under.
    pub epoch: EpochId,
}

impl Record {
    /// The record in a message, if it has one that counts.
    ///
    /// Any member can publish any bytes under any topic, so every reader checks. It goes by `as_admin`, on which
    /// all devices agree, and never by the role that the author has now.
    pub fn of(message: &Message) -> Option<Self> {
        let record: Self = serde_json::from_slice(&message.body).ok()?;
        let counts = match &record {
            Self::Note { .. } => true,
            Self::Name { person, name } => {
                is_name(name) && (*person == message.person || message.as_admin)
            }
            Self::Pin { .. } => message.as_admin,
        };
        (counts && message.topic.as_deref() == Some(record.topic())).then_some(record)
    }

    /// The next record of a walk, with its message.
    pub(super) async fn next(messages: &mut Messages) -> Result<Option<(Self, Message)>> {
        while let Some(message) = messages.next().await? {
            if let Some(record) = Self::of(&message) {
                return Ok(Some((record, message)));
            }
        }
        Ok(None)
    }

    pub(super) async fn publish(&self, group: &Group, as_admin: bool) -> Result<MessageId> {
        let body = serde_json::to_vec(self).expect("a record has no map, and so is always JSON");
        let options = PublishOptions::new().topic(self.topic()).as_admin(as_admin);
        Ok(group.publish_with(body, options).await?)
    }

    fn topic(&self) -> &'static str {
        match self {
            Self::Note { photo: None, .. } => NOTES,
            Self::Note { photo: Some(_), .. } => PHOTOS,
            Self::Name { .. } => NAMES,
            Self::Pin { .. } => PINS,
        }
    }
}

pub(super) fn is_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.chars().count())
        && !name.contains(|c: char| c.is_whitespace() || c.is_control())
}
