//! The file `keys`, and the others that replacing it can leave in a folder.

use std::io;

use kinlog_store::KeyFile;

use super::{VirtualDisk, failed};

#[derive(Default)]
pub(super) struct KeyFiles {
    /// Each content that the file has had since the machine last started, with the present one last.
    pub(super) versions: Vec<Vec<u8>>,
    /// What a crash has kept from taking the file's place. It stays until the next replacement.
    draft: Option<Vec<u8>>,
    /// The damaged files that have been kept under other names.
    set_aside: Vec<Vec<u8>>,
}

impl KeyFiles {
    pub(super) fn present(&self) -> Vec<u8> {
        self.versions.last().cloned().unwrap_or_default()
    }

    /// Every file that is in the folder.
    pub(super) fn all(&self) -> Vec<Vec<u8>> {
        let others = self.draft.iter().chain(&self.set_aside).cloned();
        [self.present()].into_iter().chain(others).collect()
    }

    /// The files as the next process finds them.
    pub(super) fn reopened(&self) -> Self {
        let (draft, set_aside) = (self.draft.clone(), self.set_aside.clone());
        Self { versions: vec![self.present()], draft, set_aside }
    }
}

impl KeyFile for VirtualDisk {
    fn discard_old(&mut self) -> io::Result<()> {
        self.alive().map(|mut state| state.keys.set_aside.clear())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.alive()?.keys.present())
    }

    fn replace(&mut self, bytes: &[u8], keep_old: bool) -> io::Result<()> {
        let mut state = self.alive()?;
        // The new file is written beside the old one, and is synced before it takes that one's place.
        if state.room() < bytes.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if state.syncs_fail {
            return Err(failed());
        }
        let old = state.keys.present();
        state.keys.set_aside.extend(keep_old.then_some(old));
        state.keys.draft = Some(bytes.to_vec());
        state.count_operation()?;
        state.keys.draft = None;
        state.keys.versions.push(bytes.to_vec());
        state.count_operation()
    }
}
