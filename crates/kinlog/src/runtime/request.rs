//! The job of a caller who waits for a result.

use kinlog_core::GroupId;
use tokio::sync::oneshot;

use super::threads::AnyValue;
use crate::engine::{Engine, Job};
use crate::types::Error;

pub(super) type Work = Box<dyn FnMut(&mut Engine) -> Result<Answer, Error> + Send>;

/// What a request's work returns.
pub(super) struct Answer {
    pub(super) value: AnyValue,
    /// The group to repair before the caller gets the value.
    pub(super) repair: Option<GroupId>,
}

/// How a request's work is run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Usual,
    /// It shares its commit with no other.
    Exclusive,
    /// It needs little time and memory.
    Light,
}

pub(super) struct Request {
    work: Work,
    mode: Mode,
    answer: Option<Answer>,
    reply: oneshot::Sender<Result<AnyValue, Error>>,
}

impl Request {
    pub(super) fn new(
        work: Work,
        mode: Mode,
    ) -> (Self, oneshot::Receiver<Result<AnyValue, Error>>) {
        let (reply, result) = oneshot::channel();
        (Self { work, mode, answer: None, reply }, result)
    }
}

impl Job for Request {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.answer = Some((self.work)(engine)?);
        Ok(())
    }

    fn is_exclusive(&self) -> bool {
        self.mode == Mode::Exclusive
    }

    fn is_light(&self) -> bool {
        self.mode == Mode::Light
    }

    fn group_to_repair(&self) -> Option<GroupId> {
        self.answer.as_ref()?.repair
    }

    fn finish(self: Box<Self>, _: &mut Engine, outcome: Result<(), Error>) {
        let Self { answer, reply, .. } = *self;
        let _ = reply.send(outcome.map(|()| answer.expect("the work has succeeded").value));
    }
}
