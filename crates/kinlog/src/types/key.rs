//! Keys for an application's own data.

use std::fmt;

use zeroize::Zeroizing;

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

    pub(crate) fn new(bytes: Zeroizing<[u8; 32]>) -> Self {
        Self(Box::new(bytes))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
