//! The whole product, as real `kinlog` processes on real folders, and on loopback.

mod commands;
mod damage;
mod harness;
mod invitations;
mod kills;
mod line;
mod network;
mod replay;
mod service;
mod watch;
