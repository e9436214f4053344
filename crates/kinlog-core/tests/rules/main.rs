//! Tests of the core through its public interface. They are one binary, to keep the build short.
//!
//! `kinlog_core::model` states the rules a second time, in their simplest form. `property` checks
//! that the product agrees with it on the random histories of `generate`, and `promises` checks what
//! the dishonest writer of `cheat` cannot do.

mod admitting;
mod cast;
mod cheat;
mod clocked;
mod commands;
mod compare;
mod coverage;
mod devices;
mod duels;
mod forge;
mod forge_keys;
mod generate;
mod growth;
mod inert;
mod key_cases;
mod malformed;
mod peer;
mod people;
mod promises;
mod property;
mod retention;
mod secrets;
mod vouching;
