//! `format-2/key-entries.json`: the kinds 18 to 21 and the extension `DeviceKey`, valid and inert.

use kinlog_core::crypto::EncryptedKey;
use kinlog_core::entry::{
    Body, DeviceKey, HistoryPolicy, Kind, KnownExtension, NewSeat, ReAddByKey, SealedKey, Sealing,
    TreeNodes,
};
use kinlog_core::{Command, Entry, EntryId, Format, Role, cbor};
use serde_json::{Value, json};

use super::forge::{
    FIRST_KEY, NONCE, P, Q, R, SECOND_KEY, Sealer, To, device_key, epoch_of, reject_node, sibling,
    to,
};
use super::tale::Tale;
use crate::device::Device;
use crate::files::hex;
use crate::format_2::cast::*;
use crate::format_2::draft::Draft;
use crate::format_2::entries::{INERT, NO_KEY, UNKNOWN, VALID, check_file};
use crate::format_2::story::Outcome;

const DEVICE_KEY: u32 = KnownExtension::DeviceKey as u32;

#[tokio::test]
async fn each_entry_has_its_outcome() {
    let held = Held::new();
    let lists = [device_keys, nodes, names, re_adds, rejections, sizes, marks].map(|it| it(&held));
    let describe = |(name, outcome, draft): Case, stops: bool| {
        let entry = hex(draft.sign());
        json!({"name": name, "outcome": outcome, "upgrade_needed": stops, "entry": entry})
    };
    let mut cases: Vec<Value> = lists.concat().into_iter().map(|it| describe(it, false)).collect();
    let marked = held.early(device_key(P, true)).header(|header| header.critical = true);
    cases.push(describe(("in format 1: an admin's marked device-key", INERT, marked), true));
    let log = Vec::from_iter(held.now.log.iter().map(|entry| hex(entry.bytes())));
    let group = hex(held.create.group().as_bytes());
    check_file("format-2/key-entries", json!({"group": group, "held": log, "cases": cases})).await;
}

/// A name, an outcome and an entry.
type Case = (&'static str, &'static str, Draft);

/// The entries that are held.
struct Held {
    /// Holds them all.
    now: Device,
    /// Holds those before the upgrade.
    before: Device,
    /// Holds those up to the upgrade.
    upgraded: Device,
    create: Entry,
    /// Seats Bob and Carol.
    added: Entry,
    first_epoch: Entry,
    message: Entry,
    upgrade: Entry,
    alices_key: Entry,
    bobs_key: Entry,
    /// Has the nodes P and Q.
    nodes: Entry,
    late_epoch: Entry,
    /// Alice's `device-key` from before the upgrade, a `tree-nodes`, and an `add-member` of Gina.
    inert: [Entry; 3],
}

impl Held {
    fn new() -> Self {
        let mut tale = Tale::new(HistoryPolicy::Shared, Format::V1, &[BOB, CAROL]);
        let [create, added] = tale.story.all.clone().try_into().unwrap();
        let first_epoch = tale.step(ALICE);
        let message = tale.story.shows(ALICE, Role::Member, "a word");
        let inert = |tale: &mut Tale, body| {
            let draft = tale.draft(ALICE, body);
            tale.story.forge(Outcome::Inert, draft)
        };
        let early_key = inert(&mut tale, device_key(R, true));
        let before = tale.story.hears(ALICE).copy(STRANGER);
        let upgrade = tale.begin(ALICE, Command::Upgrade);
        let upgraded = tale.story.hears(ALICE).copy(STRANGER);
        let late_epoch = tale.begin(ALICE, Command::Rotate);
        let alices_key = tale.writes(ALICE, device_key(FIRST_KEY, false));
        let bobs_key = tale.writes(BOB, device_key(SECOND_KEY, true));
        let nodes = tale.builds(ALICE, &[(P, &[tale.seat(CAROL)]), (Q, &[sibling(0, P)])]);
        let no_node = tale.sealer(ALICE).nodes(&[(P, &[tale.seat(CAROL)]), (Q, &[])]);
        let items = [bare(GINA), without_consent(CAROL).into()];
        let no_seat = Body::AddMember(items.map(|it| NewSeat::new(&it, Role::Member)).into());
        let inert = [early_key, inert(&mut tale, no_node), inert(&mut tale, no_seat)];
        Self {
            now: tale.story.hears(ALICE).copy(ALICE),
            before,
            upgraded,
            create,
            added,
            first_epoch,
            message,
            upgrade,
            alices_key,
            bobs_key,
            nodes,
            late_epoch,
            inert,
        }
    }

    fn by_alice(&self, body: Body) -> Draft {
        Draft::new(&self.now, ALICE, (&self.create, 0), body)
    }

    /// With nothing after the upgrade in its past.
    fn unaware(&self, body: Body) -> Draft {
        Draft::new(&self.upgraded, ALICE, (&self.create, 0), body)
    }

    /// Without the upgrade either.
    fn early(&self, body: Body) -> Draft {
        Draft::new(&self.before, ALICE, (&self.create, 0), body)
    }

    fn sealer(&self) -> Sealer {
        Sealer::new(self.create.group(), ALICE)
    }

    fn carol(&self) -> To {
        to(&self.added, 1, CAROL)
    }

    fn node(&self, recipient: To) -> Body {
        self.sealer().nodes(&[(R, &[recipient])])
    }

    /// Seals the first epoch's key, whatever epoch it names.
    fn re_add(&self, sealer: Sealer, epoch: &Entry, recipients: &[To]) -> Body {
        let key = self.now.keys.key(&self.now.group, epoch_of(&self.first_epoch)).unwrap();
        sealer.re_add(epoch_of(epoch), key, recipients)
    }
}

fn device_keys(h: &Held) -> Vec<Case> {
    let reset = || device_key(P, true);
    let invalid = Body::DeviceKey(DeviceKey { key: NO_KEY, reset: true });
    let no_map = cbor::encode(&(DeviceKey { key: id(P), reset: true }, 0));
    let founder = (&h.create, 0);
    let message = Draft::message(&h.now, ALICE, founder).seat(founder).deps(&[&h.upgrade]);
    let init = || h.by_alice(h.late_epoch.body().clone());
    vec![
        ("a reset", VALID, h.by_alice(reset())),
        ("a key that is no reset", VALID, h.by_alice(device_key(P, false))),
        ("a key that is not valid", INERT, h.by_alice(invalid)),
        ("a device-key that does not decode", INERT, h.by_alice(reset()).payload(b"\x82\xf6\xa0")),
        ("extensions that do not decode", INERT, h.by_alice(reset()).payload(&no_map)),
        ("the kind in the message log", VALID, message.header(|it| it.kind = Kind::DEVICE_KEY)),
        ("a reset with no role seat", VALID, h.by_alice(reset()).seat((&h.added, 7))),
        ("one with no seats", VALID, Draft::new(&h.now, GINA, (&h.inert[2], 0), reset())),
        ("one at another's place", "seat", Draft::new(&h.now, BOB, (&h.create, 0), reset())),
        ("in format 1: a reset", INERT, h.early(reset())),
        ("epoch-init with a key", VALID, init().extension(DEVICE_KEY, false, &h.alices_key.id())),
        ("the same with another's", VALID, init().extension(DEVICE_KEY, false, &h.bobs_key.id())),
    ]
}

fn nodes(h: &Held) -> Vec<Case> {
    let node = |sealer: Sealer| sealer.nodes(&[(R, &[h.carol()])]);
    let from = |entry| node(Sealer::published(entry, FIRST_KEY));
    let pair = |first, second| h.by_alice(h.sealer().nodes(&[(P, &[first]), (Q, &[second])]));
    let unused = |id| node(h.sealer().source(id));
    let Body::TreeNodes(mut odd) = h.node(h.carol()) else { unreachable!() };
    odd.nodes[0].0 = NO_KEY;
    vec![
        ("a node over an earlier one of its entry", VALID, pair(h.carol(), sibling(0, P))),
        ("a node over itself", INERT, pair(h.carol(), sibling(1, Q))),
        ("a node over a later one", INERT, pair(sibling(1, Q), h.carol())),
        ("a node whose key is not valid", VALID, h.by_alice(Body::TreeNodes(odd))),
        ("sealed from a published key", VALID, h.by_alice(from(&h.alices_key))),
        ("from another's key", INERT, h.by_alice(from(&h.bobs_key))),
        ("from an inert key", INERT, h.by_alice(from(&h.inert[0]))),
        ("from what is no key", INERT, h.by_alice(from(&h.upgrade))),
        ("from a key that is not in its past", INERT, h.unaware(from(&h.alices_key))),
        ("a source that is not used", VALID, h.by_alice(unused(h.upgrade.id()))),
        ("such a source that is not in its past", INERT, h.unaware(unused(h.nodes.id()))),
        ("one that is not held", INERT, h.by_alice(unused(EntryId::from_bytes([1; 32])))),
        ("one that is a message", INERT, h.by_alice(unused(h.message.id()))),
        ("a tree-nodes that does not decode", INERT, pair(h.carol(), h.carol()).payload(b"")),
        ("in format 1: tree-nodes", INERT, h.early(h.node(h.carol()))),
    ]
}

fn names(h: &Held) -> Vec<Case> {
    let over = |entry, index| h.by_alice(h.node(to(entry, index, CAROL)));
    let Body::TreeNodes(mut beyond) = h.node(h.carol()) else { unreachable!() };
    beyond.nodes[0].1[0].0 = 2;
    vec![
        ("the founder's place", VALID, over(&h.create, 0)),
        ("a place after it", INERT, over(&h.create, 1)),
        ("a place after the last of an add-member", INERT, over(&h.added, 2)),
        ("a place in an inert add-member", VALID, over(&h.inert[2], 0)),
        ("an entry with no places", INERT, over(&h.upgrade, 0)),
        ("a published key", VALID, over(&h.bobs_key, 0)),
        ("the same with the index 1", INERT, over(&h.bobs_key, 1)),
        ("an inert device-key", INERT, over(&h.inert[0], 0)),
        ("another entry's node", VALID, over(&h.nodes, 1)),
        ("a node after its last", INERT, over(&h.nodes, 2)),
        ("a node of an inert entry", INERT, over(&h.inert[1], 0)),
        ("a source after the last", INERT, h.by_alice(Body::TreeNodes(beyond))),
    ]
}

fn re_adds(h: &Held) -> Vec<Case> {
    let each = [h.carol(), to(&h.bobs_key, 0, SECOND_KEY), to(&h.nodes, 1, Q)];
    let first = |recipients: &[To]| h.re_add(h.sealer(), &h.first_epoch, recipients);
    let of = |epoch| h.re_add(h.sealer(), epoch, &each[..1]);
    let from = |entry| h.re_add(Sealer::published(entry, FIRST_KEY), &h.first_epoch, &each);
    vec![
        ("re-add-by-key to an identity, a key and a node", VALID, h.by_alice(first(&each))),
        ("the same from a published key", VALID, h.by_alice(from(&h.alices_key))),
        ("the same from another's key", INERT, h.by_alice(from(&h.bobs_key))),
        ("a recipient that is named twice", VALID, h.by_alice(first(&[each[0]; 2]))),
        ("a re-add-by-key with the source 0", INERT, h.by_alice(first(&[sibling(0, P)]))),
        ("one to a node that does not exist", INERT, h.by_alice(first(&[to(&h.nodes, 2, R)]))),
        ("one of what is no epoch", INERT, h.by_alice(of(&h.upgrade))),
        ("one of an epoch that is not in its past", INERT, h.unaware(of(&h.late_epoch))),
        ("in format 1: re-add-by-key", INERT, h.early(of(&h.first_epoch))),
    ]
}

fn rejections(h: &Held) -> Vec<Case> {
    let by_carol = |body| Draft::new(&h.now, CAROL, (&h.added, 1), body);
    vec![
        ("reject-node", VALID, by_carol(reject_node(&h.nodes, 1))),
        ("by a device that is not under the node", VALID, h.by_alice(reject_node(&h.nodes, 0))),
        ("rejecting a node after the last", INERT, by_carol(reject_node(&h.nodes, 2))),
        ("rejecting a node of an inert entry", INERT, by_carol(reject_node(&h.inert[1], 0))),
        ("rejecting a published key", INERT, by_carol(reject_node(&h.bobs_key, 0))),
        ("rejecting a node that is not in its past", INERT, h.unaware(reject_node(&h.nodes, 0))),
    ]
}

/// The copies in these are empty, which keeps the longest lists small.
fn sizes(h: &Held) -> Vec<Case> {
    let copies = |count| vec![SealedKey(1, 0, EncryptedKey(0, Vec::new())); count];
    let sealing = || Sealing { from: None, nonce: NONCE, sources: vec![h.added.id()] };
    let nodes = |count, recipients| {
        let nodes = vec![(id(P), copies(recipients)); count];
        h.by_alice(Body::TreeNodes(TreeNodes { sealing: sealing(), nodes }))
    };
    let re_add = |count| {
        let (epoch, keys) = (epoch_of(&h.first_epoch), copies(count));
        h.by_alice(Body::ReAddByKey(ReAddByKey { epoch, sealing: sealing(), keys }))
    };
    vec![
        ("no node", INERT, nodes(0, 1)),
        ("the most nodes", VALID, nodes(1024, 1)),
        ("too many nodes", INERT, nodes(1025, 1)),
        ("a node with no recipient", INERT, nodes(1, 0)),
        ("one with the most", VALID, nodes(1, 256)),
        ("one with too many", INERT, nodes(1, 257)),
        ("a re-add-by-key with no recipient", INERT, re_add(0)),
        ("a re-add-by-key with the most", VALID, re_add(256)),
        ("a re-add-by-key with too many", INERT, re_add(257)),
    ]
}

/// These critical marks stop nothing, even when an admin sets them.
fn marks(h: &Held) -> Vec<Case> {
    let reset = || h.by_alice(device_key(P, true));
    let demote = h.by_alice(Body::Demote(ids(&[BOB])));
    vec![
        ("a marked reset", VALID, reset().header(|header| header.critical = true)),
        ("a reset with an unknown marked extension", VALID, reset().extension(UNKNOWN, true, &0)),
        ("a marked DeviceKey on an admin's act", VALID, demote.extension(DEVICE_KEY, true, &0)),
    ]
}
