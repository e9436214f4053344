//! Encrypted photos on the disk, each in a file that is named by its hash.
//!
//! `iroh-blobs` has a store for this, which deletes only when its garbage collector next runs. Plain files let
//! an erased photo go at once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use iroh_blobs::Hash;

#[derive(Clone, Debug)]
pub(super) struct Folder(Arc<Path>);

impl Folder {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        Ok(Self(dir.into()))
    }

    /// Stores a file, durably, and returns its hash.
    pub(super) async fn put(&self, bytes: Vec<u8>) -> io::Result<Hash> {
        let write = self.blocking(move |dir| {
            let hash = Hash::new(&bytes);
            let mut file = File::create(dir.join(hash.to_hex()))?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            #[cfg(unix)]
            File::open(dir)?.sync_all()?;
            Ok(hash)
        });
        write.await
    }

    /// A file that a crash cut short, or that the disk has damaged, counts as missing, and is fetched again.
    pub(super) async fn get(&self, hash: Hash) -> io::Result<Option<Vec<u8>>> {
        let read = self.blocking(move |dir| match fs::read(dir.join(hash.to_hex())) {
            Ok(bytes) => Ok((Hash::new(&bytes) == hash).then_some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        });
        read.await
    }

    /// Deletes every photo but these.
    pub(super) async fn keep_only(&self, wanted: BTreeSet<Hash>) -> io::Result<()> {
        let delete = self.blocking(move |dir| {
            for file in fs::read_dir(dir)? {
                let file = file?;
                let hash = file.file_name().to_str().and_then(|name| name.parse().ok());
                if hash.is_some_and(|hash: Hash| !wanted.contains(&hash)) {
                    fs::remove_file(file.path())?;
                }
            }
            Ok(())
        });
        delete.await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let dir = self.0.clone();
        tokio::task::spawn_blocking(move || work(&dir)).await?
    }
}
