//! Membership for encrypted peer-to-peer groups, kept in signed append-only logs.
//!
//! Excluding someone takes several entries, and their writer can die between any two. In kinlog any
//! remaining member notices and finishes the job, and nobody who has seen the exclusion writes
//! under the old key in the meantime.
//!
//! A [`Node`] owns one folder and one identity. It hands out a [`Group`] for each group, and an
//! [`Account`] if the device is one of a person's several.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), kinlog::Error> {
//! # let dir = tempfile::tempdir().unwrap();
//! # let [bob, carol] = [1, 2].map(|n| kinlog::Identity::from_seed([n; 32]).id());
//! let node = kinlog::Node::open(dir.path()).await?;
//! let group = node.create_group("book club").await?;
//! group.add([bob, carol]).await?;
//! group.publish(b"hello").await?;
//! group.exclude([carol]).await?;
//! assert!(group.status().await?.settled);
//! # Ok(()) }
//! ```
//!
//! Whatever a call wrote is durable when it returns. Calls may be made concurrently, and then share
//! a disk sync. A call whose future is dropped either does not start or runs to its end.
//!
//! All that these pages show keeps working in later releases. What they hide is for kinlog's own
//! crates, as are `kinlog-core` and `kinlog-store`, and may change. So may texts for people, the serde
//! forms of all but ids, and the order of any enum but [`Role`].

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

// Each module uses only those that are listed before it.
mod host;

mod types;

mod bundle;

mod engine;

mod runtime;

mod net;

mod api;

pub use api::{
    Account, Builder, Changes, DeviceRemoval, Dial, Entries, Events, Exclusion, ExportOptions,
    Group, Healing, History, Holders, Inventory, Messages, Node, Recovered, Replay,
};
pub use kinlog_core::entry::HistoryPolicy;
pub use kinlog_core::invitation::TokenRefusal;
pub use kinlog_core::monitor::ReplicaFault;
pub use kinlog_core::sync::{PeerState, RefusalReason};
pub use kinlog_core::{
    Cause, EntryId, EpochId, Format, GroupId, IdentityId, InvitationId, MessageId, Owed,
    ParseIdError, Refusal, Role, Unreadable,
};
pub use net::{Pipe, Transport};
pub use runtime::BoxFuture;
pub use types::{
    AccountError, Added, Address, BackedUp, BundleError, Card, Change, Compacted, Confirmed,
    Connection, Consumer, Contact, Cursor, CursorError, Device, DeviceLinkToken, EntryInfo, Error,
    Event, EventKind, EventOptions, EventType, ExcludeOptions, Excluded, Exported, Fault,
    ForgetOptions, Forgotten, Graph, GraphEntry, GroupOptions, Heights, Identity, Imported,
    Invitation, InviteOptions, JoinOptions, Key, LinkError, LinkErrorKind, Member, Message,
    Metrics, Newcomer, Offer, Page, Peer, Person, Phrase, PhraseError, Policy, Progress,
    PublishOptions, RemoveOptions, Replica, Replicas, Retry, Salvaged, Stage, Status, StorageError,
    StorageErrorKind, Synced, Task, Token, Trace, UnreadableMessage, Verified,
};

/// The earlier name of [`RefusalReason`].
#[doc(no_inline)]
pub use RefusalReason as Rebuff;

/// The earlier name of [`ReplicaFault`].
#[doc(no_inline)]
pub use ReplicaFault as Ailment;

/// The most bytes in one message.
pub const MAX_MESSAGE_BYTES: usize = kinlog_core::limits::MESSAGE_BYTES;

#[doc(hidden)]
pub mod seams;
