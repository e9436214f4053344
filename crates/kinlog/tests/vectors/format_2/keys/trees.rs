//! Stories of the key tree. In the first few, honest writers choose the nodes.

use kinlog_core::entry::{Body, HistoryPolicy, Kind, NewSeat, ReAddByKey, TreeNodes};
use kinlog_core::{Command, Entry, Format, Role};

use super::forge::Flaw::{FlippedBit, OtherSecret, OtherType};
use super::forge::{P, Q, R, reject_node, sibling, to};
use super::stories::Listed;
use super::tale::Last::{Holds, Lacks};
use super::tale::Viewer::Own;
use super::tale::{NO_EPOCH, RESTS, SETTLED, Tale};
use crate::format_2::cast::*;
use crate::format_2::entries::NO_KEY;
use crate::format_2::story::Outcome;

pub(super) const ALL: &[Listed] = &[
    ("an exclusion through a tree", exclusion),
    ("another member finishes it, with the nodes that are there", finished_by_another),
    ("the builder of the tree is excluded", builder_excluded),
    ("a tree without shared history", from_join),
    ("a damaged node", damaged_node),
    ("two ways up", two_ways_up),
    ("several rejections are owed", order_of_rejections),
    ("whoever knows a node is listed", knowers),
    ("each sort of place names a key", places),
];

const OTHERS: [Who; 6] = [BOB, CAROL, DAVE, ERIN, FRED, GINA];

/// Seven members, to whom Alice has handed the first key through a tree. Also returns its entry.
pub(super) fn with_tree(history: HistoryPolicy) -> (Tale, Entry) {
    let mut tale = Tale::new(history, Format::V2, &OTHERS).with_fan_out(2);
    let [_, tree, re_add] = tale.repair(ALICE).try_into().unwrap();
    assert!(tree.header().kind == Kind::TREE_NODES && uses(&[re_add], &tree));
    tale.says(GINA, "before");
    (tale, tree)
}

/// Whether some of these entries have a node of that one as a recipient.
pub(super) fn uses(entries: &[Entry], nodes: &Entry) -> bool {
    entries.iter().any(|entry| match entry.body() {
        Body::TreeNodes(TreeNodes { sealing, .. })
        | Body::ReAddByKey(ReAddByKey { sealing, .. }) => sealing.sources.contains(&nodes.id()),
        _ => false,
    })
}

fn exclusion() -> Tale {
    let (mut tale, tree) = with_tree(HistoryPolicy::Shared);
    tale.moment("the tree is built", SETTLED, &[(Own(GINA), Holds, RESTS)]);
    tale.begin(ALICE, exclude(GINA));
    let views = [(Own(BOB), Holds, "start-epoch"), (Own(GINA), Holds, RESTS)];
    tale.moment("Gina is excluded", NO_EPOCH, &views);
    tale.step(ALICE);
    let views = [(Own(ALICE), Holds, "hand-over"), (Own(BOB), Lacks, "replace-epoch")];
    tale.moment("a new epoch", Some(&OTHERS[..5]), &views);
    assert!(uses(&tale.repair(ALICE), &tree));
    let views = [(Own(BOB), Holds, RESTS), (Own(FRED), Holds, RESTS), (Own(GINA), Lacks, RESTS)];
    tale.moment("it is handed over", SETTLED, &views);
    tale.says(FRED, "after");
    tale.readers = vec![Own(BOB), Own(GINA)];
    tale
}

fn finished_by_another() -> Tale {
    let (mut tale, _) = with_tree(HistoryPolicy::Shared);
    tale.begin(ALICE, exclude(DAVE));
    tale.step(ALICE);
    let left = tale.step(ALICE);
    assert_eq!(left.header().kind, Kind::TREE_NODES);
    let missing = [BOB, CAROL, ERIN, FRED, GINA];
    tale.moment("nodes serve no epoch", Some(&missing), &[(Own(BOB), Lacks, "replace-epoch")]);
    assert!(uses(&tale.repair(BOB), &left));
    let views = [(Own(GINA), Holds, RESTS), (Own(DAVE), Lacks, RESTS)];
    tale.moment("Bob has finished", SETTLED, &views);
    tale.moment("Alice is back", SETTLED, &[(Own(ALICE), Holds, "hand-over")]);
    tale.says(GINA, "after");
    tale.readers = vec![Own(ALICE), Own(DAVE)];
    tale
}

fn builder_excluded() -> Tale {
    let (mut tale, tree) = with_tree(HistoryPolicy::Shared);
    tale.begin(BOB, exclude(ALICE));
    let written = tale.repair(BOB);
    assert!(!uses(&written, &tree) && uses(&written, &written[1]));
    let views = [(Own(CAROL), Holds, RESTS), (Own(ALICE), Lacks, RESTS)];
    tale.moment("Bob has built another", SETTLED, &views);
    tale.says(CAROL, "after");
    tale.readers = vec![Own(GINA), Own(ALICE)];
    tale
}

fn from_join() -> Tale {
    let (mut tale, tree) = with_tree(HistoryPolicy::FromJoin);
    tale.begin(BOB, add(&[bare(PUPPET)], Role::Member));
    tale.moment("a newcomer", NO_EPOCH, &[(Own(PUPPET), Lacks, "start-epoch")]);
    assert!(uses(&tale.repair(BOB), &tree));
    tale.says(PUPPET, "after the addition");
    tale.begin(CAROL, Command::Heal);
    tale.step(DAVE);
    tale.step(DAVE);
    tale.repair(DAVE);
    let views = [(Own(CAROL), Holds, RESTS), (Own(PUPPET), Holds, RESTS)];
    tale.moment("Carol has healed, and is handed each epoch again", SETTLED, &views);
    tale.says(CAROL, "after the reset");
    tale.readers = vec![Own(PUPPET), Own(CAROL)];
    tale
}

/// ```text
///          R
///      P       Q
///   Bob Carol  Dave Erin      Carol's copy of P is damaged, and Erin's copy of Q holds another seed.
/// ```
fn damaged_node() -> Tale {
    let mut tale = Tale::shared(&[BOB, CAROL, DAVE, ERIN]);
    let epoch = tale.step(ALICE);
    let [bob, carol, dave, erin] = [BOB, CAROL, DAVE, ERIN].map(|who| tale.seat(who));
    let (p, q) = ([bob, carol.with(FlippedBit)], [dave, erin.with(OtherSecret)]);
    let tree = tale.builds(ALICE, &[(P, &p), (Q, &q), (R, &[sibling(0, P), sibling(1, Q)])]);
    let views = [(Own(CAROL), Lacks, "reject-node"), (Own(BOB), Lacks, "replace-epoch")];
    tale.moment("no re-add uses it yet", Some(&[BOB, CAROL, DAVE, ERIN]), &views);
    tale.hands(ALICE, &epoch, &[to(&tree, 2, R)]);
    let views = [(Own(BOB), Holds, RESTS), (Own(ERIN), Lacks, "reject-node")];
    tale.moment("all seem served", SETTLED, &views);
    tale.says(BOB, "through the tree");
    tale.writes(DAVE, reject_node(&tree, 0));
    tale.moment("Dave rejects a node that he is not under", SETTLED, &[(Own(DAVE), Holds, RESTS)]);
    assert_eq!(*tale.step(CAROL).body(), reject_node(&tree, 0));
    let views = [(Own(CAROL), Lacks, "replace-epoch"), (Own(ALICE), Holds, "hand-over")];
    tale.moment("Carol rejects hers, and Alice is not blamed", Some(&[CAROL]), &views);
    tale.writes(BOB, reject_node(&tree, 2));
    let views = [(Own(BOB), Holds, "hand-over")];
    tale.moment("Bob rejects the root, though it opens", Some(&[BOB, CAROL]), &views);
    tale.repair(ALICE);
    tale.moment("Alice hands the key over again", SETTLED, &[(Own(CAROL), Holds, RESTS)]);
    tale.readers = vec![Own(CAROL), Own(ERIN)];
    tale
}

/// Bob is under R through both P and Q. One of P's three copies for him is good, and Q's only one is bad.
fn two_ways_up() -> Tale {
    let mut tale = Tale::shared(&[BOB]);
    let epoch = tale.step(ALICE);
    let (good, bad) = (tale.seat(BOB), tale.seat(BOB).with(FlippedBit));
    let low = tale.builds(ALICE, &[(P, &[bad, good, bad]), (Q, &[bad])]);
    let high = tale.builds(ALICE, &[(R, &[to(&low, 1, Q), to(&low, 0, P)])]);
    tale.hands(ALICE, &epoch, &[to(&high, 0, R)]);
    tale.moment("one way opens", SETTLED, &[(Own(BOB), Holds, "reject-node")]);
    assert_eq!(*tale.step(BOB).body(), reject_node(&low, 1));
    tale.moment("the other is rejected", SETTLED, &[(Own(BOB), Holds, RESTS)]);
    tale.says(BOB, "by one way");
    tale.writes(BOB, reject_node(&low, 0));
    tale.moment("both are", Some(&[BOB]), &[(Own(ALICE), Holds, "hand-over")]);
    tale.readers = vec![Own(BOB)];
    tale
}

/// P opens, but the copies that are sealed to it do not. The last node's public key is not valid.
fn order_of_rejections() -> Tale {
    let mut tale = Tale::shared(&[BOB]);
    let epoch = tale.step(ALICE);
    let (bob, bad) = (tale.seat(BOB), sibling(0, P).with(FlippedBit));
    let first =
        tale.builds(ALICE, &[(P, &[bob]), (Q, &[bad]), (R, &[sibling(0, P).with(OtherType)])]);
    let Body::TreeNodes(mut odd) = tale.sealer(ALICE).nodes(&[(Q, &[bob])]) else { unreachable!() };
    odd.nodes[0].0 = NO_KEY;
    let second = tale.writes(ALICE, Body::TreeNodes(odd));
    tale.hands(ALICE, &epoch, &[to(&first, 0, P).with(OtherSecret)]);
    let own = tale.re_add(ALICE, tale.sealer(BOB), &epoch, &[bob.with(FlippedBit)]);
    tale.writes(BOB, own);
    tale.says(ALICE, "out of reach");
    tale.moment("the epoch's key comes first", SETTLED, &[(Own(BOB), Lacks, "reject-key")]);
    tale.step(BOB);
    tale.step(BOB);
    tale.moment("both sealers have been rejected", Some(&[BOB]), &[(Own(ALICE), Holds, RESTS)]);
    for (entry, index) in [(&second, 0), (&first, 2), (&first, 1)] {
        tale.moment("then the newest node", Some(&[BOB]), &[(Own(BOB), Lacks, "reject-node")]);
        assert_eq!(*tale.step(BOB).body(), reject_node(entry, index));
    }
    tale.moment("none is left", Some(&[BOB]), &[(Own(BOB), Lacks, "replace-epoch")]);
    tale.readers = vec![Own(BOB)];
    tale
}

/// Carol has made P over Bob. Alice has made Q over P, and R over Bob and Carol, which Carol rejects.
fn knowers() -> Tale {
    let mut tale = Tale::shared(&[BOB, CAROL]);
    let carols = tale.builds(CAROL, &[(P, &[tale.seat(BOB)])]);
    let both = [tale.seat(BOB), tale.seat(CAROL)];
    let alices = tale.builds(ALICE, &[(Q, &[to(&carols, 0, P)]), (R, &both)]);
    tale.writes(CAROL, reject_node(&alices, 1));
    let epoch = tale.step(ALICE);
    tale.hands(ALICE, &epoch, &[to(&carols, 0, P)]);
    let views = [(Own(CAROL), Lacks, "replace-epoch")];
    tale.moment("a node does not serve its author", Some(&[CAROL]), &views);
    tale.begin(ALICE, exclude(CAROL));
    for (name, node) in [
        ("the excluded made the node", to(&carols, 0, P)),
        ("she made one below it", to(&alices, 0, Q)),
        ("she is under it, and has rejected it", to(&alices, 1, R)),
    ] {
        let epoch = tale.step(ALICE);
        tale.moment("a new epoch", Some(&[BOB]), &[]);
        tale.hands(ALICE, &epoch, &[node]);
        tale.moment(name, NO_EPOCH, &[(Own(BOB), Holds, "start-epoch")]);
    }
    tale.repair(BOB);
    tale.says(ALICE, "safe at last");
    tale.readers = vec![Own(CAROL)];
    tale
}

fn places() -> Tale {
    let mut tale = Tale::shared(&[DAVE]);
    let card = tale.begin(ALICE, add(&[carded(BOB)], Role::Member));
    let laptop = tale.begin(BOB, add_device(BOB, BOB_LAPTOP));
    let promotion = tale.begin(ALICE, Command::promote(ids(&[BOB])));
    let invite = tale.begin(ALICE, Command::Invite(terms(1, 1)));
    let admitted = tale.begin(ALICE, admit(&invite, 1, carded(CAROL)));
    let key = Command::AddDevices(Some(Box::new(chain(&[FRED, DAVE]))), Vec::new());
    let key = tale.begin(DAVE, key);
    let items = [without_consent(CAROL_LAPTOP).into(), bare(ERIN)];
    let items = items.map(|it| NewSeat::new(&it, Role::Member));
    let draft = tale.draft(ALICE, Body::AddMember(items.into()));
    let inert = tale.story.forge(Outcome::Inert, draft);
    tale.begin(ALICE, add(&[bare(ERIN)], Role::Member));
    let epoch = tale.step(DAVE);
    let others = [to(&card, 0, BOB), to(&laptop, 0, BOB_LAPTOP), to(&admitted, 0, CAROL)];
    tale.hands(DAVE, &epoch, &[&others[..], &[tale.seat(ALICE), to(&inert, 1, ERIN)]].concat());
    let views = [ALICE, BOB, BOB_LAPTOP, CAROL, ERIN].map(|who| (Own(who), Holds, RESTS));
    tale.moment("each names a device", SETTLED, &views);
    tale.says(BOB_LAPTOP, "named by my place");
    for (name, place) in [
        ("a promotion's place names the person", to(&promotion, 0, BOB_KEY)),
        ("that of a recovery key names the key", to(&key, 0, FRED)),
    ] {
        let epoch = tale.begin(DAVE, Command::Rotate);
        tale.hands(DAVE, &epoch, &[place]);
        tale.moment(name, NO_EPOCH, &[(Own(place.key), Holds, RESTS)]);
    }
    tale.readers = vec![Own(ERIN)];
    tale
}
