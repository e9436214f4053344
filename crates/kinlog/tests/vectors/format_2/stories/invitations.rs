//! Admitting, and all that ends an invitation or bars a bearer.

use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::Invite;
use kinlog_core::{Command, Entry};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::story::Story;

pub(super) const ALL: &[Listed] = &[
    ("a newcomer outlasts the reader who admitted it", admitted),
    ("an invitation ends with its issuer's role or device", issuer_ends),
    ("a revoked invitation", revoked),
    ("which invitations an exclusion closes", closed),
    ("an excluded account does not come back on another device", excluded_account),
    ("leaving closes nothing, and bars nobody", left),
    ("members who are apart exceed the uses", overused),
    ("a void admit uses an invitation up", used_in_vain),
    ("a removal disowns the cards that its device signs", disowned),
    ("a removal spares the card of a device that it saw seated", not_disowned),
    ("a removed bare id does not come back", bare_id_disowned),
];

fn invite(story: &mut Story, who: Who, token: u64, uses: u32) -> Entry {
    story.openly(who, Command::Invite(terms(token, uses)))
}

fn admitted() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(DAVE)], Reader));
    story.settle(ALICE);
    let members = invite(&mut story, ALICE, 1, 3);
    let readers = story.openly(ALICE, Command::Invite(Invite { reader: true, ..terms(2, 1) }));
    story.stands(DAVE, admit(&members, 1, carded(BOB)));
    story.stands(DAVE, admit(&readers, 2, bare(ERIN)));
    story.stands(ALICE, Command::Exclude(ids(&[DAVE]), KEEP_INVITATIONS));
    story.settle(ALICE);
    story.shows(BOB, Member, "hello");
    story.readers = vec![ERIN];
    story.answers(request(&members, 1, bare(FRED)), "admit");
    story.answers(request(&members, 1, carded(CAROL_LAPTOP)), "admit");
    story.answers(request(&members, 1, carded(BOB)), "member");
    story.answers(request(&members, 1, carded(BOB_LAPTOP)), "AccountInGroup");
    story.answers(request(&members, 1, bare(DAVE)), "BearerExcluded");
    story.answers(request(&members, 2, bare(FRED)), "Unknown");
    story.answers(request(&story.create(), 1, bare(FRED)), "Unknown");
    story.answers(request(&readers, 2, bare(FRED)), "Spent");
    story.requests.push((request(&members, 1, bare(FRED)), EXPIRES, "Expired"));
    (story, vec![(ALICE, Admin), (BOB, Member), (ERIN, Reader)])
}

fn issuer_ends() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB), carded(CAROL)], Admin));
    let [bobs, carols] = [BOB, CAROL].map(|who| invite(&mut story, who, who.into(), 9));
    story.openly(ALICE, admit(&bobs, BOB.into(), bare(DAVE)));
    story.void(DAVE, admit(&bobs, BOB.into(), bare(ERIN)));
    story.void(DAVE, admit(&carols, CAROL.into(), bare(FRED)));
    let unseen = story.void(BOB, Command::Invite(terms(1, 1)));
    story.void(BOB, admit(&unseen, 1, bare(GINA)));
    story.stands(ALICE, demote(BOB));
    story.stands(ALICE, remove(CAROL));
    story.answers(request(&bobs, BOB.into(), bare(STRANGER)), "IssuerNotAdmin");
    story.answers(request(&carols, CAROL.into(), bare(STRANGER)), "IssuerNotAdmin");
    (story, vec![(ALICE, Admin), (BOB, Member), (DAVE, Member)])
}

fn revoked() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB), bare(CAROL)], Admin));
    let [first, second] = [1, 2].map(|token| invite(&mut story, ALICE, token, 9));
    story.openly(ALICE, admit(&first, 1, bare(DAVE)));
    story.void(DAVE, admit(&first, 1, bare(ERIN)));
    story.stands(BOB, Command::RevokeInvite(first.id()));
    story.stands(DAVE, admit(&second, 2, bare(FRED)));
    story.void(CAROL, Command::RevokeInvite(second.id()));
    story.stands(ALICE, demote(CAROL));
    story.answers(request(&first, 1, bare(GINA)), "Revoked");
    story.answers(request(&second, 2, bare(GINA)), "admit");
    (story, vec![(ALICE, Admin), (BOB, Admin), (CAROL, Member), (DAVE, Member), (FRED, Member)])
}

/// The exclusion closes the invitation with several uses, and the one whose `admit` it has seen.
fn closed() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    let [several, used, unused] =
        [(1, 9), (2, 1), (3, 1)].map(|(token, uses)| invite(&mut story, ALICE, token, uses));
    story.stands(ALICE, admit(&used, 2, bare(CAROL)));
    story.stands(ALICE, exclude(CAROL));
    let later = story.stands(ALICE, Command::Invite(terms(4, 9)));
    story.stands(ALICE, admit(&later, 4, bare(GINA)));
    story.void(BOB, admit(&several, 1, bare(DAVE)));
    story.void(BOB, admit(&used, 2, bare(ERIN)));
    story.stands(BOB, admit(&unused, 3, bare(FRED)));
    story.answers(request(&several, 1, bare(STRANGER)), "EndedByExclusion");
    story.answers(request(&later, 4, bare(CAROL)), "admit");
    (story, vec![(ALICE, Admin), (BOB, Member), (FRED, Member), (GINA, Member)])
}

fn excluded_account() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Member));
    let open = invite(&mut story, ALICE, 1, 1);
    story.stands(ALICE, exclude(BOB));
    story.answers(request(&open, 1, carded(BOB_LAPTOP)), "BearerExcluded");
    (story, vec![(ALICE, Admin)])
}

fn left() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[carded(BOB)], Admin));
    let open = invite(&mut story, ALICE, 1, 9);
    story.openly(ALICE, admit(&open, 1, bare(CAROL)));
    story.stands(BOB, Command::Leave);
    story.stands(CAROL, Command::Leave);
    story.stands(ALICE, admit(&open, 1, bare(DAVE)));
    story.answers(request(&open, 1, carded(BOB_LAPTOP)), "admit");
    // Whoever overheard Carol's request cannot bring her back with it.
    story.answers(request(&open, 1, bare(CAROL)), "Spent");
    (story, vec![(ALICE, Admin), (DAVE, Member)])
}

/// Two devices of one person take one use between them.
fn overused() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(DAVE)], Member));
    let twice = invite(&mut story, ALICE, 1, 2);
    story.stands(ALICE, admit(&twice, 1, carded(BOB)));
    story.stands(DAVE, admit(&twice, 1, carded(BOB_LAPTOP)));
    story.meet();
    story.stands(ALICE, admit(&twice, 1, bare(ERIN)));
    story.stands(DAVE, admit(&twice, 1, bare(FRED)));
    story.answers(request(&twice, 1, bare(GINA)), "Spent");
    let members = [DAVE, BOB, BOB_LAPTOP, ERIN, FRED].map(|who| (who, Member));
    (story, [&[(ALICE, Admin)][..], &members].concat())
}

fn used_in_vain() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add_device(ALICE, ALICE_LAPTOP));
    story.openly(ALICE_LAPTOP, remove(ALICE));
    let once = invite(&mut story, ALICE_LAPTOP, 1, 1);
    story.void(ALICE_LAPTOP, admit(&once, 1, carded(PUPPET)));
    story.answers(request(&once, 1, bare(BOB)), "Spent");
    (story, vec![(ALICE_LAPTOP, Admin)])
}

/// The puppet is a member as a bare id before the removal, which does not shield its card.
fn disowned() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Admin));
    story.openly(ALICE, add_device(ALICE, ALICE_LAPTOP));
    let open = invite(&mut story, BOB, 1, 9);
    story.openly(BOB, admit(&open, 1, bare(PUPPET)));
    story.void(BOB, admit(&open, 1, carded(PUPPET)));
    story.stands(ALICE_LAPTOP, remove(ALICE));
    story.meet();
    story.void(BOB, admit(&open, 1, carded(ALICE)));
    story.answers(request(&open, 1, chain(&[ALICE_KEY, ALICE, GINA]).into()), "DeviceRemoved");
    story.answers(request(&open, 1, carded(ALICE_TABLET)), "AccountInGroup");
    (story, vec![(BOB, Admin), (ALICE_LAPTOP, Admin), (PUPPET, Member)])
}

fn not_disowned() -> Ending {
    let mut story = Story::new();
    let open = invite(&mut story, ALICE, 1, 9);
    story.openly(ALICE, admit(&open, 1, carded(BOB)));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.openly(BOB_LAPTOP, remove(BOB));
    story.openly(BOB_LAPTOP, Command::Leave);
    story.stands(ALICE, admit(&open, 1, carded(BOB_LAPTOP)));
    (story, vec![(ALICE, Admin), (BOB_LAPTOP, Member)])
}

fn bare_id_disowned() -> Ending {
    let mut story = Story::new();
    story.openly(ALICE, add(&[bare(BOB)], Member));
    story.openly(BOB, add_device(BOB, BOB_LAPTOP));
    story.openly(BOB_LAPTOP, remove(BOB));
    let open = invite(&mut story, ALICE, 1, 9);
    story.void(ALICE, admit(&open, 1, bare(BOB)));
    story.answers(request(&open, 1, bare(BOB)), "DeviceRemoved");
    // The card is of the person under whom its recovery key is seated.
    story.answers(request(&open, 1, chain(&[BOB_KEY, BOB, GINA]).into()), "DeviceRemoved");
    (story, vec![(ALICE, Admin), (BOB_LAPTOP, Member)])
}
