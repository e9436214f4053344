//! Adding and removing devices, duels within a person, and the phrase.

use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::{Body, HistoryPolicy, RemoveDevice};
use kinlog_core::{Command, Format};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::story::{Outcome, Story};

pub(super) const ALL: &[Listed] = &[
    ("a laptop is linked, and removes the phone", linked_and_removed),
    ("under from-join, a new device is entitled to its person's epochs", from_join),
    ("the removal of a recovery key leaves no safe epoch", recovery_key_removed),
    ("a removal voids a sibling's acts, and not its own author's", own_removals),
    ("leaving voids no concurrent act of the person's", leaving),
    ("two devices remove each other, and the senior one wins", duel_of_devices),
    ("a duel picks the person before the device", duel_of_people),
    ("the key whose id the person has wins, under a junior device seat", own_id_wins),
    ("the phrase beats a stolen phone and its puppets", phrase_beats_thief),
    ("the phrase loses to a device whose id the person has", bare_id_beats_phrase),
    ("an account is recovered on a new device", recovered),
    ("a demoted admin backdates the removal of its own phone", backdated_removal),
    ("a promotion does not bring back a removed device", promotion_alone),
    ("an exclusion ends every device, and has a cut for each", exclusion_of_all),
    ("a device that is live under two people", two_people),
    ("a foreign device seat yields to a junior one", foreign),
    ("a removal of a device under the wrong person", wrong_person),
    ("an act needs the entries that gave both its seats", void_seats),
];

/// Alice with her phone and her laptop, and Bob as a plain member.
fn with_laptop() -> Story {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.openly(ALICE, add_device(ALICE, ALICE_LAPTOP));
    story
}

fn linked_and_removed() -> Ending {
    let mut story = with_laptop();
    story.settle(ALICE);
    story.shows(ALICE, Member, "inside the cut");
    story.meet();
    story.withdrawn(ALICE, Member, "outside the cut");
    story.stands(ALICE_LAPTOP, remove(ALICE));
    story.settle(BOB);
    story.shows(ALICE_LAPTOP, Admin, "my phone is gone");
    story.readers = vec![ALICE, ALICE_LAPTOP, ALICE_KEY];
    (story, vec![(BOB, Member), (ALICE_LAPTOP, Admin)])
}

fn from_join() -> Ending {
    let mut story = Story::founded(HistoryPolicy::FromJoin, Format::V2);
    story.settle(ALICE);
    story.shows(ALICE, Member, "before Bob");
    story.openly(ALICE, add(&[carded(BOB)], Member));
    story.settle(ALICE);
    story.shows(BOB, Member, "before Bob's laptop");
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.settle(BOB);
    story.readers = vec![BOB_LAPTOP];
    (story, vec![(ALICE, Admin), (BOB, Member), (BOB_LAPTOP, Member)])
}

/// The key was never given an epoch, so only the first condition of safety fails.
fn recovery_key_removed() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.settle(ALICE);
    story.stands(BOB, remove(BOB_KEY));
    (story, vec![(ALICE, Admin), (BOB, Member), (BOB_LAPTOP, Member)])
}

fn own_removals() -> Ending {
    let mut story = with_laptop();
    story.openly(ALICE, add(&[carded(CAROL)], Admin));
    story.openly(CAROL, add_device(CAROL, CAROL_LAPTOP));
    story.void(ALICE, exclude(BOB));
    story.stands(ALICE_LAPTOP, remove(ALICE));
    story.stands(CAROL, add(&[bare(DAVE)], Member));
    story.restore_backup(CAROL);
    story.stands(CAROL, remove(CAROL));
    (story, vec![(BOB, Member), (ALICE_LAPTOP, Admin), (CAROL_LAPTOP, Admin), (DAVE, Member)])
}

fn leaving() -> Ending {
    let mut story = with_laptop();
    story.openly(ALICE, add(&[bare(CAROL)], Admin));
    story.stands(ALICE, add(&[bare(DAVE)], Member));
    story.stands(ALICE_LAPTOP, Command::Leave);
    story.meet();
    let create = story.create();
    let afterwards = story.draft(ALICE, (&create, 0), Body::Demote(ids(&[CAROL])));
    story.forge(Outcome::Void, afterwards);
    (story, vec![(BOB, Member), (CAROL, Admin), (DAVE, Member)])
}

/// The phone's removal is the deeper one, so it does not win by depth.
fn duel_of_devices() -> Ending {
    let mut story = with_laptop();
    story.void(ALICE_LAPTOP, remove(ALICE));
    story.stands(ALICE, rename("the phone's"));
    story.stands(ALICE, remove(ALICE_LAPTOP));
    (story, vec![(BOB, Member), (ALICE, Admin)])
}

/// Bob's device seat is senior to the laptop's, and is held by his own id.
fn duel_of_people() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Admin));
    story.openly(ALICE, add_device(ALICE, ALICE_LAPTOP));
    story.void(BOB, exclude(ALICE));
    story.stands(ALICE_LAPTOP, exclude(BOB));
    (story, vec![(ALICE, Admin), (ALICE_LAPTOP, Admin)])
}

/// Bob's phone removes another person's device too, so it acts under the place of his promotion.
fn own_id_wins() -> Ending {
    let mut story = with_laptop();
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.openly(ALICE, Command::promote(ids(&[BOB])));
    story.void(BOB_LAPTOP, remove(BOB));
    let both = ids(&[BOB_LAPTOP, ALICE_LAPTOP]);
    story.stands(BOB, Command::RemoveDevices(both, KEEP_MESSAGES));
    (story, vec![(ALICE, Admin), (BOB, Admin)])
}

/// The removal attacks the addition of Dave, whose exclusion of Alice needs that addition and attacks
/// the removal. The phone and the key are equally senior, and the removal is the deeper entry.
fn phrase_beats_thief() -> Ending {
    let mut story = with_laptop();
    story.settle(ALICE);
    story.void(ALICE, add(&[bare(DAVE)], Admin));
    story.void(ALICE, add_device(ALICE, PUPPET));
    story.hears(DAVE);
    story.hears(PUPPET);
    story.void(PUPPET, remove(ALICE_LAPTOP));
    story.void(DAVE, exclude(ALICE));
    let create = story.create();
    let deeper = story.draft(ALICE_KEY, (&create, 0), Body::Merge);
    story.forge(Outcome::Counts, deeper);
    let devices = Some(ids(&[ALICE]));
    story.stands(ALICE_KEY, Command::RemoveWithPhrase { holder: id(ALICE_LAPTOP), devices });
    story.settle(BOB);
    (story, vec![(BOB, Member), (ALICE_LAPTOP, Admin)])
}

fn bare_id_beats_phrase() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.openly(BOB, Command::AddDevices(Some(Box::new(card(BOB))), Vec::new()));
    story.void(BOB_KEY, Command::RemoveWithPhrase { holder: id(BOB_LAPTOP), devices: None });
    story.void(BOB_KEY, Command::AddDevices(None, vec![card(BOB_LAPTOP)]));
    story.stands(BOB, remove(BOB_KEY));
    (story, vec![(ALICE, Admin), (BOB, Member)])
}

fn recovered() -> Ending {
    let mut story = with_laptop();
    story.settle(ALICE);
    story.shows(ALICE_LAPTOP, Member, "before both were lost");
    story.openly(ALICE_KEY, Command::RemoveWithPhrase { holder: id(ALICE_TABLET), devices: None });
    story.openly(ALICE_KEY, Command::AddDevices(None, vec![card(ALICE_TABLET)]));
    story.settle(BOB);
    story.shows(ALICE_TABLET, Admin, "I am back");
    story.readers = vec![ALICE_TABLET];
    (story, vec![(BOB, Member), (ALICE_TABLET, Admin)])
}

fn backdated_removal() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), carded(CAROL)], Admin));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.stands(BOB, add(&[bare(DAVE)], Member));
    story.hears(ALICE);
    story.stands(ALICE, Command::demote(ids(&[BOB, CAROL])));
    story.void(BOB_LAPTOP, remove(BOB));
    // A demotion spares a concurrent `add-device`, and an own removal that follows it.
    story.stands(CAROL, add_device(CAROL, CAROL_LAPTOP));
    story.openly(CAROL_LAPTOP, remove(CAROL));
    let members = [BOB, BOB_LAPTOP, CAROL_LAPTOP, DAVE].map(|who| (who, Member));
    (story, [&[(ALICE, Admin)][..], &members].concat())
}

fn promotion_alone() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.openly(ALICE, remove(BOB));
    let promotion = story.openly(ALICE, Command::promote(ids(&[BOB_LAPTOP])));
    let by_phone = story.draft(BOB, (&promotion, 0), Body::Demote(ids(&[ALICE_KEY])));
    story.forge(Outcome::Inert, by_phone);
    story.stands(BOB_LAPTOP, add(&[bare(CAROL)], Reader));
    (story, vec![(ALICE, Admin), (BOB_LAPTOP, Admin), (CAROL, Reader)])
}

fn exclusion_of_all() -> Ending {
    let mut story = with_laptop();
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.openly(ALICE, add(&[carded(CAROL)], Member));
    story.settle(ALICE);
    story.shows(BOB, Member, "inside the body's cut");
    story.shows(BOB_LAPTOP, Member, "inside the extension's cut");
    story.meet();
    story.withdrawn(BOB_LAPTOP, Member, "outside it");
    story.withdrawn(CAROL, Member, "from a device that has no cut");
    story.void(CAROL, add_device(CAROL, CAROL_LAPTOP));
    story.stands(ALICE, Command::exclude(ids(&[BOB_LAPTOP, CAROL])));
    story.settle(ALICE);
    story.readers = vec![ALICE];
    (story, vec![(ALICE, Admin), (ALICE_LAPTOP, Admin)])
}

/// Each laptop has the role of the person under whom it was seated first.
fn two_people() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), carded(CAROL)], Member));
    story.stands(BOB, add_device(BOB, BOB_LAPTOP));
    story.stands(ALICE, rename("one deeper"));
    story.stands(ALICE, add(&[bare(BOB_LAPTOP), bare(CAROL_LAPTOP)], Admin));
    story.stands(CAROL, Command::Rotate);
    story.stands(CAROL, Command::Rotate);
    story.stands(CAROL, add_device(CAROL, CAROL_LAPTOP));
    let members = [BOB, CAROL, BOB_LAPTOP].map(|who| (who, Member));
    (story, [&[(ALICE, Admin), (CAROL_LAPTOP, Admin)][..], &members].concat())
}

/// Carol has a card of Bob's account, and seats his laptop under herself before he does.
fn foreign() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Admin));
    story.openly(ALICE, add(&[bare(CAROL)], Member));
    let own = Box::new(chain(&[BOB_KEY, BOB, CAROL]));
    story.stands(CAROL, Command::AddDevices(Some(own), vec![card(BOB_LAPTOP)]));
    story.stands(BOB, rename("one deeper"));
    story.stands(BOB, add_device(BOB, BOB_LAPTOP));
    (story, vec![(ALICE, Admin), (BOB, Admin), (BOB_LAPTOP, Admin), (CAROL, Member)])
}

fn wrong_person() -> Ending {
    let mut story = Story::new();
    let added = story.openly(ALICE, add(&[bare(BOB)], Member));
    let devices = vec![(id(BOB), id(ALICE))];
    let body =
        Body::RemoveDevice(RemoveDevice { devices, cuts: Vec::new(), keeps_messages: false });
    let removal = story.draft(BOB, (&added, 0), body);
    story.forge(Outcome::Counts, removal);
    story.stands(ALICE, rename("untouched"));
    (story, vec![(ALICE, Admin), (BOB, Member)])
}

/// Carol's promotion of Bob is void, and so is what his laptop does under it with a sound device seat.
fn void_seats() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Member));
    story.openly(ALICE, add(&[bare(CAROL)], Admin));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.settle(ALICE);
    story.void(CAROL, Command::promote(ids(&[BOB])));
    story.hears(BOB_LAPTOP);
    story.void(BOB_LAPTOP, add(&[bare(DAVE)], Member));
    story.withdrawn(BOB_LAPTOP, Admin, "under a void role seat");
    story.shows(BOB_LAPTOP, Member, "under the senior one");
    story.stands(ALICE, demote(CAROL));
    story.settle(ALICE);
    story.readers = vec![ALICE];
    (story, vec![(ALICE, Admin), (BOB, Member), (CAROL, Member), (BOB_LAPTOP, Member)])
}
