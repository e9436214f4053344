//! Tests of the core through its public interface. They are one binary, to keep the build short.
//!
//! `kinlog_core::model` states the rules a second time, in their simplest form. `property` checks
//! that the product agrees with it on the random histories of `generate`.

mod admitting;
mod cast;
mod cheat;
mod commands;
mod compare;
mod coverage;
mod forge;
mod generate;
mod growth;
mod malformed;
mod peer;
mod promises;
mod property;
mod secrets;
