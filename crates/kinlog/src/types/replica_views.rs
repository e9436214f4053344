//! What a node can tell of a group's replicas.

use std::time::{Duration, SystemTime};

use kinlog_core::monitor::ReplicaFault;

use super::address::Address;

/// A group's pool, as this node's monitor sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replicas {
    /// How many replicas a member keeps a link to.
    pub copies: u16,
    /// All of them, in the order in which every member prefers them.
    pub pool: Vec<Replica>,
    /// The latest pass of the monitor that took this group.
    pub trace: Option<Trace>,
}

/// One replica of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// Who and where it is.
    pub address: Address,
    /// Whether this node has chosen it.
    pub in_use: bool,
    /// It is healthy at first, and changes only after three passes in a row say otherwise. One that refuses
    /// the group, or has no room for it, is unhealthy at once.
    pub healthy: bool,
    /// Whether any pass has looked at it since this node was opened.
    pub checked: bool,
    /// Why it is unhealthy, or else what the last pass found wrong.
    pub fault: Option<ReplicaFault>,
    /// The same as `fault`, under its earlier name.
    pub ailment: Option<ReplicaFault>,
    /// How many of the entries held here it lacked when it last said.
    pub lag: Option<u64>,
}

/// What one pass of the monitor found and decided.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// Its number, counted from 0 since the node was opened.
    pub pass: u64,
    /// When it began.
    pub began: SystemTime,
    /// Its stages, in order. Today they are `select`, `probe`, `compare`, `sync` and `decide`; a
    /// later release may have others.
    pub stages: Vec<Stage>,
}

/// One stage of a [`Trace`]. The texts are for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Which it is.
    pub name: &'static str,
    /// What it found.
    pub found: String,
    /// What it decided.
    pub decided: String,
    /// How long it took.
    pub took: Duration,
}

impl Replicas {
    /// Whether fewer replicas are healthy than there should be copies.
    pub fn too_few(&self) -> bool {
        self.pool.iter().filter(|replica| replica.healthy).count() < self.copies.into()
    }
}
