//! A device's secret key, and the file that keeps it.

use std::path::Path;
use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, crypto};
use kinlog_store::read_secret;
use rand::Rng;
use zeroize::Zeroizing;

use super::error::Error;
use super::reasons::{IdentityError, IdentityFile};
use crate::host::system_rng;

/// The secret key of one device. It is zeroized when dropped, and never printed.
#[derive(Clone, Debug)]
pub struct Identity(pub(crate) crypto::Identity);

impl Identity {
    /// A new identity, from the system's randomness.
    pub fn generate() -> Self {
        let mut seed = Zeroizing::new([0; 32]);
        system_rng().fill_bytes(&mut *seed);
        Self(crypto::Identity::from_seed(&seed))
    }

    /// The identity that 32 secret, random bytes determine.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(crypto::Identity::from_seed(&Zeroizing::new(seed)))
    }

    /// The public id by which others add this identity.
    pub fn id(&self) -> IdentityId {
        self.0.id()
    }

    /// The secret bytes that [`Identity::from_seed`] takes, for a keystore.
    pub fn expose_seed(&self) -> &[u8; 32] {
        self.0.expose_seed()
    }

    /// Reads a folder's `identity` file, or a copy of one. This blocks.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = read_secret(path)?.ok_or_else(|| IdentityError::Missing(path.to_owned()))?;
        Self::from_bytes(&bytes, IdentityFile::Named(path.to_owned()))
    }

    /// Reads the contents of a file. The secret is printable ASCII, so every other byte is skipped,
    /// whatever an editor has added. A text decoder would leave a copy that is never zeroized.
    pub(crate) fn from_bytes(bytes: &[u8], file: IdentityFile) -> Result<Self, Error> {
        let mut text = Zeroizing::new(String::with_capacity(bytes.len()));
        text.extend(
            bytes.iter().filter(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)),
        );
        text.parse().map_err(|_| IdentityError::Damaged(file).into())
    }
}

/// Reads the text of a folder's `identity` file.
impl FromStr for Identity {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        crypto::Identity::from_text(text.trim()).map(Self)
    }
}
