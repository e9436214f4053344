//! Events, confirmation, replicas and faults, with real nodes on a virtual clock, network and disks.

mod compaction;
mod confirmation;
mod consumers;
mod cuts;
mod disks;
mod erasing;
mod expiry;
mod keeping;
mod kinds;
mod losses;
mod metrics;
mod monitor;
mod pages;
mod quotas;
mod receipts;
mod replicas;
mod resuming;
mod support;
mod topics;
mod upkeep;
