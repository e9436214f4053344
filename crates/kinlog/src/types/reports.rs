//! What the calls on bundles and on the whole folder report when they are done.

use std::path::PathBuf;

use kinlog_core::{GroupId, IdentityId};

/// What an addition did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Added {
    /// The devices that were not members, and now are.
    pub devices: Vec<IdentityId>,
    /// Those among them that their person had removed, or that a removed device had linked. Such a card may
    /// be in a thief's hands, so check with the person.
    pub disowned: Vec<IdentityId>,
}

/// What an exclusion did in one group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Excluded {
    /// Those who were members and are now out.
    pub members: Vec<IdentityId>,
    /// How many of their message entries peers have announced, and the exclusion withdraws because they
    /// had not arrived. One entry may carry many messages.
    pub withdrawn: u64,
    /// The peers with which [`ExcludeOptions::sync_first`](crate::ExcludeOptions::sync_first) could not
    /// finish in time, or whose messages there was no room for. They may hold more that is withdrawn.
    pub unreached: Vec<IdentityId>,
}

/// What an export wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// How many entries the bundle holds.
    pub entries: u64,
}

/// What became of a bundle's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The group that they belong to.
    pub group: GroupId,
    /// Who signed the bundle.
    pub exporter: IdentityId,
    /// How many were new, and are now durable.
    pub taken: u64,
    /// How many were already held.
    pub known: u64,
    /// How many were not taken. Unless one of the next two fields gives another reason, their author
    /// has been excluded, or was never a member.
    pub turned_away: u64,
    /// Whether some of those follow entries that are not held. Import an earlier bundle, and then this
    /// one again. It is false if the exporter is out of the group, since that may never help.
    pub past_missing: bool,
    /// Whether one of this node's quotas kept some out.
    pub over_quota: bool,
    /// How many break the protocol's rules.
    pub malformed: u64,
    /// What is wrong with the first of those.
    pub first_fault: Option<String>,
}

/// What a check of the whole log covered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// How many records had the right checksum.
    pub records: u64,
    /// How many of them are entries, whose signatures were checked too.
    pub entries: u64,
    /// How many groups they make up.
    pub groups: usize,
    /// How many secrets the file `keys` holds.
    pub device_keys: usize,
    /// Whether that file was damaged or gone, and has been written again with the secrets that the node has.
    pub keys_rewritten: bool,
}

/// What [`Builder::backup`](crate::Builder::backup) copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The size of the log.
    pub bytes: u64,
    /// Whether the secret key is in the copy. If it is kept elsewhere, it needs its own backup.
    pub identity: bool,
    /// Whether the file `keys` is in the copy. Only healing and a retention make one.
    pub keys: bool,
}

/// What [`Node::forget`](crate::Node::forget) erased.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// How many entries.
    pub entries: u64,
    /// How many of them were this identity's own, and not known to be held by anyone else.
    pub undelivered: u64,
}

/// The size of the log and its index in bytes, around a call of [`Node::compact`](crate::Node::compact).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compacted {
    /// Before it.
    pub before: u64,
    /// After it.
    pub after: u64,
}

/// What [`Builder::salvage`](crate::Builder::salvage) found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvaged {
    /// How many bytes of the log could not be used.
    pub damaged_bytes: u64,
    /// How many entries are held, as before.
    pub kept: u64,
    /// How many more are intact, and will be held again once peers have refilled their past.
    pub waiting: u64,
    /// Where the damaged log now is. There is none if nothing was damaged, and so nothing changed.
    pub set_aside: Option<PathBuf>,
}
