//! The rules of kinlog, with no I/O, clock or async: time and randomness are arguments.
//!
//! This crate is internal, and its interface may change in any release. Applications use `kinlog`.
//!
//! - An [`Entry`] is a record whose signature has been verified.
//! - The [`Inbox`] decides which entries from peers are admitted, and in what order.
//! - A [`Group`] computes the roster and the epochs from the admitted entries.
//! - A [`Keyring`] opens the epoch keys that are meant for one identity.
//! - [`plan`] says what that identity should write next, and the [`Watcher`] says when.
//! - An [`Author`] composes and signs the entry.
//! - The [`sync`] module moves entries between peers.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod addresses;
pub mod beacon;
pub mod cbor;
pub mod crypto;
pub mod entry;
pub mod invitation;
pub mod limits;
#[cfg(feature = "model")]
pub mod model;
pub mod monitor;
pub mod parallel;
pub mod retention;
pub mod sync;
pub mod text;

mod author;
mod card;
mod commands;
mod device_keys;
mod epochs;
mod group;
mod history;
mod id;
mod inbox;
mod index;
mod key_author;
mod keyring;
mod message_author;
pub mod messages;
mod planner;
mod receipt;
mod request;
mod roster;
mod set;
#[cfg(test)]
mod testing;
mod topic;
mod tree;
mod upkeep;
mod watcher;
mod work;

pub use author::{Author, Founding, Proposal};
pub use card::{Card, Link, Newcomer};
pub use commands::{Announced, Command, Keep, Refusal};
pub use entry::{Entry, Format, Malformed, UnverifiedEntry};
pub use group::{
    Access, Applied, ApplyError, Cause, Graph, Group, Highlights, Holding, InviteState, Invites,
    LogTip, Owed, People, Published, RoleChange, Span, Tips,
};
pub use history::Past;
pub use id::{EntryId, EpochId, GroupId, IdentityId, InvitationId, MessageId, ParseIdError};
pub use inbox::{Inbox, Judged, Source};
pub use index::{BranchNo, DeviceIndex, Position};
pub use keyring::{Eraser, Erasure, Keyring, Unreadable};
pub use message_author::Labels;
pub use messages::{Branch, Clocks, IndexError, LogBranch, MessageIndex};
pub use planner::{Devices, Plan, Step, plan};
pub use receipt::{HeldLog, Receipt};
pub use request::{Claim, JoinRequest};
pub use roster::Role;
pub use topic::Topic;
pub use tree::{NewNode, Shape, Target};
pub use watcher::{Timeouts, Transition, Watcher};
