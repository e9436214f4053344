//! No flood makes the work grow much faster than its bytes.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Debug;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::crypto::{Identity, Secrets};
use crate::entry::{HistoryPolicy, Invite, Tip};
use crate::invitation::TokenSecret;
use crate::model::{Flood, Flooder, KeyFlood, Order, PeopleFlood};
use crate::testing::{ALICE, BOB, CAROL, id};
use crate::{
    Access, Announced, Author, BranchNo, Command, DeviceIndex, Entry, Format, Founding, Group,
    Inbox, IndexError, Keyring, MessageIndex, Plan, Proposal, Shape, Source, Tips,
};

thread_local! {
    pub(super) static STEPS: Cell<u64> = const { Cell::new(0) };
}

const SMALL: usize = 600;
const GROWTH: usize = 4;
/// A cost in proportion is multiplied by 4, and one that grows with the square by 16. This leaves
/// room for trees that become a level deeper.
const MOST_GROWTH: u64 = 8;
/// A cost that grows with the cube is multiplied by 64.
const MOST_SQUARE_GROWTH: u64 = 24;

/// A phase of Alice's work on a flood that Bob has signed.
type Phase = (&'static str, fn(&mut Node, &[Entry]));

const PHASES: [Phase; 7] = [
    ("import", Node::import),
    ("read", Node::read),
    ("serve", Node::serve),
    ("repair", |node, _| node.run(Command::Repair)),
    ("rotate", |node, _| node.run(Command::Rotate)),
    ("exclude", |node, _| node.run(Command::exclude(vec![id(BOB)]))),
    ("read after the exclusion", Node::read),
];

#[test]
fn floods_cost_in_proportion_to_their_size_under_shared_history() {
    check_every_flood(HistoryPolicy::Shared);
}

#[test]
fn floods_cost_in_proportion_to_their_size_under_history_from_joining() {
    check_every_flood(HistoryPolicy::FromJoin);
}

#[test]
fn void_leavings_add_nothing_to_the_cost_of_a_message() {
    let steps_after = |leavings| {
        let mut alice = Node::with_bob_and_carol(HistoryPolicy::Shared, Format::V1);
        let under_old_seat = alice.flood(Flood::Leaves, leavings);
        alice.run(Command::exclude(vec![id(BOB)]));
        alice.run(Command::add(vec![id(BOB)]));
        let message = alice.flood(Flood::MessageForks, 1);
        alice.import(&under_old_seat);
        alice.import(&message);
        STEPS.set(0);
        assert!(alice.group.shows(&message[0], Some(BranchNo::default())));
        STEPS.get()
    };
    assert_eq!(steps_after(100), steps_after(0));
}

#[test]
fn floods_of_devices_and_admits_cost_in_proportion_to_their_size() {
    use PeopleFlood::{Admits, Devices, Removals, SameBearer, SameCard, Turnover};
    let shapes = [Devices, SameCard, Removals, Turnover, Admits, SameBearer];
    let floods = shapes.map(|shape| [Order::InARow, Order::Concurrent].map(shape));
    for policy in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        check_growth(floods.as_flattened(), SMALL / 2, MOST_GROWTH, |flood, n| {
            Node::flooded_by_a_person(policy, flood, n)
        });
    }
}

/// Each entry of these can change the verdict on, or add an ender to, all that came before it.
#[test]
fn floods_that_attack_themselves_cost_no_more_than_the_square_of_their_size() {
    use PeopleFlood::{Comebacks, DisownedAdmits, Duel, Reversals};
    let floods = [Comebacks, Duel(2), Duel(3), DisownedAdmits, Reversals];
    check_growth(&floods, SMALL / 12, MOST_SQUARE_GROWTH, |flood, n| {
        Node::flooded_by_a_person(HistoryPolicy::Shared, flood, n)
    });
}

#[test]
fn floods_of_keys_and_nodes_cost_in_proportion_to_their_size() {
    for policy in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        check_growth(&KeyFlood::ALL, SMALL / 6, MOST_GROWTH, |flood, n| {
            let mut alice = Node::with_a_tree(policy);
            let entries = alice.flooder().sign_keys(flood, n);
            (alice, entries)
        });
    }
}

/// Alice must hand on each of n epochs, and none of those `re-add`s may look at the whole of a second flood.
/// Without shared history she can use none of its nodes for them, since a later member is under those.
#[test]
fn floods_of_keys_and_nodes_add_little_to_each_re_add() {
    let floods = [KeyFlood::Layer, KeyFlood::Chain, KeyFlood::Resets(Order::InARow)];
    for policy in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        check_growth(&floods, SMALL / 6, MOST_GROWTH, |flood, n| {
            let mut alice = Node::with_a_tree(policy);
            let mut entries = alice.flood(Flood::HandedEpochs, n);
            alice.run(Command::add(vec![id(5)]));
            entries.extend(alice.flooder().sign_keys(flood, n));
            (alice, entries)
        });
    }
}

fn check_every_flood(policy: HistoryPolicy) {
    check_growth(&Flood::ALL, SMALL, MOST_GROWTH, |flood, n| {
        let mut alice = Node::with_bob_and_carol(policy, Format::V1);
        let entries = alice.flood(flood, n);
        (alice, entries)
    });
}

/// `sign` gives Alice's node, and a flood of some size that she has not yet seen.
fn check_growth<F: Copy + Debug>(
    floods: &[F],
    small: usize,
    most_growth: u64,
    sign: impl Fn(F, usize) -> (Node, Vec<Entry>),
) {
    let mut too_costly = Vec::new();
    for &flood in floods {
        let [small, large] = [small, GROWTH * small].map(|n| steps(sign(flood, n)));
        for (((phase, _), small), large) in PHASES.iter().zip(small).zip(large) {
            let growth = format!("{flood:?}, {phase}: {small} to {large} steps");
            println!("{growth}");
            too_costly.extend((large > most_growth * small).then_some(growth));
        }
    }
    assert!(too_costly.is_empty(), "{too_costly:#?}");
}

fn steps((mut alice, entries): (Node, Vec<Entry>)) -> [u64; PHASES.len()] {
    PHASES.map(|(_, phase)| {
        STEPS.set(0);
        phase(&mut alice, &entries);
        STEPS.get()
    })
}

struct Node {
    group: Group,
    keys: Keyring,
    secrets: Secrets,
    rng: ChaCha8Rng,
    index: Index,
    shape: Shape,
}

#[derive(Default)]
struct Index(HashMap<(DeviceIndex, Tip), BranchNo>);

impl Node {
    fn with_bob_and_carol(policy: HistoryPolicy, format: Format) -> Self {
        let mut secrets = Secrets::new(Identity::from_seed(&[ALICE; 32]));
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut author = Author { secrets: &mut secrets, rng: &mut rng, time: 0 };
        let create = author.create("kin", &Founding::new(policy, format)).unwrap();
        let group = Group::new(create.group());
        let (keys, index, shape) = Default::default();
        let mut node = Self { group, keys, secrets, rng, index, shape };
        node.apply(&create);
        node.run(Command::add(vec![id(BOB), id(CAROL)]));
        node
    }

    /// Five members, and a fan-out with which her repairs choose among the nodes.
    fn with_a_tree(policy: HistoryPolicy) -> Self {
        let mut node = Self::with_bob_and_carol(policy, Format::V2);
        node.shape = Shape::default().with_fan_out(2);
        node.run(Command::add(vec![id(3), id(4)]));
        node
    }

    fn flood(&mut self, flood: Flood, n: usize) -> Vec<Entry> {
        self.flooder().sign(flood, n)
    }

    fn flooder(&mut self) -> Flooder<'_> {
        let bob = Identity::from_seed(&[BOB; 32]);
        Flooder::new((&self.group, &self.keys), bob, id(ALICE), &mut self.rng)
    }

    /// The invitation has just enough uses for a flood in a row, and one for any other.
    fn flooded_by_a_person(
        policy: HistoryPolicy,
        flood: PeopleFlood,
        n: usize,
    ) -> (Self, Vec<Entry>) {
        let mut alice = Self::with_bob_and_carol(policy, Format::V2);
        let in_a_row = [PeopleFlood::Admits, PeopleFlood::SameBearer].map(|it| it(Order::InARow));
        let uses = if in_a_row.contains(&flood) { n as u32 } else { 1 };
        let secret = TokenSecret::random(&mut alice.rng);
        let key = secret.signing_key().id();
        alice.run(Command::Invite(Invite { key, reader: false, uses, expires: 0 }));
        let token = (alice.group.invites().all(0)[0].entry, &secret);
        let entries = alice.flooder().sign_as_person(flood, n, token);
        (alice, entries)
    }

    fn import(&mut self, entries: &[Entry]) {
        let mut inbox = Inbox::new(id(ALICE));
        let source = Source { peer: id(CAROL), introducer: false, is_old: false };
        for entry in entries {
            inbox.handle_entry(&self.group, &self.index, entry.clone(), source).unwrap();
            while let Some(judged) = inbox.poll_admitted(&self.group) {
                self.apply(&judged.entry);
            }
        }
        assert!(inbox.is_empty());
        let is_inert = |id| self.group.is_without_effect(&id) && self.group.stands(&id).is_none();
        assert!(!entries.iter().map(Entry::id).any(is_inert));
    }

    /// What `status`, `log` and the graph ask.
    fn read(&mut self, entries: &[Entry]) {
        let group = &self.group;
        assert_eq!(group.owed().is_none(), group.is_settled());
        assert_eq!(group.forked().contains(&id(BOB)), entries.len() > 1);
        assert_eq!(group.graph().highlights().len(), group.membership_len());
        for entry in entries {
            match group.find_message(&id(BOB), entry.tip(), &self.index).unwrap() {
                Some(place) => _ = group.shows(entry, Some(place.branch)),
                None => assert!(!group.graph().parents(entry).is_empty()),
            }
        }
    }

    /// What an export asks, and a link on which the peer announces the same tips.
    fn serve(&mut self, _: &[Entry]) {
        let Self { group, index, .. } = self;
        for access in [Access::Everything, group.access(&id(BOB))] {
            assert!(!group.lacked(&access, &Tips::default(), index).unwrap().0.is_empty());
            let tips = group.tips(&access);
            assert_eq!(group.lacked(&access, &tips, index).unwrap(), Default::default());
            let tips_in = |author: &_| group.message_tips(author);
            group.holding(id(ALICE), &tips.membership, tips_in, index).unwrap();
        }
        assert!(!group.membership_probes(&[]).is_empty());
        group.unshared(id(ALICE), &[], Vec::new(), index).unwrap();
    }

    fn run(&mut self, command: Command) {
        let own = command.proposal(&self.group, id(ALICE), &Announced::new()).unwrap();
        own.into_iter().for_each(|proposal| self.write(proposal));
        let mut plan = Plan::default();
        while let Some(step) = plan.next_step(&self.group, &self.keys, id(ALICE)) {
            step.proposals(&self.group, id(ALICE), self.shape)
                .into_iter()
                .for_each(|proposal| self.write(proposal));
        }
        assert!(self.keys.writing_epoch(&self.group).is_some());
    }

    fn write(&mut self, proposal: Proposal) {
        loop {
            let mut author = Author { secrets: &mut self.secrets, rng: &mut self.rng, time: 0 };
            let Some(merge) = author.merge(&self.group).unwrap() else {
                let entry = author.write(&self.group, &self.keys, proposal).unwrap();
                return self.apply(&entry);
            };
            self.apply(&merge);
        }
    }

    /// Applies an entry, and asks what a node asks in order to make its events.
    fn apply(&mut self, entry: &Entry) {
        let was_settled = self.group.is_settled();
        let applied = self.group.apply(entry, &self.index).unwrap();
        self.keys.handle_entry(&self.group, entry, &mut self.secrets);
        if let Some(place) = applied.place {
            self.index.0.insert((place.author, entry.tip()), place.branch);
        }
        for author in applied.rejudged {
            self.group.possibly_withdrawn(author, &self.index).unwrap();
        }
        if was_settled && !self.group.is_settled() {
            assert!(self.group.cause().is_some());
        }
    }
}

impl MessageIndex for Index {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        super::step();
        Ok(self.0.get(&(author, entry)).copied())
    }
}
