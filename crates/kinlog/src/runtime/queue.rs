//! The jobs that wait for a turn. Neighbouring calls that publish to one group become one job, and so
//! share an entry.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use kinlog_core::{GroupId, MessageId, Refusal, limits};
use tokio::sync::{SetOnce, mpsc};

use super::threads::lock;
use crate::engine::writer::fits_an_entry;
use crate::engine::{Engine, Job};
use crate::types::Error;

/// How many jobs the queue holds. Further callers wait for room.
pub(super) const CAPACITY: usize = 4096;

/// Publishing one message of up to this many bytes is a light job, and so is importing as many.
pub(super) const LIGHT_BYTES: usize = 16 << 10;

type Published = Result<Vec<MessageId>, Error>;

#[derive(Clone)]
pub(super) struct Queue {
    jobs: mpsc::Sender<Box<dyn Job>>,
    /// The batch of the last job in the queue, if that job publishes. A caller may join only this one,
    /// because joining an earlier batch would let its messages overtake another call.
    last: Arc<Mutex<Weak<Batch>>>,
}

/// Messages that are within the size limit, one after another in one buffer. If each had its own,
/// freeing those on the engine's thread would cost as much as encrypting them.
#[derive(Default)]
pub(crate) struct Bodies<'a> {
    bytes: Cow<'a, [u8]>,
    lengths: Vec<usize>,
}

/// What one job publishes, for one or more callers.
struct Batch {
    group: GroupId,
    /// Callers add to these until the job takes them.
    open: Mutex<Option<Bodies<'static>>>,
    /// It is set to `None` if the node stops first.
    outcome: SetOnce<Option<Published>>,
}

struct Publish {
    batch: Arc<Batch>,
    taken: Option<Bodies<'static>>,
    ids: Vec<MessageId>,
}

impl Queue {
    pub(super) fn new() -> (Self, mpsc::Receiver<Box<dyn Job>>) {
        let (jobs, waiting) = mpsc::channel(CAPACITY);
        (Self { jobs, last: Arc::default() }, waiting)
    }

    /// The job is dropped if the node has stopped.
    pub(super) async fn push(&self, job: Box<dyn Job>) {
        let Ok(room) = self.jobs.reserve().await else { return };
        let mut last = lock(&self.last);
        *last = Weak::new();
        room.send(job);
    }

    /// Returns once the messages are durable, or with `None` if the node stops first.
    pub(super) async fn publish(&self, group: GroupId, bodies: Bodies<'_>) -> Option<Published> {
        let room = self.jobs.reserve().await.ok()?;
        let (batch, own) = self.join_or_start(group, bodies, room);
        let outcome = batch.outcome.wait().await.as_ref()?;
        Some(outcome.as_ref().map(|ids| ids[own].to_vec()).map_err(Error::clone))
    }

    /// Adds the messages to the last batch, or queues a new one. Returns the batch and their range in it.
    fn join_or_start(
        &self,
        group: GroupId,
        bodies: Bodies<'_>,
        room: mpsc::Permit<'_, Box<dyn Job>>,
    ) -> (Arc<Batch>, Range<usize>) {
        let mut last = lock(&self.last);
        if let Some(batch) = last.upgrade().filter(|batch| batch.group == group)
            && let Some(own) = batch.add(&bodies)
        {
            return (batch, own);
        }
        let own = 0..bodies.lengths.len();
        let open = Bodies { bytes: bodies.bytes.into_owned().into(), lengths: bodies.lengths };
        let batch =
            Arc::new(Batch { group, open: Mutex::new(Some(open)), outcome: SetOnce::new() });
        *last = Arc::downgrade(&batch);
        room.send(Box::new(Publish { batch: batch.clone(), taken: None, ids: Vec::new() }));
        (batch, own)
    }
}

impl<'a> Bodies<'a> {
    pub(crate) fn one(body: &'a [u8]) -> Result<Self, Refusal> {
        check_size(body).map(|()| Self { bytes: body.into(), lengths: vec![body.len()] })
    }

    pub(crate) fn many(
        bodies: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, Refusal> {
        let mut all = Self::default();
        for body in bodies {
            let body = body.as_ref();
            check_size(body)?;
            all.bytes.to_mut().extend_from_slice(body);
            all.lengths.push(body.len());
        }
        Ok(all)
    }

    fn each(&self) -> Vec<&[u8]> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().filter_map(|&length| rest.split_off(..length)).collect()
    }
}

impl Batch {
    /// Adds all of the messages or none, and returns their range in the batch.
    fn add(&self, more: &Bodies<'_>) -> Option<Range<usize>> {
        let mut open = lock(&self.open);
        let Bodies { bytes, lengths } = open.as_mut()?;
        let places = lengths.len()..lengths.len() + more.lengths.len();
        fits_an_entry(places.end, bytes.len() + more.bytes.len()).then(|| {
            bytes.to_mut().extend_from_slice(&more.bytes);
            lengths.extend(&more.lengths);
            places
        })
    }
}

impl Job for Publish {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        let take = || lock(&self.batch.open).take().expect("only the job takes its messages");
        let bodies = self.taken.get_or_insert_with(take).each();
        self.ids = engine.writer().publish(self.batch.group, &bodies)?;
        Ok(())
    }

    fn is_light(&self) -> bool {
        let open = lock(&self.batch.open);
        open.as_ref().is_some_and(|open| matches!(open.lengths[..], [..=LIGHT_BYTES]))
    }

    fn finish(mut self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        let _ = self.batch.outcome.set(Some(outcome.map(|()| std::mem::take(&mut self.ids))));
    }
}

impl Drop for Publish {
    fn drop(&mut self) {
        let _ = self.batch.outcome.set(None);
    }
}

pub(crate) fn check_size(body: &[u8]) -> Result<(), Refusal> {
    Refusal::unless_within("bytes in a message", body.len(), limits::MESSAGE_BYTES)
}
