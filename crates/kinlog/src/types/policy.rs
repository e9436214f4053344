//! Whose groups a node takes without asking.

use std::collections::BTreeSet;

use kinlog_core::{GroupId, IdentityId};

/// Whose groups a node takes without asking. The [`Builder`](crate::Builder) has a method for each field,
/// and [`Node::change_policy`](crate::Node::change_policy) changes them while the node runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The node joins the groups that these offer, or add it to.
    pub accept_from: BTreeSet<IdentityId>,
    /// It is a replica for the groups of these identities whose pools name it.
    pub replica_for: BTreeSet<IdentityId>,
    /// It is also one for whoever is a member of one of these groups at the time.
    pub replica_for_members_of: BTreeSet<GroupId>,
}
