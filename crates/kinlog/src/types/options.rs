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
