//! Finds members on the local network, by mDNS (`spec/lan.md`).

mod daemon;
mod finder;
mod subnets;

pub(super) use finder::Finder;
