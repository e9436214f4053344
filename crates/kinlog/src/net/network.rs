//! A node's network as a whole: it starts the tasks that accept, dial and monitor, and ends them when the
//! engine stops.

use std::sync::Arc;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::dialler::Dialler;
use super::hosts::Hosts;
#[cfg(feature = "lan")]
use super::lan::Finder;
use super::links::LinkRunner;
use super::monitor;
use super::router::Router;
use super::transport::{LINGER, Pipe, Transport};
use super::visit::Visit;
use crate::runtime::{Dialling, Handle, NetworkTask, run_to_end};
use crate::types::{Address, Error, LinkError, Retry, Settings, Synced};

#[derive(Clone)]
pub(crate) struct Network {
    dialler: Arc<Dialler>,
    hosts: Arc<Hosts>,
    #[cfg(feature = "lan")]
    finder: Option<Arc<Finder>>,
    closed: watch::Receiver<bool>,
}

impl Network {
    /// Starts the diallers that the engine has registered. With `tasks`, it also dials members and
    /// replicas by itself, and monitors the replicas.
    pub(crate) fn start(
        handle: Handle,
        router: Option<Arc<Router>>,
        settings: &Settings,
        dials: Vec<Dialling>,
        tasks: Option<mpsc::UnboundedReceiver<NetworkTask>>,
    ) -> Self {
        let transport = router.clone().map(|router| router as Arc<dyn Transport>);
        let hosts = Arc::new(Hosts { router, advertised: settings.advertise.clone() });
        let links = Arc::new(LinkRunner::new(handle.clone()));
        #[cfg(feature = "lan")]
        let finder = (transport.clone().filter(|_| settings.lan))
            .map(|transport| Arc::new(Finder::new(handle.clone(), transport, settings)));
        let dialler = Arc::new(Dialler { handle, links, transport });
        let (report_closed, closed) = watch::channel(false);
        let serving = serve(dialler.clone(), hosts.clone(), tasks, settings.clone());
        #[cfg(feature = "lan")]
        let serving = Finder::run_beside(finder.clone(), serving);
        tokio::spawn(async move {
            serving.await;
            report_closed.send_replace(true);
        });
        dials.into_iter().for_each(|dialling| dialler.spawn(dialling));
        Self {
            dialler,
            hosts,
            #[cfg(feature = "lan")]
            finder,
            closed,
        }
    }

    /// Where others can reach this node now.
    pub(crate) fn hosts(&self) -> Vec<String> {
        self.hosts.current()
    }

    /// Has the transports bind afresh, and then the engine start again with what they have found.
    pub(crate) async fn handle_change(&self) -> Result<(), Error> {
        let (dialler, hosts) = (self.dialler.clone(), self.hosts.clone());
        #[cfg(feature = "lan")]
        let finder = self.finder.clone();
        run_to_end(Box::pin(async move {
            // A closed node's transports must not be brought back.
            dialler.handle.ask(|_| Ok(())).await?;
            if let Some(transport) = &dialler.transport {
                transport.network_changed().await;
            }
            let hosts = hosts.current();
            let restart = dialler.handle.ask(move |engine| {
                engine.discovery.set_hosts(hosts.clone());
                engine.handle_network_change();
                Ok(())
            });
            restart.await?;
            // The engine has just forgotten who was nearby, and this finds them again.
            #[cfg(feature = "lan")]
            finder.inspect(|finder| finder.network_changed());
            Ok(())
        }))
        .await
    }

    /// Starts dialling a peer. Unless `retry` is bounded, its address is first made durable.
    pub(crate) async fn connect(&self, address: Address, retry: Retry) -> Result<Dialling, Error> {
        let dialler = self.dialler.clone();
        // It is a task, so that a caller who stops waiting leaves no address without its dialler.
        let started = tokio::spawn(async move {
            let handle = &dialler.handle;
            if !retry.is_bounded() {
                let address = address.clone();
                handle.ask(move |engine| engine.remember(&address)).await?;
            }
            let register = handle.ask_with_channels(move |engine, channels| {
                Ok(channels.add_dialler(engine.dial(address.clone(), retry.clone())))
            });
            let dialling = register.await?;
            dialler.spawn(dialling.clone());
            Ok(dialling)
        });
        started.await.unwrap_or(Err(Error::Closed))
    }

    /// Prepares a visit to a peer, which dials these addresses if it has to.
    pub(crate) fn visit(&self, peer: IdentityId, addresses: Vec<Address>) -> Visit {
        Visit::new(&self.dialler, peer, addresses)
    }

    /// Syncs over a pipe until either side stops. It succeeds if the link ends with a goodbye.
    pub(crate) async fn sync_over(&self, pipe: Pipe) -> Result<Synced, Error> {
        use CloseReason::{Duplicate, Finished};
        let peer = pipe.peer;
        match self.dialler.links.run(pipe).await {
            (Ending::Ours(Finished | Duplicate) | Ending::Theirs(Finished | Duplicate), taken) => {
                Ok(Synced { peer, taken })
            }
            (ending, _) => Err(LinkError::ended(peer, ending).into()),
        }
    }

    /// Waits, once the engine has stopped, until the goodbyes have left and the port is free.
    pub(crate) async fn closed(&self) {
        let _ = self.closed.clone().wait_for(|&closed| closed).await;
    }
}

/// Runs the network's own tasks until the engine stops, and then closes the transport.
async fn serve(
    dialler: Arc<Dialler>,
    hosts: Arc<Hosts>,
    tasks: Option<mpsc::UnboundedReceiver<NetworkTask>>,
    settings: Settings,
) {
    let accept = async {
        while let Some(transport) = &dialler.transport
            && let Some(pipe) = transport.accept().await
        {
            dialler.links.spawn(pipe, None);
        }
        std::future::pending::<()>().await
    };
    let dial = async {
        let Some(tasks) = tasks else { return };
        let monitor = monitor::run(&dialler, settings.monitor_every, settings.low_power);
        let _ = tokio::join!(biased; run_tasks(&dialler, tasks), monitor);
    };
    let share = hosts.keep_sharing(&dialler.handle, &dialler.links.started);
    tokio::select! {
        biased;
        _ = dialler.handle.stopped() => {}
        _ = async { tokio::join!(biased; share, accept, dial) } => {}
    }
    let _ = timeout(LINGER, dialler.links.all_ended()).await;
    if let Some(transport) = &dialler.transport {
        let _ = timeout(LINGER, transport.close()).await;
    }
}

async fn run_tasks(dialler: &Arc<Dialler>, mut tasks: mpsc::UnboundedReceiver<NetworkTask>) {
    let mut visits = JoinSet::new();
    while let Some(task) = tasks.recv().await {
        match task {
            NetworkTask::Dial(dialling) => dialler.spawn(dialling),
            NetworkTask::VisitDropped(address) => {
                visits.spawn(monitor::visit_dropped(dialler.clone(), address));
            }
        }
        while visits.try_join_next().is_some() {}
    }
}
