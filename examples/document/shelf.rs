//! Encrypted changes, one to a file. The shelf has no key, and trusts nothing that it holds.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

/// The most bytes in one encrypted change.
pub(crate) const MAX_SEALED_BYTES: usize = 1 << 20;

/// An encrypted change, or whatever a peer claims to be one.
pub(crate) type Sealed = Arc<[u8]>;

/// Clones share the shelf. It only grows.
#[derive(Clone)]
pub(crate) struct Shelf {
    dir: PathBuf,
    held: watch::Sender<Vec<Sealed>>,
}

impl Shelf {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir)?;
        let files = fs::read_dir(&dir)?.map(|file| Ok(fs::read(file?.path())?.into()));
        Ok(Self { held: watch::Sender::new(files.collect::<io::Result<_>>()?), dir })
    }

    /// Adds a change, unless it is there. It is durable when this returns.
    pub(crate) async fn put(&self, sealed: Sealed) -> io::Result<()> {
        if sealed.len() > MAX_SEALED_BYTES {
            return Err(io::Error::other("a change cannot be over 1 MiB"));
        }
        let shelf = self.clone();
        tokio::task::spawn_blocking(move || {
            let mut outcome = Ok(());
            shelf.held.send_if_modified(|held| {
                let is_new = !held.contains(&sealed);
                if is_new {
                    outcome = shelf.write(&sealed).map(|()| held.push(sealed));
                }
                is_new
            });
            outcome
        })
        .await?
    }

    /// All but the first `count` changes.
    pub(crate) fn after(&self, count: usize) -> Vec<Sealed> {
        self.held.borrow()[count..].to_vec()
    }

    /// Tells when the shelf grows.
    pub(crate) fn watch(&self) -> watch::Receiver<Vec<Sealed>> {
        self.held.subscribe()
    }

    /// A file that a crash cuts short does no harm: it does not decrypt.
    fn write(&self, sealed: &[u8]) -> io::Result<()> {
        let mut file = File::create(self.dir.join(blake3::hash(sealed).to_string()))?;
        file.write_all(sealed)?;
        file.sync_all()?;
        File::open(&self.dir)?.sync_all()
    }
}
