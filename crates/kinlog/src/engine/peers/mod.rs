//! Peers: the sync state machine, the links that are open, and the peers that are being dialled.
//!
//! This part only reads the database. What it wants sent or started it queues as [`Effect`]s, and what
//! it wants stored it returns as [`PeerNews`].
//!
//! [`Effect`]: super::Effect

mod archive;
mod dials;
mod duplicates;
mod links;
mod logging;
mod news;
mod state;
mod states;
#[cfg(test)]
mod tests;

pub(crate) use links::{NewLink, Now, Traffic};
pub(crate) use logging::LogBudget;
pub(crate) use news::{PeerNews, PeerReport};
pub(crate) use state::Peers;
