//! Decides which frames fill a link's window, and in what order.
//!
//! Each burst has control frames first, then pushed membership entries, then announcements, then
//! the frames that end a round, and last the answers, in which groups take turns. For example, a
//! new exclusion is sent ahead of the next batch of a long answer, and a second group's answer does
//! not wait for the end of the first's.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::due::DueGroups;
use super::rounds::Rounds;
use super::sessions::Sessions;
use super::wire::Wire;
use crate::id::{GroupId, IdentityId};
use crate::limits;
use crate::messages::IndexError;
use crate::sync::LinkId;
use crate::sync::context::Context;
use crate::sync::frame::{Message, Packer};
use crate::sync::routing::Routing;

/// The most members in one `Presence` frame.
const FRAME_MEMBERS: usize = 4096;

/// What is waiting to be sent on one link.
#[derive(Default)]
pub(super) struct Scheduler {
    /// Small frames that are ready, and wait only for room in the window.
    control: VecDeque<Message>,
    to_push: BTreeSet<GroupId>,
    to_announce: DueGroups,
    to_answer: VecDeque<GroupId>,
    /// The groups whose introduction is wanted, and has not been acknowledged yet.
    introducing: BTreeSet<GroupId>,
}

/// What the scheduler needs of its link in order to send one burst of frames.
pub(super) struct Burst<'a> {
    pub(super) context: Context<'a>,
    pub(super) link: LinkId,
    pub(super) peer: IdentityId,
    pub(super) routing: &'a Routing,
    pub(super) wire: &'a mut Wire,
    pub(super) sessions: &'a mut Sessions,
    pub(super) rounds: &'a mut Rounds,
}

impl Scheduler {
    /// Whether the peer has left more control frames waiting than an honest one would.
    pub(super) fn is_overloaded(&self) -> bool {
        self.control.len() > 4 * limits::LINK_GROUPS
    }

    pub(super) fn announce_deadline(&self) -> Option<Duration> {
        self.to_announce.deadline()
    }

    pub(super) fn is_introducing(&self, group: GroupId) -> bool {
        self.introducing.contains(&group)
    }

    pub(super) fn queue_control(&mut self, message: Message) {
        self.control.push_back(message);
    }

    pub(super) fn queue_push(&mut self, group: GroupId) {
        self.to_push.insert(group);
    }

    /// Has a group's new tips and presence sent at the time `due`, or earlier.
    pub(super) fn queue_announcement(&mut self, group: GroupId, due: Duration) {
        self.to_announce.add(group, due);
    }

    pub(super) fn queue_answer(&mut self, group: GroupId) {
        self.to_answer.push_back(group);
    }

    pub(super) fn queue_introduction(&mut self, group: GroupId) {
        self.to_push.insert(group);
        self.introducing.insert(group);
    }

    pub(super) fn cancel_introduction(&mut self, group: GroupId) {
        self.introducing.remove(&group);
    }

    /// Ends the introductions that the peer has acknowledged, and marks their sessions dirty.
    pub(super) fn finish_introductions(&mut self, sessions: &mut Sessions, acked: u64) {
        self.introducing.retain(|&group| {
            let is_over = sessions
                .get(group)
                .is_some_and(|session| session.is_introduction_acknowledged(acked));
            if is_over {
                sessions.mark_dirty(group);
            }
            !is_over
        });
    }

    /// Sends what is waiting, as far as the window allows.
    pub(super) fn send(&mut self, burst: &mut Burst<'_>) -> Result<(), IndexError> {
        let now = burst.context.now;
        while burst.wire.has_room()
            && let Some(message) = self.control.pop_front()
        {
            burst.wire.send(&message);
        }
        self.send_pushes(burst)?;

        let owes_mark = burst.rounds.owes_mark();
        let owes_reached = burst.rounds.owes_reached();
        // Delayed announcements go out before `Reached` too, because the link may close as soon as
        // the round ends, and the peer must know what this node took in it.
        if owes_mark || owes_reached || self.announce_deadline().is_some_and(|due| due <= now) {
            self.send_announcements(burst);
        }
        if owes_mark && burst.wire.has_room() {
            burst.wire.send(&Message::Mark(burst.rounds.current()));
            burst.rounds.handle_mark_sent();
        }
        if owes_reached && burst.wire.has_room() {
            let frame = burst.wire.send(&Message::Reached(burst.rounds.current()));
            burst.rounds.handle_reached_sent(frame);
        }
        self.send_answers(burst)?;
        burst.wire.end_burst(now);
        Ok(())
    }

    fn send_pushes(&mut self, burst: &mut Burst<'_>) -> Result<(), IndexError> {
        while burst.wire.has_room()
            && let Some(id) = self.to_push.pop_first()
        {
            let context = burst.context.session(id, burst.peer);
            let (Some(group), Some(session)) = (context.group(), burst.sessions.get_mut(id)) else {
                continue;
            };
            if self.is_introducing(id) && !session.has_started_introduction() {
                if let Some(offer) = session.start_introduction(context, group)? {
                    burst.wire.send(&Message::Offer(id, offer.bytes.into()));
                }
                if !session.has_started_introduction() {
                    // This node is out of the group. It tries again if the roster changes.
                    self.cancel_introduction(id);
                    continue;
                }
            } else {
                session.queue_new_entries(context);
            }
            let batch = session.poll_push(context, burst.wire.batch_budget())?;
            send_batch(burst.wire, id, batch);
            if session.handle_pushed(burst.wire.last_sent()) {
                self.queue_push(id);
            }
        }
        Ok(())
    }

    fn send_announcements(&mut self, burst: &mut Burst<'_>) {
        while burst.wire.has_room()
            && let Some(id) = self.to_announce.pop()
        {
            let Some(session) = burst.sessions.get_mut(id) else { continue };
            if let Some(group) = burst.context.archive.group(id) {
                for announce in session.poll_announcements(group) {
                    burst.wire.send(&Message::Announce(announce));
                }
            }
            if session.is_mutual() {
                let online = burst.routing.advertised_to(id, burst.link, burst.peer);
                for changes in session.poll_presence(online).chunks(FRAME_MEMBERS) {
                    burst.wire.send(&Message::Presence(id, changes.to_vec()));
                }
            }
        }
    }

    fn send_answers(&mut self, burst: &mut Burst<'_>) -> Result<(), IndexError> {
        while burst.wire.has_room()
            && let Some(id) = self.to_answer.pop_front()
        {
            let context = burst.context.session(id, burst.peer);
            let Some(session) = burst.sessions.get_mut(id) else { continue };
            let Some(part) = session.poll_answer(context, burst.wire.batch_budget())? else {
                continue;
            };
            send_batch(burst.wire, id, part.batch);
            match part.end {
                Some(served) => _ = burst.wire.send(&Message::Served(id, served)),
                None => self.queue_answer(id),
            }
        }
        Ok(())
    }
}

fn send_batch(wire: &mut Wire, group: GroupId, batch: Packer) {
    if batch.count > 0 {
        wire.send(&Message::Batch(group, batch.bytes.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cbor;
    use crate::group::Access;
    use crate::sync::frame::Want;
    use crate::testing::{BOB, TestNode, id};

    /// The kinds of the frames in the first burst of a link that has some of everything to send.
    fn first_burst(window: usize) -> Vec<String> {
        let node = TestNode::with_member(BOB);
        let group = node.group.id();
        let mut sessions = Sessions::new(BTreeSet::new(), true);
        let session = sessions.named_by_peer(group).unwrap();
        session.review(node.session(BOB), Access::Everything);
        let want = Want { group, guess: true, membership: Some(Vec::new()), messages: Vec::new() };
        session.handle_want(node.session(BOB), &want).unwrap();

        let mut scheduler = Scheduler::default();
        scheduler.queue_answer(group);
        scheduler.queue_announcement(group, Duration::MAX);
        scheduler.queue_introduction(group);
        scheduler.queue_control(Message::Refresh(group));
        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        wire.set_window(window);
        let mut burst = Burst {
            context: node.context(),
            link: 1,
            peer: id(BOB),
            routing: &Routing::default(),
            wire: &mut wire,
            sessions: &mut sessions,
            rounds: &mut Rounds::new(),
        };
        scheduler.send(&mut burst).unwrap();

        let kind = |frame: &Vec<u8>| {
            let (_, message): (u64, Message) = cbor::decode(frame, frame.len()).unwrap();
            format!("{message:?}").split('(').next().unwrap().to_owned()
        };
        wire.take_frames()[1..].iter().map(kind).collect()
    }

    #[test]
    fn frames_go_out_by_priority_until_the_window_is_full() {
        let all = ["Refresh", "Offer", "Batch", "Announce", "Mark", "Batch", "Served"];
        assert_eq!(first_burst(limits::WINDOW_BYTES), all);
        assert_eq!(first_burst(1), all[..1]);
    }
}
