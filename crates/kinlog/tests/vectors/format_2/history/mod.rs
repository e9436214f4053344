//! The vectors and the fixture of retention, erasing, stubs and gaps.

mod chronicle;
mod entries;
mod erasing;
mod expiry;
mod fixture;
mod gaps;
mod lifetimes;
mod stories;
