//! The product equals the model on random histories, in random orders of arrival.

use std::collections::BTreeSet;

use kinlog_core::entry::{HistoryPolicy, Verifier};
use kinlog_core::{Command, Entry, Format, Inbox, Source};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::cast::CAST;
use crate::compare::compare;
use crate::coverage::{Coverage, for_each_seed};
use crate::generate::World;
use crate::key_cases;
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, STRANGER, Who, id, ids};
use kinlog_core::model::{AdmissionRule, Ids, Model};

/// One history, and the choices that a test makes about it.
struct Trial<'a> {
    entries: &'a [Entry],
    identities: Who,
    /// The devices that wrote it.
    writers: &'a [Peer],
    whole: &'a Model<'a>,
    rng: ChaCha8Rng,
    coverage: &'a mut Coverage,
}

#[test]
fn the_product_equals_the_model_in_any_order() {
    for_each_history(Format::V1, equals_in_any_order);
}

#[test]
fn the_product_equals_the_model_in_any_order_in_format_2() {
    for_each_history(Format::V2, |trial| {
        trial.coverage.note_format_2(trial.whole);
        key_cases::note_history(trial.coverage, trial.whole);
        let reuses = trial.writers.iter().any(|peer| peer.nodes_reused > 0);
        trial.coverage.note("an honest re-add lists another's node", reuses);
        equals_in_any_order(trial);
    });
}

#[test]
fn the_inbox_takes_what_the_model_admits() {
    for_each_history(Format::V1, takes_what_is_admitted);
}

#[test]
fn the_inbox_takes_what_the_model_admits_in_format_2() {
    for_each_history(Format::V2, takes_what_is_admitted);
}

#[test]
fn any_member_alone_finishes_what_is_owed() {
    for_each_history(Format::V1, finishes_what_is_owed);
}

#[test]
fn any_member_alone_finishes_what_is_owed_in_format_2() {
    for_each_history(Format::V2, finishes_what_is_owed);
}

/// Random histories seldom have this. Each arrow is an exclusion, and all four are concurrent.
///
/// ```text
/// Bob <──> Alice <── Carol <──> Dave
/// ```
#[test]
fn a_duel_waits_for_the_duel_that_attacks_it() {
    let mut founder = Peer::create_group(HistoryPolicy::Shared, 0);
    founder.run(Command::add_admins(ids([BOB, CAROL, DAVE]))).unwrap();
    let exclusions_by = [
        (ALICE, ids([BOB])),
        (BOB, ids([ALICE])),
        (CAROL, ids([ALICE, DAVE])),
        (DAVE, ids([CAROL])),
    ];
    let mut exclusions = exclusions_by
        .map(|(who, targets)| founder.copy(who).begin(Command::exclude(targets)).unwrap().unwrap());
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

fn equals_in_any_order(trial: &mut Trial) {
    trial.coverage.note_roster(trial.whole);
    trial.coverage.note_messages(trial.whole);
    let mut outcomes = Vec::new();
    for _ in 0..3 {
        let peer = trial.replay();
        outcomes.push((peer.group.digest(), peer.group.owed()));
    }
    assert!(outcomes.iter().all(|one| *one == outcomes[0]), "orders differ: {outcomes:?}");
}

fn takes_what_is_admitted(trial: &mut Trial) {
    let identities = trial.identities;
    let who = trial.rng.random_range(0..identities);
    let mut peer = trial.peer(who);
    // Everything from a member is admitted, so most entries are made to come from a replica.
    let replica = trial.whole.pool().map(|pool| pool.replicas[0].0);
    trial.deliver(&mut peer, |rng| {
        let anyone = id(rng.random_range(0..identities + 2));
        let peer = replica.filter(|_| rng.random_bool(0.8)).unwrap_or(anyone);
        Source { peer, introducer: rng.random_bool(0.3), is_old: rng.random_bool(0.3) }
    });
    compare(&Model::of(&peer.log.clone()), &mut peer);

    let mut joiner = trial.peer(STRANGER);
    trial.deliver(&mut joiner, |_| Source { peer: id(STRANGER), introducer: true, is_old: false });
    assert_eq!(joiner.log.len(), trial.entries.len(), "a joiner takes all");
    compare(trial.whole, &mut joiner);
}

fn finishes_what_is_owed(trial: &mut Trial) {
    for who in (0..trial.identities).filter(|&who| trial.whole.is_member(id(who))) {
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
}

/// Runs a test on the histories of one format.
fn for_each_history(format: Format, test: impl Fn(&mut Trial)) {
    let (generate, seeds): (fn(u64) -> World, _) = match format {
        Format::V1 => (World::of_format_1, 300),
        _ => (World::with_cheats, 200),
    };
    for_each_seed(seeds, |seed, coverage| {
        let world = generate(seed);
        let bytes = world.entries().iter().map(|entry| entry.bytes().to_vec()).collect();
        let entries =
            Vec::from_iter(Verifier::default().verify(bytes).into_iter().map(Result::unwrap));
        let (whole, rng) = (&Model::of(&entries), ChaCha8Rng::seed_from_u64(!seed));
        let (identities, writers) = (world.identities, &world.peers[..]);
        test(&mut Trial { entries: &entries, identities, writers, whole, rng, coverage });
    });
}

impl Trial<'_> {
    /// A device that holds nothing. It has the secrets and the shape of one that wrote as `who`.
    fn peer(&mut self, who: u16) -> Peer {
        let mut peer = Peer::new(who, self.entries[0].group(), self.rng.random());
        let writers = self.writers.iter().filter(|writer| writer.who == who);
        if let Some(writer) = writers.choose(&mut peer.rng) {
            (peer.secrets, peer.shape) = (writer.secrets.clone(), writer.shape);
        }
        peer
    }

    /// Applies the history in a random order, comparing on the way and across restarts.
    fn replay(&mut self) -> Peer {
        let who = self.rng.random_range(0..self.identities);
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
                if self.identities != CAST {
                    self.coverage.note_prefix(&model, self.whole, &mut peer);
                } else {
                    key_cases::note_device(self.coverage, &model, &mut peer);
                }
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
            if self.identities == CAST {
                self.coverage.note_admission(&model, e, source, rule);
            }
            if rule.is_some() {
                all.extend(past.iter().map(|e| e.id()).chain([e.id()]));
            }
        }
        all
    }
}
