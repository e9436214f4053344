//! Ends history when its time is up: it erases keys, and compacts the log.
//!
//! Messages stop showing by the clock alone. Destroying them cannot be undone, so that goes only as far as the
//! [`clock`] is trusted.

mod clock;
pub(crate) mod erase;
mod upkeep;

pub(super) use upkeep::Upkeep;
