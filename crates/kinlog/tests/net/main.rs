//! Nodes on real folders, over QUIC on loopback and over in-memory streams.

#[cfg(feature = "quic")]
mod quic;
mod runtimes;
mod streams;
mod support;
mod transports;
