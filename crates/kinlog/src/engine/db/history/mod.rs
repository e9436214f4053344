//! The ways in which a message ends: it expires, is erased, or is older than the node keeps.
//!
//! Its entry stays in the log until a compaction. For example, an `erase` adds a row that readers and peers'
//! requests go by at once. A day later a compaction leaves the payload out.

mod endings;
mod erased;
mod indexer;
mod lacks;

pub(super) use endings::may_remove;
pub(crate) use endings::{Endings, Gone};
pub(crate) use erased::admins_erases;
pub(super) use erased::{frees_room, is_wholly_erased};
pub(super) use indexer::Indexer;
pub(super) use lacks::{is_unfilled, lacks};
