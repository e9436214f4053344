//! One link: its rounds, and the order in which it says things.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::frame::{CloseReason, Greeting, Message};
use super::presence::Routes;
use super::share::{Answered, GroupSession, Introduction, takes_from};
use super::wire::Wire;
use super::{Context, Ending, LinkId, Log, PeerState};
use crate::group::Access;
use crate::id::{GroupId, IdentityId};
use crate::limits;
use crate::messages::IndexError;

/// How long a peer may leave its opening announcement unbegun, or unfinished.
const OPENING: Duration = Duration::from_secs(5);
/// News that is only relayed waits this long. More of it then shares a frame, and its author's own
/// announcement gets there first.
pub(super) const RELAY_DELAY: Duration = Duration::from_millis(40);

pub(super) struct Link {
    pub(super) peer: IdentityId,
    pub(super) ours: Greeting,
    pub(super) theirs: Option<Greeting>,
    /// Whether the peer came unasked, and is in none of this node's groups.
    pub(super) stranger: bool,
    pub(super) wire: Wire,
    pub(super) ending: Option<Ending>,
    pub(super) shares: BTreeMap<GroupId, GroupSession>,
    /// How many tips and presences the peer has announced, as of the last count, plus all since.
    pub(super) items: usize,
    pub(super) rounds: Rounds,
    /// When the link began, or the last part of the peer's opening came.
    pub(super) opening_at: Duration,

    /// Small frames that wait only for room in the window.
    pub(super) outbox: VecDeque<Message>,
    /// The groups whose share must be looked at again.
    pub(super) touched: BTreeSet<GroupId>,
    pub(super) to_ask: Agenda,
    pub(super) to_announce: Agenda,
    pub(super) to_push: BTreeSet<GroupId>,
    /// The groups with an answer under way, which take turns.
    pub(super) to_answer: VecDeque<GroupId>,
    /// The groups whose introduction has not been acknowledged.
    pub(super) introducing: BTreeSet<GroupId>,
    /// The groups that have goals left in this round.
    pub(super) unreached: BTreeSet<GroupId>,
    /// The groups whose view has changed since it was last stored.
    pub(super) to_remember: Agenda,
}

/// A round ends when each side has what the other held at its start. The opening is round 1.
#[derive(Default)]
pub(super) struct Rounds {
    /// The latest that either side has begun.
    pub(super) current: u64,
    pub(super) marked: u64,
    pub(super) they_marked: u64,
    pub(super) reached: u64,
    /// The number of the frame that said so.
    pub(super) reached_in: u64,
    pub(super) they_reached: u64,
    pub(super) reported: u64,
    pub(super) opening_reported: bool,
}

/// Groups that need something done, and the earliest time that any of them asked for.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) groups: BTreeSet<GroupId>,
    due: Duration,
}

impl Agenda {
    pub(super) fn add(&mut self, group: GroupId, due: Duration) {
        self.due = self.deadline().map_or(due, |earlier| earlier.min(due));
        self.groups.insert(group);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (!self.groups.is_empty()).then_some(self.due)
    }

    pub(super) fn take_due(&mut self, now: Duration) -> BTreeSet<GroupId> {
        if self.due <= now { std::mem::take(&mut self.groups) } else { BTreeSet::new() }
    }
}

impl Link {
    pub(super) fn new(now: Duration, peer: IdentityId, ours: Greeting) -> Self {
        Self {
            peer,
            ours,
            theirs: None,
            stranger: false,
            wire: Wire::new(now, ours.encode()),
            ending: None,
            shares: BTreeMap::new(),
            items: 0,
            rounds: Rounds { current: 1, ..Rounds::default() },
            opening_at: now,
            outbox: VecDeque::new(),
            touched: BTreeSet::new(),
            to_ask: Agenda::default(),
            to_announce: Agenda::default(),
            to_push: BTreeSet::new(),
            to_answer: VecDeque::new(),
            introducing: BTreeSet::new(),
            unreached: BTreeSet::new(),
            to_remember: Agenda::default(),
        }
    }

    pub(super) fn end(&mut self, farewell: CloseReason) {
        self.ending.get_or_insert(Ending::Ours(farewell));
    }

    /// Whether the peer's opening announcement has come.
    pub(super) fn is_open(&self) -> bool {
        self.rounds.they_marked > 0
    }

    /// A round whose mark has not yet been sent.
    pub(super) fn next_round(&mut self) -> u64 {
        self.rounds.current = self.rounds.current.max(self.rounds.marked + 1);
        self.rounds.current
    }

    pub(super) fn check_limits(&mut self, now: Duration) {
        if self.wire.is_dead(now) {
            self.end(CloseReason::Silent);
        } else if !self.is_open() && now >= self.opening_at + OPENING {
            self.end(CloseReason::NoOpening);
        } else if self.outbox.len() > 4 * limits::LINK_GROUPS {
            self.end(CloseReason::Overloaded);
        }
    }

    pub(super) fn deadline(&self) -> Duration {
        let opening = (!self.is_open()).then_some(self.opening_at + OPENING);
        // With the window full, it is an acknowledgement that lets announcements out, not a timer.
        let announce = self.to_announce.deadline().filter(|_| self.wire.has_room());
        let others = [opening, announce, self.to_ask.deadline(), self.to_remember.deadline()];
        others.into_iter().flatten().fold(self.wire.deadline(), Duration::min)
    }

    pub(super) fn handle_growth(
        &mut self,
        now: Duration,
        group: GroupId,
        logs: &BTreeMap<Log, bool>,
    ) {
        if logs.contains_key(&None) {
            self.touched.insert(group);
        }
        let Some(share) = self.shares.get_mut(&group) else { return };
        if share.serving == Access::Everything {
            share.unannounced.extend(logs.keys());
            let own = logs.values().any(|&own| own);
            self.to_announce.add(group, if own { now } else { now + RELAY_DELAY });
            // While the link opens, the peer is asking for what it lacks.
            let relays = share.online.is_empty() && share.reported == Some(PeerState::Connected);
            if logs.get(&None).is_some_and(|&own| own || relays) {
                self.to_push.insert(group);
            }
        }
        self.wake_asker(now, group);
    }

    pub(super) fn wake_asker(&mut self, now: Duration, group: GroupId) {
        if self.to_ask.groups.contains(&group) {
            self.to_ask.add(group, now);
        }
    }

    /// Judges afresh what the peer may be served of each group that was touched. This comes before
    /// any frame is made, so a link stops serving the moment that its peer is excluded.
    pub(super) fn review(
        &mut self,
        context: Context<'_>,
        stale_routes: &mut BTreeSet<GroupId>,
        poisoned: &BTreeMap<(IdentityId, GroupId), Answered>,
    ) {
        for id in self.touched.clone() {
            let group = context.archive.group(id);
            let access = group.map_or(Access::Nothing, |group| group.access(&self.peer));
            if access == Access::Nothing && !self.shares.contains_key(&id) {
                self.touched.remove(&id);
                continue;
            }
            self.stranger &= access == Access::Nothing;
            let (open, share) = (self.is_open(), self.shares.entry(id).or_default());
            if let Some(answered) = poisoned.get(&(self.peer, id)).filter(|_| !share.poisoned) {
                (share.answered, share.poisoned) = (answered.clone(), true);
            }
            if let Some(group) = group {
                share.opening.retain(|log| group.position(&log.tip.id).is_none());
                let held = share.tips_of(None).iter().filter_map(|log| group.position(&log.tip.id));
                share.common = group.history.frontier(held.chain(share.common.iter().copied()));
            }
            let mut new_round = false;
            if share.serving != access {
                (share.serving, share.fresh) = (access, true);
                // A peer that is added afresh is offered the group afresh.
                share.introduction = Introduction::NotMade;
                self.introducing.remove(&id);
                stale_routes.insert(id);
            }
            if share.fresh {
                self.to_announce.add(id, context.now);
                new_round = true;
            }
            if takes_from(context.archive, context.me, id, self.peer) {
                self.to_ask.add(id, context.now);
                if std::mem::take(&mut share.partial) {
                    self.outbox.push_back(Message::Refresh(id));
                    new_round = true;
                }
            } else {
                // Nothing will be asked for, so the round must not wait for it.
                share.goals.clear();
                self.unreached.remove(&id);
            }
            let unaware = open && share.welcome.is_none() && share.serving == Access::Everything;
            if unaware && share.introduction == Introduction::NotMade {
                self.to_push.insert(id);
                self.introducing.insert(id);
            }
            if new_round {
                self.next_round();
            }
        }
    }

    /// Fills the window: small frames first, then membership, then the rest.
    pub(super) fn transmit(
        &mut self,
        context: Context<'_>,
        id: LinkId,
        routes: &BTreeMap<GroupId, Routes>,
    ) -> Result<(), IndexError> {
        while self.wire.has_room()
            && let Some(message) = self.outbox.pop_front()
        {
            self.wire.send(&message);
        }
        self.push(context)?;
        let marking = self.rounds.marked < self.rounds.current;
        let Rounds { current, they_marked, reached, .. } = self.rounds;
        let reaching = they_marked == current && reached < current && self.unreached.is_empty();
        // The link may close as soon as the round ends, and the peer must know what was taken in it.
        if marking || reaching || self.to_announce.deadline().is_some_and(|due| due <= context.now)
        {
            while self.wire.has_room()
                && let Some(group) = self.to_announce.groups.pop_first()
            {
                self.announce(context, group);
                self.announce_presence(id, group, routes.get(&group));
            }
        }
        if marking && self.wire.has_room() {
            self.rounds.marked = self.rounds.current;
            self.wire.send(&Message::Mark(self.rounds.current));
        }
        if reaching && self.wire.has_room() {
            self.rounds.reached = current;
            self.rounds.reached_in = self.wire.send(&Message::Reached(current));
        }
        self.answer(context)?;
        self.wire.acknowledge(context.now);
        Ok(())
    }
}
