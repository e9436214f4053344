//! Generates a story from a seed.
//!
//! Each story has its own mix of faults, with about half of the kinds left out, because a fault
//! that is always present hides the bugs that show only without it. For example, if every story
//! lost frames, few would have links that last long enough to go stale.
//!
//! A story is written before it is played, so the generator only guesses who will be in which group and
//! account. A step that turns out to make no sense is refused, or does nothing.

mod accounts;
mod faults;
mod groups;
mod keys;

use kinlog::Format;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::story::{GroupNo, MachineNo, Setup, Step, Story};
use super::verbs::{Argument, Verb};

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

struct Generator {
    rng: ChaCha8Rng,
    setup: Setup,
    steps: Vec<Step>,
    /// Steps that end a fault, which are added at random later points.
    later: Vec<Step>,
    groups: Vec<GroupPlan>,
    /// The group that the present pattern is about.
    group: GroupNo,
    /// The devices that each account should have.
    accounts: Vec<Vec<MachineNo>>,
    /// The peers that have not yet been given a part.
    spares: Vec<MachineNo>,
}

/// What a group should be like, if the calls so far succeed.
struct GroupPlan {
    admins: Vec<MachineNo>,
    /// The admins are among these.
    members: Vec<MachineNo>,
    format: Format,
}

impl Story {
    /// Generates the story for a seed.
    pub fn draw(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // The other stories have one group and no account, and may have many peers.
        let has_people = rng.random();
        let setup = Setup::draw(seed, has_people, &mut rng);
        let mut mix = ORDINARY.to_vec();
        let (fault_odds, slow_odds, key_odds) = if has_people { (4, 40, 6) } else { (2, 8, 3) };
        for &fault in faults::FAULTS {
            mix.extend(rng.random_ratio(1, fault_odds).then(|| (fault, rng.random_range(1..=2))));
        }
        for &fault in faults::SLOW_FAULTS {
            mix.extend(rng.random_ratio(1, slow_odds).then_some((fault, 2)));
        }
        for &pattern in groups::PATTERNS.iter().chain(accounts::PATTERNS).filter(|_| has_people) {
            mix.extend(rng.random_ratio(1, 3).then_some((pattern, 3)));
        }
        for &pattern in keys::PATTERNS.iter().filter(|_| has_people || setup.format == Format::V2) {
            mix.extend(rng.random_ratio(1, key_odds).then_some((pattern, 3)));
        }
        if has_people && setup.replicas > 0 {
            mix.push((Generator::invitation_at_replica, 6));
        }
        let mut generator = Generator::new(rng, setup);
        generator.first_links();
        for _ in 0..generator.rng.random_range(if has_people { 3..=8 } else { 4..=16 }) {
            generator.group = generator.rng.random_range(1..=generator.groups.len());
            mix.choose_weighted(&mut generator.rng, |(_, weight)| *weight)
                .expect("weights are positive")
                .0(&mut generator);
            while !generator.later.is_empty() && generator.rng.random_ratio(1, 3) {
                let step = generator.later.remove(0);
                generator.steps.push(step);
            }
        }
        generator.choose_survivors(has_people);
        Self { setup, steps: generator.steps }
    }
}

impl Setup {
    fn draw(seed: u64, has_people: bool, rng: &mut ChaCha8Rng) -> Self {
        // Nearly every bug can be shown with five peers or fewer, and small runs are quick.
        let most =
            *[4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 12, 20].choose(rng).expect("not empty");
        let is_old = rng.random_ratio(1, if has_people { 5 } else { 3 });
        // A tree of two levels needs six members.
        let is_large = !has_people && !is_old && rng.random_ratio(1, 3);
        let sizes = if is_large { 7..=most.max(8) } else { 3..=most };
        let peers = rng.random_range(if has_people { 4..=most.min(6) } else { sizes });
        let spares = if has_people { rng.random_range(2..=3) } else { rng.random_range(0..=2) };
        let members = (peers - spares).max(2);
        let has_replicas = rng.random_ratio(1, if has_people { 5 } else { 6 });
        Self {
            seed,
            peers,
            members,
            admins: rng.random_range(1..=members.min(4)),
            replicas: if has_replicas {
                rng.random_range(1..=3 - usize::from(has_people))
            } else {
                0
            },
            readd_size: if peers > 8 {
                8
            } else {
                *[1, 2, 256, 256].choose(rng).expect("not empty")
            },
            fan_out: *[2, 2, 2, 2, 3, 3, 4, 0].choose(rng).expect("not empty"),
            from_join: rng.random_ratio(1, 3),
            delay_ms: *[0, 5, 50, 150].choose(rng).expect("not empty"),
            discovery: rng.random_ratio(1, 3),
            low_power: rng.random_ratio(1, 5),
            format: if is_old { Format::V1 } else { Format::V2 },
            accounts: if has_people { rng.random_range(0..=2) } else { 0 },
            wary: if has_people && rng.random() { peers - members } else { 0 },
            // No timer of a watcher's outlasts the short rest. The long one outlasts dials' backoff too.
            rest_s: if rng.random_ratio(1, 50) { 120 } else { 2 },
        }
    }
}

impl Generator {
    fn new(rng: ChaCha8Rng, setup: Setup) -> Self {
        let first = GroupPlan {
            admins: (0..setup.admins).collect(),
            members: (0..setup.members).collect(),
            format: setup.format,
        };
        Self {
            rng,
            setup,
            steps: Vec::new(),
            later: Vec::new(),
            groups: vec![first],
            group: 1,
            accounts: (0..setup.accounts).map(|who| vec![who]).collect(),
            spares: (setup.members..setup.peers).collect(),
        }
    }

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
    fn choose_survivors(&mut self, has_people: bool) {
        let mut peers: Vec<MachineNo> = (0..self.setup.peers).collect();
        peers.shuffle(&mut self.rng);
        let most = if self.rng.random_ratio(1, 16) { 2 * USUALLY_HEALED } else { USUALLY_HEALED };
        let least = if has_people { 3 } else { 1 };
        let healed = self.rng.random_range(least..=peers.len().min(most));
        for &who in &peers[healed..] {
            self.now(who, Verb::NeverReturn, 0);
        }
        for replica in self.setup.peers..self.setup.machines() {
            if self.rng.random_ratio(1, if has_people { 6 } else { 2 }) {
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
        let who = self.member();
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
            group: if verb.is_about_a_group() { self.group } else { 1 },
        });
    }

    /// Schedules a step for some random later point in the story.
    fn later(&mut self, who: MachineNo, verb: Verb) {
        self.now(who, verb, 0);
        self.later.extend(self.steps.pop());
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

    /// Usually a device of one of the group's first admins, and sometimes anyone, who may have been
    /// promoted since.
    fn admin(&mut self) -> MachineNo {
        self.device_among(self.plan().admins.clone())
    }

    /// The same, of one of its members.
    fn member(&mut self) -> MachineNo {
        self.device_among(self.plan().members.clone())
    }

    fn member_except(&mut self, not: MachineNo) -> MachineNo {
        let mut members = self.plan().members.clone();
        members.retain(|&member| member != not);
        members.choose(&mut self.rng).copied().unwrap_or_else(|| self.peer_except(not))
    }

    fn device_among(&mut self, people: Vec<MachineNo>) -> MachineNo {
        if self.rng.random_ratio(1, 8) {
            return self.peer();
        }
        let who = self.pick(&people);
        let account = self.accounts.iter().find(|devices| devices.contains(&who));
        account.and_then(|devices| devices.choose(&mut self.rng)).copied().unwrap_or(who)
    }

    /// A peer that has had no part yet if there is one, and otherwise any but `not`.
    fn spare(&mut self, not: MachineNo) -> MachineNo {
        self.spares.pop().filter(|&spare| spare != not).unwrap_or_else(|| self.peer_except(not))
    }

    fn plan(&self) -> &GroupPlan {
        &self.groups[self.group - 1]
    }

    /// Makes a call of several steps. Often one of its `ends` fails during it, and it is made again.
    fn interruptible(
        &mut self,
        (who, verb, other): (MachineNo, Verb, MachineNo),
        ends: &[MachineNo],
    ) {
        if self.rng.random_ratio(3, 5) {
            return self.now(who, verb, other);
        }
        let victim = self.pick(ends);
        let (fault, least, most, cure) = self.pick(&[
            (Verb::DieAt, 0, 5, Verb::PowerCut),
            (Verb::DieAt, 0, 20, Verb::PowerCut),
            (Verb::DieAt, 0, 10, Verb::Restart),
            (Verb::DieAfter, 1, 4, Verb::Restart),
            (Verb::DieAfter, 1, 14, Verb::Restart),
            (Verb::LimitRoom, 0, 5000, Verb::UnlimitRoom),
        ]);
        let when = self.rng.random_range(least..=most);
        self.now(victim, fault, when);
        self.now(who, verb, other);
        match self.rng.random_range(0..4) {
            0 => return self.later(victim, cure),
            1 => {
                self.now(victim, cure, 0);
                self.wait();
            }
            _ => self.now(victim, cure, 0),
        }
        self.now(who, Verb::Retry, 0);
    }
}
