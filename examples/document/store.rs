//! Encrypted changes, one to a file. The store has no key, and trusts nothing that it holds.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

/// The most bytes in one encrypted change.
pub(crate) const MAX_ENCRYPTED_BYTES: usize = 1 << 20;

/// An encrypted change, or whatever a peer claims to be one.
pub(crate) type Encrypted = Arc<[u8]>;

/// Clones share the store. It only grows.
#[derive(Clone)]
pub(crate) struct ChangeStore {
    dir: PathBuf,
    held: watch::Sender<Vec<Encrypted>>,
}

impl ChangeStore {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let files = fs::read_dir(&dir)?.map(|file| Ok(fs::read(file?.path())?.into()));
        Ok(Self { held: watch::Sender::new(files.collect::<io::Result<_>>()?), dir })
    }

    /// Adds a change, unless it is there. It is durable when this returns.
    pub(crate) async fn put(&self, encrypted: Encrypted) -> io::Result<()> {
        if encrypted.len() > MAX_ENCRYPTED_BYTES {
            return Err(io::Error::other("a change cannot be over 1 MiB"));
        }
        let store = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut outcome = Ok(());
            store.held.send_if_modified(|held| {
                let is_new = !held.contains(&encrypted);
                if is_new {
                    outcome = store.write(&encrypted).map(|()| held.push(encrypted));
                }
                is_new
            });
            outcome
        })
        .await?
    }

    /// All but the first `count` changes.
    pub(crate) fn after(&self, count: usize) -> Vec<Encrypted> {
        self.held.borrow()[count..].to_vec()
    }

    /// Returns a receiver that is notified whenever a change is added.
    pub(crate) fn watch(&self) -> watch::Receiver<Vec<Encrypted>> {
        self.held.subscribe()
    }

    /// A file that a crash cuts short does no harm: it does not decrypt.
    fn write(&self, encrypted: &[u8]) -> io::Result<()> {
        let mut file = File::create(self.dir.join(blake3::hash(encrypted).to_string()))?;
        file.write_all(encrypted)?;
        file.sync_all()?;
        File::open(&self.dir)?.sync_all()
    }
}
