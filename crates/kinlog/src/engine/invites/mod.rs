//! The two ways into a group: a token that the newcomer presents, and an offer that a member makes.

pub(crate) mod offers;
pub(crate) mod policy;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
