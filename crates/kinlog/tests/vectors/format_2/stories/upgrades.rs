//! Founding a group, and changing one from format 1.

use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::{Body, Excluded, HistoryPolicy, KnownExtension, NewSeat, Settings};
use kinlog_core::{Command, Format, Founding};

use super::{Ending, Listed};
use crate::format_2::cast::*;
use crate::format_2::story::{Outcome, Story};

pub(super) const ALL: &[Listed] = &[
    ("an upgrade, and entries that are concurrent with it", concurrent),
    ("revocations of format 1 withdraw all messages as an admin", old_revocations),
    ("a void upgrade still changes the format", || void_upgrade(false)),
    ("the same, and then an upgrade that stands", || void_upgrade(true)),
    ("an upgrade by a plain member", by_member),
    ("a create whose card is not valid", bad_card),
    ("a create whose format is not marked critical", || other_format(false, 2)),
    ("a create of a later format", || other_format(true, 3)),
    ("an account's own group", account),
];

fn format_1() -> Story {
    let mut story = Story::founded(HistoryPolicy::Shared, Format::V1);
    story.openly(ALICE, add(&[bare(BOB), bare(CAROL)], Admin));
    story
}

fn concurrent() -> Ending {
    let mut story = format_1();
    let added = story.all[1].clone();
    story.settle(ALICE);
    story.stands(ALICE, Command::Upgrade);
    story.shows(ALICE, Admin, "with the upgrade among its deps");
    story.stands(ALICE, add(&[bare(ERIN)], Reader));
    story.stands(ALICE, add_device(ALICE, ALICE_LAPTOP));
    let items = [(bare(DAVE), Reader), (carded(CAROL_LAPTOP), Member)];
    let items = Vec::from(items.map(|(who, role)| NewSeat::new(&who, role)));
    let ignored = story.draft(BOB, (&added, 0), Body::AddMember(items));
    story.forge(Outcome::Counts, ignored);
    let name = Some("too early".into());
    let early = story.draft(BOB, (&added, 0), Body::SetSettings(Settings { name }));
    story.forge(Outcome::Inert, early);
    story.settle(BOB);
    story.readers = vec![ALICE_LAPTOP];
    let admins = [ALICE, BOB, CAROL, ALICE_LAPTOP].map(|who| (who, Admin));
    (story, [&admins[..], &[(DAVE, Member), (CAROL_LAPTOP, Member), (ERIN, Reader)]].concat())
}

fn old_revocations() -> Ending {
    let mut story = format_1();
    story.settle(ALICE);
    story.openly(BOB, Command::Rotate);
    story.settle(BOB);
    for who in [BOB, CAROL] {
        story.void(who, Command::Upgrade);
        story.withdrawn(who, Admin, "a ruling");
        story.shows(who, Member, "chat");
    }
    story.stands(ALICE, demote(BOB));
    story.stands(ALICE, Command::Exclude(ids(&[CAROL]), KEEP_MESSAGES));
    story.readers = vec![ALICE];
    (story, vec![(ALICE, Admin), (BOB, Member)])
}

fn void_upgrade(again: bool) -> Ending {
    let mut story = format_1();
    story.void(BOB, Command::Upgrade);
    story.stands(ALICE, demote(BOB));
    story.openly(ALICE, rename("in format 2"));
    if again {
        story.stands(ALICE, Command::Upgrade);
    }
    (story, vec![(ALICE, Admin), (BOB, Member), (CAROL, Admin)])
}

fn by_member() -> Ending {
    let mut story = Story::founded(HistoryPolicy::Shared, Format::V1);
    let added = story.openly(ALICE, add(&[bare(BOB)], Member));
    let upgrade = story.draft(BOB, (&added, 0), Body::Upgrade);
    story.forge(Outcome::Inert, upgrade);
    (story, vec![(ALICE, Admin), (BOB, Member)])
}

fn bad_card() -> Ending {
    let founding = Founding { card: Some(without_consent(ALICE)), ..Story::founding() };
    (Story::forged(founding, |create| create), vec![(ALICE, Admin)])
}

fn other_format(critical: bool, number: u16) -> Ending {
    let format = KnownExtension::Format as u32;
    let story = Story::forged(Story::founding(), |it| it.extension(format, critical, &number));
    (story, vec![(ALICE, Admin)])
}

fn account() -> Ending {
    let mut story = Story::forged(Founding { is_account: true, ..Story::founding() }, |it| it);
    let create = story.create();
    story.openly(ALICE, add_device(ALICE, ALICE_LAPTOP));
    for body in [
        Body::AddMember(vec![NewSeat::new(&bare(PUPPET), Admin)]),
        Body::Demote(ids(&[ALICE_KEY])),
        Body::ExcludeMember(vec![Excluded { identity: id(ALICE_KEY), cut: None }]),
        Body::Invite(terms(1, 1)),
    ] {
        let draft = story.draft(ALICE, (&create, 0), body);
        story.forge(Outcome::Inert, draft);
    }
    story.openly(ALICE_LAPTOP, remove(ALICE));
    (story, vec![(ALICE_LAPTOP, Admin)])
}
