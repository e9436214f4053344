//! The patterns that inject faults, and in which peers misbehave.

use rand::RngExt;

use super::{Generator, Pattern};
use crate::fuzz::story::MachineNo;
use crate::fuzz::verbs::Verb;

/// Each of these is in a story's mix with a chance of one half, or a quarter if it is about people.
pub(super) const FAULTS: &[Pattern] = &[
    Generator::crash,
    Generator::crash_in_exclusion,
    Generator::failed_sync,
    Generator::full_disk,
    Generator::restore,
    Generator::partition,
    Generator::one_way,
    Generator::lossy,
    Generator::skew,
    Generator::garble,
    Generator::dead_replica,
    Generator::backdate,
    Generator::duel,
    Generator::old_release,
    Generator::roam,
];

/// These take long to simulate, so each is in a story's mix with a chance of one in eight, or less
/// if it is about people.
pub(super) const SLOW_FAULTS: &[Pattern] =
    &[Generator::exclusion_behind_backlog, Generator::outage];

impl Generator {
    fn crash(&mut self) {
        let who = self.rng.random_range(0..self.setup.machines());
        self.die(who, 6);
    }

    /// The case that kinlog exists for: an admin dies in the middle of an exclusion, and someone
    /// publishes before it is finished.
    fn crash_in_exclusion(&mut self) {
        let admin = self.admin();
        let target = self.peer_except(admin);
        let writer = self.peer_except(admin);
        self.die(admin, 6);
        self.now(admin, Verb::Exclude, target);
        if self.rng.random() {
            self.now(admin, Verb::PowerCut, 0);
        }
        self.wait();
        self.now(writer, Verb::Publish, 0);
    }

    fn failed_sync(&mut self) {
        let who = self.peer();
        self.now(who, Verb::FailSyncs, 0);
        self.later(who, Verb::PowerCut);
    }

    fn full_disk(&mut self) {
        let who = self.peer();
        let room = self.rng.random_range(0..1500);
        self.now(who, Verb::LimitRoom, room);
        self.later(who, Verb::UnlimitRoom);
    }

    fn restore(&mut self) {
        let who = self.peer();
        self.now(who, Verb::Backup, 0);
        let before = self.pick(&[Verb::Publish, Verb::Rotate]);
        let after = self.pick(&[Verb::Publish, Verb::Publish, Verb::Rotate, Verb::Leave]);
        self.now(who, before, 0);
        self.later(who, Verb::Restore);
        self.later(who, after);
    }

    fn partition(&mut self) {
        let who = self.peer();
        self.cut_off(who);
    }

    fn one_way(&mut self) {
        let who = self.peer();
        let other = self.peer_except(who);
        self.now(who, Verb::BlockRoute, other);
        self.later(who, Verb::Reconnect);
    }

    fn lossy(&mut self) {
        let who = self.peer();
        let rate = self.pick(&[10, 30, 100]);
        self.now(who, Verb::Lossy, rate);
        self.later(who, Verb::Reconnect);
    }

    fn old_release(&mut self) {
        let who = self.peer();
        self.now(who, Verb::OldRelease, 0);
        self.now(who, Verb::Restart, 0);
    }

    fn roam(&mut self) {
        let who = self.peer();
        self.now(who, Verb::Roam, 0);
    }

    fn exclusion_behind_backlog(&mut self) {
        let admin = self.admin();
        let target = self.peer_except(admin);
        let (size, count) = self.pick(&[(8, 40), (40, 8), (400, 1)]);
        self.backlog(admin, size, count);
        self.now(admin, Verb::ExcludeInTime, target);
    }

    /// A large message is under way when its link is interrupted, briefly or for too long to survive.
    fn outage(&mut self) {
        let who = self.peer();
        let length = self.pick(&[3000, 14_000]);
        self.backlog(who, 150, 1);
        self.now(0, Verb::Wait, 2500);
        self.now(who, Verb::Outage, length);
    }

    /// Gives a peer more to send than its links can carry for a while.
    fn backlog(&mut self, who: MachineNo, kilobytes: usize, messages: usize) {
        let other = self.peer_except(who);
        self.now(who, Verb::Slow, 0);
        self.now(other, Verb::Dial, who);
        (0..messages).for_each(|_| self.now(who, Verb::PublishLarge, kilobytes));
        self.later(who, Verb::Reconnect);
    }

    fn skew(&mut self) {
        let who = self.peer();
        let hours = self.rng.random_range(0..2 * 365 * 24);
        self.now(who, Verb::Skew, hours);
    }

    fn garble(&mut self) {
        let who = self.peer();
        let victim = self.peer_except(who);
        self.now(who, Verb::Garble, victim);
        self.now(who, Verb::Rotate, 0);
        self.now(who, Verb::Publish, 0);
    }

    fn dead_replica(&mut self) {
        if self.setup.replicas > 0 {
            let replica = self.rng.random_range(self.setup.peers..self.setup.machines());
            self.now(replica, Verb::Kill, 0);
            // The longer wait gives the members' monitors time to replace the replica.
            let time = self.pick(&[500, 14_000]);
            self.now(0, Verb::Wait, time);
        }
    }

    /// An excluded peer restores its log from before it heard of the exclusion, writes more
    /// entries, and gives them to someone in a bundle.
    fn backdate(&mut self) {
        let admin = self.admin();
        let target = self.admin();
        let target = if target == admin { self.peer_except(admin) } else { target };
        let carrier = self.peer_except(target);
        let puppet = self.peer_except(target);
        self.now(admin, Verb::Exclude, target);
        self.wait();
        self.cut_off(target);
        self.now(target, Verb::Rewind, 0);
        for (verb, other) in [
            (Verb::Publish, 0),
            (Verb::AddAdmin, puppet),
            (Verb::Exclude, admin),
            (Verb::Rotate, 0),
            (Verb::Publish, 0),
        ] {
            if self.rng.random() {
                self.now(target, verb, other);
            }
        }
        self.now(target, Verb::SendBundle, carrier);
    }

    /// Admins exclude or demote each other in a ring, and each delivers its entry to someone before
    /// it hears of the others.
    fn duel(&mut self) {
        let mut ring = self.plan().admins.clone();
        ring.truncate(self.rng.random_range(1..=ring.len()).max(2));
        ring.iter().for_each(|&admin| self.cut_off(admin));
        for (at, &admin) in ring.iter().enumerate() {
            let verb = self.pick(&[Verb::Exclude, Verb::ExcludeDeferred, Verb::Demote]);
            let bystander = self.peer_except(admin);
            if self.rng.random_ratio(1, 3) {
                self.now(admin, Verb::Exclude, bystander);
            }
            self.now(admin, verb, ring[(at + 1) % ring.len()]);
            self.now(admin, Verb::Publish, 0);
        }
        for admin in ring {
            let carrier = self.peer_except(admin);
            self.now(admin, Verb::SendBundle, carrier);
        }
    }
}
