//! Joins async callers to the engine: a task that gathers their jobs, and runs them a turn at a time.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use kinlog_core::entry::Verifier;
use kinlog_core::{GroupId, MessageId};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::engine::{Engine, Job, Next, Once};
use crate::host::{Home, Host, blocking};
use crate::net::Net;
use crate::progress::Reporter;
use crate::queue::{Bodies, CAPACITY, Queue};
use crate::{Error, Identity};

/// What a [`crate::Node`] and its groups share. The node closes when the last one is dropped.
pub(crate) struct Owner {
    pub(crate) handle: Handle,
    pub(crate) net: Arc<Net>,
}

/// The way to the engine. It keeps no node open, so the node's own tasks can hold one.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) identity: Arc<Identity>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) verifier: Arc<Verifier>,
    pub(crate) progress: Reporter,
    queue: Queue,
    slot: Arc<Slot>,
}

struct Slot {
    engine: Mutex<Option<Engine>>,
    /// Why the node has stopped, once it has.
    stopped: watch::Sender<Option<Error>>,
}

impl Handle {
    pub(crate) fn start(
        engine: Engine,
        identity: Identity,
        host: Arc<dyn Host>,
        progress: Reporter,
    ) -> Self {
        let (queue, waiting) = Queue::new();
        let verifier = Arc::new(Verifier::knowing(
            engine.groups().flat_map(|group| group.named_from(kinlog_core::DeviceIndex::default())),
        ));
        let slot =
            Arc::new(Slot { engine: Mutex::new(Some(engine)), stopped: watch::Sender::new(None) });
        tokio::spawn(run(Arc::downgrade(&slot), waiting, host.clone()));
        Self { identity: Arc::new(identity), host, verifier, progress, queue, slot }
    }

    /// Runs some work on the engine, and answers once all that it wrote or saw is durable.
    ///
    /// The work is run again if the index turns out to be damaged.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(work, None, false).await
    }

    /// As [`Handle::ask`]. Once the work is durable, the planner runs for `repair`, if there is one.
    pub(crate) async fn ask_then_repair<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
        repair: Option<Repair<T>>,
    ) -> Result<T, Error> {
        self.submit(work, repair, false).await
    }

    /// As [`Handle::ask`], for work that needs all before it to be durable, and none beside it.
    pub(crate) async fn ask_alone<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(work, None, true).await
    }

    /// Queues work whose outcome nobody waits for. It is run once at most.
    pub(crate) async fn tell(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<(), Error> + Send + 'static,
    ) {
        self.queue.push(Once::job(work)).await;
    }

    /// As [`Handle::tell`], for work that cannot fail.
    pub(crate) async fn note(&self, work: impl FnOnce(&mut Engine) + Send + 'static) {
        self.tell(|engine| {
            work(engine);
            Ok(())
        })
        .await;
    }

    pub(crate) async fn publish(
        &self,
        group: GroupId,
        bodies: Bodies<'_>,
    ) -> Result<Vec<MessageId>, Error> {
        self.queue.publish(group, bodies).await.unwrap_or_else(|| Err(self.why_stopped()))
    }

    /// Lets the calls already made finish, then frees the folder.
    pub(crate) async fn close(&self) {
        let _ = self.ask(|_| Ok(())).await;
        let slot = self.slot.clone();
        let _ = blocking(&*self.host, move || {
            slot.stop(Error::Closed);
            Ok(())
        })
        .await;
    }

    pub(crate) async fn stopped(&self) -> Error {
        let mut stopped = self.slot.stopped.subscribe();
        let reason = stopped.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or(Error::Closed)
    }

    async fn submit<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
        repair: Option<Repair<T>>,
        solitary: bool,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let job = Ask { work, repair, solitary, value: None, committed: false, reply };
        self.queue.push(Box::new(job)).await;
        answer.await.unwrap_or_else(|_| Err(self.why_stopped()))
    }

    fn why_stopped(&self) -> Error {
        self.slot.stopped.borrow().clone().unwrap_or(Error::Closed)
    }
}

impl Deref for Owner {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Owner {
    /// Frees the folder before returning, so that it can be opened again at once.
    fn drop(&mut self) {
        self.slot.stop(Error::Closed);
    }
}

impl Slot {
    /// Returns when the next turn is due, if one is.
    fn turn(&self, now: Duration, jobs: Vec<Box<dyn Job>>) -> Result<Option<Duration>, Error> {
        let mut engine = self.engine.lock().map_err(|_| Error::Closed)?;
        let next = engine.as_mut().ok_or(Error::Closed)?.turn(now, jobs);
        if let Err(error) = &next {
            // After a fatal error memory may be ahead of the disk, so nothing of it is saved.
            *engine = None;
            self.announce(error.clone());
        }
        next
    }

    fn stop(&self, reason: Error) {
        match self.engine.lock() {
            Ok(mut engine) => engine.take().map_or((), Engine::close),
            Err(panicked) => drop(panicked.into_inner().take()),
        }
        self.announce(reason);
    }

    fn announce(&self, reason: Error) {
        self.stopped.send_modify(|first| {
            first.get_or_insert(reason);
        });
    }
}

async fn run(slot: Weak<Slot>, mut queue: mpsc::Receiver<Box<dyn Job>>, host: Arc<dyn Host>) {
    let (start, home) = (Instant::now(), Home::new(&*host));
    let mut deadline = Some(Duration::ZERO);
    loop {
        let mut jobs = Vec::new();
        tokio::select! {
            biased;
            count = queue.recv_many(&mut jobs, CAPACITY) => if count == 0 { return },
            () = sleep_until(start + deadline.unwrap_or_default()), if deadline.is_some() => {}
        }
        let Some(slot) = slot.upgrade() else { return };
        // One more thread to wake would be a large part of what a lone message costs.
        let light = matches!(&jobs[..], [job] if job.is_light())
            && deadline.is_none_or(|due| due > start.elapsed());
        let (now, turning, home) = (start.elapsed(), slot.clone(), home.clone());
        let turn = move || turning.turn(now, jobs);
        match blocking(&*host, move || if light { turn() } else { home.run(turn) }).await {
            Ok(next) => deadline = next,
            Err(error) => break slot.stop(error),
        }
    }
    // A caller may have reserved its place and not yet filled it. Its job must be dropped too, or it
    // would wait for ever.
    queue.close();
    while queue.recv().await.is_some() {}
}

/// Names the group whose planner runs after a call, given the call's result.
pub(crate) type Repair<T> = fn(&T) -> GroupId;

/// The job of a caller who waits for its result.
struct Ask<T, F> {
    work: F,
    repair: Option<Repair<T>>,
    solitary: bool,
    value: Option<T>,
    committed: bool,
    reply: oneshot::Sender<Result<T, Error>>,
}

impl<T: Send, F: FnMut(&mut Engine) -> Result<T, Error> + Send> Job for Ask<T, F> {
    /// The first run does the work. Once that is durable, the job is queued again, and runs the planner.
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        match (&self.value, self.repair) {
            (Some(value), Some(group)) if self.committed => {
                engine.repair(group(value), |_| true).map(drop)
            }
            _ => (self.work)(engine).map(|value| self.value = Some(value)),
        }
    }

    fn is_solitary(&self) -> bool {
        self.solitary
    }

    fn committed(&mut self) -> Next {
        let first = !std::mem::replace(&mut self.committed, true);
        if first && self.repair.is_some() { Next::Again } else { Next::Done }
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        let Self { value, reply, .. } = *self;
        let _ = reply.send(outcome.map(|()| value.expect("the work has run")));
    }
}
