//! A device's secret key, and the file that keeps it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, crypto};
use kinlog_store::{Folder, create_secret, read_secret};
use rand::Rng;
use zeroize::Zeroizing;

use crate::Error;
use crate::host::system_rng;

pub(crate) const FOLDERS_FILE: &str = "the folder's `identity` file";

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
        let name = path.as_ref().display().to_string();
        let missing = || {
            Error::Identity(format!("{name} is missing: check the path, or put back a copy of it"))
        };
        Self::from_bytes(&read_secret(path.as_ref())?.ok_or_else(missing)?, &name)
    }

    /// The secret is ASCII, so dropping all else reads it from UTF-16, and from behind a BOM.
    pub(crate) fn from_bytes(bytes: &[u8], name: &str) -> Result<Self, Error> {
        let mut text = Zeroizing::new(String::with_capacity(bytes.len()));
        text.extend(
            bytes.iter().filter(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)),
        );
        text.parse().map_err(|_| {
            Error::Identity(format!(
                "{name} is damaged, or is not a secret key (`kinsecret1...`): put back a copy of it"
            ))
        })
    }
}

/// Where a node's secret key is.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Folder,
    File(PathBuf),
    Given(Box<Identity>),
}

impl Origin {
    /// Reads the identity, or makes it if the folder is new. A log is of no use to a new identity.
    pub(crate) fn read(self, folder: &Folder) -> Result<Identity, Error> {
        match self {
            Self::Given(identity) => Ok(*identity),
            Self::File(path) => {
                if !folder.has_log() && path.symlink_metadata().is_err() {
                    let secret = Identity::generate().0.expose_text();
                    create_secret(&path, secret.as_bytes(), system_rng().next_u64())?;
                }
                Identity::from_file(path)
            }
            Self::Folder => match folder.read_identity()? {
                Some(bytes) => Identity::from_bytes(&bytes, FOLDERS_FILE),
                None if folder.has_log() => {
                    folder.check_log()?;
                    Err(Error::Identity(
                        "the folder's `identity` file is missing: put back a copy of it or, if the secret key is kept elsewhere, name it (`--identity-file`)".into(),
                    ))
                }
                None => {
                    let identity = Identity::generate();
                    folder.write_identity(identity.0.expose_text().as_bytes())?;
                    Ok(identity)
                }
            },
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
