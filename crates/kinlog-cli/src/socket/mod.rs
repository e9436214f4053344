//! Runs a command in the process that has its folder, on behalf of the process that was given it.
//!
//! The [`server`] parses the caller's arguments afresh, and runs the command on a console that is
//! made of [`remote`] streams. Each read or write of those is a call that the [`client`] carries out
//! on the real stream, and answers. A stream has one call outstanding at most, so neither side
//! buffers more than that, and an error of the real stream reaches the command as it would at home.

mod board;
pub(crate) mod client;
mod frame;
mod remote;
pub(crate) mod server;
