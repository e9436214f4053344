//! Real kinlog nodes on a virtual clock, network and disks.
//!
//! Signatures, encryption, the engine, the sync protocol and the store's log are the product's own. One seed gives one
//! run.
//!
//! [`Sim`] is for testing an application. A [`Scenario`] is a story told as text:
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
//! # Ok::<(), kinlog_sim::Failure>(())
//! ```

mod disk;
mod eavesdropper;
mod fuzz;
mod index;
mod machine;
mod network;
mod scenario;
mod sim;
#[doc(hidden)]
pub mod world;

pub use fuzz::{Broken, Coverage, Played, Story};
pub use scenario::{Carrier, Failure, Scenario};
pub use sim::{PeerOptions, Sim, SimError};
