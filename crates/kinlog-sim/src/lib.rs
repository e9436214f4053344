//! Real kinlog nodes on a virtual clock, network and disks.
//!
//! Signatures, encryption, the engine, the sync protocol and the store's log are the same code that
//! runs in production. Within one release, the same seed always gives the same run.
//!
//! [`Sim`] is for testing an application. A [`Scenario`] is a test that is written as text:
//!
//! ```
//! let story = "
//!     peers a b c
//!     a create
//!     a add b c
//!     a exclude c stop-after 1
//!     sync
//!     wait b
//!     expect b settled
//! ";
//! kinlog_sim::Scenario::parse("story", story.as_bytes())?.run(7)?;
//! # Ok::<(), kinlog_sim::ScenarioError>(())
//! ```
//!
//! Items that are hidden from this documentation are for kinlog's own tests, and may change in any
//! release.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod call;
mod disk;
mod eavesdropper;
mod forge;
mod fuzz;
mod index;
mod machine;
mod network;
mod scenario;
mod sim;
#[doc(hidden)]
pub mod world;

#[doc(hidden)]
pub use fuzz::{Broken, Coverage, HistoryStory, Played, RandomRun, Story};
#[doc(hidden)]
pub use scenario::Carrier;
pub use scenario::{Scenario, ScenarioError};
pub use sim::{PeerOptions, Sim, SimError};
