//! Answers the peer's requests to expand a summary, one frame at a time.
//!
//! A part that holds little, or of which the peer holds nothing, is announced outright. Any other gets
//! a summary of its own. Each frame is made when it is sent, so it shows only what may be served then.

use std::collections::VecDeque;

use super::burst::Burst;
use super::catalog::Item;
use crate::id::{GroupId, IdentityId};
use crate::sync::frame::{Expand, Message};
use crate::sync::ranges::{FEW, PARTS, Range, Scope};

/// The most logs in one frame of an answer.
const FRAME_LOGS: usize = 64;

#[derive(Default)]
pub(super) struct Expander {
    requests: VecDeque<Expand>,
    /// What is left of the answer to the request that was begun last.
    steps: VecDeque<Step>,
}

/// One frame of an answer.
enum Step {
    Summary(Scope, Range),
    Membership(GroupId),
    Logs(GroupId, Vec<IdentityId>),
    End(Scope),
}

impl Expander {
    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn queue(&mut self, request: Expand) {
        self.requests.push_back(request);
    }

    /// Takes one step, and says whether there was one.
    pub(super) fn send_next(&mut self, burst: &mut Burst<'_>) -> bool {
        if self.steps.is_empty()
            && let Some(request) = self.requests.pop_front()
        {
            self.plan(burst, request);
        }
        match self.steps.pop_front() {
            Some(Step::Summary(scope, range)) => burst.send_summary(scope, range),
            Some(Step::Membership(group)) => send_tips(burst, group, true, Vec::new()),
            Some(Step::Logs(group, authors)) => send_tips(burst, group, false, authors),
            Some(Step::End(scope)) => _ = burst.wire.send(&Message::Expanded(scope)),
            None => return false,
        }
        true
    }

    fn plan(&mut self, burst: &Burst<'_>, Expand { scope, range, differing, empty }: Expand) {
        for digit in (0..PARTS).filter(|digit| (differing | empty) & 1 << digit != 0) {
            let part = range.part(digit);
            let items = burst.catalog().items(scope, part);
            if items.len() > FEW && part.has_parts() && empty & 1 << digit == 0 {
                self.steps.push_back(Step::Summary(scope, part));
            } else {
                items.into_iter().for_each(|item| self.plan_item(item));
            }
        }
        self.steps.push_back(Step::End(scope));
    }

    fn plan_item(&mut self, item: Item<'_>) {
        let step = match (item, self.steps.back_mut()) {
            (Item::Membership(group), _) => Step::Membership(group.id()),
            (Item::Messages(group), _) if group.authors().len() > FEW => {
                Step::Summary(Scope::Logs(group.id()), Range::ALL)
            }
            (Item::Messages(group), _) if group.authors().is_empty() => return,
            (Item::Messages(group), _) => {
                Step::Logs(group.id(), group.authors().iter().copied().collect())
            }
            (Item::Log(_, &author), Some(Step::Logs(_, authors))) if authors.len() < FRAME_LOGS => {
                return authors.push(author);
            }
            (Item::Log(group, &author), _) => Step::Logs(group.id(), vec![author]),
        };
        self.steps.push_back(step);
    }
}

fn send_tips(burst: &mut Burst<'_>, id: GroupId, with_membership: bool, authors: Vec<IdentityId>) {
    let session = burst.sessions.get_mut(id).filter(|session| session.serves_everything());
    if let (Some(group), Some(session)) = (burst.context.archive.group(id), session) {
        burst.wire.send(&Message::Announce(session.list_tips(group, with_membership, authors)));
    }
}
