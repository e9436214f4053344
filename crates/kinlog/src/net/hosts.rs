//! Where others can reach this node, and telling the engine when that changes.

use std::sync::Arc;

use super::router::Router;
use super::transport::Transport;
use crate::runtime::Handle;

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

    /// Gives the engine the hosts for this node's address record, now and whenever they change.
    pub(super) async fn keep_sharing(&self, handle: &Handle) {
        let Some(router) = &self.router else { return };
        loop {
            let hosts = self.current();
            let shared = hosts.clone();
            handle.inform(move |engine| engine.discovery.set_hosts(shared)).await;
            if self.current() == hosts {
                router.hosts_changed().await;
            }
        }
    }
}
