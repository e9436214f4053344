//! Sends entries: those that are pushed, and the answers of both lanes. Groups take turns, one frame
//! each, so a long answer in one group does not hold up a short one in another.

use std::collections::{BTreeSet, VecDeque};

use super::burst::Burst;
use super::splitter::Splitter;
use crate::id::GroupId;
use crate::messages::IndexError;
use crate::sync::Lane;
use crate::sync::frame::{EntryHash, Message};
use crate::sync::session::Packed;

#[derive(Default)]
pub(super) struct EntrySender {
    to_push: Turns,
    /// The groups with an answer under way, in each lane.
    to_answer: [Turns; 2],
    splitters: [Splitter; 2],
}

/// Groups that wait for their turn.
#[derive(Default)]
struct Turns {
    ready: VecDeque<GroupId>,
    /// Those whose next entry must go in parts, for which there was no room.
    blocked: VecDeque<GroupId>,
    all: BTreeSet<GroupId>,
}

/// What came of [`EntrySender::push_next`].
pub(super) enum Pushed {
    /// No group can push now.
    Nothing,
    Some,
    /// The group has nothing more to push.
    All(GroupId),
}

impl EntrySender {
    pub(super) fn is_pushing(&self, group: GroupId) -> bool {
        self.to_push.all.contains(&group)
    }

    pub(super) fn pushing(&self) -> impl Iterator<Item = GroupId> {
        self.to_push.all.iter().copied()
    }

    pub(super) fn queue_push(&mut self, group: GroupId) {
        self.to_push.add(group);
    }

    pub(super) fn queue_answer(&mut self, group: GroupId, lane: Lane) {
        self.to_answer[lane as usize].add(group);
    }

    pub(super) fn handle_resume(&mut self, entry: EntryHash, held: u32) {
        self.splitters.iter_mut().for_each(|splitter| splitter.handle_resume(entry, held));
    }

    /// One side no longer holds the group.
    pub(super) fn cancel_parts(&mut self, group: GroupId) {
        self.splitters.iter_mut().for_each(|splitter| splitter.cancel(group));
    }

    /// Gives one group its turn to push. `introducing` are those whose introduction is wanted.
    pub(super) fn push_next(
        &mut self,
        burst: &mut Burst<'_>,
        introducing: &mut BTreeSet<GroupId>,
    ) -> Result<Pushed, IndexError> {
        let splitter = &mut self.splitters[Lane::Membership as usize];
        let Some(id) = self.to_push.next(splitter) else { return Ok(Pushed::Nothing) };
        if splitter.send_part(burst, id) {
            self.to_push.add(id);
            return Ok(Pushed::Some);
        }
        let budget = burst.budget(splitter.has_room());
        let context = burst.context.session(id, burst.peer);
        let (Some(group), Some(session)) = (context.group(), burst.sessions.get_mut(id)) else {
            return Ok(Pushed::All(id));
        };
        if introducing.contains(&id) && !session.has_started_introduction() {
            if let Some(offer) = session.start_introduction(context, group)? {
                burst.wire.send(&Message::Offer(id, offer.bytes.into()));
            }
            if !session.has_started_introduction() {
                // This node has no seat to show. It tries again if the roster changes.
                introducing.remove(&id);
                return Ok(Pushed::All(id));
            }
        } else {
            session.queue_new_entries(context);
        }
        let packed = session.poll_push(context, budget)?;
        if matches!(&packed, Packed::Batch(batch) if batch.count == 0) {
            session.handle_pushed(burst.wire.last_sent());
            return Ok(Pushed::All(id));
        }
        self.to_push.send(burst, splitter, id, packed);
        Ok(Pushed::Some)
    }

    /// Gives one group its turn to answer in a lane, and says whether any could.
    pub(super) fn answer_next(
        &mut self,
        burst: &mut Burst<'_>,
        lane: Lane,
    ) -> Result<bool, IndexError> {
        let (turns, splitter) =
            (&mut self.to_answer[lane as usize], &mut self.splitters[lane as usize]);
        let Some(id) = turns.next(splitter) else { return Ok(false) };
        if splitter.send_part(burst, id) {
            turns.add(id);
            return Ok(true);
        }
        let budget = burst.budget(splitter.has_room());
        let context = burst.context.session(id, burst.peer);
        let Some(session) = burst.sessions.get_mut(id) else { return Ok(true) };
        let Some(part) = session.poll_answer(context, lane, budget)? else { return Ok(true) };
        turns.send(burst, splitter, id, part.entries);
        if let Some(served) = part.end {
            burst.wire.send(&match lane {
                Lane::Membership if burst.terms.is_version_2() => {
                    Message::MembershipServed(id, served)
                }
                _ => Message::Served(id, served),
            });
        }
        Ok(true)
    }
}

impl Turns {
    fn add(&mut self, group: GroupId) {
        if self.all.insert(group) {
            self.ready.push_back(group);
        }
    }

    /// Removes the group whose turn it is.
    fn next(&mut self, splitter: &Splitter) -> Option<GroupId> {
        let unblocked = self.blocked.pop_front_if(|_| splitter.has_room());
        let group = unblocked.or_else(|| self.ready.pop_front())?;
        self.all.remove(&group);
        Some(group)
    }

    /// Sends what a group has packed, and gives the group another turn.
    fn send(
        &mut self,
        burst: &mut Burst<'_>,
        splitter: &mut Splitter,
        id: GroupId,
        packed: Packed,
    ) {
        match packed {
            Packed::Batch(batch) if batch.count == 0 => {}
            Packed::Batch(batch) => _ = burst.wire.send(&Message::Batch(id, batch.bytes.into())),
            Packed::Large(entry, position) => splitter.begin(id, entry, position),
            Packed::Blocked => {
                self.all.insert(id);
                return self.blocked.push_back(id);
            }
        }
        self.add(id);
    }
}
