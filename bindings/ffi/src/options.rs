//! The options of the calls that have many.

use std::sync::Arc;

use kinlog::{Builder, Cursor, GroupId, IdentityId};

use crate::error::{KinlogError, Result};
use crate::events::EventType;
use crate::scalars::{TimeSpan, unsigned};
use crate::secrets::Identity;

/// The settings with which a node is opened.
#[derive(uniffi::Record)]
pub(crate) struct NodeOptions {
    /// The device's secret key, from a keystore. Without one, the folder keeps its own.
    #[uniffi(default = None)]
    identity: Option<Arc<Identity>>,
    /// The `HOST:PORT` at which to accept peers. Port 0 picks a free one.
    #[uniffi(default = None)]
    listen: Option<String>,
    /// Each `HOST:PORT` at which others can reach this node, if not where it listens.
    #[uniffi(default = [])]
    advertise: Vec<String>,
    /// Whether to share addresses with the other members, and dial a few of them.
    #[uniffi(default = true)]
    discovery: bool,
    /// Whether to dial remembered addresses and replicas.
    #[uniffi(default = true)]
    auto_dial: bool,
    /// Whether to spare a battery, with fewer heartbeats and retries.
    #[uniffi(default = false)]
    low_power: bool,
    /// The devices whose groups are joined without asking.
    #[uniffi(default = [])]
    accept_from: Vec<IdentityId>,
    /// The devices whose groups this node stores and forwards, without keys, if their pools name it.
    #[uniffi(default = [])]
    replica_for: Vec<IdentityId>,
    /// The most bytes of messages to keep of any one group.
    #[uniffi(default = None)]
    group_quota: Option<i64>,
    /// On how many other peers an own message or exclusion must be durable to be confirmed.
    #[uniffi(default = 1)]
    confirm_after: i32,
    /// Whether to leave signed receipts with replicas, so that authors learn that this device holds their messages.
    #[uniffi(default = false)]
    receipts: bool,
    /// Whether the node finishes by itself the work that others have abandoned.
    #[uniffi(default = true)]
    watcher: bool,
    /// The shortest that the watcher waits before it does: 5 s by default. It waits up to six times as long.
    #[uniffi(default = None)]
    watcher_timeout: Option<TimeSpan>,
}

/// How an exclusion, or the removal of a device from one group, differs from the usual.
#[derive(Default, uniffi::Record)]
pub(crate) struct ExcludeOptions {
    /// First sync with the other peers for at most this long, so that fewer messages are withdrawn.
    #[uniffi(default = None)]
    sync_first: Option<TimeSpan>,
    /// Withdraw no message.
    #[uniffi(default = false)]
    keep_messages: bool,
    /// Leave open the invitations with several uses.
    #[uniffi(default = false)]
    keep_invitations: bool,
    /// Write only the exclusion, and leave the new key to a watcher.
    #[uniffi(default = false)]
    deferred: bool,
}

/// Which events a stream has. By default all, from the beginning.
#[derive(Default, uniffi::Record)]
pub(crate) struct EventOptions {
    /// Resume after this consumer's last ack, and store the consumer if it is new.
    #[uniffi(default = None)]
    consumer: Option<String>,
    /// Start after this cursor, whatever the consumer has acked.
    #[uniffi(default = None)]
    after: Option<Cursor>,
    /// Skip all that has happened so far, unless the consumer is stored already or there is a cursor.
    #[uniffi(default = false)]
    from_now: bool,
    /// Only the events of these groups, if there are any.
    #[uniffi(default = [])]
    groups: Vec<GroupId>,
    /// Only the events of these types, if there are any.
    #[uniffi(default = [])]
    types: Vec<EventType>,
}

/// The ratio of the watcher's default bounds, which keeps members from repairing at the same time.
const WATCHER_SPREAD: u32 = 6;

impl NodeOptions {
    pub(crate) fn apply(self, builder: Builder) -> Result<Builder> {
        let mut builder = builder
            .discovery(self.discovery)
            .auto_dial(self.auto_dial)
            .low_power(self.low_power)
            .accept_from(self.accept_from)
            .replica_for(self.replica_for)
            .confirm_after(unsigned("the number of confirming peers", self.confirm_after)?)
            .receipts(self.receipts)
            .watcher(self.watcher);
        builder = self.advertise.into_iter().fold(builder, Builder::advertise);
        if let Some(identity) = self.identity {
            builder = builder.identity(identity.0.clone());
        }
        if let Some(host) = self.listen {
            builder = builder.listen(host);
        }
        if let Some(bytes) = self.group_quota {
            builder = builder.group_quota(unsigned("a quota", bytes)?);
        }
        if let Some(TimeSpan(low)) = self.watcher_timeout {
            let too_long = || KinlogError::invalid("the watcher's timeout is too long: shorten it");
            builder = builder
                .watcher_timeouts(low, low.checked_mul(WATCHER_SPREAD).ok_or_else(too_long)?);
        }
        Ok(builder)
    }
}

impl From<ExcludeOptions> for kinlog::ExcludeOptions {
    fn from(options: ExcludeOptions) -> Self {
        let result = Self::new()
            .keep_messages(options.keep_messages)
            .keep_invitations(options.keep_invitations)
            .defer(options.deferred);
        match options.sync_first {
            Some(TimeSpan(limit)) => result.sync_first(limit),
            None => result,
        }
    }
}

impl From<EventOptions> for kinlog::EventOptions {
    fn from(options: EventOptions) -> Self {
        let mut result = Self::new().types(options.types.into_iter().map(Into::into));
        result = options.groups.into_iter().fold(result, Self::group);
        if let Some(name) = options.consumer {
            result = result.consumer(&name);
        }
        match options.after {
            Some(cursor) => result.after(cursor),
            None if options.from_now => result.from_now(),
            None => result,
        }
    }
}
