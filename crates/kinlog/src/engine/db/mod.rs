//! The database: the log and its index, and the state of every group that follows from them.
//!
//! The log is the only truth. A write stages records and updates memory, [`Db::finish_write`] says
//! what it changed, and [`Db::commit`] makes it durable. If anything fails, [`Db::reload`] drops all
//! that is in memory and loads it again, exactly as at start-up.
//!
//! For example, when the disk fills during an exclusion, the excluded member has already left the
//! roster in memory. Nothing undoes that step by step: the roster is loaded again from the log, which
//! never got the entry.

mod ages;
mod changes;
mod compactor;
mod confirmation;
mod database;
mod emit;
mod events;
mod garbage;
mod group;
pub(crate) mod health;
mod history;
mod history_state;
pub(crate) mod key_state;
mod load;
pub(crate) mod loss;
mod memory;
mod message_rows;
mod quota;
mod ration;
pub(crate) mod rebuild;
mod rebuilder;
mod receive;
mod records;
pub(crate) mod room;
mod rows;
mod salvage;
mod space;
mod stored_event;
mod tables;
mod tally;
#[cfg(test)]
mod tests;
mod topic_tag;
mod topics;

pub(crate) use changes::ChangeSet;
pub(crate) use database::Db;
pub(crate) use events::EventRecord;
pub(crate) use garbage::{Garbage, redate_erasures};
pub(crate) use group::GroupRef;
pub(crate) use history::{Endings, Gone, admins_erases};
pub(crate) use message_rows::MessageRow;
pub(crate) use receive::{Obstacle, obstacle, receive, receive_waiting};
pub use records::ENTRY_RECORD;
pub(crate) use rows::{bad_row, decode_entry};
pub(crate) use salvage::{adopt_orphans, salvage};
pub(crate) use stored_event::{StoredEvent, Subject};
pub(crate) use tables::*;
pub(crate) use topic_tag::TopicTag;
