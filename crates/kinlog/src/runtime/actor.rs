//! The actor: it owns the engine, and its task runs a turn whenever there are jobs or a deadline passes.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::channels::Channels;
use super::queue::CAPACITY;
use super::threads::{EngineThread, lock};
use crate::engine::{Engine, Job};
use crate::host::Host;
use crate::types::Error;

pub(super) struct Actor {
    /// Absent once the node has stopped.
    engine: Mutex<Option<Engine>>,
    pub(super) channels: Arc<Mutex<Channels>>,
    /// Why the node has stopped, once it has.
    stopped: watch::Sender<Option<Error>>,
}

impl Actor {
    /// Starts the task. It ends when the actor stops or is dropped.
    pub(super) fn start(
        engine: Engine,
        channels: Channels,
        jobs: mpsc::Receiver<Box<dyn Job>>,
    ) -> Arc<Self> {
        let host = engine.host.clone();
        let actor = Arc::new(Self {
            engine: Mutex::new(Some(engine)),
            channels: Arc::new(Mutex::new(channels)),
            stopped: watch::Sender::new(None),
        });
        tokio::spawn(run(Running(Arc::downgrade(&actor)), jobs, host));
        actor
    }

    /// Waits for a running turn, closes the engine and frees the folder. This blocks.
    pub(super) fn stop(&self, mut reason: Error) {
        match self.engine.lock() {
            Ok(mut engine) => {
                if let Some(engine) = engine.take() {
                    engine.close(&mut |effect| lock(&self.channels).deliver(effect));
                }
            }
            Err(panicked) => {
                drop(panicked.into_inner().take());
                reason = Error::Panicked;
            }
        }
        self.announce_stop(reason);
    }

    /// Waits until the node has stopped, and says why.
    pub(super) async fn stopped(&self) -> Error {
        let _ = self.stopped.subscribe().wait_for(Option::is_some).await;
        self.stopped.borrow().clone().unwrap_or(Error::Closed)
    }

    /// Returns when the next turn is due, if one is.
    fn turn(&self, now: Duration, jobs: Vec<Box<dyn Job>>) -> Result<Option<Duration>, Error> {
        let mut slot = self.engine.lock().map_err(|_| Error::Panicked)?;
        let engine = slot.as_mut().ok_or(Error::Closed)?;
        let next = engine.turn(now, jobs, &mut |effect| lock(&self.channels).deliver(effect));
        for (link, ending) in lock(&self.channels).take_failed_links() {
            engine.peers.close_link(link, ending);
        }
        if let Err(error) = &next {
            // After a fatal error memory may be ahead of the disk, so nothing of it is saved.
            *slot = None;
            self.announce_stop(error.clone());
        }
        next
    }

    /// Ends every wait on the node. Only the first reason is kept.
    fn announce_stop(&self, reason: Error) {
        *lock(&self.channels) = Channels::default();
        self.stopped.send_modify(|first| _ = first.get_or_insert(reason));
    }
}

/// The task's hold on its actor. If the task is dropped, as when its runtime shuts down, no call will be
/// answered any more, and those who wait are told.
struct Running(Weak<Actor>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|actor| actor.announce_stop(Error::Closed));
    }
}

async fn run(actor: Running, mut queue: mpsc::Receiver<Box<dyn Job>>, host: Arc<dyn Host>) {
    let start = Instant::now();
    let thread = EngineThread::new(host);
    let mut deadline = Some(Duration::ZERO);
    loop {
        let mut jobs = Vec::new();
        tokio::select! {
            biased;
            count = queue.recv_many(&mut jobs, CAPACITY) => if count == 0 { return },
            () = sleep_until(start + deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
        let Some(actor) = actor.0.upgrade() else { return };
        let now = start.elapsed();
        // Waking a second thread would be a large part of what a lone message costs.
        let is_light =
            matches!(&jobs[..], [job] if job.is_light()) && deadline.is_none_or(|due| due > now);
        let turning = actor.clone();
        match thread.run(is_light, move || turning.turn(now, jobs)).await {
            Ok(next) => deadline = next,
            Err(error) => break actor.stop(error),
        }
    }
    // A caller may have reserved its place in the queue and not yet filled it. Its job must be dropped
    // too, or it would wait for ever.
    queue.close();
    while queue.recv().await.is_some() {}
}
