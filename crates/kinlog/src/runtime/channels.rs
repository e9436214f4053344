//! Delivers the engine's effects to the tasks and callers that wait for them.
//!
//! Whoever wants to hear of an effect registers here from inside a job. No effect is delivered while a job
//! runs, so none can be missed. For example, the job that starts a round of sync also registers the
//! channel on which its end is reported. When the node stops every sender is dropped, which ends all waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kinlog_core::GroupId;
use kinlog_core::sync::{Answer, CloseReason, Ending, LinkId};
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use crate::engine::{DialId, DialTicket, Effect};
use crate::types::{Address, Change, EventPosition, LinkError};

/// How many changes a slow listener may fall behind by.
const CHANGES: usize = 1024;
/// A link is closed once this many bytes wait to be written to it. The sync window keeps an honest peer
/// far below that, so this only stops one that acknowledges frames which it has not read.
const UNWRITTEN_BYTES: usize = 64 << 20;

/// The sending end of every channel out of the engine.
pub(crate) struct Channels {
    network_tasks: Option<mpsc::UnboundedSender<NetworkTask>>,
    links: BTreeMap<LinkId, LinkChannels>,
    dials: BTreeMap<DialId, watch::Sender<DialStatus>>,
    changes: broadcast::Sender<Change>,
    acks: watch::Sender<()>,
    replica_checks: watch::Sender<()>,
    last_event: watch::Sender<EventPosition>,
    /// The links that could not take their frames, and that the engine has yet to be told of.
    failed_links: Vec<(LinkId, Ending)>,
}

/// The way to the task that runs a link.
pub(crate) struct LinkSender {
    pub(crate) outbound: mpsc::UnboundedSender<Outbound>,
    /// How many bytes of frames have been sent on `outbound`. The task subtracts what it has written.
    pub(crate) unwritten: Arc<AtomicUsize>,
}

/// What the task that runs a link is told.
pub(crate) enum Outbound {
    Frames(Vec<Vec<u8>>),
    Opened,
    /// How the link ended, and how many entries were taken from it.
    Closed(Ending, u64),
}

/// A dialler that the engine has registered. It must stop when the sender of `status` is dropped.
#[derive(Clone)]
pub(crate) struct Dialling {
    pub(crate) ticket: DialTicket,
    pub(crate) status: watch::Receiver<DialStatus>,
}

/// What a dialler, and whoever started it, waits on.
#[derive(Clone)]
pub(crate) struct DialStatus {
    /// Whether there is a link to the peer, whoever dialled, on which it has been heard lately.
    pub(crate) linked: bool,
    pub(crate) gave_up: Option<LinkError>,
    /// How often the dialler has been told to try at once.
    pub(crate) nudges: u64,
}

/// What the network must do, though the application has not asked for it.
pub(crate) enum NetworkTask {
    Dial(Dialling),
    /// Sync once with a replica that has been dropped, which then tells those who still use it.
    VisitDropped(Address),
}

struct LinkChannels {
    task: LinkSender,
    /// The callers that wait for a round, each with the round's number.
    rounds: Vec<(u64, oneshot::Sender<u64>)>,
    /// The callers that wait for the answer to a token, each with the token's group.
    petitions: Vec<(Option<GroupId>, oneshot::Sender<Answer>)>,
}

impl Default for Channels {
    fn default() -> Self {
        Self {
            network_tasks: None,
            links: BTreeMap::new(),
            dials: BTreeMap::new(),
            changes: broadcast::Sender::new(CHANGES),
            acks: watch::Sender::default(),
            replica_checks: watch::Sender::default(),
            last_event: watch::Sender::default(),
            failed_links: Vec::new(),
        }
    }
}

impl Channels {
    pub(crate) fn add_link(&mut self, id: LinkId, task: LinkSender) {
        self.links.insert(id, LinkChannels { task, rounds: Vec::new(), petitions: Vec::new() });
    }

    pub(crate) fn add_dialler(&mut self, ticket: DialTicket) -> Dialling {
        let status = DialStatus { linked: ticket.linked, gave_up: None, nudges: 0 };
        let (sender, status) = watch::channel(status);
        self.dials.insert(ticket.id, sender);
        Dialling { ticket, status }
    }

    /// Waits for the end of a round, which gives the number of entries taken from the link so far. The
    /// sender is dropped if the link closes first.
    pub(crate) fn await_round(&mut self, id: LinkId, round: u64) -> Option<oneshot::Receiver<u64>> {
        let (sender, end) = oneshot::channel();
        self.links.get_mut(&id)?.rounds.push((round, sender));
        Some(end)
    }

    /// Waits for the answer to a petition about a group. The sender is dropped if the link closes first.
    pub(crate) fn await_answer(
        &mut self,
        id: LinkId,
        group: Option<GroupId>,
    ) -> Option<oneshot::Receiver<Answer>> {
        let (sender, answer) = oneshot::channel();
        self.links.get_mut(&id)?.petitions.push((group, sender));
        Some(answer)
    }

    pub(crate) fn subscribe_network_tasks(&mut self) -> mpsc::UnboundedReceiver<NetworkTask> {
        let (sender, tasks) = mpsc::unbounded_channel();
        self.network_tasks = Some(sender);
        tasks
    }

    pub(crate) fn subscribe_changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    /// Is marked as changed whenever what peers hold may have changed.
    pub(crate) fn subscribe_acks(&self) -> watch::Receiver<()> {
        self.acks.subscribe()
    }

    /// Is marked as changed whenever the monitor should stop resting.
    pub(crate) fn subscribe_replica_checks(&self) -> watch::Receiver<()> {
        self.replica_checks.subscribe()
    }

    /// Follows the position of the last event that is durable.
    pub(crate) fn subscribe_last_event(&self) -> watch::Receiver<EventPosition> {
        self.last_event.subscribe()
    }

    /// Passes an effect on. It never blocks, and a receiver that has gone is no error.
    pub(super) fn deliver(&mut self, effect: Effect) {
        match effect {
            Effect::Send(id, frames) => {
                let ending =
                    self.links.get(&id).and_then(|link| link.task.send_frames(frames).err());
                self.failed_links.extend(ending.map(|ending| (id, ending)));
            }
            Effect::Opened(id) => {
                let Some(link) = self.links.get(&id) else { return };
                let _ = link.task.outbound.send(Outbound::Opened);
            }
            Effect::RoundEnded { link, round, received } => {
                let Some(link) = self.links.get_mut(&link) else { return };
                for (_, caller) in link.rounds.extract_if(.., |(awaited, _)| *awaited <= round) {
                    let _ = caller.send(received);
                }
            }
            Effect::Answered(link, answer) => {
                let Some(link) = self.links.get_mut(&link) else { return };
                for (_, caller) in
                    link.petitions.extract_if(.., |(group, _)| *group == answer.group())
                {
                    let _ = caller.send(answer.clone());
                }
            }
            Effect::Closed { link, ending, received } => {
                let Some(link) = self.links.remove(&link) else { return };
                let _ = link.task.outbound.send(Outbound::Closed(ending, received));
            }
            Effect::Dial(ticket) => {
                let dialling = self.add_dialler(ticket);
                self.send_network_task(NetworkTask::Dial(dialling));
            }
            Effect::DialNow(id) => self.tell_dialler(id, |status| status.nudges += 1),
            Effect::DialLinked(id, linked) => {
                self.tell_dialler(id, |status| status.linked = linked)
            }
            Effect::DialGaveUp(id, failure) => {
                self.tell_dialler(id, |status| status.gave_up = Some(failure))
            }
            Effect::CheckReplicas => self.replica_checks.send_replace(()),
            Effect::DialStopped(id) => _ = self.dials.remove(&id),
            Effect::VisitDroppedReplica(at) => {
                self.send_network_task(NetworkTask::VisitDropped(at))
            }
            Effect::Notify(change) => _ = self.changes.send(change),
            Effect::AcksChanged => self.acks.send_replace(()),
            Effect::LastEvent(last) => {
                self.last_event.send_if_modified(|known| std::mem::replace(known, last) != last);
            }
        }
    }

    /// The links that the engine must close, each with the reason.
    pub(super) fn take_failed_links(&mut self) -> Vec<(LinkId, Ending)> {
        std::mem::take(&mut self.failed_links)
    }

    fn tell_dialler(&self, id: DialId, change: impl FnOnce(&mut DialStatus)) {
        if let Some(status) = self.dials.get(&id) {
            status.send_modify(change);
        }
    }

    fn send_network_task(&self, task: NetworkTask) {
        if let Some(tasks) = &self.network_tasks {
            let _ = tasks.send(task);
        }
    }
}

impl LinkSender {
    fn send_frames(&self, frames: Vec<Vec<u8>>) -> Result<(), Ending> {
        let bytes = frames.iter().map(Vec::len).sum();
        if self.unwritten.fetch_add(bytes, Ordering::Relaxed) > UNWRITTEN_BYTES {
            return Err(Ending::Ours(CloseReason::Overloaded));
        }
        self.outbound.send(Outbound::Frames(frames)).map_err(|_| Ending::Broken)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    fn with_link(unwritten: usize) -> (Channels, mpsc::UnboundedReceiver<Outbound>) {
        let (outbound, task) = mpsc::unbounded_channel();
        let mut channels = Channels::default();
        channels.add_link(1, LinkSender { outbound, unwritten: Arc::new(unwritten.into()) });
        (channels, task)
    }

    #[test]
    fn a_round_ends_the_earlier_ones_and_closing_ends_the_rest() {
        let (mut channels, _task) = with_link(0);
        let [mut early, mut late] = [2, 4].map(|round| channels.await_round(1, round).unwrap());
        channels.deliver(Effect::RoundEnded { link: 1, round: 3, received: 7 });
        assert_eq!((early.try_recv(), late.try_recv()), (Ok(7), Err(TryRecvError::Empty)));
        channels.deliver(Effect::Closed { link: 1, ending: Ending::Broken, received: 7 });
        assert_eq!(late.try_recv(), Err(TryRecvError::Closed));
    }

    #[test]
    fn a_link_that_cannot_take_its_frames_is_reported() {
        let (mut channels, task) = with_link(UNWRITTEN_BYTES);
        channels.deliver(Effect::Send(1, vec![vec![0]]));
        assert_eq!(channels.take_failed_links(), []);
        channels.deliver(Effect::Send(1, vec![vec![0]]));
        assert_eq!(channels.take_failed_links(), [(1, Ending::Ours(CloseReason::Overloaded))]);
        assert_eq!(task.len(), 1);

        let (mut channels, _) = with_link(0);
        channels.deliver(Effect::Send(1, vec![vec![0]]));
        assert_eq!(channels.take_failed_links(), [(1, Ending::Broken)]);
    }
}
