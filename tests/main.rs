//! The whole product, as real `kinlog` processes on real folders.

mod commands;
mod damage;
mod harness;
mod kills;
