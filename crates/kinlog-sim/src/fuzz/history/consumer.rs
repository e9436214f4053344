//! A simulated application that reads one node's events now and then, and the check that a rebuild changes
//! nothing.
//!
//! It may be weeks behind, across restarts and compactions. Whenever it has caught up, it must have had each
//! message that its node shows, and have been told of each that was erased or that went before it came to it.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{
    Cursor, Error, Event, EventKind, EventOptions, EventType, Events, GroupId, MessageId, Node,
};

use super::device::Report;
use super::messages::{broken, is_erased};
use super::rare::RareBranch;
use super::run::Run;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

const NAME: &str = "fuzz";

#[derive(Default)]
pub(super) struct Consumer {
    /// The reader, which stays open until the node restarts.
    events: Option<Events>,
    /// The events that it has had, without those that a restart has taken back.
    seen: Vec<Event>,
    /// The last acknowledgement that has returned, and how many of the events it covers.
    acked: Option<(Cursor, usize)>,
    /// Whether it must start again, because its node's log has been restored.
    has_old_log: bool,
    /// Whether a message may be reported twice, since the node may have lost it and got it back.
    may_repeat: bool,
    /// Whether its node's clock has been wrong, and may have hidden a message just as the consumer came to it.
    may_skip: bool,
    /// The messages that the node has shown since the consumer last caught up, and how many events it had then.
    pub(super) due: BTreeSet<MessageId>,
    caught_up_at: usize,
}

impl Consumer {
    pub(super) fn node_restarted(&mut self) {
        self.events = None;
    }

    pub(super) fn folder_changed(&mut self, has_old_log: bool) {
        if has_old_log {
            *self = Self { has_old_log, may_skip: self.may_skip, ..Self::default() };
        }
        self.may_repeat = true;
        self.due.clear();
    }

    pub(super) fn clock_changed(&mut self) {
        (self.may_repeat, self.may_skip) = (true, true);
    }

    pub(super) fn keep_changed(&mut self) {
        self.may_repeat = true;
    }

    /// Reads up to `most` events, and says whether that was all. The inner error is what has gone wrong with
    /// the stream.
    async fn read(
        &mut self,
        node: &Node,
        most: u32,
        ack: bool,
        has_compacted: bool,
    ) -> Result<Result<bool, String>, Error> {
        if self.events.is_none() {
            let options = EventOptions::new().consumer(NAME);
            let options = if self.has_old_log { options.from_beginning() } else { options };
            let events = node.events_with(options).await?;
            match self.acked {
                Some((cursor, count)) if cursor == events.cursor() => self.seen.truncate(count),
                None if self.has_old_log => self.seen.clear(),
                Some((cursor, _)) if cursor > events.cursor() && !self.may_repeat => {
                    return Ok(Err("has lost an ack".into()));
                }
                // An acknowledgement that a crash has interrupted may have been stored.
                _ => self.seen.retain(|event| event.cursor <= events.cursor()),
            }
            self.caught_up_at = self.caught_up_at.min(self.seen.len());
            self.events = Some(events);
        }
        let events = self.events.as_mut().expect("it has just been opened");
        let mut is_all = false;
        for _ in 0..most {
            let Some(event) = events.next_ready().await? else {
                is_all = true;
                break;
            };
            // A compaction moves a record's events about messages up, if it removes an earlier one.
            let may_have_moved = has_compacted && is_about_a_message(&event);
            if let Some(last) =
                self.seen.last().filter(|it| it.cursor >= event.cursor && !may_have_moved)
            {
                let [last, next] = [last, &event].map(|it| it.kind.event_type());
                return Ok(Err(format!("gets {next} after {last}, with no later cursor")));
            }
            self.seen.push(event);
        }
        if let Some(last) = self.seen.last().filter(|_| ack) {
            events.ack(last.cursor).await?;
            (self.acked, self.has_old_log) = (Some((last.cursor, self.seen.len())), false);
        }
        Ok(Ok(is_all))
    }

    /// Each message that it has had, with whether it still takes that to show.
    fn messages(&self) -> BTreeMap<MessageId, bool> {
        let shows = |event: &Event| match event.kind {
            EventKind::Message(ref message) => Some((message.id, true)),
            EventKind::MessageRestored { id, .. } => Some((id, true)),
            EventKind::MessageWithdrawn { id, .. } | EventKind::MessageErased { id, .. } => {
                Some((id, false))
            }
            _ => None,
        };
        self.seen.iter().filter_map(shows).collect()
    }

    /// The messages that it has had twice.
    fn repeated(&self) -> Vec<MessageId> {
        let mut had = BTreeSet::new();
        let again = |event: &Event| match &event.kind {
            EventKind::Message(message) if !had.insert(message.id) => Some(message.id),
            _ => None,
        };
        self.seen.iter().filter_map(again).collect()
    }
}

pub(super) async fn read(run: &mut Run, who: MachineNo, most: u32, ack: bool) -> Outcome {
    let failure =
        |what: String| Broken::new("events", format!("the consumer on {} {what}", name(who)));
    let device = &mut run.devices[who];
    let is_resuming = device.has_compacted && device.consumer.acked.is_some();
    let read = device.consumer.read(run.world.node(who), most, ack, device.has_compacted).await;
    if run.tolerate(who, read)?.transpose().map_err(failure)? != Some(true) {
        return Ok(());
    }
    run.reached.mark(RareBranch::ResumedAfterCompaction, is_resuming);
    let consumer = &mut run.devices[who].consumer;
    let (had, repeated) = (consumer.messages(), consumer.repeated());
    let since = std::mem::replace(&mut consumer.caught_up_at, consumer.seen.len());
    let is_told =
        consumer.seen[since..].iter().any(|it| matches!(it.kind, EventKind::MessagesGone { .. }));
    run.reached.mark(RareBranch::ToldOfGone, is_told);
    let due = std::mem::take(&mut consumer.due);
    if consumer.may_skip {
        return Ok(());
    }
    // An entry is reported anew if an `erase` that names it is withdrawn.
    let is_twice = |id: &&MessageId| {
        let mut siblings = run.recording.entry(id.entry()).message_ids();
        siblings.all(|id| run.recording.erasures_of(id).is_empty())
    };
    if let Some(id) =
        repeated.iter().find(is_twice).filter(|_| !run.devices[who].consumer.may_repeat)
    {
        let entry = run.recording.entry(id.entry());
        return Err(broken(run, "events", who, "has twice given its consumer", entry));
    }
    let shown = run.devices[who].report.iter().flat_map(|report| report.shown.keys());
    for id in BTreeSet::from_iter(shown.chain(had.keys()).chain(&due).copied()) {
        let entry = run.recording.entry(id.entry()).clone();
        let device = &run.devices[who];
        let clock = device.clock(run.now());
        let is_over = run.recording.expiry(&entry) <= clock || device.is_beyond_keep(&entry, clock);
        let wrong = match (had.get(&id), device.shows(id)) {
            (None | Some(false), true) => "has a consumer that has missed",
            (None, false) if is_over && !device.has_payload(entry.id()) && !is_told => {
                "has not told its consumer that it missed"
            }
            (Some(true), false)
                if !is_over && device.has_payload(entry.id()) && is_erased(run, who, id) =>
            {
                "has not told its consumer of the erasing of"
            }
            _ => continue,
        };
        return Err(broken(run, "events", who, wrong, &entry));
    }
    Ok(())
}

/// Checks that a node which starts from a machine's log and keys alone reports what the running one does, and
/// that the running one still does once it has rebuilt its index.
pub(super) async fn rebuild(run: &mut Run, who: MachineNo) -> Outcome {
    let (node, group) = (run.world.node(who).clone(), run.group);
    if run.group_on(who).await.is_none() {
        return Ok(());
    }
    let machine = &mut run.world.machines[who];
    let states = async {
        let before = State::of(&node, group).await?;
        let (copy, _) = machine.isolated_copy().await?;
        let copied = State::of(&copy, group).await?;
        copy.close().await;
        match node.verify().await {
            Ok(_) | Err(Error::KeyLost { .. }) => {}
            Err(error) => return Err(error),
        }
        Ok((before, [copied, State::of(&node, group).await?]))
    };
    let states = states.await;
    let Some((before, after)) = run.tolerate(who, states)? else { return Ok(()) };
    run.reached.mark(RareBranch::Rebuilt, run.devices[who].has_compacted);
    match after.iter().find_map(|after| before.difference(after)) {
        Some(what) => {
            Err(Broken::new("rebuild", format!("{} has {what} after a rebuild", name(who))))
        }
        None => Ok(()),
    }
}

fn is_about_a_message(event: &Event) -> bool {
    use EventType::{Confirmed, Message, MessageErased, MessageRestored, MessageWithdrawn};
    matches!(
        event.kind.event_type(),
        Message | MessageErased | MessageRestored | MessageWithdrawn | Confirmed
    )
}

/// What must not depend on how a node came by its index.
struct State {
    report: Report,
    /// Where each message is in the stream of events.
    places: Vec<(Cursor, MessageId)>,
}

impl State {
    async fn of(node: &Node, group: GroupId) -> Result<Self, Error> {
        let mut events = node.events_with(EventOptions::new().from_beginning()).await?;
        let mut places = Vec::new();
        while let Some(event) = events.next_ready().await? {
            if let EventKind::Message(message) = event.kind {
                places.push((event.cursor, message.id));
            }
        }
        Ok(Self { report: Report::of(node, &node.group(group).await?).await?, places })
    }

    fn difference(&self, other: &Self) -> Option<&'static str> {
        let (ours, theirs) = (&self.report.status, &other.report.status);
        let claims = [
            ("other messages", self.report.shown == other.report.shown),
            ("messages at other cursors", self.places == other.places),
            ("other members", self.report.members == other.report.members),
            ("other settings", (ours.retention, ours.keep) == (theirs.retention, theirs.keep)),
            ("another epoch", (ours.epoch, ours.has_key) == (theirs.epoch, theirs.has_key)),
            ("other forks", ours.forked == theirs.forked),
            ("other entries missing", ours.missing_entries == theirs.missing_entries),
        ];
        claims.into_iter().find(|(_, holds)| !holds).map(|(what, _)| what)
    }
}
