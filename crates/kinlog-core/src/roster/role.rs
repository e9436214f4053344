//! Roles, and their order.

use std::cmp::Ordering;

/// The role of someone who has been in a group. `Former < Reader < Member < Admin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// It has left, has been excluded, or is a device that has been removed.
    Former,
    /// It can read and write messages, and finish a change of key that someone else began.
    Member,
    /// It is a member that can also change who is in the group.
    Admin,
    /// It is in the group, and can do all that a member can but publish.
    Reader,
}

// The order is not derived, because the variants keep the numbers with which they were released.
impl Ord for Role {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |role: &Self| match role {
            Self::Former => 0,
            Self::Reader => 1,
            Self::Member => 2,
            Self::Admin => 3,
        };
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Role {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
