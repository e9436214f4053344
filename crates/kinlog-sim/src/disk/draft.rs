//! A file that is written beside a machine's log, and then takes its place.
//!
//! It is on the same disk as the log, so it takes up room there, and the machine can die at any of its
//! writes and syncs. For example, a crash just before the rename leaves the old log, with the whole
//! draft beside it.

use std::io;

use kinlog_store::Disk;

use super::log_file::LogFile;
use super::{DiskState, VirtualDisk, failed};

pub(super) struct Draft {
    disk: VirtualDisk,
    /// From then on, it is the log.
    is_installed: bool,
}

impl Draft {
    pub(super) fn beside(disk: &VirtualDisk) -> io::Result<Self> {
        let mut state = disk.alive()?;
        state.draft = Some(LogFile::default());
        state.operations_left = state.operations_left_in_draft.take().or(state.operations_left);
        Ok(Self { disk: disk.clone(), is_installed: false })
    }
}

impl Disk for Draft {
    fn size(&self) -> io::Result<u64> {
        if self.is_installed {
            return self.disk.size();
        }
        Ok(file(&mut *self.disk.alive()?).bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        if self.is_installed {
            return self.disk.read_at(offset, buf);
        }
        let mut state = self.disk.alive()?;
        if state.reads_fail { Err(failed()) } else { file(&mut state).read_at(offset, buf) }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_installed {
            return self.disk.append(bytes);
        }
        let mut state = self.disk.alive()?;
        let room = state.room();
        file(&mut state).append(bytes, room)?;
        state.count_operation()
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        if self.is_installed {
            return self.disk.truncate(len);
        }
        self.disk.alive().map(|mut state| file(&mut state).truncate(len as usize))
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.is_installed {
            return self.disk.sync();
        }
        let mut state = self.disk.alive()?;
        state.count_sync().map(|()| file(&mut state).mark_synced())
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        self.disk.draft()
    }

    /// Whatever of the draft has not been synced is not durable under the log's name either.
    fn install(&mut self) -> io::Result<()> {
        let mut state = self.disk.alive()?;
        state.count_operation()?;
        let new = state.draft.take().expect("a draft is installed once");
        let old = std::mem::replace(&mut state.log, new);
        state.replaced.extend(old.entries.iter().map(|(_, entry)| entry.id()));
        state.replacements += 1;
        self.is_installed = true;
        state.count_operation()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A machine that has died removes nothing.
        if !self.is_installed
            && !std::thread::panicking()
            && let Ok(mut state) = self.disk.alive()
        {
            state.draft = None;
        }
    }
}

fn file(state: &mut DiskState) -> &mut LogFile {
    state.draft.as_mut().expect("a node has one draft at a time")
}
