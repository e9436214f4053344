//! Membership for encrypted peer-to-peer groups, kept in signed append-only logs.
//!
//! Excluding someone takes several entries, and their writer can die between any two. In kinlog any
//! remaining member notices and finishes the job, and nobody who has seen the exclusion writes
//! under the old key in the meantime.
//!
//! A [`Node`] owns one folder and one identity. It hands out a [`Group`] for each group.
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

mod actor;
mod builder;
mod bundle;
mod delivery;
mod engine;
mod error;
mod events;
mod graph;
mod group;
mod host;
mod identity;
mod keys;
mod metrics;
mod net;
mod node;
mod pages;
mod progress;
mod queue;
mod replay;
mod salvage;
mod transfer;
mod upkeep;
mod views;

pub use builder::Builder;
pub use delivery::Holders;
pub use error::{BundleError, Error, StorageError, StorageErrorKind};
pub use events::{
    Confirmed, Consumer, Cursor, CursorError, Event, EventKind, EventOptions, EventType, Events,
};
pub use graph::{Graph, GraphEntry};
pub use group::{ExcludeOptions, Group};
pub use identity::Identity;
pub use keys::Key;
pub use kinlog_core::InvitationId;
pub use kinlog_core::entry::HistoryPolicy;
pub use kinlog_core::invitation::TokenRefusal;
pub use kinlog_core::monitor::{ReplicaFault, ReplicaFault as Ailment};
pub use kinlog_core::sync::{PeerState, RefusalReason, RefusalReason as Rebuff};
pub use kinlog_core::{
    Cause, EntryId, EpochId, GroupId, IdentityId, MessageId, Owed, ParseIdError, Refusal, Role,
    Unreadable,
};
pub use metrics::{Heights, Metrics};
pub use net::{
    Address, Change, Changes, Connection, Dial, Invitation, InviteOptions, LinkError,
    LinkErrorKind, Offer, Peer, Replica, Replicas, Retry, Stage, Synced, Token, Trace,
};
pub use node::{Exclusion, GroupOptions, Node};
pub use pages::{Entries, Messages};
pub use progress::{Progress, Task};
pub use replay::Replay;
pub use salvage::Salvaged;
pub use transfer::{ExportOptions, Inventory};
pub use upkeep::{BackedUp, Forgotten, Verified};
pub use views::{
    Contact, EntryInfo, Exported, Imported, Member, Message, Page, Status, UnreadableMessage,
};

/// The most bytes in one message.
pub const MAX_MESSAGE_BYTES: usize = kinlog_core::limits::MESSAGE_BYTES;

#[doc(hidden)]
pub mod seams;
