//! Chooses the few members that this node dials, so that each of its groups stays connected.
//!
//! There are two reasons to dial a member. The node has fewer than three links in the group, or the
//! member is not online and so may be beyond a partition. For example, in a group of fifty whose members
//! all listen, each has three links or a few more, and not forty-nine.
//!
//! Most members that do not answer are simply away. So each is tried ever more seldom, and attempts that
//! may fail share one budget, in which all members of all groups take turns. What the node spends does
//! not grow with the number that are away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::IdentityId;
use rand::CryptoRng;
use rand::seq::SliceRandom;

use super::budget::Budget;
use crate::engine::db::{Db, GroupRef, LOW_POWER};
use crate::engine::peers::Peers;
use crate::types::Error;

/// The most members that are dialled in one group, and in all.
const GROUP_DIALS: usize = 6;
const MOST_DIALS: usize = 64;
/// The most in all, for the sake of a group that has no link.
const MOST_FIRST_DIALS: usize = 256;
/// Changes are left to settle for this long, so that presence has caught up with them.
const SETTLE: Duration = Duration::from_secs(1);
/// The pause after a member's first failure, which then doubles.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// The time in which the budget gains one attempt, by default and at low power. It is also the longest
/// pause for one member, and there the member's own low power counts too.
const INTERVAL: Duration = Duration::from_secs(60);
const LOW_POWER_INTERVAL: Duration = Duration::from_secs(20 * 60);
/// How many attempts the budget allows at once. A group that has no link gets twice as many first
/// attempts, and a change of network brings back half as many.
const BURST: u32 = 12;
/// A link is kept this long after its last group has gone, so that the peer hears why.
const GRACE: Duration = Duration::from_secs(60);

pub(super) struct Mesh {
    /// How many links each group should have.
    links: usize,
    interval: Duration,
    low_power: bool,
    budget: Budget,
    /// The members whose attempt the budget has paid for. It is paid back if they answer.
    paid_for: BTreeSet<IdentityId>,
    /// The members that have a dialler. One that shares no group any more has the time of its end.
    dialled: BTreeMap<IdentityId, Option<Duration>>,
    failures: BTreeMap<IdentityId, Failures>,
    /// Those that have been seen on the local network, and not tried since.
    sighted: BTreeSet<IdentityId>,
    due: Option<Duration>,
}

/// The attempts in a row that have not reached a member.
#[derive(Clone, Copy, Default)]
struct Failures {
    count: u32,
    retry_at: Duration,
}

/// What one group may still dial.
struct Need {
    /// How many more links it should have.
    lacking: usize,
    /// Whether it has neither a link nor a dialler.
    is_cut_off: bool,
    /// Whether it may try a member who is not online. One at a time will do, since one link heals a
    /// partition.
    may_explore: bool,
    room: usize,
}

/// A group in which a member could be dialled.
struct Reason {
    /// Its place among the needs.
    need: usize,
    is_online: bool,
}

/// What the choice is made from.
pub(super) struct View<'a> {
    pub(super) db: &'a Db,
    pub(super) peers: &'a Peers,
    /// The identities that have an address, and may be dialled.
    pub(super) known: BTreeSet<IdentityId>,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The members to dial, each with whether a probe must do.
    pub(super) dial: Vec<(IdentityId, bool)>,
    pub(super) drop: Vec<IdentityId>,
}

impl Mesh {
    pub(super) fn new(low_power: bool) -> Self {
        let (links, interval) = if low_power { (1, LOW_POWER_INTERVAL) } else { (3, INTERVAL) };
        Self {
            links,
            interval,
            low_power,
            budget: Budget::default(),
            paid_for: BTreeSet::new(),
            dialled: BTreeMap::new(),
            failures: BTreeMap::new(),
            sighted: BTreeSet::new(),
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

    /// Everyone may be tried again at once, in the order in which they were due.
    pub(super) fn handle_network_change(&mut self, now: Duration) {
        for Failures { retry_at, .. } in self.failures.values_mut() {
            *retry_at = retry_at.saturating_sub(self.interval).min(now);
        }
        self.budget.forgive_beyond(now, BURST / 2, self.interval);
        self.wake_at(now);
    }

    /// Decides which diallers to start and to stop. The caller must do both.
    pub(super) fn plan(
        &mut self,
        now: Duration,
        view: &View<'_>,
        rng: &mut dyn CryptoRng,
    ) -> Result<Plan, Error> {
        self.note_outcomes(now, view)?;
        self.due = None;
        let mut plan = Plan::default();
        if view.known.is_empty() && self.dialled.is_empty() {
            return Ok(plan);
        }
        let groups = Vec::from_iter(view.db.groups().filter(|it| it.is_member(&view.db.me())));
        plan.dial = self.choose(now, view, &groups, rng);
        for (member, end) in &mut self.dialled {
            let is_needed = groups.iter().any(|group| group.is_member(member));
            *end = (!is_needed).then(|| end.unwrap_or(now + GRACE));
        }
        let ended = self.dialled.extract_if(.., |_, end| end.is_some_and(|end| end <= now));
        plan.drop.extend(ended.map(|(member, _)| member));
        self.dialled.values().flatten().min().copied().inspect(|&end| self.wake_at(end));
        Ok(plan)
    }

    /// A dialler that is gone has failed, unless one of another kind has taken its place.
    fn note_outcomes(&mut self, now: Duration, view: &View<'_>) -> Result<(), Error> {
        let View { db, peers, known } = view;
        let failed = self.dialled.keys().copied().filter(|&member| !peers.is_discovered(member));
        for member in Vec::from_iter(failed) {
            let asked_for_low_power = db.get(LOW_POWER, &member)?.is_some();
            let longest = if asked_for_low_power { LOW_POWER_INTERVAL } else { self.interval };
            self.dialled.remove(&member);
            let Failures { count, retry_at } = self.failures.entry(member).or_default();
            *retry_at = now + FIRST_PAUSE.saturating_mul(1 << (*count).min(16)).min(longest);
            *count = count.saturating_add(1);
        }
        for _ in self.paid_for.extract_if(.., |member| peers.responsive().contains(member)) {
            self.budget.refund(self.interval);
        }
        self.paid_for.retain(|member| self.dialled.contains_key(member));
        let is_unreached =
            |member: &_| known.contains(member) && !peers.responsive().contains(member);
        self.failures.retain(|member, _| is_unreached(member));
        self.sighted.retain(is_unreached);
        Ok(())
    }

    /// Goes through the members that any group could dial, from the one that has waited longest.
    fn choose(
        &mut self,
        now: Duration,
        view: &View<'_>,
        groups: &[GroupRef<'_>],
        rng: &mut dyn CryptoRng,
    ) -> Vec<(IdentityId, bool)> {
        let mut needs = Vec::from_iter(groups.iter().map(|&group| self.need(view, group)));
        let mut reasons: BTreeMap<IdentityId, Vec<Reason>> = BTreeMap::new();
        for (need, &group) in groups.iter().enumerate() {
            for member in self.candidates(view, group) {
                let is_online = view.peers.is_online(group.id(), &member);
                reasons.entry(member).or_default().push(Reason { need, is_online });
            }
        }
        let mut candidates = Vec::from_iter(reasons);
        candidates.shuffle(rng);
        candidates.sort_by_key(|(who, _)| (!self.sighted.contains(who), self.failed(who).retry_at));

        let mut chosen = Vec::new();
        for (member, reasons) in candidates {
            let is_wanted = |reason: &Reason| needs[reason.need].wants(reason, self.dialled.len());
            if !reasons.iter().any(is_wanted) {
                continue;
            }
            let is_first = self.failed(&member).count == 0;
            let is_there = self.sighted.contains(&member) || reasons.iter().any(|it| it.is_online);
            let is_urgent = is_first && reasons.iter().any(|it| needs[it.need].is_cut_off);
            if !(is_first && is_there || self.pay_for(now, member, is_urgent)) {
                continue;
            }
            reasons.iter().for_each(|reason| needs[reason.need].handle_dial());
            let probes = !self.sighted.remove(&member) && (self.low_power || !is_first);
            self.dialled.insert(member, None);
            chosen.push((member, probes));
        }
        chosen
    }

    fn need(&self, View { peers, .. }: &View<'_>, group: GroupRef<'_>) -> Need {
        let responsive = peers.responsive();
        // A member who has not joined the group is no link to it.
        let sharing = peers.announced(group.id(), None);
        let linked = sharing.iter().filter(|(peer, ..)| responsive.contains(peer)).count();
        let dialled = Vec::from_iter(self.dialled.keys().filter(|peer| group.is_member(peer)));
        let pending = dialled.iter().filter(|member| !responsive.contains(member)).count();
        Need {
            lacking: self.links.saturating_sub(linked + pending),
            is_cut_off: linked + pending == 0,
            may_explore: pending == 0,
            room: GROUP_DIALS.saturating_sub(dialled.len()),
        }
    }

    /// Says whether the member's pause is over and the budget has paid. If not, it plans again then.
    fn pay_for(&mut self, now: Duration, member: IdentityId, is_urgent: bool) -> bool {
        let burst = if is_urgent { 2 * BURST } else { BURST };
        let at = self.failed(&member).retry_at.max(self.budget.allows_at(burst, self.interval));
        if at > now {
            self.wake_at(at);
            return false;
        }
        self.budget.spend(now, self.interval);
        self.paid_for.insert(member);
        true
    }

    /// A group's members that have an address, and neither a link nor a dialler.
    fn candidates(&self, view: &View<'_>, group: GroupRef<'_>) -> Vec<IdentityId> {
        let View { peers, known, .. } = view;
        let mut members = group.members_among(known.iter().copied(), |id| known.contains(id));
        members.retain(|member| {
            let is_taken = peers.responsive().contains(member)
                || peers.is_dialled(*member)
                || self.dialled.contains_key(member);
            !is_taken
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

impl Need {
    /// `dialled` counts the diallers of all groups.
    fn wants(&self, reason: &Reason, dialled: usize) -> bool {
        let has_room = dialled < if self.is_cut_off { MOST_FIRST_DIALS } else { MOST_DIALS };
        has_room && self.room > 0 && (self.lacking > 0 || (self.may_explore && !reason.is_online))
    }

    fn handle_dial(&mut self) {
        (self.lacking, self.room) = (self.lacking.saturating_sub(1), self.room.saturating_sub(1));
        (self.is_cut_off, self.may_explore) = (false, false);
    }
}
