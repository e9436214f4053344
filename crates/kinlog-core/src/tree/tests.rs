//! Trees are built, reused, finished by others and rejected, and stay small as a group changes.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::crypto::{Identity, Secrets};
use crate::entry::{Body, HistoryPolicy, Kind};
use crate::testing::NO_MESSAGES;
use crate::{
    Announced, Author, Command, Entry, Format, Founding, Group, IdentityId, Keyring, Plan,
    Proposal, Shape, work,
};

const ALICE: u32 = 0;
const BOB: u32 = 1;

/// One device's copy of a group in format 2.
struct Member {
    group: Group,
    keys: Keyring,
    secrets: Secrets,
    rng: ChaCha8Rng,
    shape: Shape,
    log: Vec<Entry>,
}

fn secrets(who: u32) -> Secrets {
    Secrets::new(Identity::from_seed(blake3::hash(&who.to_be_bytes()).as_bytes()))
}

fn id(who: u32) -> IdentityId {
    secrets(who).id()
}

fn exclude(who: u32) -> Command {
    Command::exclude(vec![id(who)])
}

fn kinds(entries: &[Entry]) -> Vec<Kind> {
    entries.iter().map(|entry| entry.header().kind).collect()
}

fn bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.bytes().len()).sum()
}

/// How many secrets some entries seal for others.
fn copies(entries: &[Entry]) -> usize {
    let count = |entry: &Entry| match entry.body() {
        Body::TreeNodes(body) => body.nodes.iter().map(|(_, sealed)| sealed.len()).sum(),
        Body::ReAddByKey(body) => body.keys.len(),
        Body::ReAdd(body) => body.keys.len(),
        _ => 0,
    };
    entries.iter().map(count).sum()
}

impl Member {
    /// Alice, with a settled group of so many, in which Bob is an admin too.
    fn founder(members: u32, history: HistoryPolicy, format: Format) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let mut author = Author { secrets: &mut secrets(ALICE), rng, time: 0 };
        let create = author.create("kin", &Founding::new(history, format)).unwrap();
        let mut alice = Self::holding(ALICE, &[create]);
        alice.begin(Command::add_admins(vec![id(BOB)]));
        alice.run(Command::add((2..members).map(id).collect()));
        alice
    }

    fn of_shared_group(members: u32) -> Self {
        Self::founder(members, HistoryPolicy::Shared, Format::V2)
    }

    fn holding(who: u32, entries: &[Entry]) -> Self {
        let mut member = Self {
            group: Group::new(entries[0].group()),
            keys: Keyring::default(),
            secrets: secrets(who),
            rng: ChaCha8Rng::seed_from_u64(u64::from(who) + 2),
            shape: Shape::default(),
            log: Vec::new(),
        };
        member.take(entries);
        member
    }

    fn take(&mut self, entries: &[Entry]) {
        for entry in entries {
            if self.group.position(&entry.id()).is_none() {
                self.group.apply(entry, NO_MESSAGES).unwrap();
                self.keys.handle_entry(&self.group, entry, &mut self.secrets);
                self.log.push(entry.clone());
            }
        }
    }

    fn write(&mut self, proposal: Proposal) {
        let mut author = Author { secrets: &mut self.secrets, rng: &mut self.rng, time: 0 };
        let entry = author.write(&self.group, &self.keys, proposal).unwrap();
        self.take(&[entry]);
    }

    fn begin(&mut self, command: Command) {
        let own = command.proposal(&self.group, self.secrets.id(), &Announced::new()).unwrap();
        own.into_iter().for_each(|proposal| self.write(proposal));
    }

    /// Returns the entries that it writes.
    fn run(&mut self, command: Command) -> Vec<Entry> {
        let (before, me, mut plan) = (self.log.len(), self.secrets.id(), Plan::default());
        self.begin(command);
        while let Some(step) = plan.next_step(&self.group, &self.keys, me) {
            step.proposals(&self.group, me, self.shape).into_iter().for_each(|it| self.write(it));
        }
        self.log[before..].to_vec()
    }

    fn has_preferred_key(&self) -> bool {
        self.keys.key(&self.group, self.group.preferred().unwrap()).is_some()
    }
}

#[test]
fn only_a_large_group_in_format_2_has_a_tree() {
    for (members, format, has_tree) in
        [(32, Format::V2, false), (33, Format::V2, true), (33, Format::V1, false)]
    {
        let mut alice = Member::founder(members, HistoryPolicy::Shared, format);
        let is_plain = kinds(&alice.run(Command::Rotate)) == [Kind::EPOCH_INIT, Kind::RE_ADD];
        assert_eq!((alice.group.node_count() > 0, is_plain), (has_tree, !has_tree));
    }
}

#[test]
fn the_first_exclusion_replaces_one_path() {
    let mut alice = Member::of_shared_group(512);
    assert_eq!(alice.group.node_count(), 64 + 8);
    let written = alice.run(exclude(300));
    let expected = [Kind::EXCLUDE_MEMBER, Kind::EPOCH_INIT, Kind::TREE_NODES, Kind::RE_ADD_BY_KEY];
    assert_eq!((kinds(&written), copies(&written)), (expected.to_vec(), 7 + 8 + 8));
    let has_key = |who| Member::holding(who, &alice.log).has_preferred_key();
    assert_eq!([BOB, 299, 301, 511, 300].map(has_key), [true, true, true, true, false]);
}

#[test]
fn the_first_exclusion_is_small_however_many_were_added_at_a_time() {
    for at_a_time in [1, 10, 100] {
        let mut alice = Member::of_shared_group(3);
        for some in Vec::from_iter((3..403).map(id)).chunks(at_a_time) {
            alice.run(Command::add(some.to_vec()));
        }
        let sealed = copies(&alice.run(exclude(200)));
        assert!(sealed <= 40, "{sealed} copies after adding {at_a_time} at a time");
    }
}

#[test]
fn a_healing_costs_no_more_after_many_others() {
    let mut alice = Member::of_shared_group(3);
    let mut heal_one_more = |who| {
        alice.run(Command::add(vec![id(who)]));
        let mut author = Author { secrets: &mut secrets(who), rng: &mut alice.rng, time: 0 };
        let reset = author.write(&alice.group, &Keyring::default(), Proposal::Reset).unwrap();
        let ((), steps) = work::count(|| alice.take(&[reset]));
        alice.run(Command::Repair);
        steps
    };
    let steps = Vec::from_iter((3..120).map(&mut heal_one_more));
    assert!(steps[116] < 2 * steps[40], "{steps:?}");
}

#[test]
fn another_member_finishes_with_the_nodes_that_the_dead_writer_left() {
    let mut alice = Member::of_shared_group(400);
    let settled = alice.log.len();
    alice.run(exclude(300));
    for (written, finishing) in [(1, 3), (2, 3), (3, 2)] {
        let mut carol = Member::holding(2, &alice.log[..settled + written]);
        // Carol lacks the key of Alice's epoch, so she starts her own.
        let finished = carol.run(Command::Repair);
        assert_eq!(finished.len(), finishing);
        assert_eq!(carol.group.node_count(), alice.group.node_count());
        assert!(carol.group.is_settled() && Member::holding(301, &carol.log).has_preferred_key());
    }
}

#[test]
fn excluding_the_builder_costs_less_than_plain_re_adds_and_leaves_a_tree() {
    let [plain, tree] = [Format::V1, Format::V2].map(|format| {
        let alice = Member::founder(512, HistoryPolicy::Shared, format);
        let mut bob = Member::holding(BOB, &alice.log);
        let written = bob.run(exclude(ALICE));
        assert!(!Member::holding(ALICE, &bob.log).has_preferred_key());
        (bytes(&written), copies(&written), copies(&bob.run(exclude(300))))
    });
    assert!(tree.0 < plain.0 && tree.1 > 510, "{tree:?} against {plain:?}");
    assert!(tree.2 <= 24, "{tree:?}");
}

#[test]
fn a_node_that_does_not_open_is_rejected_and_not_used_again() {
    let mut alice = Member::of_shared_group(64);
    let settled = alice.log.len();
    let written = alice.run(exclude(63));
    // Alice writes the exclusion again, with the copy for 56 damaged in the one new node.
    let Body::TreeNodes(mut nodes) = written[2].body().clone() else { panic!("{written:?}") };
    nodes.nodes[0].1[0].2.1[0] ^= 1;
    let mut alice = Member::holding(ALICE, &alice.log[..settled + 2]);
    alice.write(Proposal::Plain(Body::TreeNodes(nodes)));
    assert_eq!(kinds(&alice.run(Command::Repair)), [Kind::RE_ADD_BY_KEY]);

    let mut victim = Member::holding(56, &alice.log);
    assert!(victim.group.is_settled() && !victim.has_preferred_key());
    let rejection = victim.run(Command::Repair).remove(0);
    assert_eq!(rejection.header().kind, Kind::REJECT_NODE);
    alice.take(&[rejection]);
    assert_eq!(alice.group.missing(alice.group.preferred().unwrap()), [id(56)]);

    // The author of the `re-add` is not blamed, so she serves the victim herself.
    assert_eq!(kinds(&alice.run(Command::Repair)), [Kind::RE_ADD]);
    assert!(Member::holding(56, &alice.log).has_preferred_key());
    assert_eq!(copies(&alice.run(Command::Rotate)), 7 + 8);
    assert!(Member::holding(56, &alice.log).has_preferred_key());
}

#[test]
fn healing_replaces_one_path_and_shuts_the_old_key_out() {
    let alice = Member::of_shared_group(512);
    let mut carol = Member::holding(300, &alice.log);
    assert_eq!(copies(&carol.run(Command::Heal)), 8 + 8 + 8);
    assert!(carol.has_preferred_key() && Member::holding(301, &carol.log).has_preferred_key());
    assert!(!Member::holding(300, &carol.log).has_preferred_key());
}

#[test]
fn exclusions_made_apart_are_joined_without_a_new_tree() {
    let mut alice = Member::of_shared_group(512);
    let mut bob = Member::holding(BOB, &alice.log);
    alice.run(exclude(100));
    alice.take(&bob.run(exclude(400)));
    assert_eq!(kinds(&alice.run(Command::Repair)), [Kind::EPOCH_INIT, Kind::RE_ADD_BY_KEY]);
    let has_key = |who| Member::holding(who, &alice.log).has_preferred_key();
    assert_eq!([101, 401, 100, 400].map(has_key), [true, true, false, false]);
}

#[test]
fn exclusions_stay_small_while_members_come_one_at_a_time_and_go_at_random() {
    for history in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        let mut alice = Member::founder(3, history, Format::V2);
        // A tree of this fan-out is as deep at 300 members as the usual one is at 50,000.
        alice.shape = Shape::default().with_fan_out(3);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let (mut members, mut worst) = (Vec::new(), 0);
        for who in 3..400 {
            alice.run(Command::add(vec![id(who)]));
            members.push(who);
            if who > 200 && rng.random_ratio(1, 2) {
                let gone = members.swap_remove(rng.random_range(0..members.len()));
                worst = worst.max(copies(&alice.run(exclude(gone))));
            }
        }
        assert!(alice.group.is_settled() && worst <= 36, "{history:?}: {worst} copies");
    }
}

#[test]
fn the_work_of_an_exclusion_hardly_grows_with_the_group() {
    for history in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        let [small, large] = [256, 4096].map(|members| {
            let mut alice = Member::founder(members, history, Format::V2);
            work::count(|| alice.run(exclude(members / 3))).1
        });
        assert!(large < 4 * small, "{history:?}: from {small} to {large} steps");
    }
}
