//! Duels in which someone tries to borrow a seniority, or to draw others in.

use kinlog_core::Role::{Admin, Member};
use kinlog_core::entry::{Body, Excluded, HistoryPolicy, RemoveDevice};
use kinlog_core::{Command, Format};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::story::{Outcome, Story};

pub(super) const ALL: &[Listed] = &[
    ("an admit does not fight with its issuer's seniority", admit_does_not_contend),
    ("an admit stands with the winner that needs it", admit_stands_with_winner),
    ("so does one whose invitation is revoked in the duel", revoked_in_duel),
    ("an act does not contend while its admit's invite is undecided", undecided_invite),
    ("an older seat as a member does not win a duel of admins", older_seat),
    ("among acts of format 1 it does", older_seat_in_format_1),
    ("the phrase's removal goes before a senior person's act", decisive),
    ("unless it cannot void what attacks it", not_decisive),
];

fn with_phrase(device: Who) -> Command {
    Command::RemoveWithPhrase { holder: id(BOB_LAPTOP), devices: Some(ids(&[device])) }
}

fn removal_of_bobs(device: Who) -> Body {
    let devices = vec![(id(BOB_KEY), id(device))];
    Body::RemoveDevice(RemoveDevice { devices, cuts: Vec::new(), keeps_messages: false })
}

/// The laptop's removal disowns Gina's `admit`, which her removal of the laptop needs.
fn admit_does_not_contend() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Member));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    let open = story.openly(ALICE, Command::Invite(terms(1, 9)));
    let admitted = story.void(BOB, admit(&open, 1, chain(&[BOB_KEY, BOB, GINA]).into()));
    story.hears(GINA);
    let ginas = story.draft(GINA, (&admitted, 0), removal_of_bobs(BOB_LAPTOP));
    story.forge(Outcome::Void, ginas);
    story.stands(BOB_LAPTOP, remove(BOB));
    (story, vec![(ALICE, Admin), (BOB_LAPTOP, Member)])
}

/// The phone disowns the laptop's `admit`, under whose place the recovery key removes the phone.
fn admit_stands_with_winner() -> Ending {
    let mut story = Story::new();
    let added = story.openly(ALICE, add(&[carded(BOB)], Member));
    let open = story.openly(ALICE, Command::Invite(terms(1, 9)));
    let admitted = story.stands(ALICE, admit(&open, 1, carded(BOB_LAPTOP)));
    story.hears(BOB_KEY);
    let keys = story.draft(BOB_KEY, (&admitted, 0), removal_of_bobs(BOB));
    story.forge(Outcome::Counts, keys);
    let phones = story.draft(BOB, (&added, 0), removal_of_bobs(BOB_LAPTOP));
    story.forge(Outcome::Void, phones);
    (story, vec![(ALICE, Admin), (BOB_LAPTOP, Member)])
}

/// The key's removal voids Bob's demotion of Carol. Her revoking is void only because it attacks the `admit`.
fn revoked_in_duel() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), bare(CAROL)], Admin));
    let open = story.openly(ALICE, Command::Invite(terms(1, 9)));
    let admitted = story.stands(ALICE, admit(&open, 1, carded(BOB_LAPTOP)));
    story.hears(BOB_KEY);
    let keys = story.draft(BOB_KEY, (&admitted, 0), removal_of_bobs(BOB));
    story.forge(Outcome::Counts, keys);
    story.void(BOB, demote(CAROL));
    story.void(CAROL, Command::RevokeInvite(open.id()));
    (story, vec![(ALICE, Admin), (CAROL, Admin), (BOB_LAPTOP, Admin)])
}

fn undecided_invite() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), bare(CAROL)], Admin));
    let open = story.void(CAROL, Command::Invite(terms(1, 9)));
    let admitted = story.void(CAROL, admit(&open, 1, carded(BOB_LAPTOP)));
    story.hears(BOB_KEY);
    let keys = story.draft(BOB_KEY, (&admitted, 0), removal_of_bobs(BOB));
    story.forge(Outcome::Void, keys);
    story.stands(BOB, demote(CAROL));
    (story, vec![(ALICE, Admin), (BOB, Admin), (CAROL, Member)])
}

/// Carol was a member before Bob was an admin. Her own removal attacks her laptop's exclusion of Bob.
fn older_seat() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(CAROL)], Member));
    story.openly(CAROL, add_device(CAROL, CAROL_LAPTOP));
    story.openly(ALICE, add(&[bare(BOB)], Admin));
    story.openly(ALICE, Command::promote(ids(&[CAROL])));
    story.stands(BOB, exclude(CAROL));
    story.void(CAROL_LAPTOP, exclude(BOB));
    story.void(CAROL, remove(CAROL_LAPTOP));
    (story, vec![(ALICE, Admin), (BOB, Admin)])
}

/// Carol's leaving, under her first seat, attacks her later exclusion of Bob.
fn older_seat_in_format_1() -> Ending {
    let mut story = Story::founded(HistoryPolicy::Shared, Format::V1);
    story.openly(ALICE, add(&[bare(CAROL)], Member));
    story.openly(ALICE, add(&[bare(BOB)], Admin));
    let promotion = story.openly(ALICE, Command::promote(ids(&[CAROL])));
    story.void(BOB, exclude(CAROL));
    story.stands(CAROL, Command::Leave);
    let body = Body::ExcludeMember(vec![Excluded { identity: id(BOB), cut: None }]);
    let carols = story.draft(CAROL, (&promotion, 0), body);
    story.forge(Outcome::Void, carols);
    story.stands(ALICE, Command::Upgrade);
    (story, vec![(ALICE, Admin), (BOB, Admin)])
}

/// Without the thief of Bob's phone, Carol's demotion of Alice would simply void Alice's exclusion. The
/// thief's entries close a cycle through both, which Alice would win as the founder.
fn decisive() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB), bare(CAROL)], Admin));
    story.void(BOB, add(&[bare(DAVE)], Admin));
    story.hears(ALICE);
    story.hears(DAVE);
    story.void(DAVE, exclude(BOB));
    story.void(BOB, exclude(CAROL));
    story.void(ALICE, exclude(DAVE));
    story.stands(CAROL, demote(ALICE));
    story.stands(BOB_KEY, with_phrase(BOB));
    (story, vec![(ALICE, Member), (CAROL, Admin)])
}

fn not_decisive() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Admin));
    story.void(BOB, exclude(ALICE));
    story.stands(ALICE, demote(BOB));
    story.void(BOB_KEY, with_phrase(BOB));
    (story, vec![(ALICE, Admin), (BOB, Member)])
}
