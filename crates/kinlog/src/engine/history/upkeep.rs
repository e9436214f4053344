//! Decides when keys are erased, and when the log is compacted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::retention::{DAY, HOUR, Retention};
use kinlog_core::{GroupId, IdentityId};
use rand::CryptoRng;

use super::clock::{self, Clock, JUMP_WAIT, Verdict};
use crate::engine::db::rebuild::{self, Goal, Reach};
use crate::engine::db::{self, CLOCK, Db, Garbage, StoredClock, health, key_state};
use crate::engine::keys::Keys;
use crate::engine::peers::{Now, Peers};
use crate::types::Error;

/// A node that has turns anyway looks for work this often.
const BUSY_PAUSE: Duration = Duration::from_secs(60);
/// An idle one wakes this often, if anything of it can end. Timers do not follow the wall clock.
const IDLE_PAUSE: Duration = Duration::from_secs(3600);
/// The stored time may be this far behind, so that it costs few records.
const CLOCK_PRECISION: u64 = 6 * HOUR;

#[derive(Default)]
pub(crate) struct Upkeep {
    clock: Clock,
    /// When each group next has a secret to erase, in milliseconds since 1970. With 0, it must be asked.
    keys_due: BTreeMap<GroupId, u64>,
    /// From when on a turn looks for work.
    next_look: Duration,
    /// When a turn must be made for that.
    deadline: Option<Duration>,
    /// The compaction that the node has begun by itself.
    compaction: Option<Goal>,
    /// It begins none before this, after one has failed.
    compacts_from: Duration,
}

impl Upkeep {
    /// These groups may have other secrets to erase than they had.
    pub(crate) fn handle_keys(&mut self, groups: impl IntoIterator<Item = GroupId>) {
        for id in groups {
            self.keys_due.insert(id, 0);
            self.look_at_once();
        }
    }

    /// A member or a replica has told its time.
    pub(crate) fn handle_time(&mut self, now: Duration, peer: IdentityId, unix_millis: u64) {
        self.clock.handle_sample(now, peer, unix_millis);
        self.look_at_once();
    }

    /// Notes the time of a turn, and says whether the wall clock has jumped since the last.
    pub(crate) fn tick(&mut self, now: Now) -> bool {
        let has_jumped = self.clock.tick(now);
        if has_jumped {
            // Those times were worked out by the other clock.
            self.keys_due.values_mut().for_each(|due| *due = 0);
            self.look_at_once();
        }
        has_jumped
    }

    /// Some messages may now end that could not before, so the node must wake to look.
    pub(crate) fn handle_endings(&mut self, now: Duration) {
        self.deadline = self.deadline.into_iter().chain([self.next_look.max(now)]).min();
    }

    fn look_at_once(&mut self) {
        (self.next_look, self.deadline) = (Duration::ZERO, Some(Duration::ZERO));
    }

    /// If [`Upkeep::look`] is to be called now, returns the groups whose keys that may change. Should it fail,
    /// it is due again after a pause.
    pub(crate) fn poll_look(&mut self, now: Now) -> Option<BTreeSet<GroupId>> {
        if now.elapsed < self.next_look {
            return None;
        }
        self.next_look = now.elapsed + BUSY_PAUSE;
        self.deadline = Some(self.next_look);
        Some(
            self.keys_due
                .iter()
                .filter(|(_, at)| **at <= now.unix_millis)
                .map(|(&id, _)| id)
                .collect(),
        )
    }

    /// Erases the secrets that are due and, if the node `compacts` by itself, decides whether to.
    pub(crate) fn look(
        &mut self,
        now: Now,
        (db, keys, peers): (&mut Db, &mut Keys, &Peers),
        rng: &mut dyn CryptoRng,
        compacts: bool,
    ) -> Result<(), Error> {
        let is_timed = !self.keys_due.is_empty() || db.has_endings();
        let trusted = if is_timed { self.trusted_time(now, db, peers, false)? } else { None };
        let destroy_before = trusted.unwrap_or(0);
        let due = self.keys_due.iter().filter(|(_, at)| **at <= destroy_before);
        for id in Vec::from_iter(due.map(|(&id, _)| id)) {
            match key_state::expire_keys(db, keys, rng, id, now.unix_millis, destroy_before)? {
                Some(next) => self.keys_due.insert(id, next.max(destroy_before + 1)),
                None => self.keys_due.remove(&id),
            };
        }
        if is_timed
            && trusted.is_none()
            && self.compaction.take().is_some_and(|it| rebuild::under_way(db) == Some(it))
        {
            rebuild::abandon(db);
        }
        let is_free = rebuild::under_way(db).is_none() && !db.store().is_clearing_up();
        if compacts && is_free && self.compacts_from <= now.elapsed {
            if trusted.is_some() {
                db::redate_erasures(db)?;
            }
            let goal = Goal::Compact(Reach { ended_by: trusted, is_urgent: false });
            self.compaction = Garbage::of(db, trusted)?.is_worth_a_compaction().then_some(goal);
        }
        let wait = match trusted {
            Some(time) if time == now.unix_millis => {
                self.keys_due.values().min().map(|due| due.saturating_sub(time))
            }
            Some(_) => Some(JUMP_WAIT),
            None => None,
        };
        let next = now.elapsed + wait.map_or(IDLE_PAUSE, Duration::from_millis).min(IDLE_PAUSE);
        (self.next_look, self.deadline) = (self.next_look.min(next), is_timed.then_some(next));
        Ok(())
    }

    /// The goal of a compaction that the application has asked for, which vouches for the clock unless peers
    /// contradict it.
    pub(crate) fn demand_compaction(
        &mut self,
        now: Now,
        db: &mut Db,
        peers: &Peers,
    ) -> Result<Goal, Error> {
        self.look_at_once();
        let ended_by =
            if db.has_endings() { self.trusted_time(now, db, peers, true)? } else { None };
        Ok(Goal::Compact(Reach { ended_by, is_urgent: true }))
    }

    /// The compaction of which a slice is to be done now. It gives way to any rebuild that a call has begun.
    pub(crate) fn poll_compaction(&mut self, db: &Db) -> Option<Goal> {
        self.compaction.take().filter(|&goal| rebuild::under_way(db).is_none_or(|it| it == goal))
    }

    /// Learns whether a slice has finished its compaction, or why it failed.
    pub(crate) fn handle_slice(
        &mut self,
        now: Duration,
        goal: Goal,
        is_finished: Result<bool, Error>,
    ) {
        match is_finished {
            Ok(false) => self.compaction = Some(goal),
            Ok(true) => tracing::info!("log compacted"),
            Err(error) => {
                tracing::warn!(%error, "the log could not be compacted; trying again in an hour");
                self.compacts_from = now + IDLE_PAUSE;
            }
        }
    }

    /// When the next turn is needed.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.compaction.map(|_| Duration::ZERO).or(self.deadline)
    }

    /// The time up to which things may be destroyed. There is none while peers contradict the clock.
    fn trusted_time(
        &mut self,
        now: Now,
        db: &mut Db,
        peers: &Peers,
        is_vouched_for: bool,
    ) -> Result<Option<u64>, Error> {
        let periods = db.groups().filter_map(|group| group.retention()).map(Retention::period);
        let (period, time) = (periods.min().unwrap_or(DAY), now.unix_millis);
        let is_linked = |peer| peers.responsive().contains(&peer);
        self.clock.retain(
            now.elapsed,
            |peer| db.groups().any(|group| group.is_member_or_replica(peer)),
            is_linked,
        );
        let verdict = self.clock.verdict(now, period, is_linked);
        let peers_time = if let Verdict::Wrong(theirs) = verdict { Some(theirs) } else { None };
        health::set_clock_fault(db, peers_time);
        if peers_time.is_some() || db.store().is_read_only() {
            return Ok(None);
        }
        let is_confirmed = is_vouched_for
            || verdict == Verdict::Right
            || db.clock_confirmed().is_some_and(|at| at.abs_diff(time) <= period);
        let stored = db.get(CLOCK, &())?;
        let doubted =
            stored.filter(|_| !is_confirmed).map(|stored| clock::advance(stored, time, period));
        let new = doubted.unwrap_or(StoredClock { trusted: time, jumped: None });
        if stored.is_none_or(|old| {
            old.jumped != new.jumped || old.trusted.abs_diff(new.trusted) >= CLOCK_PRECISION
        }) {
            db.set(CLOCK, &(), Some(&new))?;
        }
        Ok(Some(new.trusted))
    }
}
