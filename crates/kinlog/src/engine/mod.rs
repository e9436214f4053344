//! The synchronous heart of a node. It has no channel, task or timer of its own.
//!
//! All work happens in [`Engine::turn`]: it runs the queued jobs, commits what they staged, and only then
//! tells callers, peers and timers. The engine itself only puts its parts in that order. Each part owns
//! its state, and uses only parts that are listed before it:
//!
//! | Part | Owns |
//! |---|---|
//! | [`keys`] | The identity, pairwise secrets, and the type of a group's keyring |
//! | [`db`] | The store, and all in memory that follows from it: groups, events, inboxes |
//! | [`account`] | Nothing: it reads off the groups what this device owes its account |
//! | [`writer`] | Nothing: it composes this identity's entries |
//! | [`peers`] | The sync state, links and diallers |
//! | [`discovery`] | Where members can be reached, and which of them to dial |
//! | [`acks`] | The rule for when an entry is confirmed, and which receipts are owed |
//! | [`replicas`] | The choice of replicas, and their health |
//! | [`repair`] | The watcher's timers |
//! | [`history`] | How far the clock is trusted, and when keys are erased and the log is compacted |
//! | [`removal`] | Nothing: it removes an account's devices from one group |
//! | [`invites`] | The policy on offers, and which requests have been handed on; tokens are in the database |
//! | [`query`] | Nothing: it reads pages for the application |

pub(crate) mod account;
pub(crate) mod acks;
mod commit;
pub(crate) mod db;
pub(crate) mod discovery;
mod effect;
pub(crate) mod history;
pub(crate) mod invites;
mod job;
pub(crate) mod keys;
mod operations;
mod parts;
pub(crate) mod peers;
pub(crate) mod query;
pub(crate) mod removal;
mod repair;
pub(crate) mod replicas;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod turn;
mod upkeep_jobs;
pub(crate) mod writer;

pub(crate) use effect::{DialHints, DialId, DialTicket, Effect, Purpose};
pub(crate) use job::{Job, Once};
pub(crate) use parts::Engine;
