//! A node's network as a whole: it starts the tasks that accept, dial and monitor, and ends them when the
//! engine stops.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::dialler::Dialler;
use super::links::LinkRunner;
use super::monitor;
use super::transport::{LINGER, Pipe, Transport};
use super::visit::Visit;
use crate::runtime::{Dialling, Handle, PoolTask};
use crate::types::{Address, Error, LinkError, Retry, Settings, Synced};

#[derive(Clone)]
pub(crate) struct Network {
    dialler: Arc<Dialler>,
    /// Where others can reach this node, each as `HOST:PORT`.
    hosts: Vec<String>,
    closed: watch::Receiver<bool>,
}

impl Network {
    /// Starts the diallers that the engine has registered. With `pool_tasks`, it also dials and monitors
    /// replicas.
    pub(crate) fn start(
        handle: Handle,
        transport: Option<Arc<dyn Transport>>,
        settings: &Settings,
        dials: Vec<Dialling>,
        pool_tasks: Option<mpsc::UnboundedReceiver<PoolTask>>,
    ) -> Self {
        let hosts = match settings.advertise.is_empty() {
            true => transport.iter().flat_map(|transport| transport.hosts()).collect(),
            false => settings.advertise.clone(),
        };
        let links = Arc::new(LinkRunner::new(handle.clone()));
        let dialler = Arc::new(Dialler { handle, links, transport });
        let (report_closed, closed) = watch::channel(false);
        let serving = serve(dialler.clone(), pool_tasks, settings.monitor_every);
        tokio::spawn(async move {
            serving.await;
            report_closed.send_replace(true);
        });
        dials.into_iter().for_each(|dialling| dialler.spawn(dialling, Retry::forever()));
        Self { dialler, hosts, closed }
    }

    pub(crate) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Starts dialling a peer. Unless `retry` is bounded, its address is first made durable.
    pub(crate) async fn connect(&self, address: Address, retry: Retry) -> Result<Dialling, Error> {
        let dialler = self.dialler.clone();
        // It is a task, so that a caller who stops waiting leaves no address without its dialler.
        let started = tokio::spawn(async move {
            let handle = &dialler.handle;
            if !retry.is_bounded() {
                let address = address.clone();
                handle.ask(move |engine| engine.db.remember_address(&address)).await?;
            }
            let register = handle.ask_with_channels(move |engine, channels| {
                Ok(channels.add_dialler(engine.dial(address.clone())))
            });
            let dialling = register.await?;
            dialler.spawn(dialling.clone(), retry);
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

/// Accepts links and looks after the pools until the engine stops, and then closes the transport.
async fn serve(
    dialler: Arc<Dialler>,
    pool_tasks: Option<mpsc::UnboundedReceiver<PoolTask>>,
    monitor_every: Duration,
) {
    let accept = async {
        while let Some(transport) = &dialler.transport
            && let Some(pipe) = transport.accept().await
        {
            dialler.links.spawn(pipe, None);
        }
        std::future::pending::<()>().await
    };
    let pools = async {
        let Some(tasks) = pool_tasks else { return };
        tokio::join!(biased; run_pool_tasks(&dialler, tasks), monitor::run(&dialler, monitor_every));
    };
    tokio::select! {
        biased;
        _ = dialler.handle.stopped() => {}
        _ = async { tokio::join!(biased; accept, pools) } => {}
    }
    let _ = timeout(LINGER, dialler.links.all_ended()).await;
    if let Some(transport) = &dialler.transport {
        let _ = timeout(LINGER, transport.close()).await;
    }
}

async fn run_pool_tasks(dialler: &Arc<Dialler>, mut tasks: mpsc::UnboundedReceiver<PoolTask>) {
    let mut visits = JoinSet::new();
    while let Some(task) = tasks.recv().await {
        match task {
            PoolTask::Dial(dialling) => dialler.spawn(dialling, Retry::forever()),
            PoolTask::VisitDropped(address) => {
                visits.spawn(monitor::visit_dropped(dialler.clone(), address));
            }
        }
        while visits.try_join_next().is_some() {}
    }
}
