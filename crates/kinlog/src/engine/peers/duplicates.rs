//! Notices an identity that is running in two places at once.
//!
//! A peer keeps one link to each identity, and takes a greeting from another instance for a restart.
//! So two copies of one identity keep replacing each other's links. Both ends can tell:
//!
//! - The peer sees instances come back after they were replaced, which a restart never does. For
//!   example, the greetings A, B, C are two restarts, but A, B, A, B, A are two copies.
//! - A copy keeps being told that it has another link to the peer, when it has none.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending};

/// How many signs make sure. One late greeting from a process that has since died gives two: its own,
/// and its successor's when that dials again.
const SIGNS: u32 = 3;
/// Signs that are further apart than this do not add up, and a warning lasts this long after the last.
const WINDOW: Duration = Duration::from_secs(60);
/// A peer may prefer a link that this node has lost for up to 12 s, until that link times out.
const LONGER_THAN_A_STALE_LINK: Duration = Duration::from_secs(15);
/// How many of a peer's instances are remembered.
const INSTANCES: usize = 4;

/// The signs, and the identities that they point to. Only peers of this node's groups are reported
/// to it, so strangers can neither make it grow nor raise a warning.
pub(super) struct Duplicates {
    me: IdentityId,
    peers: BTreeMap<IdentityId, History>,
    /// When each identity was last found to be running twice.
    found: BTreeMap<IdentityId, Duration>,
}

#[derive(Default)]
struct History {
    /// The peer's latest instances, newest first.
    instances: VecDeque<u64>,
    /// The times that one of those has come back.
    returns: Signs,
    /// The times that the peer has ended this node's only link in favour of another.
    displacements: Signs,
}

/// A run of signs, none of which came long after the one before.
#[derive(Default)]
struct Signs {
    count: u32,
    first: Duration,
    last: Duration,
}

impl Duplicates {
    pub(super) fn new(me: IdentityId) -> Self {
        Self { me, peers: BTreeMap::new(), found: BTreeMap::new() }
    }

    pub(super) fn handle_greeting(&mut self, now: Duration, peer: IdentityId, instance: u64) {
        let History { instances, returns, .. } = self.peers.entry(peer).or_default();
        let place = instances.iter().position(|&known| known == instance);
        instances.retain(|&known| known != instance);
        instances.push_front(instance);
        instances.truncate(INSTANCES);
        if place.is_some_and(|place| place > 0) && returns.add(now, Duration::ZERO) {
            self.report(now, peer);
        }
    }

    /// A link has ended. `is_last` says that this node has no other to the peer.
    pub(super) fn handle_ending(
        &mut self,
        now: Duration,
        peer: IdentityId,
        ending: Ending,
        is_last: bool,
    ) {
        let Some(History { displacements, .. }) = self.peers.get_mut(&peer) else { return };
        if ending != Ending::Theirs(CloseReason::Duplicate) {
            *displacements = Signs::default();
        } else if is_last && displacements.add(now, LONGER_THAN_A_STALE_LINK) {
            self.report(now, self.me);
        }
    }

    /// The identities that have lately been running twice.
    pub(super) fn current(&self, now: Duration) -> Vec<IdentityId> {
        self.found.iter().filter(|&(_, &last)| now <= last + WINDOW).map(|(&id, _)| id).collect()
    }

    fn report(&mut self, now: Duration, identity: IdentityId) {
        if self.found.insert(identity, now).is_none_or(|last| now > last + WINDOW) {
            let whose = if identity == self.me { "this node's" } else { "a peer's" };
            tracing::warn!(
                %identity,
                "{whose} identity is running in two places, which keep ending each other's links: \
                 stop one, and give each device an identity of its own"
            );
        }
    }
}

impl Signs {
    /// Counts a sign, and says whether there have been enough, over at least this `span`.
    fn add(&mut self, now: Duration, span: Duration) -> bool {
        if self.count == 0 || now > self.last + WINDOW {
            *self = Self { count: 0, first: now, last: now };
        }
        self.count = self.count.saturating_add(1);
        self.last = now;
        self.count >= SIGNS && now >= self.first + span
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::id;

    fn after_greetings(instances: &[u64]) -> Vec<IdentityId> {
        let mut duplicates = Duplicates::new(id(1));
        for &instance in instances {
            duplicates.handle_greeting(Duration::ZERO, id(2), instance);
        }
        duplicates.current(WINDOW)
    }

    #[test]
    fn only_instances_that_keep_coming_back_are_copies() {
        assert_eq!(after_greetings(&[1, 1, 1, 1, 2, 3, 4, 5, 5]), []);
        assert_eq!(after_greetings(&[1, 2, 1, 2, 2]), []);
        assert_eq!(after_greetings(&[1, 2, 1, 2, 1]), [id(2)]);
        assert_eq!(after_greetings(&[1, 2, 1, 3, 1, 4, 1]), [id(2)]);
    }

    #[test]
    fn losing_to_ones_own_stale_link_is_no_sign_of_a_copy() {
        let mut duplicates = Duplicates::new(id(1));
        duplicates.handle_greeting(Duration::ZERO, id(2), 1);
        for second in 0..60 {
            let displaced = Ending::Theirs(CloseReason::Duplicate);
            let ending = if second % 13 == 0 { Ending::Broken } else { displaced };
            duplicates.handle_ending(Duration::from_secs(second), id(2), ending, true);
        }
        assert_eq!(duplicates.current(WINDOW), []);
    }
}
