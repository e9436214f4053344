//! Replicas: which of each group's pool this node uses, and how healthy the monitor has found them.
//!
//! A member uses the first healthy replicas of the pool, in an order on which all members agree. For
//! example, with a pool of A, B and C and two copies, it dials A and B. Once three passes of the monitor
//! in a row have found A unreachable, it dials B and C.

mod pass;
mod pools;
#[cfg(test)]
mod tests;

pub(crate) use pass::{Finding, HealthChange, Pass};
pub(crate) use pools::Pools;
