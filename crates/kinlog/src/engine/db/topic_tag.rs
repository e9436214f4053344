//! The name of a topic in the index.

use kinlog_core::Topic;
use kinlog_core::crypto::Identity;

/// What stands for a topic in the index. It is keyed, so the folder gives no topic away without the identity,
/// and no member can make two topics share a tag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TopicTag(pub(super) [u8; 8]);

impl TopicTag {
    pub(crate) fn of(identity: &Identity, topic: &Topic) -> Self {
        let key = identity.derive("kinlog 2 topic index");
        let hash = blake3::keyed_hash(&key, topic.as_str().as_bytes());
        Self(*hash.as_bytes().first_chunk().expect("32 bytes hold 8"))
    }
}
