//! A second index, and perhaps a second log, that is built a slice at a time while the store is in use.
//!
//! For example, to erase a group the caller copies the other records to a new log, and derives their rows
//! in a new index. Between two slices the store goes on reading and committing. Once the copy has caught
//! up, [`Rebuild::install`] puts both in place.

use std::mem::swap;

use crate::log::Log;
use crate::store::Derived;
use crate::{Error, Record, Store};

/// The most data in a batch of a new log, unless it has only one record.
const BATCH_BYTES: usize = 64 << 10;

/// What will replace a store's index, or its index and its log. Dropping it changes nothing.
///
/// Nothing may be staged in the store during any of its calls. Starting one waits for the last one's old files
/// to be cleared away.
pub struct Rebuild {
    derived: Derived,
    /// The new log, and the offset in the old one up to which that has been copied.
    copy: Option<(Log, Option<u64>)>,
}

impl Rebuild {
    /// Starts a new index of the store's log.
    pub fn of_index(store: &Store) -> Rebuild {
        store.finish_clearing_up();
        Rebuild { derived: Derived::empty(store.derived.index.draft()), copy: None }
    }

    /// Starts a new log with the same id, and its index.
    pub fn of_log(store: &Store) -> Result<Rebuild, Error> {
        store.check_writable()?;
        store.finish_clearing_up();
        let copy = Some((store.log.draft()?, None));
        Ok(Rebuild { copy, ..Self::of_index(store) })
    }

    /// Reads about `bytes` more of the store's log, and commits to the new log what `rewrite` makes of each
    /// record, under its old number. Says whether it has reached the end, or there is no new log.
    pub fn copy<E: From<Error>>(
        &mut self,
        store: &Store,
        bytes: u64,
        mut rewrite: impl FnMut(Record) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<bool, E> {
        let Some((draft, from)) = &mut self.copy else { return Ok(true) };
        let until = from.unwrap_or(0) + bytes;
        let (mut has_ended, mut batch_bytes) = (false, 0);
        while !has_ended && from.unwrap_or(0) < until {
            let Some((batch, next)) = store.read_batch(*from)? else {
                has_ended = true;
                continue;
            };
            for record in batch {
                let (number, kind) = (record.number, record.kind);
                let Some(data) = rewrite(record)? else { continue };
                // The whole log is installed at once, so the old batches need not stay apart.
                batch_bytes += data.len();
                if batch_bytes > BATCH_BYTES {
                    draft.end_batch();
                    batch_bytes = data.len();
                }
                draft.skip_to(number);
                draft.stage(kind, &data);
            }
            *from = Some(next);
        }
        draft.commit().map_err(only_the_draft)?;
        Ok(has_ended)
    }

    /// Runs some work on the store as it will be once this is installed.
    pub fn preview<T>(&mut self, store: &mut Store, work: impl FnOnce(&mut Store) -> T) -> T {
        self.exchange(store);
        let result = work(store);
        self.exchange(store);
        result
    }

    /// Ends a new log with records of its own, which are numbered after all the old ones so that no
    /// number is ever used twice.
    ///
    /// They have a commit to themselves, because damage to a log's last commit can be taken for a torn write.
    pub fn append(
        &mut self,
        store: &Store,
        kind: u8,
        records: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<(), Error> {
        let Some((draft, _)) = &mut self.copy else { return Ok(()) };
        draft.skip_to(store.last_number() + 1);
        records.into_iter().for_each(|data| _ = draft.stage(kind, &data));
        draft.commit().map_err(only_the_draft).map(drop)
    }

    /// Replaces the store's index, and durably its log. A crash leaves the old log or the new. After an
    /// error, the store's index must be reset.
    pub fn install(self, store: &mut Store) -> Result<(), Error> {
        assert_eq!(store.staged_bytes(), 0, "commit or rewind before installing");
        store.replace(self.derived, self.copy.map(|(draft, _)| draft))
    }

    fn exchange(&mut self, store: &mut Store) {
        assert_eq!(store.staged_bytes(), 0, "commit or rewind before a preview");
        swap(&mut store.derived, &mut self.derived);
        if let Some((draft, _)) = &mut self.copy {
            swap(&mut store.log, draft);
        }
    }
}

/// A draft that cannot be synced is dropped, which is no reason to stop using the real log.
fn only_the_draft(error: Error) -> Error {
    match error {
        Error::SyncFailed { reason } => {
            Error::io("write a new log", &std::io::Error::other(reason))
        }
        other => other,
    }
}
