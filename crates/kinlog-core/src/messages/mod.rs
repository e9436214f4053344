//! The shape of a group's message logs, in memory that does not grow with their length.
//!
//! Each author has one message log. It is a tree of *branches*, and has only one unless the author
//! has signed two entries with the same sequence number, for example after restoring a backup:
//!
//! ```text
//! branch 0:  1 <- 2 <- 3 <- 4
//! branch 1:       └─── 3'
//! ```
//!
//! Only the ends of branches are kept in memory. The [`MessageIndex`] says which branch an older
//! entry is on.
//!
//! An exclusion can carry a *cut*: some tips of the excluded author's log. The entries that lead to
//! one of those tips are *inside* the cut, and the rest are withdrawn. A cut at entry 4 above keeps
//! 1 to 4, and withdraws 3'.
//!
//! Entries that have expired, or have been erased or dropped, leave *gaps*.

mod branch;
mod clocks;
mod gaps;
mod horizon;
mod index;
mod log;

pub(crate) use branch::NewMessage;
pub use branch::{Branch, Expiry, LogBranch};
pub use clocks::Clocks;
pub use horizon::Horizon;
pub use index::{IndexError, MessageIndex};
pub use log::LogView;
pub(crate) use log::{Candidate, MessageLog};
