//! Reads the database for the application.
//!
//! Whatever grows with a group's history is read a page at a time, so that neither memory nor the length
//! of a turn grows with it. Each walk is a small value that knows how far it has come.

mod cursors;
pub(crate) mod entries;
pub(crate) mod events;
pub(crate) mod export;
pub(crate) mod graph;
pub(crate) mod log;
pub(crate) mod messages;
mod page;
mod rewind;
pub(crate) mod status;
#[cfg(test)]
mod tests;
