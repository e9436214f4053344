//! Generates a story from a seed.
//!
//! Each story has its own mix of faults, with about half of the kinds left out, because a fault
//! that is always present hides the bugs that show only without it. For example, if every story
//! lost frames, few would have links that last long enough to go stale.

use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::story::{Argument, MachineNo, Setup, Step, Story, Verb};

/// Healed peers all dial each other, so most stories heal only a few.
const USUALLY_HEALED: usize = 4;

/// Adds a few related steps to a story.
type Pattern = fn(&mut Generator);

/// The patterns that are in every story's mix, with their weights.
const ORDINARY: &[(Pattern, u32)] = &[
    (Generator::roster_call, 5),
    (Generator::member_call, 5),
    (Generator::wait, 4),
    (Generator::link, 1),
];

/// Each of these is in a story's mix with a chance of one half.
const FAULTS: &[Pattern] = &[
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

/// These take long to simulate, so each is in a story's mix with a chance of one in eight.
const SLOW_FAULTS: &[Pattern] = &[Generator::exclusion_behind_backlog, Generator::outage];

struct Generator {
    rng: ChaCha8Rng,
    setup: Setup,
    steps: Vec<Step>,
    /// Steps that end a fault, which are added at random later points.
    later: Vec<Step>,
}

impl Story {
    /// Generates the story for a seed.
    pub fn draw(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Nearly every bug can be shown with five peers or fewer, and small runs are quick.
        let most = *[4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 12, 20]
            .choose(&mut rng)
            .expect("not empty");
        let peers = rng.random_range(3..=most);
        let members = rng.random_range((peers - 2).max(2)..=peers);
        let setup = Setup {
            seed,
            peers,
            members,
            admins: rng.random_range(1..=members.min(4)),
            replicas: if rng.random_ratio(1, 6) { rng.random_range(1..=3) } else { 0 },
            readd_size: if peers > 8 {
                8
            } else {
                *[1, 2, 256, 256].choose(&mut rng).expect("not empty")
            },
            from_join: rng.random_ratio(1, 3),
            delay_ms: *[0, 5, 50, 150].choose(&mut rng).expect("not empty"),
            discovery: rng.random_ratio(1, 3),
            low_power: rng.random_ratio(1, 5),
        };
        let mut mix = ORDINARY.to_vec();
        for &fault in FAULTS {
            mix.extend(rng.random_bool(0.5).then(|| (fault, rng.random_range(1..=2))));
        }
        for &fault in SLOW_FAULTS {
            mix.extend(rng.random_ratio(1, 8).then_some((fault, 2)));
        }
        let mut generator = Generator { rng, setup, steps: Vec::new(), later: Vec::new() };
        generator.first_links();
        for _ in 0..generator.rng.random_range(4..=18) {
            mix.choose_weighted(&mut generator.rng, |(_, weight)| *weight)
                .expect("weights are positive")
                .0(&mut generator);
            while !generator.later.is_empty() && generator.rng.random_ratio(1, 3) {
                let step = generator.later.remove(0);
                generator.steps.push(step);
            }
        }
        generator.choose_survivors();
        Self { setup, steps: generator.steps }
    }
}

impl Generator {
    /// Connects the peers in a random tree, with some of its edges missing.
    fn first_links(&mut self) {
        let linked = *[0.3, 0.8, 1.0, 1.0].choose(&mut self.rng).expect("not empty");
        for who in 1..self.setup.peers {
            let other = self.rng.random_range(0..who);
            if self.rng.random_bool(linked) {
                self.now(who, Verb::Dial, other);
            }
        }
    }

    /// Chooses the machines that stay down when the story ends.
    fn choose_survivors(&mut self) {
        let mut peers: Vec<MachineNo> = (0..self.setup.peers).collect();
        peers.shuffle(&mut self.rng);
        let most = if self.rng.random_ratio(1, 16) { 2 * USUALLY_HEALED } else { USUALLY_HEALED };
        let healed = self.rng.random_range(1..=peers.len().min(most));
        for &who in &peers[healed..] {
            self.now(who, Verb::NeverReturn, 0);
        }
        for replica in self.setup.peers..self.setup.machines() {
            if self.rng.random() {
                self.now(replica, Verb::NeverReturn, 0);
            }
        }
    }

    fn roster_call(&mut self) {
        use Verb::{Add, AddAdmin, Demote, Exclude, ExcludeDeferred, ExcludeKeeping, Promote};
        let verb = self.pick(&[
            Add,
            Add,
            AddAdmin,
            Promote,
            Demote,
            Exclude,
            Exclude,
            ExcludeDeferred,
            ExcludeDeferred,
            ExcludeKeeping,
        ]);
        let admin = self.admin();
        let excluded = self
            .steps
            .iter()
            .rev()
            .filter(|step| matches!(step.verb, Exclude | ExcludeDeferred | ExcludeKeeping));
        let outsiders: Vec<MachineNo> =
            excluded.map(|step| step.other).chain(self.setup.members..self.setup.peers).collect();
        let other = match verb {
            Add | AddAdmin if !outsiders.is_empty() => self.pick(&outsiders),
            Demote => self.admin(),
            _ => self.peer_except(admin),
        };
        self.now(admin, verb, other);
    }

    fn member_call(&mut self) {
        use Verb::{Leave, Publish, Repair, Rotate};
        let who = self.peer();
        let verb = self.pick(&[
            Publish, Publish, Publish, Publish, Publish, Publish, Rotate, Rotate, Repair, Leave,
        ]);
        self.now(who, verb, 0);
    }

    fn wait(&mut self) {
        let time = self.pick(&[10, 10, 60, 60, 200, 200, 400, 400, 700, 1500]);
        self.now(0, Verb::Wait, time);
    }

    fn link(&mut self) {
        let who = self.peer();
        let verb = self.pick(&[Verb::Dial, Verb::Dial, Verb::HangUp, Verb::SendBundle]);
        let other = self.peer_except(who);
        self.now(who, verb, other);
    }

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
        let ring = self.rng.random_range(1..=self.setup.admins).max(2.min(self.setup.admins));
        (0..ring).for_each(|admin| self.cut_off(admin));
        for admin in 0..ring {
            let verb = self.pick(&[Verb::Exclude, Verb::ExcludeDeferred, Verb::Demote]);
            let bystander = self.peer_except(admin);
            if self.rng.random_ratio(1, 3) {
                self.now(admin, Verb::Exclude, bystander);
            }
            self.now(admin, verb, (admin + 1) % ring);
            self.now(admin, Verb::Publish, 0);
        }
        for admin in 0..ring {
            let carrier = self.peer_except(admin);
            self.now(admin, Verb::SendBundle, carrier);
        }
    }

    fn die(&mut self, who: MachineNo, within: usize) {
        let operations = self.rng.random_range(0..within);
        let back = self.pick(&[Verb::Restart, Verb::PowerCut]);
        self.now(who, Verb::DieAt, operations);
        self.later(who, back);
    }

    fn cut_off(&mut self, who: MachineNo) {
        self.now(who, Verb::Isolate, 0);
        self.later(who, Verb::Reconnect);
    }

    /// Adds a step. `argument` is the other machine or the number, whichever the verb takes.
    fn now(&mut self, who: MachineNo, verb: Verb, argument: usize) {
        let given = |kind| if verb.argument_kind() == kind { argument } else { 0 };
        self.steps.push(Step {
            who,
            verb,
            other: given(Argument::Machine),
            number: given(Argument::Number) as u32,
        });
    }

    /// Schedules a step for some random later point in the story.
    fn later(&mut self, who: MachineNo, verb: Verb) {
        self.later.push(Step { who, verb, other: 0, number: 0 });
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        *from.choose(&mut self.rng).expect("not empty")
    }

    fn peer(&mut self) -> MachineNo {
        self.rng.random_range(0..self.setup.peers)
    }

    fn peer_except(&mut self, not: MachineNo) -> MachineNo {
        (not + self.rng.random_range(1..self.setup.peers)) % self.setup.peers
    }

    /// Usually one of the first admins, and sometimes anyone, who may have been promoted since.
    fn admin(&mut self) -> MachineNo {
        if self.rng.random_ratio(1, 8) {
            self.peer()
        } else {
            self.rng.random_range(0..self.setup.admins)
        }
    }
}
