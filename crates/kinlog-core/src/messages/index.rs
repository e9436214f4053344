//! The lookup of message entries that are not kept in memory.

use crate::entry::Tip;
use crate::index::{BranchNo, DeviceIndex};

/// The stored message entries of one group.
pub trait MessageIndex {
    /// The branch that [`crate::Group::apply`] gave this entry, if it is held.
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError>;
}

/// The index could not be read. Its owner knows why, and must discard the group's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the index of messages could not be read")]
pub struct IndexError;
