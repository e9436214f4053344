//! What queries return. Each is a copy, true of the moment at which it was made.

use std::time::{Duration, SystemTime};

use kinlog_core::entry::{Body, HistoryPolicy};
use kinlog_core::{
    Entry, EntryId, EpochId, GroupId, IdentityId, MessageId, Owed, Role, Unreadable,
};

/// The state of a group, as this node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What this identity is, if it has ever had a seat.
    pub role: Option<Role>,
    /// Whether there is a preferred epoch that has been handed to every member.
    pub settled: bool,
    /// The preferred epoch.
    pub epoch: Option<EpochId>,
    /// Whether this identity holds that epoch's key.
    pub has_key: bool,
    /// How many epochs there have been, forks included.
    pub epochs: usize,
    /// How many members there are, admins included.
    pub members: usize,
    /// How many admins there are. With none, the roster can never change again.
    pub admins: usize,
    /// What newcomers may read.
    pub history: HistoryPolicy,
    /// A hash of the roster and the preferred epoch. Peers that agree on both have the same.
    pub digest: [u8; 32],
    /// What keeps the group from being settled.
    pub owed: Option<Owed>,
    /// Since when, by its own clock, this node has held the group to be unsettled, restarts included.
    /// It is unknown in a replay, for a group that this identity is out of, and after a salvage.
    pub unsettled_since: Option<SystemTime>,
    /// The identities whose logs have forked, most often by restoring a backup.
    pub forked: Vec<IdentityId>,
    /// Whether the group uses something that this release does not know, and so cannot write in.
    pub upgrade_needed: bool,
}

/// An identity that has, or had, a seat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Who it is.
    pub id: IdentityId,
    /// What it is now.
    pub role: Role,
    /// Whether it is this identity, or is connected to it, directly or through other peers. Peers
    /// report that unsigned, so it is a hint for people and no ground for a decision.
    pub online: bool,
}

/// Some consecutive messages of a group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Those that could be read, in the order asked for.
    pub messages: Vec<Message>,
    /// Those among them that could not.
    pub unreadable: Vec<UnreadableMessage>,
    /// The last event that the page reflects. It is the same for every page of one walk.
    pub cursor: crate::Cursor,
}

/// A decrypted message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Its id, the same on every peer.
    pub id: MessageId,
    /// Who signed it.
    pub author: IdentityId,
    /// Its Lamport clock. Messages are ordered by clock, then id.
    pub clock: u64,
    /// When its author says that it was written. Nothing checks that.
    pub time: SystemTime,
    /// What was published.
    pub body: Vec<u8>,
}

/// A message that is held, but cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnreadableMessage {
    /// Its id.
    pub id: MessageId,
    /// Who signed it.
    pub author: IdentityId,
    /// Why it cannot be read.
    pub reason: Unreadable,
}

/// One line of a group's audit trail. All of it is known without a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryInfo {
    /// The entry's id.
    pub id: EntryId,
    /// Its kind as the specification names it, such as `exclude-member`, or `unknown-N`.
    pub kind: String,
    /// Who signed it.
    pub author: IdentityId,
    /// Its place in its author's membership log or message log, counted from 1.
    pub seq: u64,
    /// When its author says that it was written.
    pub time: SystemTime,
    /// The identities that it lists.
    pub listed: Vec<IdentityId>,
    /// The epoch that it starts, hands on, rejects or is encrypted in.
    pub epoch: Option<EpochId>,
    /// How many messages it carries.
    pub messages: usize,
    /// Whether it has no effect: a change of roster that is void, or messages that are withdrawn.
    pub void: bool,
}

/// A local name for an identity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contact {
    /// The name.
    pub name: String,
    /// The identity.
    pub id: IdentityId,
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
    /// How many were not taken. Unless one of the next two says otherwise, no member vouches for them.
    pub turned_away: u64,
    /// Whether some of those follow entries that are not held. Import an earlier bundle, and then this
    /// one again. It is false if the exporter is out of the group, since that may never help.
    pub past_missing: bool,
    /// Whether this node is a replica of the group, and its quota kept some out.
    pub over_quota: bool,
    /// How many break the protocol's rules.
    pub malformed: u64,
    /// What is wrong with the first of those.
    pub first_fault: Option<String>,
}

impl Status {
    /// Whether this identity is a member, as an admin is too.
    pub fn is_member(&self) -> bool {
        self.role >= Some(Role::Member)
    }

    pub(crate) fn of(
        group: &kinlog_core::Group,
        me: Option<IdentityId>,
        has_key: impl FnOnce(EpochId) -> bool,
    ) -> Self {
        let epoch = group.preferred();
        Self {
            role: me.and_then(|me| group.role(&me)),
            settled: group.is_settled(),
            epoch,
            has_key: epoch.is_some_and(has_key),
            epochs: group.epoch_count(),
            members: group.member_count(),
            admins: group.admin_count(),
            history: group.history_policy(),
            digest: group.digest(),
            owed: group.owed(),
            unsettled_since: None,
            forked: group.forked(),
            upgrade_needed: group.needs_upgrade(),
        }
    }
}

impl EntryInfo {
    pub(crate) fn new(entry: &Entry, void: bool) -> Self {
        let header = entry.header();
        let epoch = match entry.body() {
            Body::EpochInit(_) => Some(EpochId::from_bytes(*entry.id().as_bytes())),
            body => header.stamp.map(|stamp| stamp.epoch).or(body.epochs().first().copied()),
        };
        Self {
            id: entry.id(),
            kind: header.kind.to_string(),
            author: header.author,
            seq: header.seq,
            time: display_time(header.time),
            listed: entry.body().listed(),
            epoch,
            messages: header.stamp.map_or(0, |stamp| stamp.count.into()),
            void,
        }
    }
}

/// A peer can claim any time, and calendars end with the year 9999.
pub(crate) fn display_time(unix_millis: u64) -> SystemTime {
    const START_OF_9999: u64 = 253_370_764_800_000;
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.min(START_OF_9999))
}
