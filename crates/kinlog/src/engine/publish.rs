//! This identity's own messages. Those that callers hand in together share entries.

use std::collections::VecDeque;

use kinlog_core::{EpochId, GroupId, MessageId, limits};
use tokio::sync::oneshot;
use zeroize::Zeroizing;

use super::{Engine, Job, Request, Table};
use crate::Error;

type Reply = oneshot::Sender<Result<Vec<MessageId>, Error>>;

/// Messages for one group, from one or more callers.
pub(crate) struct Publish {
    group: GroupId,
    bodies: Vec<Vec<u8>>,
    /// Each caller, with the number of bodies that are its own.
    callers: Vec<(usize, Reply)>,
    ids: Vec<MessageId>,
}

impl Publish {
    pub(crate) fn new(group: GroupId, bodies: Vec<Vec<u8>>, reply: Reply) -> Self {
        Self { group, callers: vec![(bodies.len(), reply)], bodies, ids: Vec::new() }
    }

    /// Whether it is one short message.
    pub(crate) fn is_light(&self) -> bool {
        matches!(&self.bodies[..], [body] if body.len() <= 16 << 10)
    }

    /// Turns requests into jobs, joining neighbours that publish to one group.
    pub(super) fn merge(requests: Vec<Request>) -> VecDeque<Box<dyn Job>> {
        let mut merged: Vec<Request> = Vec::new();
        for request in requests {
            match (merged.last_mut(), request) {
                (Some(Request::Publish(last)), Request::Publish(next))
                    if last.group == next.group =>
                {
                    last.bodies.extend(next.bodies);
                    last.callers.extend(next.callers);
                }
                (_, request) => merged.push(request),
            }
        }
        let job = |request| match request {
            Request::Job(job) => job,
            Request::Publish(publish) => Box::new(publish) as Box<dyn Job>,
        };
        merged.into_iter().map(job).collect()
    }
}

impl Job for Publish {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.ids = engine.publish(self.group, &self.bodies)?;
        Ok(())
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        let mut ids = self.ids.into_iter();
        for (count, reply) in self.callers {
            let _ = reply.send(outcome.clone().map(|()| ids.by_ref().take(count).collect()));
        }
    }
}

impl Engine {
    pub(crate) fn publish_once(
        &mut self,
        id: GroupId,
        key: &[u8; 32],
        body: &[u8],
    ) -> Result<MessageId, Error> {
        let key = [*id.as_bytes(), *key].concat();
        if let Some(earlier) = self.local(Table::Published, &key)? {
            return Ok(earlier);
        }
        // The entry's batch is still open, so no crash can part the two.
        let message = self.publish(id, &[body.to_vec()])?[0];
        self.set_local(Table::Published, &key, Some(&message)).map(|_| message)
    }

    pub(crate) fn key_for(
        &self,
        id: GroupId,
        epoch: EpochId,
        label: &[u8],
    ) -> Result<Zeroizing<[u8; 32]>, Error> {
        let held = self.held(id)?;
        let key = held.keys.reading_key(&held.group, self.me(), epoch);
        Ok(key.map_err(|reason| Error::NoKey { epoch, reason })?.for_label(epoch, label))
    }

    fn publish(&mut self, id: GroupId, bodies: &[Vec<u8>]) -> Result<Vec<MessageId>, Error> {
        self.held(id)?.group.check_writer(self.me())?;
        let mut ids = Vec::with_capacity(bodies.len());
        while ids.len() < bodies.len() {
            let epoch = self.writing_epoch(id)?;
            let batch = next_batch(&bodies[ids.len()..]);
            let entry = self.compose(id, |author, held| {
                author.publish(&held.group, &held.keys, epoch, &batch)
            })?;
            self.take_own(&entry)?;
            ids.extend(entry.message_ids());
        }
        Ok(ids)
    }

    /// A safe epoch whose key is held. The planner runs only if there is none, so that writers do
    /// not stampede while another member's repair is on its way.
    pub(crate) fn writing_epoch(&mut self, id: GroupId) -> Result<EpochId, Error> {
        self.held(id)?.group.check_writer(self.me())?;
        let chosen =
            |engine: &Self| engine.held(id).map(|held| held.keys.writing_epoch(&held.group));
        if let Some(epoch) = chosen(self)? {
            return Ok(epoch);
        }
        self.repair(id, |_| true)?;
        Ok(chosen(self)?.expect("a member with no step left holds the preferred epoch"))
    }
}

/// As many of the first bodies as one entry should carry, and at least one.
fn next_batch(bodies: &[Vec<u8>]) -> Vec<&[u8]> {
    let mut bytes = 0;
    let fits = |(position, body): &(usize, &Vec<u8>)| {
        bytes += body.len();
        *position == 0 || (bytes <= limits::BATCH_BYTES && *position < limits::BATCH_MESSAGES)
    };
    bodies.iter().enumerate().take_while(fits).map(|(_, body)| body.as_slice()).collect()
}
