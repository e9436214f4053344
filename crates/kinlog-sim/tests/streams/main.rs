//! Events, confirmation and replicas, with real nodes on a virtual clock, network and disks.

mod confirmation;
mod consumers;
mod kinds;
mod metrics;
mod monitor;
mod pages;
mod replicas;
mod resuming;
mod support;
