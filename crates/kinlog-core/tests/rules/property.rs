//! The product equals the model on random histories, in random orders of arrival.
//!
//! `KINLOG_SEEDS=5000` tries more histories, and `KINLOG_SEED=17` only that one.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use kinlog_core::entry::{Body, HistoryPolicy, Verifier};
use kinlog_core::{Command, Entry, Inbox, Role, Source, Step};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::compare::compare;
use crate::generate::{IDENTITIES, World};
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, STRANGER, id, ids};
use kinlog_core::model::{AdmissionRule, Ids, Model, seating};

const SEEDS: u64 = 300;

/// One history, and the choices that a test makes about it.
struct Trial<'a> {
    entries: &'a [Entry],
    whole: &'a Model<'a>,
    rng: ChaCha8Rng,
    coverage: &'a mut Coverage,
}

/// How many times each rare case was met. One that is looked for and never met fails the test.
#[derive(Debug, Default)]
struct Coverage(BTreeMap<&'static str, usize>);

#[test]
fn the_product_equals_the_model_in_any_order() {
    for_each_seed(|trial| {
        trial.cover_roster();
        trial.cover_messages();
        let mut outcomes = Vec::new();
        for _ in 0..3 {
            let peer = trial.replay();
            outcomes.push((peer.group.digest(), peer.group.owed()));
        }
        assert!(outcomes.iter().all(|one| *one == outcomes[0]), "orders differ: {outcomes:?}");
    });
}

#[test]
fn the_inbox_takes_what_the_model_admits() {
    for_each_seed(|trial| {
        let who = trial.rng.random_range(0..IDENTITIES);
        let mut peer = trial.peer(who);
        // Everything from a member is admitted, so most entries are made to come from a replica.
        let replica = trial.whole.pool().map(|pool| pool.replicas[0].0);
        trial.deliver(&mut peer, |rng| {
            let anyone = id(rng.random_range(0..IDENTITIES + 2));
            let peer = replica.filter(|_| rng.random_bool(0.8)).unwrap_or(anyone);
            Source { peer, introducer: rng.random_bool(0.3) }
        });
        compare(&Model::of(&peer.log.clone()), &mut peer);

        let mut joiner = trial.peer(STRANGER);
        trial.deliver(&mut joiner, |_| Source { peer: id(STRANGER), introducer: true });
        assert_eq!(joiner.log.len(), trial.entries.len(), "a joiner takes all");
        compare(trial.whole, &mut joiner);
    });
}

#[test]
fn any_member_alone_finishes_what_is_owed() {
    for_each_seed(|trial| {
        for who in (0..IDENTITIES).filter(|&who| trial.whole.is_member(id(who))) {
            let mut peer = trial.peer(who);
            peer.pull(trial.entries);
            peer.repair();
            trial.coverage.note("a repair", peer.log.len() > trial.entries.len());
            let me = peer.id();
            let model = Model::of(&peer.log);
            if model.needs_upgrade() {
                assert_eq!(peer.log.len(), trial.entries.len(), "it wrote, and needs an upgrade");
                continue;
            }
            let preferred = model.candidates()[0];
            assert_eq!(peer.keys.writing_epoch(&peer.group), Some(preferred));
            let refuses = |&member: &_| model.rejected(member, me, preferred);
            assert!(model.missing(preferred).iter().all(refuses), "someone was left out");
        }
    });
}

/// Random histories seldom have this. Each arrow is an exclusion, and all four are concurrent.
///
/// ```text
/// Bob <──> Alice <── Carol <──> Dave
/// ```
#[test]
fn a_duel_waits_for_the_duel_that_attacks_it() {
    let mut founder = Peer::create_group(HistoryPolicy::Shared, 0);
    founder.run(Command::AddAdmins(ids([BOB, CAROL, DAVE]))).unwrap();
    let exclusions_by = [
        (ALICE, ids([BOB])),
        (BOB, ids([ALICE])),
        (CAROL, ids([ALICE, DAVE])),
        (DAVE, ids([CAROL])),
    ];
    let mut exclusions = exclusions_by
        .map(|(who, targets)| founder.copy(who).begin(Command::Exclude(targets)).unwrap().unwrap());
    for _ in 0..exclusions.len() {
        exclusions.rotate_left(1);
        let mut peer = founder.copy(BOB);
        peer.pull(&exclusions);
        let log = peer.log.clone();
        let model = Model::of(&log);
        assert_eq!(model.members(), ids([BOB, CAROL]));
        compare(&model, &mut peer);
    }
}

fn for_each_seed(test: impl Fn(&mut Trial)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match setting("KINLOG_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("KINLOG_SEEDS").unwrap_or(SEEDS),
    };
    let mut coverage = Coverage::default();
    for seed in seeds.clone() {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let written = World::generate(seed).entries();
            let bytes = written.iter().map(|entry| entry.bytes().to_vec()).collect();
            let entries: Vec<_> =
                Verifier::default().verify(bytes).into_iter().map(Result::unwrap).collect();
            let whole = &Model::of(&entries);
            let rng = ChaCha8Rng::seed_from_u64(!seed);
            test(&mut Trial { entries: &entries, whole, rng, coverage: &mut coverage });
        }));
        assert!(outcome.is_ok(), "failed with KINLOG_SEED={seed}");
    }
    println!("{coverage:#?}");
    if seeds.end - seeds.start >= SEEDS {
        assert!(coverage.0.values().all(|&count| count > 0), "a case was never met");
    }
}

impl Coverage {
    fn note(&mut self, case: &'static str, met: bool) {
        *self.0.entry(case).or_default() += usize::from(met);
    }
}

impl Trial<'_> {
    fn peer(&mut self, who: u16) -> Peer {
        Peer::new(who, self.entries[0].group(), self.rng.random())
    }

    /// Applies the history in a random order, comparing on the way and across restarts.
    fn replay(&mut self) -> Peer {
        let who = self.rng.random_range(0..IDENTITIES);
        let mut peer = self.peer(who);
        let mut places = BTreeSet::new();
        for entry in self.order() {
            let header = entry.header();
            let sibling = !places.insert((header.author, entry.is_message(), header.prev));
            assert_eq!(peer.take(&entry).unwrap().forks, sibling, "whether it forks its log");
            if self.rng.random_bool(0.02) {
                peer.restart();
            }
            if self.rng.random_bool(0.15) {
                let log = peer.log.clone();
                let model = Model::of(&log);
                compare(&model, &mut peer);
                self.cover_prefix(&model, &mut peer);
            }
        }
        compare(self.whole, &mut peer);
        peer.restart();
        compare(self.whole, &mut peer);
        peer
    }

    /// A random order in which each entry follows its past. Some orders run far down one branch
    /// before they start on another.
    fn order(&mut self) -> Vec<Entry> {
        let mut left: Vec<&Entry> = self.entries.iter().collect();
        left.shuffle(&mut self.rng);
        let mut order = Vec::new();
        let mut done = Ids::new();
        let eager = self.rng.random::<bool>();
        for goal in left.clone().into_iter().cycle() {
            let past = self.whole.past(goal.id());
            if !done.contains(&goal.id()) && (eager || past.is_subset(&done)) {
                let mut run: Vec<_> = past.difference(&done).copied().chain([goal.id()]).collect();
                run.sort_by_key(|&id| self.whole.past(id).len());
                order.extend(run.iter().map(|&id| self.whole.entry(id).clone()));
                done.extend(run);
            }
            if order.len() == left.len() {
                break;
            }
        }
        order
    }

    /// Hands every entry to an inbox twice, in no order at all, and checks each decision.
    fn deliver(&mut self, peer: &mut Peer, source: impl Fn(&mut ChaCha8Rng) -> Source) {
        let mut offers = Vec::new();
        for entry in self.entries.iter().chain(self.entries) {
            offers.push((entry, source(&mut self.rng)));
        }
        offers.shuffle(&mut self.rng);
        if self.rng.random() {
            offers.sort_by_key(|(entry, _)| entry.is_message());
        }
        let mut inbox = Inbox::new(peer.id());
        let mut allowed = Ids::new();
        for (i, &(entry, source)) in offers.iter().enumerate() {
            let new = inbox.handle_entry(&peer.group, &peer.index, entry.clone(), source).unwrap();
            assert_eq!(new, !peer.holds(entry));
            // The caller may break off taking entries, to receive more.
            while i + 1 == offers.len() || self.rng.random_bool(0.7) {
                let admissible = self.admissible(peer, &offers[..=i]);
                let Some(judged) = inbox.poll_admitted(&peer.group) else {
                    assert_eq!(admissible, Ids::new(), "these were not taken");
                    allowed.clear();
                    break;
                };
                // An entry's past is taken with it, even if that past ends its author's seat.
                allowed.extend(admissible);
                assert!(allowed.contains(&judged.entry.id()), "took {:?}", judged.entry.body());
                assert!(!peer.holds(&judged.entry), "taken twice");
                peer.take(&judged.entry).unwrap();
            }
        }
        assert_eq!(inbox.len() + peer.log.len(), self.entries.len(), "an entry was lost");
        self.coverage.note("turned away", !inbox.is_empty());
    }

    /// The offered entries that may now be taken, with their past.
    fn admissible(&mut self, peer: &Peer, offers: &[(&Entry, Source)]) -> Ids {
        let offered: Ids = offers.iter().map(|(entry, _)| entry.id()).collect();
        let complete = |e: &Entry| !peer.holds(e) && self.whole.past(e.id()).is_subset(&offered);
        let mut all = Ids::new();
        let model = std::cell::LazyCell::new(|| Model::of(&peer.log));
        for &(e, source) in offers.iter().filter(|(e, _)| complete(e)) {
            let past: Vec<_> =
                self.whole.past(e.id()).iter().map(|&id| self.whole.entry(id)).collect();
            let rule = model.admits(peer.id(), e, &past, source);
            self.coverage.note("taken for its author", rule == Some(AdmissionRule::ByMember));
            self.coverage.note("taken inside a cut", rule == Some(AdmissionRule::InsideCut));
            self.coverage.note("taken from a replica", rule == Some(AdmissionRule::FromReplica));
            if rule.is_some() {
                all.extend(past.iter().map(|e| e.id()).chain([e.id()]));
            }
        }
        all
    }

    fn cover_roster(&mut self) {
        let model = self.whole;
        let coverage = &mut *self.coverage;
        coverage.note("a duel of two", model.duels.contains(&2));
        coverage.note("a duel of three", model.duels.contains(&3));
        coverage.note("a duel of four or more", model.duels.iter().any(|&size| size > 3));
        coverage.note("several duels", model.duels.len() > 1);
        coverage.note("a pool", model.pool().is_some());
        coverage.note("upgrade needed", model.needs_upgrade());
        for (seat, enders) in model.seats() {
            let void = !model.stands(seat.at.entry);
            coverage.note("a void seat", void);
            coverage.note(
                "a seat given under a void one",
                void && !model.stands(seating(model.entry(seat.at.entry))),
            );
            coverage.note("a fresh start", !enders.is_empty() && model.is_member(seat.identity));
            coverage.note(
                "a demoted admin",
                seat.admin && model.role(seat.identity) == Some(Role::Member),
            );
        }
        for e in model.all() {
            coverage.note(
                "a void critical act",
                e.needs_upgrade() && model.verdict(e.id()) == Some(false),
            );
        }
    }

    fn cover_messages(&mut self) {
        let model = self.whole;
        let coverage = &mut *self.coverage;
        for e in model.all().into_iter().filter(|e| e.is_message()) {
            coverage.note("a withdrawn message", model.stands(seating(e)) && !model.shows(e));
            for cut in model.standing().filter_map(|x| Model::cut(x, e.header().author)) {
                let inside = model.inside(e, cut);
                let low = cut.iter().any(|tip| e.header().seq < tip.seq);
                coverage.note("a fork that a cut leaves out", low && !inside);
                coverage.note(
                    "inside a tip that never came",
                    inside && !cut.iter().any(|tip| model.holds(tip.id)),
                );
            }
        }
    }

    fn cover_prefix(&mut self, model: &Model, peer: &mut Peer) {
        let coverage = &mut *self.coverage;
        for e in model.all().into_iter().filter(|e| matches!(e.body(), Body::ExcludeMember(_))) {
            let verdicts = (model.stands(e.id()), self.whole.stands(e.id()));
            coverage.note("an exclusion overturned", verdicts == (true, false));
            coverage.note("a void exclusion restored", verdicts == (false, true));
        }
        for k in model.epochs() {
            let safety = model.safety(k);
            coverage.note("unsafe only for an unheard end", safety == [false, true, true]);
            coverage.note("unsafe only for an outsider", safety == [true, false, true]);
            coverage.note("unsafe only for a newcomer", safety == [true, true, false]);
        }
        let candidates = model.candidates();
        let keys = model.keys(&mut peer.secrets);
        coverage.note("a greater id preferred", !candidates.is_sorted());
        coverage.note(
            "writing in an old epoch",
            model.writing_epoch(&keys).is_some_and(|k| !candidates.contains(&k)),
        );
        let shared = model.policy() == HistoryPolicy::Shared;
        coverage.note("several keys to wrap", shared && model.keys_to_wrap(&keys).len() > 1);
        coverage.note(
            "a rejected key",
            keys.garbled.iter().any(|bad| model.rejected(peer.id(), bad.sealer, bad.epoch)),
        );
        let step = model.steps(peer.id(), &keys).pop();
        coverage.note("step: reject-key", matches!(step, Some(Step::RejectKey(_))));
        coverage.note("step: start an epoch", step == Some(Step::StartEpoch));
        coverage.note(
            "step: re-add of an unsafe epoch",
            matches!(step, Some(Step::ReAdd(k, _)) if !model.safe(k)),
        );
        coverage.note("step: replace an epoch", step == Some(Step::ReplaceEpoch));
    }
}
