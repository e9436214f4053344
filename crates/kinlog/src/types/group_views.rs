//! What queries return. Each is a copy, true of the moment at which it was made.

use std::time::{Duration, SystemTime};

use kinlog_core::entry::{Body, HistoryPolicy};
use kinlog_core::{Entry, EntryId, EpochId, IdentityId, MessageId, Owed, Role, Unreadable};

use super::cursor::Cursor;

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
    /// report that unsigned, so show it to people, but base no decision on it.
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
    pub cursor: Cursor,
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

/// A group's membership entries and how they follow each other, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Graph {
    /// Every entry but messages, each after its parents. Peers that hold the same entries list
    /// them in the same order.
    pub entries: Vec<GraphEntry>,
    /// The group's state at that moment, which names the preferred epoch and what is owed.
    pub status: Status,
}

/// One entry of a [`Graph`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphEntry {
    /// What it says, and whether it is void.
    pub info: EntryInfo,
    /// The latest entries that its writer held, none of which follows another. Only `create` has none.
    pub parents: Vec<EntryId>,
    /// Whether work that it made due is still owed: it is a change of roster that waits for a new
    /// epoch or for a key to be handed over, or an epoch that is not fully handed over or must be
    /// replaced. Some entry dangles exactly when [`Status::owed`] is set.
    pub dangling: bool,
    /// Whether it starts an epoch that is concurrent with another: neither's writer held the other.
    pub forked: bool,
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

/// A time for people to see. A peer can claim any time, so it is capped at what calendars can show.
pub(crate) fn display_time(unix_millis: u64) -> SystemTime {
    const START_OF_9999: u64 = 253_370_764_800_000;
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.min(START_OF_9999))
}
