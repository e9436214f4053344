//! A second index, and perhaps a second log, that is built a slice at a time while the store is in use.
//!
//! For example, to erase a group the caller copies the other records to a new log, and derives their rows
//! in a new index. Between two slices the store goes on reading and committing. Once the copy has caught
//! up, [`Rebuild::install`] puts both in place.

use std::mem::swap;

use crate::log::Log;
use crate::store::Derived;
use crate::{Error, Record, Store};

/// What will replace a store's index, or its index and its log. Dropping it changes nothing.
///
/// Nothing may be staged in the store during any of its calls.
pub struct Rebuild {
    derived: Derived,
    /// The new log, and the offset in the old one up to which that has been copied.
    copy: Option<(Log, Option<u64>)>,
}

impl Rebuild {
    /// Starts a new index of the store's log.
    pub fn of_index(store: &Store) -> Rebuild {
        Rebuild { derived: Derived::empty(store.derived.index.draft()), copy: None }
    }

    /// Starts a new log with the same id, and its index.
    pub fn of_log(store: &Store) -> Result<Rebuild, Error> {
        store.check_writable()?;
        let copy = Some((store.log.draft()?, None));
        Ok(Rebuild { copy, ..Self::of_index(store) })
    }

    /// Reads about `bytes` more of the store's log, and commits the records to `keep` to the new log,
    /// under their old numbers. Says whether it has reached the end, or there is no new log.
    pub fn copy(
        &mut self,
        store: &Store,
        bytes: u64,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> Result<bool, Error> {
        let Some((draft, from)) = &mut self.copy else { return Ok(true) };
        let until = from.unwrap_or(0) + bytes;
        let mut has_ended = false;
        while !has_ended && from.unwrap_or(0) < until {
            let Some((batch, next)) = store.read_batch(*from)? else {
                has_ended = true;
                continue;
            };
            for record in batch.iter().filter(|record| keep(record)) {
                draft.skip_to(record.number);
                draft.stage(record.kind, &record.data);
            }
            draft.end_batch();
            *from = Some(next);
        }
        draft.commit().map_err(only_the_draft).map(|_| has_ended)
    }

    /// Runs some work on the store as it will be once this is installed.
    pub fn preview<T>(&mut self, store: &mut Store, work: impl FnOnce(&mut Store) -> T) -> T {
        self.exchange(store);
        let result = work(store);
        self.exchange(store);
        result
    }

    /// Ends a new log with a record of its own, which is numbered after all the old ones so that no
    /// number is ever used twice.
    ///
    /// It has a commit to itself, because damage to a log's last commit can be taken for a torn write.
    pub fn append(&mut self, store: &Store, kind: u8, data: &[u8]) -> Result<(), Error> {
        let Some((draft, _)) = &mut self.copy else { return Ok(()) };
        draft.skip_to(store.last_number() + 1);
        draft.stage(kind, data);
        draft.commit().map_err(only_the_draft).map(drop)
    }

    /// Replaces the store's index, and durably its log. A crash leaves the old log or the new. After an
    /// error, the store's index must be reset.
    pub fn install(mut self, store: &mut Store) -> Result<(), Error> {
        assert_eq!(store.staged_bytes(), 0, "commit or rewind before installing");
        // The old index goes first, so that no crash leaves rows for records that are gone.
        store.derived.index.make_way()?;
        self.derived.index.install();
        store.derived = self.derived;
        self.copy.map_or(Ok(()), |(draft, _)| store.log.replace_with(draft))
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
