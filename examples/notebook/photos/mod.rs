//! Photos, which are too large for messages, and travel by `iroh-blobs` on kinlog's own endpoint.
//!
//! A photo is encrypted under the group's `write_key`, and its note carries the hash of the result. The note
//! decides all the rest: a device serves a photo only while its note shows, and deletes it when the note is
//! erased or expires. Devices fetch a photo when it is first asked for, and then serve it too. Replicas have
//! none.

mod folder;
mod transfer;

use std::path::Path;
use std::sync::Arc;

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit};
use iroh_blobs::Hash;
use kinlog::{IdentityId, MessageId};
use kinlog_iroh::iroh::Endpoint;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::record::{PHOTOS, Record};
use super::{Error, Note, Notebook, Photo, Result};
use folder::Folder;
pub use transfer::{Server, fetch};

/// The most bytes in a photo. One is encrypted, and held in memory, as a whole.
pub const MAX_PHOTO_BYTES: usize = 32 << 20;

/// The label under which the group gives out keys for photos.
const KEY_LABEL: &str = "notebook photos";
const NONCE_BYTES: usize = 24;
const TAG_BYTES: usize = 16;

/// One device's photos. Clones share them.
#[derive(Clone, Debug)]
pub struct Photos {
    notebook: Notebook,
    endpoint: Endpoint,
    folder: Folder,
    /// Held from storing a new photo until its note is published, so that no sweep comes between.
    adding: Arc<Mutex<()>>,
}

impl Photos {
    /// Keeps the photos, encrypted, in the folder `dir`. The endpoint is the one that the node is on.
    pub fn open(notebook: Notebook, endpoint: Endpoint, dir: &Path) -> Result<Self> {
        Ok(Self { notebook, endpoint, folder: Folder::open(dir)?, adding: Arc::default() })
    }

    /// Adds a note with a photo. Both are on this device's disk when this returns.
    pub async fn add(&self, text: &str, picture: &[u8]) -> Result<MessageId> {
        if picture.len() > MAX_PHOTO_BYTES {
            return Err(Error::PhotoTooLarge);
        }
        let group = self.notebook.group();
        // The key is asked for each time, because an exclusion changes it.
        let (epoch, key) = group.write_key(KEY_LABEL).await?;
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let cipher = XChaCha20Poly1305::new(key.expose().into());
        let ciphertext = cipher.encrypt(&nonce.into(), picture).or(Err(Error::PhotoTooLarge))?;

        let _adding = self.adding.lock().await;
        let hash = self.folder.put([&nonce[..], &ciphertext].concat()).await?;
        let photo = Some(Photo { hash: *hash.as_bytes(), epoch });
        Record::Note { text: text.to_owned(), photo }.publish(group, false).await
    }

    /// A note's photo, from this device or else from whichever member sends it.
    pub async fn get(&self, note: MessageId) -> Result<Vec<u8>> {
        let note = self.notebook.notes().get(note).await?;
        let photo = note.and_then(|note| note.photo).ok_or(Error::NoPhoto)?;
        let key = self.notebook.group().read_key(photo.epoch, KEY_LABEL).await?;
        let file = match self.folder.get(photo.hash.into()).await? {
            Some(file) => file,
            None => {
                let file = self.download(photo.hash.into()).await?;
                self.folder.put(file.clone()).await?;
                file
            }
        };
        let (nonce, ciphertext) =
            file.split_first_chunk::<NONCE_BYTES>().ok_or(Error::PhotoGarbled)?;
        let cipher = XChaCha20Poly1305::new(key.expose().into());
        cipher.decrypt(nonce.into(), ciphertext).or(Err(Error::PhotoGarbled))
    }

    /// Deletes the photos whose notes have been erased or have expired. No event marks an expiry, so call this
    /// now and then, as well as after each erasure.
    ///
    /// The photo of a withdrawn note stays, unserved, because an admin may restore the note.
    pub async fn sweep(&self) -> Result<()> {
        let _adding = self.adding.lock().await;
        // A wrong clock or a lost key hides notes that will be back.
        if !self.notebook.node().faults().await?.is_empty() {
            return Ok(());
        }
        let withdrawn = self.notebook.group().messages().topic(PHOTOS).withdrawn();
        let notes = [self.showing().await?, Note::all_of(withdrawn).await?].concat();
        let wanted = notes.iter().filter_map(|note| Some(note.photo?.hash.into()));
        Ok(self.folder.keep_only(wanted.collect()).await?)
    }

    /// The notes that show and have a photo.
    async fn showing(&self) -> Result<Vec<Note>> {
        Note::all_of(self.notebook.group().messages().topic(PHOTOS)).await
    }

    async fn is_member(&self, device: IdentityId) -> Result<bool> {
        Ok(self.notebook.group().members().await?.iter().any(|member| member.id == device))
    }

    /// The encrypted file with a hash, if this device has it and its note shows.
    async fn servable(&self, hash: Hash) -> Result<Option<Vec<u8>>> {
        let is_its = |note: &Note| note.photo.is_some_and(|photo| photo.hash == *hash.as_bytes());
        match self.showing().await?.iter().any(is_its) {
            true => Ok(self.folder.get(hash).await?),
            false => Ok(None),
        }
    }

    /// Dials the team's other devices all at once, and asks each in turn as it answers.
    async fn download(&self, hash: Hash) -> Result<Vec<u8>> {
        let node = self.notebook.node();
        let mut dials = JoinSet::new();
        for member in self.notebook.group().members().await? {
            let addresses = node.addresses_of(member.id).await?;
            if let Some(to) = kinlog_iroh::endpoint_addr(member.id, &addresses)
                && member.id != node.id()
            {
                dials.spawn(transfer::dial(self.endpoint.clone(), to));
            }
        }
        while let Some(dialled) = dials.join_next().await {
            if let Ok(Some(connection)) = dialled
                && let Ok(file) = fetch(connection, hash).await
            {
                return Ok(file);
            }
        }
        Err(Error::PhotoUnavailable)
    }
}
