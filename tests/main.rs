//! The whole product, as real `kinlog` processes on real folders, and on loopback.

mod commands;
mod damage;
mod delivery;
mod events;
mod harness;
mod invitations;
mod kills;
mod line;
mod metrics;
mod network;
mod replay;
mod replicas;
mod service;
mod watch;
