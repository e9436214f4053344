//! Generates a story of months from a seed.
//!
//! A story is a series of days of ordinary talk, with other things in between. Each has its own mix of those,
//! with about half of the kinds left out, so that many stories have right clocks throughout, or no restore.
//! The seeds also take turns at featuring one kind, so that a dozen in a row have them all.

use kinlog_core::retention::HOUR;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::MINUTE;
use super::recording::period_of;
use super::story::{HistoryStory, Setup, Step, Verb};
use crate::fuzz::story::MachineNo;

/// An hour and a day, in minutes.
const H: u32 = 60;
const D: u32 = 24 * H;
/// In hours. The shortest is less than its period, and the longest is over eight of them.
const RETENTIONS: &[u32] = &[3, 2 * 24, 4 * 24, 7 * 24, 12 * 24, 30 * 24, 30 * 24, 60 * 24];
const KEEPS: &[u32] = &[1, 6, 24, 3 * 24, 10 * 24];
/// In minutes.
const SKEWS: &[u32] = &[5, 50, 5 * H, 30 * H, 3 * D, 10 * D, 16 * D, 45 * D, 400 * D];

/// Adds a few related steps to a story.
type Pattern = fn(&mut Generator);

/// The patterns that are in every story's mix, with their weights.
const ORDINARY: &[(Pattern, u32)] =
    &[(Generator::talk, 8), (Generator::read, 2), (Generator::theft, 2), (Generator::upkeep, 3)];

const OCCASIONAL: &[Pattern] = &[
    Generator::absence,
    Generator::wrong_clock,
    Generator::crash,
    Generator::backup,
    Generator::retention,
    Generator::join,
    Generator::exclusion,
    Generator::new_key,
    Generator::erasure,
    Generator::keep,
    Generator::lull,
];

struct Generator {
    rng: ChaCha8Rng,
    setup: Setup,
    steps: Vec<Step>,
    /// Steps that end something, which are added at random later points.
    later: Vec<Step>,
    /// Who should be a member, if the calls so far succeed.
    members: Vec<MachineNo>,
    /// The latest retention, in minutes. If there has been none, it is a week.
    retention: u32,
}

pub(super) fn draw(seed: u64) -> HistoryStory {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let peers = rng.random_range(3..=5);
    let members = rng.random_range(2..=peers);
    let retention_h = *RETENTIONS.choose(&mut rng).expect("there are some");
    let setup = Setup {
        seed,
        peers,
        members,
        admins: if rng.random_ratio(1, 4) { 1 } else { 2 },
        replicas: rng.random_range(0..=1),
        fan_out: if rng.random() { 2 } else { 0 },
        from_join: rng.random_ratio(1, 4),
        retention_h: if rng.random_ratio(1, 6) { 0 } else { retention_h },
    };
    let mut mix = ORDINARY.to_vec();
    for &pattern in OCCASIONAL {
        mix.extend(rng.random_bool(0.5).then_some((pattern, 2)));
    }
    let (steps, later, members) = (Vec::new(), Vec::new(), (0..members).collect());
    let mut generator = Generator { rng, setup, steps, later, members, retention: retention_h * H };
    let featured = OCCASIONAL[seed as usize % OCCASIONAL.len()];
    for round in 0..generator.rng.random_range(8..=24) {
        let chosen = mix.choose_weighted(&mut generator.rng, |it| it.1).expect("it has weights");
        let pattern = if round % 5 == 2 { featured } else { chosen.0 };
        pattern(&mut generator);
        while !generator.later.is_empty() && generator.rng.random_ratio(1, 4) {
            let at = generator.rng.random_range(0..generator.later.len());
            generator.steps.push(generator.later.remove(at));
        }
    }
    HistoryStory { setup, steps: generator.steps }
}

impl Generator {
    /// A few members publish, some or all hear of it, and up to two periods pass.
    fn talk(&mut self) {
        for _ in 0..self.rng.random_range(1..=3) {
            self.publish();
        }
        self.spread();
        let period = self.period();
        let minutes =
            *[10, period / 3, period, period, 2 * period].choose(&mut self.rng).expect("some");
        self.wait_about(minutes);
    }

    fn read(&mut self) {
        let (who, most) = (self.member(), self.pick(&[3, 100_000, 100_000]));
        let verb = self.pick(&[Verb::Read, Verb::Read, Verb::Peek, Verb::Rebuild]);
        self.push(who, verb, if verb == Verb::Rebuild { 0 } else { most });
    }

    /// Half of the thefts come just as the promise starts to cover a new message.
    fn theft(&mut self) {
        if self.rng.random() {
            let (period, limit) = (self.period(), self.retention + 4 * self.period() + 20);
            self.publish();
            self.push(0, Verb::Gather, 0);
            let first = self.rng.random_range(0..limit - 2 * period);
            self.push(0, Verb::Wait, first);
            self.publish();
            self.push(0, Verb::Gather, 0);
            self.push(0, Verb::Wait, limit - first);
        }
        let who = self.rng.random_range(0..self.setup.peers);
        self.push(who, Verb::Rob, 0);
    }

    fn upkeep(&mut self) {
        let who = self.machine();
        let verb = self.pick(&[Verb::Compact, Verb::Reopen]);
        self.push(who, verb, 0);
    }

    fn absence(&mut self) {
        let (who, how) = (self.machine(), self.pick(&[Verb::GoAway, Verb::SwitchOff]));
        self.push(who, how, 0);
        if self.rng.random_ratio(1, 3) {
            return self.defer(who, Verb::Return, 0);
        }
        let minutes = self.pick(&[5 * D, 7 * D, 16 * D, 25 * D]);
        for _ in 0..3 {
            self.publish();
            self.push(0, Verb::Gather, 0);
            self.wait_about(minutes);
        }
        self.publish();
        self.spread();
        self.push(who, Verb::Rob, 0);
        self.push(who, Verb::Return, 0);
        self.push(0, Verb::Gather, 0);
    }

    fn wrong_clock(&mut self) {
        let (who, skew) = (self.machine(), self.pick(SKEWS));
        self.publish();
        self.spread();
        let verb = self.pick(&[Verb::ClockAhead, Verb::ClockAhead, Verb::ClockBehind]);
        self.push(who, verb, skew);
        match self.rng.random_range(0..4) {
            0 => {
                let minutes = self.pick(&[1, 8, 60]);
                self.push(who, Verb::Wait, minutes);
                return self.push(who, Verb::ClockAhead, 0);
            }
            1 => self.push(who, Verb::Gather, 0),
            2 => self.push(who, Verb::Publish, 1),
            _ => {}
        }
        self.defer(who, Verb::ClockAhead, 0);
    }

    fn crash(&mut self) {
        let (who, operations) = (self.machine(), self.rng.random_range(0..8));
        match self.rng.random_range(0..4) {
            0 => self.push(who, Verb::Restart, 0),
            1 => self.push(who, Verb::DieAt, operations),
            how => {
                self.push(who, Verb::DieCompacting, operations);
                self.steps.extend((how == 2).then_some(Step {
                    who,
                    verb: Verb::Compact,
                    argument: 0,
                }));
            }
        }
    }

    fn backup(&mut self) {
        let (who, at) = (self.machine(), self.rng.random_range(0..2000));
        self.push(who, Verb::Backup, 0);
        match self.pick(&[
            Verb::Restore,
            Verb::Restore,
            Verb::RestoreLog,
            Verb::RestoreKeys,
            Verb::DamageKeys,
        ]) {
            Verb::DamageKeys => self.defer(who, Verb::DamageKeys, at),
            verb => self.defer(who, verb, 0),
        }
    }

    fn retention(&mut self) {
        let (admin, hours) = (self.admin(), self.pick(RETENTIONS));
        if self.rng.random_ratio(1, 3) {
            return self.push(admin, Verb::SetRetention, 0);
        }
        self.retention = hours * H;
        self.push(admin, Verb::SetRetention, hours);
    }

    fn join(&mut self) {
        let Some(who) = (0..self.setup.peers).find(|it| !self.members.contains(it)) else { return };
        let (admin, verb) = (self.admin(), self.pick(&[Verb::Add, Verb::Admit]));
        self.push(admin, verb, who as u32);
        self.members.push(who);
        self.spread();
    }

    /// The member may have written what only some of the others hold, which is then withdrawn.
    fn exclusion(&mut self) {
        let (admin, witness) = (self.admin(), self.setup.admins - 1);
        let others =
            Vec::from_iter(self.members.iter().copied().filter(|&it| it != admin && it != 0));
        let Some(&who) = others.choose(&mut self.rng).filter(|_| self.members.len() > 2) else {
            return self.join();
        };
        let (verb, other) =
            (self.pick(&[Verb::Publish, Verb::Publish, Verb::Erase]), self.machine());
        let hearer = self.pick(&[other, witness - admin]);
        self.push(who, verb, 1);
        self.push(who, Verb::Meet, hearer as u32);
        self.push(admin, Verb::Exclude, who as u32);
        self.members.retain(|&it| it != who);
        self.spread();
        self.push(hearer, Verb::EraseWithdrawn, 0);
    }

    fn new_key(&mut self) {
        let (who, verb) = (self.member(), self.pick(&[Verb::Heal, Verb::Heal, Verb::Rotate]));
        self.push(who, verb, 0);
    }

    fn erasure(&mut self) {
        let (who, other) = (self.member(), self.member() as u32);
        if self.rng.random() {
            let (verb, size) =
                self.pick(&[(Verb::Publish, 1), (Verb::Publish, 2), (Verb::PublishLarge, 300)]);
            self.push(who, verb, size);
            self.spread();
        }
        let (admin, which) = (self.admin(), self.pick(&[0, 0, 1, 4]));
        match self.rng.random_range(0..4) {
            0 => self.push(admin, Verb::EraseFrom, other),
            1 => self.push(admin, Verb::Erase, which),
            _ => self.push(who, Verb::Erase, which),
        }
        self.spread();
        if self.rng.random() {
            self.upkeep();
        }
    }

    fn keep(&mut self) {
        let (who, hours) = (self.member(), self.pick(KEEPS));
        self.push(who, Verb::Keep, hours);
        if self.rng.random() {
            self.publish();
            self.spread();
            self.push(who, Verb::Publish, 1);
            self.push(who, Verb::Wait, hours.min(72) * H + 1);
            self.push(who, Verb::Compact, 0);
        }
        let raised = self.pick(&[0, 0, 4 * hours]);
        if self.rng.random() {
            return self.defer(who, Verb::Keep, raised);
        }
        self.push(who, Verb::Keep, raised);
        self.spread();
    }

    fn lull(&mut self) {
        match self.rng.random() {
            true => self.push(0, Verb::Idle, 0),
            false => self.wait_about(45 * D),
        }
    }

    fn publish(&mut self) {
        let (who, count) = (self.member(), self.pick(&[1, 1, 1, 3]));
        self.push(who, Verb::Publish, count);
    }

    /// Has all meet, or a few pairs.
    fn spread(&mut self) {
        if self.rng.random() {
            return self.push(0, Verb::Gather, 0);
        }
        for _ in 0..self.rng.random_range(1..=3) {
            let (who, other) = (self.machine(), self.machine());
            let verb = self.pick(&[Verb::Meet, Verb::Meet, Verb::SendBundle]);
            self.push(who, verb, other as u32);
        }
    }

    fn wait_about(&mut self, minutes: u32) {
        let minutes = self.rng.random_range(minutes * 3 / 4..=minutes * 5 / 4);
        self.push(0, Verb::Wait, minutes);
    }

    fn period(&self) -> u32 {
        (period_of(u64::from(self.retention / H) * HOUR) / MINUTE) as u32
    }

    fn member(&mut self) -> MachineNo {
        *self.members.choose(&mut self.rng).expect("the founder is never excluded")
    }

    fn admin(&mut self) -> MachineNo {
        self.rng.random_range(0..self.setup.admins)
    }

    /// A member or a replica, or now and then anyone.
    fn machine(&mut self) -> MachineNo {
        match self.rng.random() {
            true => self.member(),
            false => self.rng.random_range(0..self.setup.machines()),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there is a choice")
    }

    fn push(&mut self, who: MachineNo, verb: Verb, argument: u32) {
        self.steps.push(Step { who, verb, argument });
    }

    fn defer(&mut self, who: MachineNo, verb: Verb, argument: u32) {
        self.later.push(Step { who, verb, argument });
    }
}
