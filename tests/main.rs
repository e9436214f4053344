//! The whole product, as real `kinlog` processes on real folders, and on loopback.

mod commands;
mod damage;
mod delivery;
mod endless;
mod errors;
mod events;
mod faults;
mod forms;
mod graph;
mod harness;
mod invitations;
mod kills;
mod line;
mod manual;
mod metrics;
mod network;
mod packages;
mod read_only;
mod replay;
mod replicas;
mod secrets;
mod service;
mod structure;
mod terminal;
mod upkeep;
mod watch;
