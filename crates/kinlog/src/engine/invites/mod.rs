//! The ways into a group or an account: a token that the newcomer presents, and an offer that a member
//! makes.

pub(crate) mod links;
pub(crate) mod offers;
pub(crate) mod policy;
pub(crate) mod requests;
mod served;
#[cfg(test)]
mod tests;
pub(crate) mod tokens;
