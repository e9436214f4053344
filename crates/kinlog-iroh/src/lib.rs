//! Carries kinlog over [iroh](https://docs.rs/iroh), so that peers behind NAT can reach each other.
//!
//! A kinlog id is an iroh id. A link starts through a relay, and moves to a direct path if iroh can punch
//! a hole. Nothing here contacts a host that the application or a peer's address has not named.
//!
//! Turn on the feature `iroh-1`, which names the major version of iroh. Without it the crate is empty.
//! Then start from `Iroh`.

#![cfg(feature = "iroh-1")]
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod attach;
mod hosts;
mod ids;
mod link;
mod options;
mod own;
mod shared;

pub use attach::Iroh;
pub use ids::{endpoint_addr, identity_id, secret_key};
/// The release of iroh that this crate is built on.
pub use iroh;
pub use link::ALPN;
pub use options::Options;
