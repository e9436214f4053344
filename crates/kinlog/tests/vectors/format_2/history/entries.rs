//! `format-2/history-entries.json`: stubs, `erase` and the extensions 26 to 29, one entry at a time.

use kinlog_core::Role::{Admin, Member, Reader};
use kinlog_core::entry::{Body, Extension, Header, Kind, KnownExtension, Settings};
use kinlog_core::retention::DAY;
use kinlog_core::{Entry, EntryId};
use serde_json::json;

use super::chronicle::{Chronicle, target};
use crate::device::verify;
use crate::files::hex;
use crate::format_2::cast::*;
use crate::format_2::draft::Draft;
use crate::format_2::entries::{INERT, VALID, check_file};

const RETENTION: u32 = KnownExtension::Retention as u32;
/// The first number that format 2 leaves free.
const NEXT_EXTENSION: u32 = 31;

/// A name, an outcome and an entry.
type Case = (&'static str, &'static str, Vec<u8>);

#[tokio::test]
async fn each_entry_has_its_outcome() {
    let mut tale = Chronicle::new(28);
    let reader = tale.begin(ALICE, add(&[bare(ERIN)], Reader));
    let first = tale.says(BOB, "m1");
    let second = tale.forks(BOB, "m2", |device| device.draft_messages(&["m2"]).unwrap());
    let erase = tale.forks(BOB, "e", |it| it.draft_erase(Member, vec![target(&first)], Some(DAY)));
    let (create, alice) = (tale.story.create(), tale.story.hears(ALICE));
    let admins = alice.draft_erase(Admin, vec![target(&first)], None);
    let by_admin = |body| Draft::new(alice, ALICE, (&create, 0), body);
    let setting = |number, critical| {
        by_admin(Body::SetSettings(Settings { name: None })).extension(number, critical, &DAY)
    };
    let as_erase = |draft: Draft| draft.header(|header| header.kind = Kind::ERASE);
    let by_reader = as_erase(Draft::message(alice, ERIN, (&reader, 0)));
    let marked = |draft: Draft| draft.header(|header| header.critical = true);
    let others = [
        ("an erase", VALID, erase.bytes().to_vec()),
        ("an admin's erase", VALID, admins.bytes().to_vec()),
        ("a member's erase as an admin", INERT, Draft::of(BOB, &erase).published_as_admin().sign()),
        (
            "a reader's erase",
            INERT,
            by_reader.payload(&erase.body().encode(erase.extensions())).sign(),
        ),
        ("an erase in the membership log", INERT, by_admin(erase.body().clone()).sign()),
        ("the same, marked", INERT, marked(by_admin(erase.body().clone())).sign()),
        ("a retention", VALID, setting(RETENTION, false).sign()),
        ("a retention that is marked", VALID, setting(RETENTION, true).sign()),
        ("the last known extension, marked", VALID, setting(NEXT_EXTENSION - 1, true).sign()),
    ];
    let stopping = [
        ("the first unknown extension, marked", VALID, setting(NEXT_EXTENSION, true).sign()),
        ("the first unknown kind, marked", VALID, marked(by_admin(Body::Unknown(Kind(23)))).sign()),
    ];
    let describe = |(name, outcome, entry): Case, stops: bool| json!({"name": name, "outcome": outcome, "upgrade_needed": stops, "entry": hex(entry)});
    let plain =
        stubs(&second, &erase, &reader).into_iter().chain(others).map(|it| describe(it, false));
    let cases = Vec::from_iter(plain.chain(stopping.map(|it| describe(it, true))));
    let held = Vec::from_iter(alice.log.iter().map(|entry| hex(entry.bytes())));
    let group = hex(create.group().as_bytes());
    check_file("format-2/history-entries", json!({"group": group, "held": held, "cases": cases}))
        .await;
}

/// `next` and `erase` each follow Bob's only held message.
fn stubs(next: &Entry, erase: &Entry, membership: &Entry) -> Vec<Case> {
    let changed = |edit: &dyn Fn(&mut Header)| Draft::of(BOB, next).header(edit).sign();
    let stub = |edit: &dyn Fn(&mut Header)| verify(changed(edit)).unwrap().stub_bytes();
    let at =
        |seq| move |it: &mut Header| (it.seq, it.prev) = (seq, Some(EntryId::from_bytes([1; 32])));
    let odd_since = |header: &mut Header| {
        let extension = Extension { critical: false, value: vec![0xff] };
        header.extensions.insert(KnownExtension::Since as u32, extension);
    };
    let mut unsigned = next.stub_bytes();
    *unsigned.iter_mut().nth_back(1).unwrap() ^= 1;
    let mut short = next.stub_bytes();
    short.splice(short.len() - 1.., [0x41, 0x82]);
    vec![
        ("a stub", VALID, next.stub_bytes()),
        ("the stub of an erase", VALID, erase.stub_bytes()),
        ("the stub of an unknown kind", VALID, stub(&|header| header.kind = Kind(1000))),
        ("a stub after a gap", VALID, stub(&at(9))),
        ("a stub at the highest seq after a gap", VALID, stub(&at(1 << 40))),
        ("one past that", "missing-past", stub(&at((1 << 40) + 1))),
        ("a whole entry after a gap", "missing-past", changed(&at(9))),
        ("a stub that is not signed", "signature", unsigned),
        ("a stub under another's seat", "seat", stub(&|it| it.seat = membership.header().seat)),
        ("a part of a payload", "payload", short),
        ("a membership entry without its payload", "payload", membership.stub_bytes()),
        (
            "a message whose header names an empty payload",
            "encoding",
            Draft::of(BOB, next).payload(b"").sign(),
        ),
        ("a since of another shape", VALID, changed(&odd_since)),
    ]
}
