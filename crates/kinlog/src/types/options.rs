//! The options of the calls on a group or an account.

use std::time::Duration;

use kinlog_core::entry::HistoryPolicy;
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::{Format, Keep, Role};

use super::address::Address;
use super::error::Error;
use super::phrase::Phrase;
use super::reasons::ArgumentError;

/// How [`Node::create_group_with`](crate::Node::create_group_with) differs from [`Node::create_group`](crate::Node::create_group).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    pub(crate) history: HistoryPolicy,
    pub(crate) format: Option<Format>,
    pub(crate) retention: Option<Duration>,
}

impl GroupOptions {
    /// The options of [`Node::create_group`](crate::Node::create_group).
    pub fn new() -> Self {
        Self::default()
    }

    /// What newcomers may read.
    pub fn history(mut self, history: HistoryPolicy) -> Self {
        self.history = history;
        self
    }

    /// The format, which is the latest by default. Choose [`Format::V1`] if a member's release knows no
    /// other. [`Group::upgrade`](crate::Group::upgrade) changes it later.
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Has messages expire, as [`History::set_retention`](crate::History::set_retention) does.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }
}

/// Checks the length of a retention, or of what a node keeps.
pub(crate) fn retention_of(length: Duration) -> Result<Retention, Error> {
    match u64::try_from(length.as_millis()) {
        Ok(millis) if (60_000..=3660 * DAY).contains(&millis) => Ok(Retention(millis)),
        _ => Err(ArgumentError::Retention.into()),
    }
}

/// How [`Group::exclude_with`](crate::Group::exclude_with) differs from [`Group::exclude`](crate::Group::exclude).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExcludeOptions {
    pub(crate) defer: bool,
    pub(crate) keep: Keep,
    pub(crate) sync_first: Option<Duration>,
}

impl ExcludeOptions {
    /// The options of [`Group::exclude`](crate::Group::exclude).
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes only the `exclude-member`, and leaves the new key to a watcher.
    pub fn defer(self, defer: bool) -> Self {
        Self { defer, ..self }
    }

    /// Withdraws no message. Whatever a member receives from the excluded before it hears of the
    /// exclusion goes on showing, unless it was published as an admin.
    pub fn keep_messages(self, keep_messages: bool) -> Self {
        Self { keep: Keep { messages: keep_messages, ..self.keep }, ..self }
    }

    /// Leaves open the invitations with several uses, which an exclusion otherwise ends. Anyone who is
    /// excluded and has such a token can then come back under a new identity. It needs format 2.
    pub fn keep_invitations(self, keep_invitations: bool) -> Self {
        Self { keep: Keep { invitations: keep_invitations, ..self.keep }, ..self }
    }

    /// First syncs, for at most this long, with the other members and the replicas that are linked or
    /// have a known address. Messages that only they had received are then not withdrawn. It never dials
    /// those who are being excluded. A call that is made meanwhile is not held up, and comes first.
    pub fn sync_first(self, limit: Duration) -> Self {
        Self { sync_first: Some(limit), ..self }
    }
}

/// How [`Node::forget_with`](crate::Node::forget_with) differs from [`Node::forget`](crate::Node::forget).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ForgetOptions {
    pub(crate) force: bool,
}

impl ForgetOptions {
    /// The options of [`Node::forget`](crate::Node::forget).
    pub fn new() -> Self {
        Self::default()
    }

    /// Erases the group even if its pool names this node, and refuses to be its replica from now on.
    /// Importing a bundle of the group brings it back. A member must still leave first, unless it
    /// took the group as a replica.
    pub fn force(self, force: bool) -> Self {
        Self { force }
    }
}

/// The terms of an invitation. By default it admits one person as a member, within 7 days.
#[derive(Clone, Debug)]
#[must_use]
pub struct InviteOptions {
    pub(crate) expires: Duration,
    pub(crate) uses: u32,
    pub(crate) role: Role,
}

impl InviteOptions {
    /// One use, within 7 days.
    pub fn new() -> Self {
        Self { expires: Duration::from_secs(7 * 24 * 3600), uses: 1, role: Role::Member }
    }

    /// How long it lasts, by the clock of whoever redeems it.
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// How many people it admits. One with several uses ends as soon as an admin excludes
    /// anyone, who might otherwise come back under a new identity.
    pub fn uses(self, uses: u32) -> Self {
        Self { uses, ..self }
    }

    /// Whether it admits members or readers. Readers need format 2.
    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

impl Default for InviteOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// How [`Node::join_with`](crate::Node::join_with) differs from [`Node::join`](crate::Node::join).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JoinOptions {
    pub(crate) peers: Vec<Address>,
}

impl JoinOptions {
    /// The options of [`Node::join`](crate::Node::join).
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks this member or replica too, besides those that the token names. For a token of format 1, only
    /// a further address of its issuer is of use.
    pub fn peer(mut self, address: Address) -> Self {
        self.peers.push(address);
        self
    }
}

/// The options of [`Account::remove_devices`](crate::Account::remove_devices).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RemoveOptions {
    pub(crate) phrase: Option<Phrase>,
    pub(crate) sync_first: Option<Duration>,
}

impl RemoveOptions {
    /// A removal in this device's own name, with no sync before it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the recovery key sign the removal, which makes it binding. Without it, a stolen device that was
    /// linked before this one can sign a removal of this one, and win.
    pub fn phrase(self, phrase: Phrase) -> Self {
        Self { phrase: Some(phrase), ..self }
    }

    /// As [`ExcludeOptions::sync_first`]. With the phrase, those peers are then also asked, for up to a minute,
    /// for the person's groups that this device does not hold, and the removal covers those too.
    ///
    /// Whatever a thief has done stays if the sync brings it, and only what comes later is undone.
    pub fn sync_first(self, limit: Duration) -> Self {
        Self { sync_first: Some(limit), ..self }
    }
}
