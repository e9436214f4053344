//! The options of publishing one message.

use kinlog_core::{Labels, Refusal, Role, Topic};

/// How [`Group::publish_with`](crate::Group::publish_with) differs from [`Group::publish`](crate::Group::publish).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PublishOptions {
    topic: Option<String>,
    as_admin: bool,
    pub(crate) once: Option<Vec<u8>>,
}

impl PublishOptions {
    /// The options of [`Group::publish`](crate::Group::publish).
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what kind of message it is, in 1 to 64 bytes of text without control characters.
    /// [`Messages::topic`](crate::Messages::topic) then finds it without reading those of other kinds.
    ///
    /// The topic is encrypted with the message. It says nothing about who may read or write it.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Marks the message as an admin's. It needs format 2.
    ///
    /// All peers agree on whether it counts: if this person was demoted or excluded by someone who had not
    /// heard of it, it is withdrawn. So use it for whatever only admins may do in an application, such as
    /// pinning or moderating, and check [`Message::as_admin`](crate::Message::as_admin).
    pub fn as_admin(self, as_admin: bool) -> Self {
        Self { as_admin, ..self }
    }

    /// Writes nothing if this node has published in the group under this `key` before, as
    /// [`Group::publish_once`](crate::Group::publish_once) does.
    pub fn once(self, key: impl AsRef<[u8]>) -> Self {
        Self { once: Some(key.as_ref().to_vec()), ..self }
    }

    pub(crate) fn labels(&self) -> Result<Labels, Refusal> {
        let role = if self.as_admin { Role::Admin } else { Role::Member };
        Ok(Labels { role, topic: self.topic.as_deref().map(Topic::new).transpose()? })
    }
}
