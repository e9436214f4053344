//! An index that is kept in memory only.

use std::collections::BTreeMap;

use super::{Changes, Direction, Index, Rows, range};
use crate::Error;

/// An index in memory, which never fails.
#[derive(Clone, Debug, Default)]
pub struct MemoryIndex {
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Index for MemoryIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.rows.get(key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let rows = range(&self.rows, from, to, direction);
        Box::new(rows.map(|(key, value)| Ok((key.clone(), value.clone()))))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        for (key, change) in changes {
            match change {
                Some(value) => self.rows.insert(key.clone(), value.clone()),
                None => self.rows.remove(key),
            };
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.rows.clear();
        Ok(())
    }
}
