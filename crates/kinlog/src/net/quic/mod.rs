//! The QUIC transport: one connection with one stream for each link.

mod config;
mod connector;
mod ids;
mod listener;
mod port;
mod resolver;
mod socket;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod transport;

pub(crate) use transport::Quic;
