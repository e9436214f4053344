//! Devices heal, lose their secrets, exclude each other and forge nodes, each on a stale view. These
//! stories state no outcome: the second reader is their check.

use kinlog_core::entry::{Body, HistoryPolicy, Kind};
use kinlog_core::{Command, Format};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::forge::{Flaw, To, device_key, epoch_of, reject_node, to};
use super::stories::Listed;
use super::tale::Tale;
use super::tale::Viewer::Own;
use crate::device::Device;
use crate::format_2::cast::*;
use crate::format_2::story::Outcome;

pub(super) const ALL: &[Listed] =
    &[("keys at random, 1", || random(1)), ("keys at random, 2", || random(2))];

const EVERYONE: [Who; 5] = [ALICE, BOB, CAROL, DAVE, ERIN];

pub(super) fn random(seed: u64) -> Tale {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let history = [HistoryPolicy::Shared, HistoryPolicy::FromJoin][seed as usize % 2];
    let mut tale = Tale::new(history, Format::V2, &EVERYONE[1..]).with_fan_out(2);
    tale.repair(ALICE);
    tale.says(ALICE, "first");
    tale.story.meet();
    // The keys whose seeds the story knows, and to which it can therefore seal.
    let mut known = Vec::from(EVERYONE.map(|who| tale.seat(who)));
    let mut observed = tale.story.all.len();
    while tale.story.all.len() < 40 {
        let [who, other] = [(); 2].map(|()| *EVERYONE.choose(rng).unwrap());
        match rng.random_range(0..24) {
            0..6 => _ = tale.story.hears(who),
            6 | 7 => tale.story.meet(),
            8..14 => _ = tale.act_alone(who, |device| _ = device.step()),
            14 => _ = tale.act_alone(who, |device| device.begin(Command::Heal)),
            15 => tale.story.restore_backup(who),
            16 if who == ALICE => _ = tale.act_alone(who, |device| device.begin(exclude(other))),
            _ => forge(&mut tale, who, &mut known, rng),
        }
        if tale.story.all.len() >= observed + 4 {
            observed = tale.story.all.len();
            tale.observe(&format!("after {observed} entries"), &EVERYONE.map(Own));
        }
    }
    tale.repair(ALICE);
    tale.says(ALICE, "last");
    tale.readers = vec![Own(BOB)];
    tale
}

/// Writes a key, a node, a `re-add-by-key` or a rejection, with no regard for what is wise.
fn forge(tale: &mut Tale, who: Who, known: &mut Vec<To>, rng: &mut ChaCha8Rng) {
    let (sealer, fresh) = (tale.sealer(who), 100 + known.len() as Who);
    let Device { group, keys, log, .. } = &*tale.story.device(who);
    let held =
        Vec::from_iter(known.iter().filter(|it| group.position(&it.source.unwrap()).is_some()));
    let mut recipients = Vec::from_iter((0..2).map(|_| **held.choose(rng).unwrap()));
    recipients[0].flaw = rng.random_bool(0.3).then_some(Flaw::FlippedBit);
    let body = match rng.random_range(0..7) {
        0 => Some(device_key(fresh, rng.random_bool(0.3))),
        1..4 => Some(sealer.nodes(&[(fresh, &recipients)])),
        4 => {
            let nodes = log.iter().filter(|it| it.header().kind == Kind::TREE_NODES);
            Vec::from_iter(nodes).choose(rng).map(|entry| reject_node(entry, 0))
        }
        _ => log.iter().rev().map(epoch_of).find_map(|epoch| {
            Some(sealer.clone().re_add(epoch, keys.key(group, epoch)?, &recipients))
        }),
    };
    let Some(body) = body else { return };
    let makes_key = matches!(body, Body::DeviceKey(_) | Body::TreeNodes(_));
    if matches!(body, Body::DeviceKey(_)) {
        tale.keeps(who, fresh);
    }
    let draft = tale.draft(who, body);
    let entry = tale.story.forge(Outcome::Counts, draft);
    known.extend(makes_key.then(|| to(&entry, 0, fresh)));
}
