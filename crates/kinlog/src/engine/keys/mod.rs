//! Secrets: the identity and its device keys, the secrets that they share with other keys, and each group's keyring.
//!
//! [`Keys`] depends on nothing in the log, so it lasts for as long as the node runs. A [`GroupKeys`]
//! follows from a group's entries, so the database keeps it with the group and loads it again with that.

mod device;
mod file;
mod group;
mod precompute;
#[cfg(test)]
mod tests;

pub(crate) use device::Keys;
pub(crate) use group::GroupKeys;
pub(crate) use precompute::Precomputer;
