//! Writing, reading and moderating notes.

use std::collections::BTreeSet;

use kinlog::{Group, IdentityId, Message, MessageId, Messages};

use super::Result;
use super::record::{PINS, Photo, Record};

/// The calls on a notebook's notes.
#[derive(Clone, Copy, Debug)]
pub struct Notes<'a> {
    group: &'a Group,
}

/// One note.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The id of its message.
    pub id: MessageId,
    /// The person who wrote it, on whichever device.
    pub author: IdentityId,
    /// What it says. It may hold any text.
    pub text: String,
    /// Its photo, if it has one.
    pub photo: Option<Photo>,
}

impl<'a> Notes<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        Self { group }
    }

    /// Adds a note. It is on this device's disk when this returns. A reader may not.
    pub async fn write(self, text: &str) -> Result<MessageId> {
        Record::Note { text: text.to_owned(), photo: None }.publish(self.group, false).await
    }

    /// The notes that show, in the order on which all devices agree.
    pub async fn list(self) -> Result<Vec<Note>> {
        Note::all_of(self.group.messages()).await
    }

    /// One note, unless it has been withdrawn or erased, has expired, or has not arrived.
    pub async fn get(self, id: MessageId) -> Result<Option<Note>> {
        Ok(self.group.visible_message(id).await?.as_ref().and_then(Note::of))
    }

    /// Erases a note on every device and replica. Its author may, and so may an admin.
    pub async fn erase(self, id: MessageId) -> Result<()> {
        self.group.history().erase([id]).await?;
        Ok(())
    }

    /// Pins a note for everyone, in place of the last. Only an admin may.
    pub async fn pin(self, note: MessageId) -> Result<()> {
        Record::Pin { note }.publish(self.group, true).await.map(drop)
    }

    /// The note that was pinned last, of those that still show.
    ///
    /// If a pin's author turns out to have been demoted, kinlog withdraws it, and the one before counts again.
    pub async fn pinned(self) -> Result<Option<Note>> {
        let mut pins = self.group.messages().topic(PINS).newest_first();
        while let Some((record, _)) = Record::next(&mut pins).await? {
            if let Record::Pin { note } = record
                && let Some(note) = self.get(note).await?
            {
                return Ok(Some(note));
            }
        }
        Ok(None)
    }

    /// The other people who have a note on one of their devices, even if this one has never met those.
    pub async fn delivered_to(self, note: &Note) -> Result<BTreeSet<IdentityId>> {
        let holders = self.group.holders(note.id).await?;
        // Replicas are holders too, but they are not members.
        let mut devices = self.group.members().await?;
        devices.retain(|it| holders.peers().contains(&it.id) && it.person != note.author);
        Ok(devices.iter().map(|device| device.person).collect())
    }
}

impl Note {
    /// The note in a message, such as one from an event.
    pub fn of(message: &Message) -> Option<Self> {
        let Record::Note { text, photo } = Record::of(message)? else { return None };
        Some(Self { id: message.id, author: message.person, text, photo })
    }

    pub(super) async fn all_of(mut messages: Messages) -> Result<Vec<Self>> {
        let mut notes = Vec::new();
        while let Some(message) = messages.next().await? {
            notes.extend(Self::of(&message));
        }
        Ok(notes)
    }
}
