//! Moves frames between the engine and a transport. What the frames say is the engine's business.

mod dialler;
mod links;
mod monitor;
mod network;
#[cfg(feature = "quic")]
mod quic;
pub(crate) mod tls;
mod transport;
mod visit;

pub(crate) use network::Network;
#[cfg(feature = "quic")]
pub(crate) use quic::Quic;
pub use transport::{Pipe, Transport};
pub(crate) use visit::Visit;
