//! A group's graph: its marks at one moment, then the entries that they name, a page at a time.

use kinlog_core::{GroupId, Marks};

use super::Engine;
use super::read::{PAGE_BYTES, PAGE_ENTRIES};
use crate::{EntryInfo, Error, GraphEntry, Status};

impl Engine {
    /// All of a graph that a later entry can change.
    pub(crate) fn graph_marks(&self, id: GroupId) -> Result<(Status, Vec<Marks>), Error> {
        Ok((self.status(id)?, self.held(id)?.group.marks()))
    }

    /// The entries of the first few marks.
    pub(crate) fn graph_page(
        &self,
        id: GroupId,
        marks: &[Marks],
    ) -> Result<Vec<GraphEntry>, Error> {
        let held = self.held(id)?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for &Marks { id: entry, void, dangling, forked } in marks.iter().take(PAGE_ENTRIES) {
            // An entry goes only when its whole group is forgotten.
            let position = held.group.position(&entry).ok_or(Error::UnknownGroup(id))?;
            let location = held.membership[position.index()];
            let entry = self.entry_at(location)?;
            let (info, parents) = (EntryInfo::new(&entry, void), held.group.parents(&entry));
            page.push(GraphEntry { info, parents, dangling, forked });
            bytes += location.size();
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }
}
