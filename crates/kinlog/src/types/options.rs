//! The options of the calls on a group.

use std::time::Duration;

use kinlog_core::entry::HistoryPolicy;

/// How [`Node::create_group_with`](crate::Node::create_group_with) differs from [`Node::create_group`](crate::Node::create_group).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    pub(crate) history: HistoryPolicy,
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
}

/// How [`Group::exclude_with`](crate::Group::exclude_with) differs from [`Group::exclude`](crate::Group::exclude).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExcludeOptions {
    pub(crate) defer: bool,
    pub(crate) keep_messages: bool,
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
    /// exclusion goes on showing.
    pub fn keep_messages(self, keep_messages: bool) -> Self {
        Self { keep_messages, ..self }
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

/// The terms of an invitation. By default it admits one identity, within 7 days.
#[derive(Clone, Debug)]
#[must_use]
pub struct InviteOptions {
    pub(crate) expires: Duration,
    pub(crate) uses: u32,
}

impl InviteOptions {
    /// One use, within 7 days.
    pub fn new() -> Self {
        Self { expires: Duration::from_secs(7 * 24 * 3600), uses: 1 }
    }

    /// How long it lasts, by its issuer's clock.
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// How many identities it admits. One with several uses ends as soon as an admin excludes
    /// anyone, who might otherwise come back under a new identity.
    pub fn uses(self, uses: u32) -> Self {
        Self { uses, ..self }
    }
}

impl Default for InviteOptions {
    fn default() -> Self {
        Self::new()
    }
}
