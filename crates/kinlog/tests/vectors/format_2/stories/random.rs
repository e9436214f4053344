//! Everyone acts on a stale view, and some sign under seats that they have lost or never had. These
//! stories state no outcome: the second reader is their check.

use kinlog_core::entry::{Body, HistoryPolicy};
use kinlog_core::{Command, Entry, Format, Keep, Role};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Ending, Listed};
use crate::device::verify;
use crate::format_2::cast::*;
use crate::format_2::story::Story;

pub(super) const ALL: &[Listed] = &[
    ("three accounts at random, 1", || random(1)),
    ("three accounts at random, 2", || random(2)),
    ("three accounts at random, 3", || random(3)),
];

const CARDED: [Who; 8] =
    [ALICE, BOB, CAROL, ALICE_LAPTOP, BOB_LAPTOP, CAROL_LAPTOP, ALICE_TABLET, PUPPET];
const OTHERS: [Who; 5] = [DAVE, ERIN, ALICE_KEY, BOB_KEY, CAROL_KEY];

fn random(seed: u64) -> Ending {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let history = [HistoryPolicy::Shared, HistoryPolicy::FromJoin][seed as usize % 2];
    let mut story = Story::founded(history, Format::V2);
    story.openly(ALICE, add(&[carded(BOB), bare(CAROL), bare(DAVE)], Role::Admin));
    for (phone, laptop) in [(ALICE, ALICE_LAPTOP), (BOB, BOB_LAPTOP), (CAROL, CAROL_LAPTOP)] {
        story.openly(phone, add_device(phone, laptop));
    }
    story.openly(BOB, Command::Invite(terms(1, 2)));
    story.settle(ALICE);
    let everyone = [&CARDED[..], &OTHERS].concat();
    while story.all.len() < 40 {
        let [who, other] = [(); 2].map(|()| *everyone.choose(rng).unwrap());
        match rng.random_range(0..12) {
            0..3 => {
                let news = story.device(other).log.clone();
                story.device(who).pull(&news);
            }
            3 => drop(story.record(who, |device| _ = device.step())),
            4 | 5 => {
                let role = *[Role::Member, Role::Admin].choose(rng).unwrap();
                let message = story.device(who).draft_messages_as(role, &["a word"]);
                story.record(who, |device| drop(message.map(|entry| device.keep(entry))));
            }
            6 => forge(&mut story, who, rng),
            _ => {
                let call = call(&story.device(who).log, who, other, rng);
                story.record(who, |device| device.begin(call));
            }
        }
    }
    let roster = &story.hears(STRANGER).group;
    if let Some(&survivor) = everyone.iter().find(|&&who| roster.is_member(&id(who))) {
        story.settle(survivor);
        story.readers = vec![survivor];
    }
    (story, Vec::new())
}

fn call(log: &[Entry], who: Who, other: Who, rng: &mut ChaCha8Rng) -> Command {
    let keep = Keep { messages: rng.random_bool(0.3), invitations: rng.random_bool(0.3) };
    let role = *[Role::Reader, Role::Member, Role::Admin].choose(rng).unwrap();
    let newcomer =
        if CARDED.contains(&other) && rng.random() { carded(other) } else { bare(other) };
    let invites = Vec::from_iter(log.iter().filter(|it| matches!(it.body(), Body::Invite(_))));
    let (invite, target) = (invites.choose(rng).unwrap(), ids(&[other]));
    let own = CARDED.contains(&who).then(|| Box::new(card(who)));
    match rng.random_range(0..16) {
        0 => Command::Exclude(target, keep),
        1 => Command::Demote(target, role.min(Role::Member)),
        2 => Command::Promote(target, role),
        3 => add(&[newcomer], role),
        4..8 => Command::RemoveDevices(target, keep),
        8 if own.is_none() => Command::RemoveWithPhrase { holder: id(other), devices: None },
        8..11 => Command::AddDevices(own, Vec::from_iter(newcomer.card().cloned())),
        11 => Command::Invite(terms(1, rng.random_range(1..3))),
        12 | 13 => admit(invite, 1, newcomer),
        14 => Command::RestoreMessages(target),
        _ => [Command::RevokeInvite(invite.id()), Command::Leave].choose(rng).unwrap().clone(),
    }
}

/// Signs the body of any earlier act, under any place that makes it well formed.
fn forge(story: &mut Story, who: Who, rng: &mut ChaCha8Rng) {
    let gives_seats = |entry: &&Entry| {
        use Body::{AddDevice, AddMember, Admit, Create};
        matches!(entry.body(), Create(_) | AddMember(_) | AddDevice(_) | Admit(_))
    };
    let log = story.device(who).log.clone();
    let seating = Vec::from_iter(log.iter().filter(gives_seats));
    let acts = Vec::from_iter(story.all[1..].iter().filter(|entry| !entry.is_message()));
    let body = acts.choose(rng).unwrap().body().clone();
    for _ in 0..8 {
        let [device, role] =
            [(); 2].map(|()| (*seating.choose(rng).unwrap(), rng.random_range(0..2)));
        let draft = story.draft(who, device, body.clone());
        let entry = verify(if rng.random() { draft.seat(role) } else { draft }.sign()).unwrap();
        if !story.record(who, |device| _ = device.take(&entry)).is_empty() {
            return;
        }
    }
}
