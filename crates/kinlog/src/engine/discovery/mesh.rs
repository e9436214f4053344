//! Chooses the few members that this node dials, so that each of its groups stays connected.
//!
//! There are two reasons to dial a member. The node has fewer than three links in the group, or the
//! member is not online and so may be beyond a partition. For example, in a group of fifty whose members
//! all listen, each has three links or a few more, and not forty-nine.
//!
//! Most members that do not answer are simply away. So each is tried ever more seldom, and all such
//! attempts share one budget: what the node spends does not grow with the number that are away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::{DeviceIndex, IdentityId};
use rand::CryptoRng;
use rand::seq::SliceRandom;

use crate::engine::db::{Db, GroupRef};
use crate::engine::peers::Peers;

/// The most members that are dialled in one group, and in all.
const GROUP_DIALS: usize = 6;
const MOST_DIALS: usize = 64;
/// Changes are left to settle for this long, so that presence has caught up with them.
const SETTLE: Duration = Duration::from_secs(1);
/// The pause after a member's first failure, which then doubles.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// How many attempts the budget allows at once.
const BURST: u32 = 12;
/// A link is kept this long after its last group has gone, so that the peer hears why.
const GRACE: Duration = Duration::from_secs(60);

pub(super) struct Mesh {
    /// How many links each group should have.
    links: usize,
    /// The time in which the budget gains one attempt. It is also a member's longest pause.
    interval: Duration,
    /// When the budget will be whole again.
    budget_whole_at: Duration,
    /// The members that have a dialler. One that shares no group any more has the time of its end.
    dialled: BTreeMap<IdentityId, Option<Duration>>,
    failures: BTreeMap<IdentityId, Failures>,
    /// Those that have been seen on the local network, and not tried since.
    sighted: BTreeSet<IdentityId>,
    avoided: BTreeSet<IdentityId>,
    due: Option<Duration>,
}

/// The attempts in a row that have not reached a member.
#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    retry_at: Duration,
}

/// What the choice is made from.
pub(super) struct View<'a> {
    pub(super) db: &'a Db,
    pub(super) peers: &'a Peers,
    /// The identities that have an address.
    pub(super) known: BTreeSet<IdentityId>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The members to dial, each with whether it has failed before.
    pub(super) dial: Vec<(IdentityId, bool)>,
    pub(super) drop: Vec<IdentityId>,
}

impl Mesh {
    pub(super) fn new(low_power: bool) -> Self {
        let (links, minutes) = if low_power { (1, 20) } else { (3, 1) };
        Self {
            links,
            interval: Duration::from_secs(60 * minutes),
            budget_whole_at: Duration::ZERO,
            dialled: BTreeMap::new(),
            failures: BTreeMap::new(),
            sighted: BTreeSet::new(),
            avoided: BTreeSet::new(),
            due: Some(SETTLE),
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.due
    }

    pub(super) fn is_due(&self, now: Duration) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    /// Something has changed that may call for another choice.
    pub(super) fn schedule(&mut self, now: Duration) {
        self.wake_at(now + SETTLE);
    }

    /// A member has a new address, or has said that its old one still holds.
    pub(super) fn handle_address(&mut self, now: Duration, member: IdentityId) {
        self.failures.remove(&member);
        self.schedule(now);
    }

    pub(super) fn handle_sighting(&mut self, now: Duration, member: IdentityId) {
        self.sighted.insert(member);
        self.handle_address(now, member);
    }

    pub(super) fn forget_failures(&mut self, now: Duration) {
        self.failures.clear();
        self.budget_whole_at = now;
        self.wake_at(now);
    }

    pub(super) fn set_avoided(&mut self, peer: IdentityId, avoided: bool) {
        self.dialled.remove(&peer);
        _ = if avoided { self.avoided.insert(peer) } else { self.avoided.remove(&peer) };
    }

    /// Decides which diallers to start and to stop. The caller must do both.
    pub(super) fn plan(&mut self, now: Duration, view: &View<'_>, rng: &mut dyn CryptoRng) -> Plan {
        self.due = None;
        self.note_outcomes(now, view);
        let mut plan = Plan::default();
        if view.known.is_empty() && self.dialled.is_empty() {
            return plan;
        }
        let mut needed: BTreeSet<IdentityId> = BTreeSet::new();
        for group in view.db.groups().filter(|group| group.is_member(&view.db.me())) {
            self.choose(now, view, group, &mut plan, rng);
            needed.extend(self.dialled.keys().filter(|member| group.is_member(member)));
        }
        for (member, end) in &mut self.dialled {
            *end = (!needed.contains(member)).then(|| end.unwrap_or(now + GRACE));
        }
        let ended = self.dialled.extract_if(.., |_, end| end.is_some_and(|end| end <= now));
        plan.drop.extend(ended.map(|(member, _)| member));
        self.dialled.values().flatten().min().copied().inspect(|&end| self.wake_at(end));
        plan
    }

    /// A dialler that is gone has failed, unless one of another kind has taken its place.
    fn note_outcomes(&mut self, now: Duration, View { peers, known, .. }: &View<'_>) {
        for (member, _) in self.dialled.extract_if(.., |&member, _| !peers.is_discovered(member)) {
            let Failures { count, retry_at } = self.failures.entry(member).or_default();
            *retry_at = now + FIRST_PAUSE.saturating_mul(1 << (*count).min(16)).min(self.interval);
            *count = count.saturating_add(1);
        }
        let is_unreached =
            |member: &_| known.contains(member) && !peers.responsive().contains(member);
        self.failures.retain(|member, _| is_unreached(member));
        self.sighted.retain(is_unreached);
    }

    fn choose(
        &mut self,
        now: Duration,
        view: &View<'_>,
        group: GroupRef<'_>,
        plan: &mut Plan,
        rng: &mut dyn CryptoRng,
    ) {
        let responsive = view.peers.responsive();
        let linked = responsive.iter().filter(|peer| group.is_member_or_replica(peer)).count();
        let dialled = Vec::from_iter(self.dialled.keys().filter(|peer| group.is_member(peer)));
        let pending = dialled.iter().filter(|member| !responsive.contains(member)).count();
        let mut lacking = self.links.saturating_sub(linked + pending);
        // One member at a time is tried for a partition, since one link heals it.
        let mut may_explore = pending == 0;
        let mut room = GROUP_DIALS.saturating_sub(dialled.len());

        let is_online = |member: &IdentityId| view.peers.is_online(group.id(), member);
        let mut candidates = self.candidates(view, group);
        candidates.retain(|member| lacking > 0 || !is_online(member));
        candidates.shuffle(rng);
        candidates
            .sort_by_key(|member| (!self.sighted.contains(member), self.failed(member).count));
        for member in candidates {
            let is_wanted = lacking > 0 || (may_explore && !is_online(&member));
            if !is_wanted || room == 0 || self.dialled.len() >= MOST_DIALS {
                continue;
            }
            let Failures { count, retry_at } = self.failed(&member);
            let is_likely = count == 0 && (lacking > 0 || self.sighted.contains(&member));
            let affordable_at = self.budget_whole_at.saturating_sub((BURST - 1) * self.interval);
            if !is_likely {
                if retry_at.max(affordable_at) > now {
                    self.wake_at(retry_at.max(affordable_at));
                    continue;
                }
                self.budget_whole_at = self.budget_whole_at.max(now) + self.interval;
            }
            (lacking, may_explore, room) = (lacking.saturating_sub(1), false, room - 1);
            self.sighted.remove(&member);
            self.dialled.insert(member, None);
            plan.dial.push((member, count > 0));
        }
    }

    /// A group's members that have an address, and neither a link nor a dialler.
    fn candidates(&self, view: &View<'_>, group: GroupRef<'_>) -> Vec<IdentityId> {
        let View { peers, known, .. } = view;
        let mut members: Vec<IdentityId> = match known.len() < group.member_count() {
            true => known.iter().copied().collect(),
            false => group.identities_from(DeviceIndex::new(0)).collect(),
        };
        members.retain(|member| {
            let is_taken = peers.responsive().contains(member)
                || peers.is_dialled(*member)
                || self.dialled.contains_key(member);
            known.contains(member)
                && group.is_member(member)
                && !is_taken
                && !self.avoided.contains(member)
        });
        members
    }

    fn failed(&self, member: &IdentityId) -> Failures {
        self.failures.get(member).copied().unwrap_or_default()
    }

    fn wake_at(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}
