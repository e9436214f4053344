//! kinlog for other languages, through UniFFI, on the library's public interface alone.
//!
//! Swift uses what is generated from this crate as it is. Kotlin uses its values, and wraps its handles.
//! Python wraps all of it. The comments on exported items become those languages' documentation, so they
//! have no Rust links. Counts are signed, because that is what Kotlin and Swift count with.

// Each module uses only those that are listed before it.
mod error;

mod scalars;

mod runtime;

mod secrets;

mod values;

mod events;

mod options;

mod streams;

mod group;

mod account;

mod node;

uniffi::setup_scaffolding!();
