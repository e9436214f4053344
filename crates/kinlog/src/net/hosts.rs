//! Where others can reach this node, and telling the engine when that changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::router::Router;
use super::transport::Transport;
use crate::runtime::Handle;

/// Nothing tells a listener on every interface that one has a new address, so it looks this often.
const REREAD: Duration = Duration::from_secs(5 * 60);

pub(super) struct Hosts {
    pub(super) router: Option<Arc<Router>>,
    /// These stand in for where QUIC listens, and not for the other transports.
    pub(super) advertised: Vec<String>,
}

impl Hosts {
    pub(super) fn current(&self) -> Vec<String> {
        let routers = self.router.iter();
        match self.advertised.is_empty() {
            true => routers.flat_map(|router| router.hosts()).collect(),
            false => {
                routers.flat_map(|it| it.added_hosts()).chain(self.advertised.clone()).collect()
            }
        }
    }

    /// Gives the engine the hosts for this node's address record, now and whenever they change. A new
    /// link is often the first sign of a change.
    pub(super) async fn keep_sharing(&self, handle: &Handle, new_link: &Notify) {
        let Some(router) = &self.router else { return };
        loop {
            let hosts = self.current();
            let shared = hosts.clone();
            handle.inform(move |engine| engine.discovery.set_hosts(shared)).await;
            while self.current() == hosts {
                tokio::select! {
                    biased;
                    () = router.hosts_changed() => {}
                    () = new_link.notified() => {}
                    () = sleep(REREAD), if !hosts.is_empty() => {}
                }
            }
        }
    }
}
