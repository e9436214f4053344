//! The file `index/state`, which says whether sled's files can be trusted.
//!
//! sled survives the death of its process, but not always that of the machine, and damaged files
//! can make it abort while it opens. So the index is reused in only two cases: it was closed
//! cleanly and its files have not changed since, or it was left open and the machine has not
//! restarted since. For example, `open 4 5f3c…` is trusted after a `kill -9`, but not after a power
//! cut, which changes the boot id.
//!
//! The file is rewritten in place and never removed, so a missing or unreadable one is also a
//! reason to rebuild.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use super::fingerprint;
use crate::platform;

const NAME: &str = "state";
/// Every state is padded to this length, so that changing it takes no new space.
const LEN: usize = 64;
/// Raise this whenever the pages or sled's settings change. No release trusts an index of another version.
const VERSION: u32 = 4;

/// The state of sled's files.
#[derive(Copy, Clone)]
pub(super) enum State<'a> {
    /// sled is starting, has failed, or holds a draft.
    Suspect,
    /// sled is running, on the boot of the machine with this id.
    Open(&'a str),
    /// sled has stopped, and its files are durable and have this [`fingerprint`].
    Closed(u64),
}

/// The open state file. If the folder is deleted, writing to the file does not recreate the folder.
pub(crate) struct StateFile(File);

impl StateFile {
    /// Whether the index in `folder` is as it was when closed, or was left open on this boot.
    pub(super) fn is_trusted(folder: &Path, boot_id: Option<&str>) -> bool {
        let mut found = [0; LEN];
        let read = File::open(folder.join(NAME)).and_then(|mut file| file.read_exact(&mut found));
        read.is_ok()
            && (boot_id.is_some_and(|id| found == State::Open(id).to_bytes())
                || fingerprint::of(folder).is_ok_and(|now| found == State::Closed(now).to_bytes()))
    }

    /// Whether `folder` has a state file, whatever state it records.
    pub(crate) fn is_in(folder: &Path) -> bool {
        fs::metadata(folder.join(NAME)).is_ok_and(|file| file.len() == LEN as u64)
    }

    /// Durably marks the index as suspect, which must be done before sled writes to it.
    pub(super) fn begin(folder: &Path) -> io::Result<StateFile> {
        let file = platform::open_private_file(&folder.join(NAME))?;
        let state_file = StateFile(file);
        state_file.set(State::Suspect)?;
        platform::sync(&state_file.0)?;
        Ok(state_file)
    }

    /// Durably removes the state file of `folder`, if it has one.
    pub(super) fn remove(folder: &Path) -> io::Result<()> {
        match fs::remove_file(folder.join(NAME)) {
            Ok(()) => platform::sync_folder(folder),
            Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(e) => Err(e),
        }
    }

    /// Changes the state. No sync is needed: if the change is lost, the index is rebuilt.
    pub(super) fn set(&self, state: State<'_>) -> io::Result<()> {
        let mut file = &self.0;
        file.rewind()?;
        file.write_all(&state.to_bytes())
    }
}

impl State<'_> {
    fn to_bytes(self) -> [u8; LEN] {
        let text = match self {
            State::Suspect => "suspect".to_owned(),
            State::Open(boot_id) => format!("open {VERSION} {boot_id}"),
            State::Closed(fingerprint) => format!("closed {VERSION} {fingerprint:016x}"),
        };
        std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(b' '))
    }
}
