//! Reaching peers through NAT, which only a build with the feature `iroh` can do.
//!
//! Both builds have the same flags, so that one without the feature can say how to get it.

#[cfg(not(feature = "iroh"))]
mod absent;
#[cfg(feature = "iroh")]
mod present;

#[cfg(not(feature = "iroh"))]
pub(crate) use absent::{check_built_for, check_dialable, for_command, for_watch};
#[cfg(feature = "iroh")]
pub(crate) use present::{check_built_for, check_dialable, for_command, for_watch};
