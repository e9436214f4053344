//! Waits for a folder that another process has open.
//!
//! Only one process at a time can open a node's folder. Most commands keep it for milliseconds, so
//! a command that finds it locked tries again for three seconds before it fails. For example, two
//! `kinlog publish` that start at the same moment both succeed, one after the other.

use std::time::Duration;

use kinlog::{Builder, Error, Node};
use tokio::time::sleep;

use crate::failure::Outcome;

const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(15);

/// The time that is left for retrying a locked folder. Only the delays between tries are counted,
/// so waiting for a `watch` that is slow to open does not use it up.
pub(crate) struct LockRetry {
    remaining: Duration,
}

impl LockRetry {
    pub(crate) fn new() -> Self {
        Self { remaining: LOCK_TIMEOUT }
    }

    /// Sleeps until the next try is due. Returns false, without sleeping, if the time is up.
    pub(crate) async fn wait(&mut self) -> bool {
        let Some(remaining) = self.remaining.checked_sub(RETRY_DELAY) else { return false };
        self.remaining = remaining;
        sleep(RETRY_DELAY).await;
        true
    }
}

/// Opens a node, and retries while another process has its folder locked.
pub(crate) async fn open_node(builder: Builder) -> Outcome<Node> {
    let mut retry = LockRetry::new();
    loop {
        match builder.clone().open().await {
            Err(Error::Locked { .. }) if retry.wait().await => {}
            opened => return Ok(opened?),
        }
    }
}
