//! Readers, messages as an admin, keeping and restoring messages, and renaming.

use kinlog_core::Command;
use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::{Body, Excluded, KnownExtension, NewSeat, Settings};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::draft::Draft;
use crate::format_2::story::{Outcome, Story};

pub(super) const ALL: &[Listed] = &[
    ("readers are added, promoted and demoted", readers),
    ("a demotion withdraws messages as an admin, and leaves the chat", demoted_admin),
    ("keeping messages keeps only the ordinary ones", kept),
    ("restoring messages restores only the ordinary ones", restored),
    ("nothing is restored by a void entry, or under a void seat", not_restored),
    ("of several cuts for one device, the first with a tip counts", several_cuts),
    ("items whose extensions disagree", mixed_items),
    ("concurrent names, a void one, and none", names),
];

fn readers() -> Ending {
    let mut story = Story::new();
    let added = story.openly(ALICE, add(&[bare(BOB), carded(CAROL)], Reader));
    story.openly(ALICE, add(&[bare(DAVE)], Member));
    story.openly(CAROL, add_device(CAROL, CAROL_LAPTOP));
    story.settle(CAROL);
    let as_reader = Draft::message(story.device(CAROL), CAROL, (&added, 1));
    story.forge(Outcome::Inert, as_reader);
    story.shows(DAVE, Member, "inside the cut");
    story.openly(ALICE, Command::Promote(ids(&[BOB]), Member));
    story.shows(BOB, Member, "promoted");
    story.withdrawn(DAVE, Member, "outside the cut");
    story.stands(ALICE, Command::Demote(ids(&[DAVE]), Reader));
    story.readers = vec![CAROL_LAPTOP];
    let readers = [CAROL, CAROL_LAPTOP, DAVE].map(|who| (who, Reader));
    (story, [&[(ALICE, Admin), (BOB, Member)][..], &readers].concat())
}

/// Alice, and Bob and Carol as admins who have cards.
fn three_admins() -> Story {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), carded(CAROL)], Admin));
    story.settle(ALICE);
    story.readers = vec![ALICE];
    story
}

fn demoted_admin() -> Ending {
    let mut story = three_admins();
    story.shows(BOB, Admin, "inside the cut");
    story.meet();
    story.withdrawn(BOB, Admin, "outside the cut");
    story.shows(BOB, Member, "chat");
    story.stands(ALICE, demote(BOB));
    story.openly(ALICE, Command::promote(ids(&[BOB])));
    story.shows(BOB, Admin, "under a later seat");
    (story, vec![(ALICE, Admin), (BOB, Admin), (CAROL, Admin)])
}

fn kept() -> Ending {
    let mut story = three_admins();
    for who in [BOB, CAROL] {
        story.shows(who, Admin, "inside the cut");
        story.hears(ALICE);
    }
    for who in [BOB, CAROL] {
        story.shows(who, Member, "kept");
        story.withdrawn(who, Admin, "not kept");
    }
    story.stands(ALICE, Command::Exclude(ids(&[BOB]), KEEP_MESSAGES));
    story.stands(ALICE, Command::RemoveDevices(ids(&[CAROL]), KEEP_MESSAGES));
    (story, vec![(ALICE, Admin)])
}

fn restored() -> Ending {
    let mut story = three_admins();
    story.withdrawn(BOB, Admin, "not restored");
    story.shows(BOB, Member, "restored");
    story.stands(ALICE, exclude(BOB));
    story.hears(ALICE);
    story.stands(ALICE, Command::RestoreMessages(ids(&[BOB])));
    story.withdrawn(BOB, Member, "outside that cut too");
    (story, vec![(ALICE, Admin), (CAROL, Admin)])
}

fn not_restored() -> Ending {
    let mut story = three_admins();
    story.void(BOB, add_device(BOB, BOB_LAPTOP));
    story.record(BOB, |bob| bob.call(Command::Repair));
    story.hears(BOB_LAPTOP);
    let laptops = story.withdrawn(BOB_LAPTOP, Member, "under a void device seat");
    story.withdrawn(BOB, Member, "restored by a void entry");
    story.stands(ALICE, exclude(BOB));
    story.meet();
    story.void(CAROL, Command::RestoreMessages(ids(&[BOB])));
    story.stands(ALICE, demote(CAROL));
    let (create, cuts) = (story.create(), vec![(id(BOB_LAPTOP), vec![laptops.tip()])]);
    let restore = story.draft(ALICE, (&create, 0), Body::RestoreMessages(cuts));
    story.forge(Outcome::Counts, restore);
    (story, vec![(ALICE, Admin), (CAROL, Member)])
}

fn several_cuts() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB), bare(CAROL)], Member));
    story.settle(ALICE);
    let [bobs, carols] = [BOB, CAROL].map(|who| {
        [story.shows(who, Member, "first").tip(), story.withdrawn(who, Member, "second").tip()]
    });
    let in_body = [(BOB, vec![bobs[0]]), (CAROL, Vec::new())];
    let list = in_body.map(|(who, cut)| Excluded { identity: id(who), cut: Some(cut) });
    let further = [(BOB, bobs[1]), (CAROL, carols[0]), (CAROL, carols[1])];
    let further = Vec::from(further.map(|(who, tip)| (id(who), vec![tip])));
    let create = story.create();
    let exclusion = story.draft(ALICE, (&create, 0), Body::ExcludeMember(list.into()));
    story.forge(Outcome::Counts, exclusion.extension(KnownExtension::Cuts as u32, false, &further));
    story.readers = vec![ALICE];
    (story, vec![(ALICE, Admin)])
}

/// `admin` beats `Reader`, and `Card` beats `SeatOnly`.
fn mixed_items() -> Ending {
    let mut story = Story::new();
    let mut with_card = NewSeat::new(&carded(CAROL), Member);
    KnownExtension::SeatOnly.flag(&mut with_card.extensions, true);
    let as_admin = NewSeat { admin: true, ..NewSeat::new(&bare(BOB), Reader) };
    let items = vec![as_admin, with_card, NewSeat::alone(id(DAVE), Admin)];
    let create = story.create();
    let added = story.draft(ALICE, (&create, 0), Body::AddMember(items));
    story.forge(Outcome::Counts, added);
    (story, vec![(ALICE, Admin), (BOB, Admin), (CAROL, Member)])
}

fn names() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB), bare(CAROL)], Admin));
    story.stands(BOB, rename("Bob's, which the bundle has later"));
    for name in ["Carol's first", "Carol's second", "deeper, but void"] {
        story.void(CAROL, rename(name));
    }
    story.stands(ALICE, rename("Alice's first"));
    story.stands(ALICE, rename("the deepest that stands"));
    story.stands(ALICE, demote(CAROL));
    story.meet();
    let create = story.create();
    let nameless = story.draft(ALICE, (&create, 0), Body::SetSettings(Settings { name: None }));
    story.forge(Outcome::Counts, nameless);
    (story, vec![(ALICE, Admin), (BOB, Admin), (CAROL, Member)])
}
