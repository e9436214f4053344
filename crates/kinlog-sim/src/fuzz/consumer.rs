//! An application that reads one node's events, acks now and then, and notices a miss or a repeat.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{Error, Event, EventKind, EventOptions, Events, IdentityId, MessageId, Node, Role};

use super::rare::{Rare, Tally};
use super::{Broken, Outcome};

const NAME: &str = "fuzz";

#[derive(Default)]
pub(super) struct Consumer {
    events: Option<Events>,
    /// Every event so far, each once.
    seen: Vec<Event>,
    /// How many of them the present reader has passed.
    at: usize,
    /// How many are acked for certain.
    acked: usize,
    /// Whether the log has been put back, so that the stream must be read afresh.
    rolled_back: bool,
}

/// What an application would show, going by the events alone.
#[derive(Default)]
pub(super) struct Screen {
    pub(super) members: BTreeSet<IdentityId>,
    pub(super) admins: BTreeSet<IdentityId>,
    /// Each message that was reported, and whether it shows.
    pub(super) messages: BTreeMap<MessageId, bool>,
}

impl Consumer {
    pub(super) fn node_restarted(&mut self, rolled_back: bool) {
        self.events = None;
        self.rolled_back |= rolled_back;
    }

    /// Reads all that is ready. The outer error is the node's, and the inner one a broken promise.
    pub(super) async fn drain(
        &mut self,
        node: &Node,
        ack: bool,
        tally: &mut Tally,
    ) -> Result<Outcome, Error> {
        if self.events.is_none()
            && let Err(broken) = self.resume(node).await?
        {
            return Ok(Err(broken));
        }
        let Some(events) = &mut self.events else { return Ok(Ok(())) };
        while let Some(event) = events.next_ready().await? {
            match self.seen.get(self.at) {
                Some(before) if *before == event => tally.count(Rare::EventsAgain, true),
                None if self.seen.last().is_none_or(|last| last.cursor < event.cursor) => {
                    self.seen.push(event)
                }
                _ => {
                    return Ok(Err(broken(format!(
                        "got {:?} out of turn",
                        event.kind.event_type()
                    ))));
                }
            }
            self.at += 1;
        }
        if self.at < self.seen.len() {
            return Ok(Err(broken("lost events that it had seen before a restart".into())));
        }
        if let Some(last) = self.seen.last().filter(|_| ack && self.acked < self.at) {
            events.ack(last.cursor).await?;
            self.acked = self.at;
        }
        Ok(Ok(()))
    }

    pub(super) fn screen(&self, tally: &mut Tally) -> Result<Screen, Broken> {
        let (mut screen, mut confirmed) = (Screen::default(), Vec::new());
        for Event { kind, .. } in &self.seen {
            let in_turn = match *kind {
                EventKind::MemberAdded { who, role, .. } => !screen.set_role(who, role),
                EventKind::RoleChanged { who, role, .. } => screen.set_role(who, role),
                EventKind::ExclusionOverturned { who, role, .. } => !screen.set_role(who, role),
                EventKind::MemberExcluded { who, .. } => screen.set_role(who, Role::Former),
                EventKind::Message(ref message) => {
                    screen.messages.insert(message.id, true).is_none()
                }
                EventKind::MessageWithdrawn { id, .. } => {
                    screen.messages.insert(id, false) == Some(true)
                }
                EventKind::MessageRestored { id, .. } => {
                    screen.messages.insert(id, true) == Some(false)
                }
                EventKind::Confirmed(what) => (!confirmed.contains(&what), confirmed.push(what)).0,
                _ => true,
            };
            if !in_turn {
                return Err(broken(format!("got {} twice, or with no cause", kind.event_type())));
            }
            tally.count(Rare::Overturned, matches!(kind, EventKind::ExclusionOverturned { .. }));
            tally.count(Rare::Withdrawn, matches!(kind, EventKind::MessageWithdrawn { .. }));
            tally.count(Rare::Restored, matches!(kind, EventKind::MessageRestored { .. }));
            tally.count(Rare::ForkedLog, matches!(kind, EventKind::LogForked { .. }));
            tally.count(Rare::Confirmed, matches!(kind, EventKind::Confirmed(_)));
        }
        Ok(screen)
    }

    /// An ack that a crash interrupted may or may not have been stored, so the node is asked.
    async fn resume(&mut self, node: &Node) -> Result<Outcome, Error> {
        let mut options = EventOptions::new().consumer(NAME);
        if self.rolled_back {
            (self.seen, self.acked, options) = (Vec::new(), 0, options.from_beginning());
        }
        let events = node.events_with(options).await?;
        let acked = node.consumers().await?[0].acked;
        self.at = self.seen.iter().take_while(|event| event.cursor <= acked).count();
        if self.at < self.acked {
            return Ok(Err(broken("lost an ack".into())));
        }
        (self.events, self.acked, self.rolled_back) = (Some(events), self.at, false);
        Ok(Ok(()))
    }
}

impl Screen {
    /// Says whether the identity was a member before.
    fn set_role(&mut self, who: IdentityId, role: Role) -> bool {
        let set = |of: &mut BTreeSet<IdentityId>, least| {
            if role >= least { !of.insert(who) } else { of.remove(&who) }
        };
        set(&mut self.admins, Role::Admin);
        set(&mut self.members, Role::Member)
    }
}

fn broken(what: String) -> Broken {
    Broken::new("events", format!("a consumer {what}"))
}
