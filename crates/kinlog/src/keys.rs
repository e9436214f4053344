//! Keys for an application's own data.

use std::fmt;

use zeroize::Zeroizing;

use crate::{EpochId, Error, Group};

/// 32 secret bytes that those who hold one epoch share. It is zeroized when dropped, and never printed.
///
/// Many members encrypt under the same key, so use a cipher with random nonces, such as
/// XChaCha20-Poly1305. It proves no authorship: for that, publish the data's hash as a message.
#[derive(Clone)]
pub struct Key(Box<Zeroizing<[u8; 32]>>);

impl Key {
    /// The secret bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

impl Group {
    /// The key under which to encrypt data now, and the epoch that readers need for
    /// [`Group::read_key`]. Each `label` has its own keys, and none reveals the key of the messages.
    ///
    /// The epoch is chosen as [`Group::publish`] would, and is durable. Ask afresh for each write: an
    /// exclusion ends a key's use.
    pub async fn write_key(&self, label: impl AsRef<[u8]>) -> Result<(EpochId, Key), Error> {
        let (id, label) = (self.id(), label.as_ref().to_vec());
        let chosen = self.handle().ask(move |engine| {
            let epoch = engine.writing_epoch(id)?;
            Ok((epoch, Key(Box::new(engine.key_for(id, epoch, &label)?))))
        });
        chosen.await
    }

    /// The key that [`Group::write_key`] gave any member for this epoch and label. It fails with
    /// [`Error::NoKey`] if this identity does not hold the epoch. [`Node::changes`](crate::Node::changes)
    /// says when a key arrives.
    pub async fn read_key(&self, epoch: EpochId, label: impl AsRef<[u8]>) -> Result<Key, Error> {
        let (id, label) = (self.id(), label.as_ref().to_vec());
        self.handle().ask(move |engine| Ok(Key(Box::new(engine.key_for(id, epoch, &label)?)))).await
    }
}
