//! An index in memory, which outlives the node that uses it.

use std::sync::{Arc, Mutex};

use kinlog_store::{Changes, Direction, Error, Index, MemoryIndex, Rows};

use crate::disk::lock;

type SharedRows = Arc<Mutex<MemoryIndex>>;

/// One machine's index, or a draft of it.
#[derive(Default)]
pub(crate) struct SharedIndex {
    rows: SharedRows,
    /// The draft that has last taken the place of the machine's first index, if any has.
    installed: Arc<Mutex<Option<SharedRows>>>,
}

impl SharedIndex {
    /// The index that the machine's next node finds.
    pub(crate) fn reopened(&self) -> Self {
        let rows = lock(&self.installed).clone().unwrap_or_else(|| self.rows.clone());
        Self { rows, installed: self.installed.clone() }
    }

    /// The keys and values of all its rows.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let index = self.reopened();
        let rows = lock(&index.rows);
        let all = rows.scan(&[], &[u8::MAX; 64], Direction::Forward).flatten();
        Vec::from_iter(all.flat_map(|(key, value)| [key, value])).concat()
    }
}

impl Index for SharedIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        lock(&self.rows).get(key)
    }

    /// Takes the lock once for each row, because the iterator cannot borrow from a lock guard.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let mut from = from.to_vec();
        let mut to = to.to_vec();
        Box::new(std::iter::from_fn(move || {
            let row = lock(&self.rows).scan(&from, &to, direction).next()?;
            match (&row, direction) {
                (Ok((key, _)), Direction::Forward) => from = [key, &[0][..]].concat(),
                (Ok((key, _)), Direction::Backward) => to.clone_from(key),
                (Err(_), _) => to.clear(),
            }
            Some(row)
        }))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        lock(&self.rows).apply(changes)
    }

    fn reset(&mut self) -> Result<(), Error> {
        lock(&self.rows).reset()
    }

    fn draft(&self) -> Box<dyn Index> {
        Box::new(Self { rows: SharedRows::default(), installed: self.installed.clone() })
    }

    fn install(&mut self) {
        *lock(&self.installed) = Some(self.rows.clone());
    }
}
