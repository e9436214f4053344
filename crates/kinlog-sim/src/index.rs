//! An index in memory, which outlives the node that uses it.

use std::sync::{Arc, Mutex};

use kinlog_store::{Changes, Direction, Error, Index, MemoryIndex, Rows};

use crate::disk::lock;

/// One machine's index. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct SharedIndex(Arc<Mutex<MemoryIndex>>);

impl Index for SharedIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        lock(&self.0).get(key)
    }

    /// Takes the lock once for each row, because the iterator cannot borrow from a lock guard.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let mut from = from.to_vec();
        let mut to = to.to_vec();
        Box::new(std::iter::from_fn(move || {
            let row = lock(&self.0).scan(&from, &to, direction).next()?;
            match (&row, direction) {
                (Ok((key, _)), Direction::Forward) => from = [key, &[0][..]].concat(),
                (Ok((key, _)), Direction::Backward) => to.clone_from(key),
                (Err(_), _) => to.clear(),
            }
            Some(row)
        }))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        lock(&self.0).apply(changes)
    }

    fn reset(&mut self) -> Result<(), Error> {
        lock(&self.0).reset()
    }
}
