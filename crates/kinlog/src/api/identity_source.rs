//! Finds a node's secret key when it is opened, or makes one.

use std::path::PathBuf;

use kinlog_store::{Folder, create_secret};
use rand::Rng;

use crate::host::system_rng;
use crate::types::{Error, Identity, IdentityError, IdentityFile};

/// Where a node's secret key is.
#[derive(Clone, Debug)]
pub(super) enum IdentitySource {
    Folder,
    File(PathBuf),
    Given(Box<Identity>),
}

impl IdentitySource {
    /// Reads the identity. It makes a new one only if the folder has no log, since a log is of no use
    /// to any identity but its own.
    pub(super) fn read(self, folder: &Folder) -> Result<Identity, Error> {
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
                Some(bytes) => Identity::from_bytes(&bytes, IdentityFile::InFolder),
                None if folder.has_log() => {
                    folder.check_log()?;
                    Err(IdentityError::MissingFromFolder.into())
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
