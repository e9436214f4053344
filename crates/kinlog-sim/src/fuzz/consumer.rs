//! A simulated application that reads one node's events, and acknowledges some of them.
//!
//! After a restart, the node must repeat exactly the events since the last acknowledgement, in the
//! same order. For example, a consumer that saw events 1 to 5 and acknowledged 3 must get 4 and 5
//! again, and then only new ones.
//!
//! Once the file `keys` has changed, messages are reported at other places, so events may repeat. None may
//! move to before the acknowledgement, unless the consumer has had it.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{
    Error, Event, EventKind, EventOptions, Events, GroupId, IdentityId, MessageId, Node, Role,
};

use super::rare::{RareBranch, Reached};
use super::{Broken, Outcome};

const NAME: &str = "fuzz";

#[derive(Default)]
pub(super) struct Consumer {
    events: Option<Events>,
    /// Every event so far, each once.
    seen: Vec<Event>,
    /// How many of those the present stream has delivered.
    at: usize,
    /// How many of those are certain to have been acknowledged.
    acked: usize,
    /// Whether the node's log was restored from a copy, so that its events must be read from the
    /// beginning.
    rolled_back: bool,
    /// Whether the node has been given another file `keys` since the stream was last opened.
    has_other_keys: bool,
    /// Whether that has ever happened.
    may_have_lost_a_secret: bool,
    /// The events that it had seen before such changes.
    earlier: Vec<Event>,
}

/// What an application would display of one group, derived from the events alone.
#[derive(Default)]
pub(super) struct AppState {
    /// The members, with their roles.
    pub(super) roles: BTreeMap<IdentityId, Role>,
    /// The devices, if the group is an account's.
    pub(super) devices: BTreeSet<IdentityId>,
    /// The name, if the group has been renamed.
    pub(super) name: Option<String>,
    pub(super) is_upgraded: bool,
    /// Each message that was reported, and whether it is visible.
    pub(super) messages: BTreeMap<MessageId, bool>,
}

impl Consumer {
    pub(super) fn node_restarted(&mut self, rolled_back: bool, has_other_keys: bool) {
        self.events = None;
        self.rolled_back |= rolled_back;
        self.has_other_keys |= has_other_keys;
        self.may_have_lost_a_secret |= has_other_keys;
    }

    /// Reads every event that is ready. The outer error is the node's, and the inner one is a
    /// broken promise.
    pub(super) async fn drain(
        &mut self,
        node: &Node,
        ack: bool,
        reached: &mut Reached,
    ) -> Result<Outcome, Error> {
        if self.events.is_none()
            && let Err(broken) = self.resume(node).await?
        {
            return Ok(Err(broken));
        }
        let Some(events) = &mut self.events else { return Ok(Ok(())) };
        while let Some(event) = events.next_ready().await? {
            match self.seen.get(self.at) {
                Some(before) if *before == event => reached.mark(RareBranch::EventsAgain, true),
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

    /// Applies a group's events so far, and fails on one that makes no sense after those before it.
    pub(super) fn app_state(
        &self,
        group: GroupId,
        reached: &mut Reached,
    ) -> Result<AppState, Broken> {
        let mut app_state = AppState::default();
        let mut confirmed = Vec::new();
        for Event { kind, .. } in self.seen.iter().filter(|event| event.group == group) {
            let is_valid = match *kind {
                EventKind::MemberAdded { who, role, .. } => !app_state.set_role(who, role),
                EventKind::RoleChanged { who, role, .. } => app_state.set_role(who, role),
                EventKind::ExclusionOverturned { who, role, .. } => !app_state.set_role(who, role),
                EventKind::MemberExcluded { who, .. } => app_state.set_role(who, Role::Former),
                EventKind::Message(ref message) => {
                    app_state.messages.insert(message.id, true).is_none()
                }
                // A node that has lost a secret cannot tell which messages it reported before.
                EventKind::MessageWithdrawn { id, .. } if !app_state.messages.contains_key(&id) => {
                    self.may_have_lost_a_secret
                }
                EventKind::MessageWithdrawn { id, .. } => {
                    app_state.messages.insert(id, false) == Some(true)
                }
                EventKind::MessageRestored { id, .. } => {
                    app_state.messages.insert(id, true) == Some(false)
                }
                EventKind::Confirmed(what) => {
                    let is_new = !confirmed.contains(&what);
                    confirmed.push(what);
                    is_new
                }
                EventKind::DeviceAdded { who, .. } | EventKind::InvitationUsed { who, .. } => {
                    app_state.roles.contains_key(&who)
                }
                EventKind::DeviceRemoved { who, .. } => !app_state.roles.contains_key(&who),
                EventKind::DeviceLinked { who, .. } => app_state.devices.insert(who),
                EventKind::DeviceUnlinked { who, .. } => app_state.devices.remove(&who),
                EventKind::Upgraded { .. } => !std::mem::replace(&mut app_state.is_upgraded, true),
                EventKind::Renamed { ref name, .. } => {
                    app_state.name.replace(name.clone()).as_ref() != Some(name)
                }
                _ => true,
            };
            if !is_valid {
                return Err(broken(format!("got {} twice, or with no cause", kind.event_type())));
            }
            reached.mark(
                RareBranch::Overturned,
                matches!(kind, EventKind::ExclusionOverturned { .. }),
            );
            reached.mark(RareBranch::Withdrawn, matches!(kind, EventKind::MessageWithdrawn { .. }));
            reached.mark(RareBranch::Restored, matches!(kind, EventKind::MessageRestored { .. }));
            reached.mark(RareBranch::ForkedLog, matches!(kind, EventKind::LogForked { .. }));
            reached.mark(RareBranch::Renamed, matches!(kind, EventKind::Renamed { .. }));
            reached
                .mark(RareBranch::Overused, matches!(kind, EventKind::InvitationOverused { .. }));
            reached.mark(RareBranch::Confirmed, matches!(kind, EventKind::Confirmed(_)));
        }
        Ok(app_state)
    }

    /// Reopens the stream after a restart. An acknowledgement that a crash interrupted may or may
    /// not have been stored, so this asks the node where the consumer is.
    async fn resume(&mut self, node: &Node) -> Result<Outcome, Error> {
        let mut options = EventOptions::new().consumer(NAME);
        if self.rolled_back || self.has_other_keys {
            self.earlier.append(&mut self.seen);
            self.acked = 0;
            options = options.from_beginning();
        }
        let events = node.events_with(options).await?;
        if self.has_other_keys
            && !self.rolled_back
            && let Some(event) = self.skipped(node).await?
        {
            let what = format!("never gets {}, since its keys changed", event.kind.event_type());
            return Ok(Err(broken(what)));
        }
        let acked = node.consumers().await?[0].acked;
        self.at = self.seen.iter().take_while(|event| event.cursor <= acked).count();
        if self.at < self.acked {
            return Ok(Err(broken("lost an ack".into())));
        }
        self.events = Some(events);
        self.acked = self.at;
        (self.rolled_back, self.has_other_keys) = (false, false);
        Ok(Ok(()))
    }

    /// An event that the consumer has never had, and that a stream from its acknowledgement leaves out.
    async fn skipped(&self, node: &Node) -> Result<Option<Event>, Error> {
        let Some(consumer) = node.consumers().await?.pop() else { return Ok(None) };
        let mut events = node.events_with(EventOptions::new().from_beginning()).await?;
        while let Some(event) = events.next_ready().await?.filter(|it| it.cursor <= consumer.acked)
        {
            if !self.earlier.iter().any(|it| it.group == event.group && it.kind == event.kind) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}

impl AppState {
    /// Sets a role, and returns whether the identity was a member before.
    fn set_role(&mut self, who: IdentityId, role: Role) -> bool {
        match role {
            Role::Former => self.roles.remove(&who).is_some(),
            _ => self.roles.insert(who, role).is_some(),
        }
    }
}

fn broken(what: String) -> Broken {
    Broken::new("events", format!("a consumer {what}"))
}
