//! Discovery: where the other members can be reached, and which of them to dial.
//!
//! A peer's addresses come from three places: the application ([`remembered`]), the peer's own signed
//! record ([`records`]), and the local network. The [`mesh`] picks the few members that are dialled
//! though nobody has asked for them.

mod budget;
mod mesh;
#[cfg(feature = "lan")]
mod nearby;
mod records;
pub(crate) mod remembered;
mod state;

#[cfg(feature = "lan")]
pub(crate) use nearby::Nearby;
pub(crate) use state::Discovery;
