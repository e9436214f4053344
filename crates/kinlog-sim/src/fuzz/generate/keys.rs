//! The patterns about device keys and the key tree. In a group of format 1 their resets are refused.

use rand::RngExt;

use super::{Generator, Pattern};
use crate::fuzz::story::MachineNo;
use crate::fuzz::verbs::Verb;

/// Each of these is in a story's mix with a chance of one in three, or one in six if it is about people.
pub(super) const PATTERNS: &[Pattern] = &[
    Generator::heal,
    Generator::crash_in_healing,
    Generator::abandoned_healing,
    Generator::lose_keys,
    Generator::restore_across_a_reset,
    Generator::two_resets_at_once,
    Generator::keys_put_back,
    Generator::many_healings,
    Generator::damaged_node,
    Generator::damaged_node,
    Generator::exclude_the_builder,
];

impl Generator {
    fn heal(&mut self) {
        let who = self.member();
        if self.rng.random_ratio(1, 3) {
            self.cut_off(who);
        }
        self.reset(who);
        self.someone_publishes();
    }

    /// A device fails while it heals, and someone publishes before that is finished.
    fn crash_in_healing(&mut self) {
        let who = self.member();
        let (fault, most, cure) = self.pick(&[
            (Verb::DieAt, 8, Verb::PowerCut),
            (Verb::DieAt, 8, Verb::Restart),
            (Verb::DieAfter, 4, Verb::Restart),
            (Verb::LimitRoom, 1500, Verb::UnlimitRoom),
        ]);
        let when = self.rng.random_range(0..=most);
        self.now(who, fault, when);
        self.reset(who);
        self.later(who, cure);
        self.someone_publishes();
    }

    /// A reset reaches one member, and then its author dies.
    fn abandoned_healing(&mut self) {
        let who = self.member();
        let heir = self.member_except(who);
        self.now(who, Verb::HealDeferred, 0);
        self.now(who, Verb::SendBundle, heir);
        self.now(who, Verb::Kill, 0);
        self.later(who, Verb::Restart);
        self.someone_publishes();
    }

    fn lose_keys(&mut self) {
        let who = self.member();
        for _ in 0..self.rng.random_range(1..=2) {
            self.reset(who);
            self.someone_publishes();
        }
        let (verb, at) =
            (self.pick(&[Verb::LoseKeys, Verb::DamageKeys]), self.rng.random_range(0..160));
        self.now(who, verb, at);
        self.someone_publishes();
    }

    /// The backup's log and keys may be put back together, or only one of them.
    fn restore_across_a_reset(&mut self) {
        use Verb::{LoseKeys, Publish, Restore, RestoreKeys, RestoreLog, Rotate};
        let who = self.member();
        if self.rng.random_ratio(2, 3) {
            self.reset(who);
        }
        self.now(who, Verb::Backup, 0);
        let since = self.pick(&[Verb::Heal, Verb::Heal, LoseKeys]);
        self.now(who, since, 0);
        self.someone_publishes();
        let back = self.pick(&[Restore, Restore, RestoreLog, RestoreKeys]);
        let after = self.pick(&[Publish, Rotate, Verb::Heal]);
        self.later(who, back);
        self.later(who, after);
    }

    /// A restored device heals without having heard of its own earlier reset, so each drops the other.
    fn two_resets_at_once(&mut self) {
        let who = self.member();
        let carrier = self.member_except(who);
        self.now(who, Verb::Backup, 0);
        self.reset(who);
        self.now(who, Verb::SendBundle, carrier);
        self.cut_off(who);
        let back = self.pick(&[Verb::Restore, Verb::RestoreLog]);
        self.now(who, back, 0);
        self.reset(who);
        self.now(who, Verb::SendBundle, carrier);
        self.someone_publishes();
    }

    /// A message arrives while the file `keys` is missing, and the file is found before anyone has helped.
    fn keys_put_back(&mut self) {
        let who = self.member();
        let writer = self.member_except(who);
        self.now(who, Verb::Heal, 0);
        self.now(who, Verb::SendBundle, writer);
        self.now(who, Verb::Backup, 0);
        self.cut_off(who);
        self.now(who, Verb::LoseKeys, 0);
        self.now(writer, Verb::Publish, 0);
        self.now(writer, Verb::SendBundle, who);
        self.now(who, Verb::Rotate, 0);
        self.now(who, Verb::RestoreKeys, 0);
    }

    /// So many devices heal that old keys are handed over through the tree. Someone who was out for a
    /// while is under its nodes again, and may not be entitled to all those keys.
    fn many_healings(&mut self) {
        let admin = self.admin();
        let returning = self.member_except(admin);
        self.now(admin, Verb::Exclude, returning);
        self.now(admin, Verb::Publish, 0);
        self.now(admin, Verb::Add, returning);
        let mut others = self.plan().members.clone();
        others.retain(|&who| who != admin && who != returning);
        for who in others.into_iter().take(5) {
            self.now(who, Verb::HealDeferred, 0);
            self.now(who, Verb::SendBundle, admin);
        }
        self.now(admin, Verb::Repair, 0);
    }

    /// The call that follows the damage retires nodes, so that it has new ones to make.
    fn damaged_node(&mut self) {
        let who = self.admin();
        let (victim, target) = (self.member_except(who), self.member_except(who));
        let damage = self.pick(&[Verb::Garble, Verb::Garble, Verb::GarbleAbove]);
        let call = self.pick(&[Verb::Heal, Verb::Heal, Verb::Exclude]);
        self.now(who, damage, victim);
        self.now(who, call, target);
        self.now(who, Verb::Publish, 0);
        if self.rng.random() {
            self.now(who, Verb::SendBundle, victim);
            self.now(victim, Verb::Repair, 0);
        }
    }

    /// A member knows the nodes that it has made, although it is under few of them.
    fn exclude_the_builder(&mut self) {
        let admin = self.admin();
        let builder = self.member_except(admin);
        let target = self.member_except(builder);
        self.now(admin, Verb::ExcludeDeferred, target);
        self.now(admin, Verb::SendBundle, builder);
        let call = self.pick(&[Verb::Repair, Verb::Heal]);
        self.now(builder, call, 0);
        self.now(builder, Verb::SendBundle, admin);
        self.now(admin, Verb::Exclude, builder);
        self.now(admin, Verb::Publish, 0);
    }

    fn reset(&mut self, who: MachineNo) {
        let verb = self.pick(&[Verb::Heal, Verb::Heal, Verb::HealDeferred, Verb::HealAll]);
        self.now(who, verb, 0);
    }

    fn someone_publishes(&mut self) {
        if self.rng.random_ratio(2, 3) {
            self.wait();
        }
        let writer = self.member();
        self.now(writer, Verb::Publish, 0);
    }
}
