//! The histories that the bundle vectors hold.

use kinlog_core::entry::{Body, Extensions, Header, HistoryPolicy, Kind, Pool};
use kinlog_core::{Command, LogTip, Proposal};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::device::*;

/// A name, a bundle, and the identities as which it is read.
pub(crate) type Story = (&'static str, Vec<u8>, &'static [Who]);

pub(crate) fn sound() -> Vec<Story> {
    vec![
        ("an exclusion, under shared history", exclusion(HistoryPolicy::Shared), &[CAROL, DAVE]),
        ("the same, under from-join", exclusion(HistoryPolicy::FromJoin), &[ALICE, DAVE]),
        ("a dangling exclusion", dangling(), &[BOB]),
        ("a duel, with a cut and a void seat", duel(), &[CAROL]),
        ("an exclusion that a demotion overturns", overturned(), &[CAROL]),
        ("a forked log, and a cut whose tip has not arrived", forked_log(false), &[ALICE]),
        ("the same, once that tip has arrived", forked_log(true), &[ALICE]),
        ("three epochs at once, one of them incomplete", forked_epochs(), &[DAVE]),
        ("a rejected key", rejected(), &[BOB]),
        ("unknown kinds, a garbled message and a malformed entry", oddities(), &[BOB]),
        ("five admins at random, 1", random(HistoryPolicy::Shared, 21), &[]),
        ("five admins at random, 2", random(HistoryPolicy::FromJoin, 22), &[]),
    ]
}

/// Bundles that must be refused, each with its expected outcome.
pub(crate) fn damaged() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let mut alice = Device::found(HistoryPolicy::Shared, 11, &[], &[]);
    alice.log.truncate(1);
    let whole = alice.bundle(&[]);
    let flip = |at: usize, bits: u8| {
        let mut bytes = whole.clone();
        bytes[at] ^= bits;
        bytes
    };
    vec![
        ("empty", "not-a-bundle", Vec::new()),
        ("other magic", "not-a-bundle", flip(0, 1)),
        ("version 2", "newer-format", flip(15, 3)),
        ("version 0", "damaged", flip(15, 1)),
        ("a length past the limit", "damaged", flip(16, 0x80)),
        ("a flipped bit in an entry", "damaged", flip(whole.len() - 80, 1)),
        ("a flipped bit in the signature", "damaged", flip(whole.len() - 40, 1)),
        ("cut short", "damaged", whole[..whole.len() - 1].to_vec()),
        ("a byte after the signature", "damaged", [&whole[..], &[0]].concat()),
        ("signed by another", "damaged", bundle_of(&identity(BOB), &[&alice.opening()])),
        ("an opening of another shape", "damaged", bundle_of(&identity(ALICE), &[b"\xa0"])),
    ]
}

fn exclusion(policy: HistoryPolicy) -> Vec<u8> {
    let mut alice = Device::found(policy, 3, &[], &[BOB, CAROL]);
    alice.publish(&["welcome", "", "three in one entry"]);
    let mut carol = alice.copy(CAROL);
    carol.publish(&["before"]);
    alice.pull(&carol.log);
    alice.call(Command::exclude(ids(&[CAROL])));
    alice.publish(&["after"]);
    alice.call(Command::add(ids(&[DAVE])));
    alice.publish(&["hello, Dave"]);
    let replicas = vec![(id(ERIN), "replica.example:7000".into())];
    alice.call(Command::SetReplicas(Pool { replicas, copies: 1 }));
    alice.bundle(&[])
}

fn dangling() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 4, &[], &[BOB, CAROL]);
    alice.publish(&["before"]);
    alice.begin(Command::exclude(ids(&[CAROL])));
    alice.bundle(&[])
}

fn duel() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 5, &[BOB], &[CAROL]);
    let mut bob = alice.copy(BOB);
    let mut carol = alice.copy(CAROL);
    bob.publish(&["inside the cut"]);
    alice.pull(&bob.log);
    bob.publish(&["outside the cut"]);
    alice.call(Command::exclude(ids(&[BOB])));
    alice.publish(&["Bob is out"]);
    bob.call(Command::exclude(ids(&[ALICE])));
    bob.call(Command::add(ids(&[DAVE])));
    let mut dave = bob.copy(DAVE);
    dave.publish(&["under a void seat"]);
    carol.pull(&dave.log);
    carol.pull(&alice.log);
    carol.call(Command::Repair);
    carol.publish(&["the senior one won"]);
    carol.bundle(&[])
}

fn overturned() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 6, &[BOB], &[CAROL]);
    let mut bob = alice.copy(BOB);
    let mut carol = alice.copy(CAROL);
    bob.call(Command::exclude(ids(&[CAROL])));
    bob.publish(&["not meant for Carol"]);
    carol.publish(&["outside a void cut"]);
    alice.call(Command::demote(ids(&[BOB])));
    alice.pull(&bob.log);
    alice.pull(&carol.log);
    alice.call(Command::Repair);
    alice.bundle(&[])
}

fn forked_log(arrived: bool) -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 7, &[], &[BOB, CAROL]);
    let mut carol = alice.copy(CAROL);
    let mut restored = alice.copy(CAROL);
    carol.publish(&["first"]);
    let tip = carol.publish(&["second, and announced"]).unwrap().tip();
    restored.publish(&["first, from a backup"]);
    restored.publish(&["second, from a backup"]);
    alice.announced.insert(id(BOB), vec![LogTip { author: id(CAROL), tip }]);
    alice.call(Command::exclude(ids(&[CAROL])));
    alice.pull(&restored.log);
    alice.pull(&carol.log[..carol.log.len() - usize::from(!arrived)]);
    alice.bundle(&[])
}

fn forked_epochs() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 8, &[], &[BOB, CAROL, DAVE]);
    let mut bob = alice.copy(BOB);
    let mut carol = alice.copy(CAROL);
    alice.call(Command::Rotate);
    bob.call(Command::Rotate);
    carol.begin(Command::Rotate);
    carol.publish(&["its key has not been handed on"]);
    bob.publish(&["in Bob's epoch"]);
    alice.pull(&bob.log);
    alice.pull(&carol.log);
    alice.bundle(&[])
}

fn rejected() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 9, &[], &[CAROL]);
    alice.garbles = Some(id(BOB));
    alice.call(Command::add(ids(&[BOB])));
    alice.publish(&["Bob cannot read this yet"]);
    let mut bob = alice.copy(BOB);
    bob.step();
    bob.bundle(&[])
}

fn oddities() -> Vec<u8> {
    let mut alice = Device::found(HistoryPolicy::Shared, 10, &[], &[BOB]);
    let keep = |alice: &mut Device, header, payload: &[u8]| {
        alice.keep(verify(forge(ALICE, header, payload)).unwrap());
    };
    let draft = alice.draft_messages(&["its header was changed"]).unwrap();
    let header = Header { time: 0, ..draft.header().clone() };
    keep(&mut alice, header, &draft.body().encode(&Extensions::new()));
    let header = alice.draft_messages(&[""]).unwrap().header().clone();
    keep(&mut alice, Header { kind: Kind(77), ..header }, b"opaque");
    alice.publish(&["readable"]);
    let header = alice.draft(Proposal::Plain(Body::Merge)).header().clone();
    keep(&mut alice, Header { kind: Kind(78), critical: true, ..header }, b"opaque");
    alice.bundle(&[b"not an entry"])
}

/// Everyone acts on a stale view, so that revocations are concurrent and depend on each other.
fn random(policy: HistoryPolicy, seed: u64) -> Vec<u8> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut alice = Device::found(policy, seed, &[BOB, CAROL, DAVE, ERIN], &[]);
    let mut devices = Vec::from_iter((ALICE..STRANGER).map(|who| alice.copy(who)));
    for _ in 0..70 {
        let news = devices[rng.random_range(0..devices.len())].log.clone();
        let target = ids(&[rng.random_range(ALICE..STRANGER)]);
        let actor = rng.random_range(0..devices.len());
        let device = &mut devices[actor];
        match rng.random_range(0..12) {
            0..3 => device.begin(Command::exclude(target)),
            3 => device.begin(Command::demote(target)),
            4 | 5 => device.begin(Command::add_admins(target)),
            6 => device.call(Command::Repair),
            7 | 8 => drop(device.publish(&["a word"])),
            _ => device.pull(&news),
        }
    }
    devices.iter().for_each(|device| alice.pull(&device.log));
    let survivor = (ALICE..STRANGER).find(|&who| alice.group.is_member(&id(who))).unwrap();
    let mut survivor = alice.copy(survivor);
    survivor.call(Command::Repair);
    survivor.bundle(&[])
}
