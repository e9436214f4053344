//! Lets one process run commands for others, since only one at a time can open a folder.
//!
//! The process that has the node, usually `kinlog watch`, is the [`server`]. It listens on a Unix
//! socket in the folder, or on Windows on a named pipe. Any other command is a [`client`]: it sends
//! its arguments, and the server parses them again and runs the command in a [`session`].
//!
//! The server never touches the client's files or terminal. Each read or write that the command
//! makes is a call, which the client carries out and answers. This is `kinlog id`:
//!
//! ```text
//! server: Hello "kinlog socket 2"
//! client: Run   {"arguments": ...}
//! server: Out   "kinid1...\n"
//! client: Out   done
//! server: Exit  0
//! ```
//!
//! Each stream has at most one unanswered call, so neither side buffers more than that. An error on
//! the real stream, such as a closed pipe, reaches the command just as it would without the socket.

pub(crate) mod claim;
pub(crate) mod client;
mod progress_relay;
mod protocol;
mod remote_console;
pub(crate) mod server;
mod session;
