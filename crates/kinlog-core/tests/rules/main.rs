//! The core, tested through its public interface. One binary, so that it is linked once.
//!
//! `kinlog_core::model` states the rules a second time, plainly, and `property` holds the product equal to it
//! on the random histories of `generate`.

mod admitting;
mod calls;
mod compare;
mod forge;
mod generate;
mod growth;
mod malformed;
mod peer;
mod property;
mod secrets;
