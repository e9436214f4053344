//! The notebook: its core on the simulator, its program as real processes, and its photos on loopback.

#[cfg(feature = "photos")]
mod photos;
mod processes;
#[path = "../program.rs"]
mod program;
mod season;
