//! Moves frames between the engine and a transport. What the frames say is the engine's business.

mod backoff;
mod dialler;
mod factory;
mod hosts;
#[cfg(feature = "lan")]
mod lan;
mod links;
mod monitor;
mod network;
#[cfg(feature = "quic")]
mod quic;
mod router;
pub(crate) mod tls;
mod transport;
mod visit;

pub(crate) use factory::{TransportFactories, close_unused};
pub(crate) use network::Network;
#[cfg(feature = "quic")]
pub(crate) use quic::Quic;
pub(crate) use router::Router;
pub use transport::{Pipe, Transport};
pub(crate) use visit::Visit;
