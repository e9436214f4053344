//! A device's secret key, and the file that keeps it.

use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, crypto};
use kinlog_store::Folder;
use rand::Rng;
use zeroize::Zeroizing;

use crate::Error;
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

    /// Reads a folder's identity, or makes it on first use.
    pub(crate) fn of_folder(folder: &Folder) -> Result<Self, Error> {
        let unusable = |what: &str| {
            Error::Identity(format!(
                "the folder's `identity` file is {what}: put back a copy of it"
            ))
        };
        match folder.read_identity()? {
            Some(bytes) => str::from_utf8(&bytes)
                .ok()
                .and_then(|text| text.parse().ok())
                .ok_or_else(|| unusable("damaged")),
            None if folder.has_log() => Err(unusable("missing")),
            None => {
                let identity = Self::generate();
                folder.write_identity(identity.0.expose_text().as_bytes())?;
                Ok(identity)
            }
        }
    }
}

/// Reads the text of a folder's `identity` file.
impl FromStr for Identity {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        crypto::Identity::from_text(text.trim()).map(Self)
    }
}
