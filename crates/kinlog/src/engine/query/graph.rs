//! The entries of a group's graph.
//!
//! A later entry can change whether an earlier one is void, dangling or forked. So a graph takes those
//! highlights all at one moment, and then reads the entries themselves, which never change, a page at a time.

use kinlog_core::{GroupId, Highlights};

use super::page::PageBudget;
use crate::engine::db::Db;
use crate::types::{EntryInfo, Error, GraphEntry};

/// The entries that the first few of these highlights belong to.
pub(crate) fn next_page(
    db: &Db,
    id: GroupId,
    highlights: &[Highlights],
) -> Result<Vec<GraphEntry>, Error> {
    let group = db.group(id)?;
    let mut page = Vec::new();
    let mut budget = PageBudget::default();
    for &Highlights { id: entry, void, dangling, forked } in highlights {
        if !budget.has_room() {
            break;
        }
        // An entry goes only when its whole group is forgotten.
        let location = group.position(&entry).and_then(|at| group.membership_location(at));
        let location = location.ok_or(Error::UnknownGroup(id))?;
        budget.spend(location.size());
        let entry = db.entry_at(location)?;
        let info = EntryInfo::new(&group, &entry, void);
        page.push(GraphEntry { info, parents: group.graph().parents(&entry), dangling, forked });
    }
    Ok(page)
}
