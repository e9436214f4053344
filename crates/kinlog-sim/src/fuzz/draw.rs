//! Draws a story from a seed.
//!
//! Each story has its own mix of faults, with about half of the kinds left out altogether: a fault
//! that is always there hides the bugs that only show without it.

use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::story::{Cast, Step, Story, Takes, Verb, Who};

/// Healed peers all dial each other, so most stories heal only a few.
const USUALLY_HEALED: usize = 4;

type Motif = fn(&mut Drawer);

/// Always in the mix, with their weights.
const ORDINARY: &[(Motif, u32)] =
    &[(Drawer::roster_call, 5), (Drawer::member_call, 5), (Drawer::wait, 4), (Drawer::link, 1)];

const FAULTS: &[Motif] = &[
    Drawer::crash,
    Drawer::crash_in_exclusion,
    Drawer::failed_sync,
    Drawer::full_disk,
    Drawer::restore,
    Drawer::partition,
    Drawer::one_way,
    Drawer::lossy,
    Drawer::skew,
    Drawer::garble,
    Drawer::dead_replica,
    Drawer::strike_back,
    Drawer::duel,
];

struct Drawer {
    rng: ChaCha8Rng,
    cast: Cast,
    steps: Vec<Step>,
    /// Steps that end a fault, which come at random later places.
    later: Vec<Step>,
}

impl Story {
    /// The story of a seed.
    pub fn draw(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Nearly all that can go wrong does so among five, and small runs are quick.
        let most = *[4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 7, 7, 8, 8, 12, 20]
            .choose(&mut rng)
            .expect("not empty");
        let peers = rng.random_range(3..=most);
        let members = rng.random_range((peers - 2).max(2)..=peers);
        let cast = Cast {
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
        };
        let mut mix = ORDINARY.to_vec();
        for &fault in FAULTS {
            mix.extend(rng.random_bool(0.5).then(|| (fault, rng.random_range(1..=2))));
        }
        let mut drawer = Drawer { rng, cast, steps: Vec::new(), later: Vec::new() };
        drawer.first_links();
        for _ in 0..drawer.rng.random_range(4..=18) {
            mix.choose_weighted(&mut drawer.rng, |(_, weight)| *weight)
                .expect("weights are positive")
                .0(&mut drawer);
            while !drawer.later.is_empty() && drawer.rng.random_ratio(1, 3) {
                let step = drawer.later.remove(0);
                drawer.steps.push(step);
            }
        }
        drawer.last_rites();
        Self { cast, steps: drawer.steps }
    }
}

impl Drawer {
    /// A random tree, with some branches missing.
    fn first_links(&mut self) {
        let linked = *[0.3, 0.8, 1.0, 1.0].choose(&mut self.rng).expect("not empty");
        for who in 1..self.cast.peers {
            let other = self.rng.random_range(0..who);
            if self.rng.random_bool(linked) {
                self.now(who, Verb::Dial, other);
            }
        }
    }

    fn last_rites(&mut self) {
        let mut peers: Vec<Who> = (0..self.cast.peers).collect();
        peers.shuffle(&mut self.rng);
        let most = if self.rng.random_ratio(1, 16) { 2 * USUALLY_HEALED } else { USUALLY_HEALED };
        let healed = self.rng.random_range(1..=peers.len().min(most));
        for &who in &peers[healed..] {
            self.now(who, Verb::Perish, 0);
        }
        for replica in self.cast.peers..self.cast.machines() {
            if self.rng.random() {
                self.now(replica, Verb::Perish, 0);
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
        let outsiders: Vec<Who> =
            excluded.map(|step| step.other).chain(self.cast.members..self.cast.peers).collect();
        let other = match verb {
            Add | AddAdmin if !outsiders.is_empty() => self.pick(&outsiders),
            Demote => self.admin(),
            _ => self.peer_but(admin),
        };
        self.now(admin, verb, other);
    }

    fn member_call(&mut self) {
        use Verb::{Leave, Publish, Repair, Rotate};
        let (who, verb) = (
            self.peer(),
            self.pick(&[
                Publish, Publish, Publish, Publish, Publish, Publish, Rotate, Rotate, Repair, Leave,
            ]),
        );
        self.now(who, verb, 0);
    }

    fn wait(&mut self) {
        let time = self.pick(&[10, 10, 60, 60, 200, 200, 400, 400, 700, 1500]);
        self.now(0, Verb::Wait, time);
    }

    fn link(&mut self) {
        let (who, verb) =
            (self.peer(), self.pick(&[Verb::Dial, Verb::Dial, Verb::HangUp, Verb::Hand]));
        let other = self.peer_but(who);
        self.now(who, verb, other);
    }

    fn crash(&mut self) {
        let who = self.rng.random_range(0..self.cast.machines());
        self.die(who, 6);
    }

    /// What kinlog is for: the writer dies, and somebody publishes while the exclusion dangles.
    fn crash_in_exclusion(&mut self) {
        let admin = self.admin();
        let (target, writer) = (self.peer_but(admin), self.peer_but(admin));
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
        let (who, room) = (self.peer(), self.rng.random_range(0..1500));
        self.now(who, Verb::Fill, room);
        self.later(who, Verb::Free);
    }

    fn restore(&mut self) {
        let who = self.peer();
        self.now(who, Verb::Backup, 0);
        let (before, after) = (
            self.pick(&[Verb::Publish, Verb::Rotate]),
            self.pick(&[Verb::Publish, Verb::Publish, Verb::Rotate, Verb::Leave]),
        );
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
        let other = self.peer_but(who);
        self.now(who, Verb::Mute, other);
        self.later(who, Verb::Mend);
    }

    fn lossy(&mut self) {
        let (who, rate) = (self.peer(), self.pick(&[10, 30, 100]));
        self.now(who, Verb::Lossy, rate);
        self.later(who, Verb::Mend);
    }

    fn skew(&mut self) {
        let (who, hours) = (self.peer(), self.rng.random_range(0..2 * 365 * 24));
        self.now(who, Verb::Skew, hours);
    }

    fn garble(&mut self) {
        let who = self.peer();
        let victim = self.peer_but(who);
        self.now(who, Verb::Garble, victim);
        self.now(who, Verb::Rotate, 0);
        self.now(who, Verb::Publish, 0);
    }

    fn dead_replica(&mut self) {
        if self.cast.replicas > 0 {
            let replica = self.rng.random_range(self.cast.peers..self.cast.machines());
            self.now(replica, Verb::Kill, 0);
            // Long enough, now and then, for monitors to replace it.
            let time = self.pick(&[500, 14_000]);
            self.now(0, Verb::Wait, time);
        }
    }

    /// An excluded peer goes back to before it heard, writes on, and hands the result to someone.
    fn strike_back(&mut self) {
        let (admin, target) = (self.admin(), self.admin());
        let target = if target == admin { self.peer_but(admin) } else { target };
        let (carrier, puppet) = (self.peer_but(target), self.peer_but(target));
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
        self.now(target, Verb::Hand, carrier);
    }

    /// Admins revoke each other in a ring, and each gets its entry to someone before it hears.
    fn duel(&mut self) {
        let ring = self.rng.random_range(1..=self.cast.admins).max(2.min(self.cast.admins));
        (0..ring).for_each(|admin| self.cut_off(admin));
        for admin in 0..ring {
            let (verb, bystander) = (
                self.pick(&[Verb::Exclude, Verb::ExcludeDeferred, Verb::Demote]),
                self.peer_but(admin),
            );
            if self.rng.random_ratio(1, 3) {
                self.now(admin, Verb::Exclude, bystander);
            }
            self.now(admin, verb, (admin + 1) % ring);
            self.now(admin, Verb::Publish, 0);
        }
        for admin in 0..ring {
            let carrier = self.peer_but(admin);
            self.now(admin, Verb::Hand, carrier);
        }
    }

    fn die(&mut self, who: Who, within: usize) {
        let (operations, back) =
            (self.rng.random_range(0..within), self.pick(&[Verb::Restart, Verb::PowerCut]));
        self.now(who, Verb::DieAt, operations);
        self.later(who, back);
    }

    fn cut_off(&mut self, who: Who) {
        self.now(who, Verb::Isolate, 0);
        self.later(who, Verb::Mend);
    }

    /// `argument` is the other machine or the number, whichever the verb takes.
    fn now(&mut self, who: Who, verb: Verb, argument: usize) {
        let given = |takes| if verb.takes() == takes { argument } else { 0 };
        self.steps.push(Step {
            who,
            verb,
            other: given(Takes::Other),
            number: given(Takes::Number) as u32,
        });
    }

    fn later(&mut self, who: Who, verb: Verb) {
        self.later.push(Step { who, verb, other: 0, number: 0 });
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        *from.choose(&mut self.rng).expect("not empty")
    }

    fn peer(&mut self) -> Who {
        self.rng.random_range(0..self.cast.peers)
    }

    fn peer_but(&mut self, not: Who) -> Who {
        (not + self.rng.random_range(1..self.cast.peers)) % self.cast.peers
    }

    /// Usually one of the first admins, and sometimes anyone, who may have been promoted since.
    fn admin(&mut self) -> Who {
        if self.rng.random_ratio(1, 8) {
            self.peer()
        } else {
            self.rng.random_range(0..self.cast.admins)
        }
    }
}
