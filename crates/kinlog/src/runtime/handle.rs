//! The way to the engine from async code.

use std::sync::Arc;

use kinlog_core::entry::Verifier;
use kinlog_core::{DeviceIndex, GroupId, MessageId};

use super::actor::Actor;
use super::channels::Channels;
use super::closing;
use super::queue::{Bodies, LIGHT_BYTES, Queue};
use super::request::{Answer, Mode, Request, Work};
use super::threads::{AnyValue, BoxFuture, blocking, downcast, lock};
use crate::engine::{Engine, Once};
use crate::host::Host;
use crate::types::{Error, Identity, Reporter};

/// Hands jobs to a node's engine. It does not keep the node open, so the node's own tasks can hold one.
///
/// The generic methods only box their closure, so the code that queues a job and waits for it is compiled
/// once, and not once for each call. Nothing is queued until the returned future is first polled.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) identity: Arc<Identity>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) verifier: Arc<Verifier>,
    pub(crate) progress: Reporter,
    queue: Queue,
    actor: Arc<Actor>,
}

impl Handle {
    /// Starts running an engine.
    pub(crate) fn start(
        engine: Engine,
        channels: Channels,
        identity: Identity,
        progress: Reporter,
    ) -> Self {
        let groups = engine.db.groups();
        let known = groups.flat_map(|group| group.rules().identities_from(DeviceIndex::new(0)));
        let (queue, jobs) = Queue::new();
        Self {
            identity: Arc::new(identity),
            host: engine.host.clone(),
            verifier: Arc::new(Verifier::knowing(known)),
            progress,
            queue,
            actor: Actor::start(engine, channels, jobs),
        }
    }

    /// Runs some work on the engine, and returns its result once all that it wrote or read is durable.
    ///
    /// The work may be run more than once, if the database has to be loaded again.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        downcast(self.request(erase(work), Mode::Usual))
    }

    /// As [`Handle::ask`], for work that stores so many bytes. If they are few, it wakes fewer threads.
    pub(crate) fn ask_to_store<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        downcast(
            self.request(erase(work), if bytes <= LIGHT_BYTES { Mode::Light } else { Mode::Usual }),
        )
    }

    /// As [`Handle::ask`], for work that also subscribes to some of the engine's effects.
    pub(crate) fn ask_with_channels<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&mut Engine, &mut Channels) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let channels = self.actor.channels.clone();
        self.ask(move |engine| work(engine, &mut lock(&channels)))
    }

    /// As [`Handle::ask`], for work that shares its commit with no other.
    pub(crate) fn ask_exclusively<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        downcast(self.request(erase(work), Mode::Exclusive))
    }

    /// As [`Handle::ask`], for work that also returns the group that it has changed. Once that is durable,
    /// this identity writes all that it owes the group, if `repair` says so.
    pub(crate) fn change_group<T: Send + 'static>(
        &self,
        repair: bool,
        mut work: impl FnMut(&mut Engine) -> Result<(Option<GroupId>, T), Error> + Send + 'static,
    ) -> impl Future<Output = Result<T, Error>> + Send {
        let answer = move |(id, value): (Option<GroupId>, T)| Answer {
            value: Box::new(value),
            repair: id.filter(|_| repair),
        };
        downcast(self.request(Box::new(move |engine| work(engine).map(answer)), Mode::Usual))
    }

    /// Queues work whose outcome nobody waits for. It is run once at most.
    pub(crate) fn tell(
        &self,
        work: impl FnOnce(&mut Engine) -> Result<(), Error> + Send + 'static,
    ) -> impl Future<Output = ()> + Send {
        self.queue.push(Once::job(Box::new(work)))
    }

    /// As [`Handle::tell`], for work that cannot fail.
    pub(crate) fn inform(
        &self,
        work: impl FnOnce(&mut Engine) + Send + 'static,
    ) -> impl Future<Output = ()> + Send {
        self.tell(|engine| {
            work(engine);
            Ok(())
        })
    }

    /// As [`Handle::inform`], for work that also subscribes to some of the engine's effects.
    pub(crate) fn inform_with_channels(
        &self,
        work: impl FnOnce(&mut Engine, &mut Channels) + Send + 'static,
    ) -> impl Future<Output = ()> + Send {
        let channels = self.actor.channels.clone();
        self.inform(move |engine| work(engine, &mut lock(&channels)))
    }

    /// Publishes messages, and returns their ids once they are durable.
    pub(crate) async fn publish(
        &self,
        group: GroupId,
        bodies: Bodies<'_>,
    ) -> Result<Vec<MessageId>, Error> {
        match self.queue.publish(group, bodies).await {
            Some(published) => published,
            None => Err(self.stopped().await),
        }
    }

    /// Waits until the jobs that are queued now have finished.
    pub(crate) async fn flush(&self) {
        let _ = self.ask(|_| Ok(())).await;
    }

    /// Lets the calls already made finish, and then stops the node.
    pub(crate) async fn close(&self) {
        self.flush().await;
        let actor = self.actor.clone();
        let stop = move || {
            actor.stop(Error::Closed);
            Ok(())
        };
        let _ = blocking(&*self.host, stop).await;
    }

    /// Stops the node, without blocking a thread of a runtime.
    pub(crate) fn stop_in_background(&self) {
        closing::start(self.actor.clone(), &*self.host);
    }

    /// Waits until the node has stopped, and says why.
    pub(crate) async fn stopped(&self) -> Error {
        self.actor.stopped().await
    }

    fn request(&self, work: Work, mode: Mode) -> BoxFuture<'_, Result<AnyValue, Error>> {
        Box::pin(async move {
            let (request, result) = Request::new(work, mode);
            self.queue.push(Box::new(request)).await;
            match result.await {
                Ok(result) => result,
                Err(_) => Err(self.stopped().await),
            }
        })
    }
}

fn erase<T: Send + 'static>(
    mut work: impl FnMut(&mut Engine) -> Result<T, Error> + Send + 'static,
) -> Work {
    Box::new(move |engine| Ok(Answer { value: Box::new(work(engine)?), repair: None }))
}
