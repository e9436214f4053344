//! `entries.json`: each kind of entry, and each way of being malformed.

use kinlog_core::crypto::{EncryptedKey, Nonce, Purpose};
use kinlog_core::entry::{
    Body, Excluded, Extension, Extensions, Header, HistoryPolicy, Kind, NewSeat, Pool, ReAdd,
    RejectKey, SeatRef, Tip,
};
use kinlog_core::{
    Command, Entry, EntryId, EpochId, Format, GroupId, IdentityId, Malformed, Proposal, cbor,
};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use crate::device::*;
use crate::files::{array, bytes, hex, list, load};

/// Maps a part of the code's error text for each rule to the specification's name for that rule.
const RULES: [(&str, &str); 23] = [
    ("its payload is not", "payload"),
    ("sequence number and previous", "sequence"),
    ("its group id", "group-field"),
    ("its proof of membership", "seat-field"),
    ("it creates a group", "create-past"),
    ("more than 256 tips", "tip-count"),
    ("ascending", "tip-order"),
    ("lists dependencies", "message-tips"),
    ("other log", "wrong-log"),
    ("must carry", "message-count"),
    ("its name", "name-length"),
    ("must list", "list-length"),
    ("twice", "listed-twice"),
    ("a cut has", "cut-length"),
    ("must hand a key", "list-length"),
    ("its pool", "list-length"),
    ("an address", "address-length"),
    ("another group", "other-group"),
    ("not held", "missing-past"),
    ("its previous entry", "previous"),
    ("its seat is", "seat"),
    ("admin's act", "admin-seat"),
    ("an epoch", "epoch"),
];

pub(crate) fn name_of(fault: &Malformed) -> &'static str {
    match fault {
        Malformed::Encoding(_) => "encoding",
        Malformed::Version(_) => "version",
        Malformed::Identity(_) => "identity",
        Malformed::Signature => "signature",
        Malformed::Rule(rule) => {
            RULES.iter().find(|(words, _)| rule.contains(words)).expect(rule).1
        }
    }
}

#[tokio::test]
async fn each_entry_has_its_outcome() {
    let file = load("entries", async || generate()).await;
    let mut base = Device::new(STRANGER, GroupId::from_bytes(array(&file["group"])), 0);
    for entry in list(&file["held"]) {
        base.keep(verify(bytes(entry)).unwrap());
    }
    let cases = list(&file["cases"]);
    for case in cases {
        let found = verify(bytes(&case["entry"])).and_then(|entry| {
            if base.group.position(&entry.id()).is_none() {
                base.copy(STRANGER).take(&entry)?;
            }
            Ok(entry)
        });
        let outcome = found.as_ref().map_or_else(name_of, |_| "valid");
        assert_eq!(case["outcome"], outcome, "{}", case["name"]);
        if let Ok(entry) = found {
            assert_eq!(case["id"], hex(entry.id().as_bytes()));
            assert_eq!(case["critical"], entry.is_critical(Format::V1));
        }
    }
    for (_, name) in RULES {
        assert!(cases.iter().any(|case| case["outcome"] == name), "no vector breaks `{name}`");
    }
}

#[derive(Default)]
struct Cases(Vec<Value>);

impl Cases {
    fn raw(&mut self, name: &str, outcome: &str, entry: &[u8]) {
        let mut case = json!({"name": name, "outcome": outcome, "entry": hex(entry)});
        if outcome == "valid" {
            let entry = verify(entry.to_vec()).expect(name);
            case["id"] = hex(entry.id().as_bytes()).into();
            case["critical"] = entry.is_critical(Format::V1).into();
        }
        self.0.push(case);
    }

    /// An entry of Alice's with its header changed.
    fn edit(&mut self, name: &str, outcome: &str, from: &Entry, edit: impl FnOnce(&mut Header)) {
        let mut header = from.header().clone();
        edit(&mut header);
        self.raw(name, outcome, &forge(ALICE, header, &from.body().encode(&Extensions::new())));
    }

    /// A copy of an entry with another body, signed by the same author.
    fn say(&mut self, name: &str, outcome: &str, from: &Entry, body: Body) {
        let header = Header { kind: body.kind(), ..from.header().clone() };
        let who = (ALICE..=STRANGER).find(|&who| id(who) == header.author).unwrap();
        self.raw(name, outcome, &forge(who, header, &body.encode(&Extensions::new())));
    }
}

/// Well-formed entries that follow those held, and that the cases start from.
struct Drafts {
    create: Entry,
    merge: Entry,
    message: Entry,
    init: Entry,
    carols: Entry,
    epoch: EpochId,
    /// An epoch that is held, and is not in the past of `carols`.
    late_epoch: EpochId,
}

fn generate() -> Value {
    let mut alice = Device::found(HistoryPolicy::Shared, 1, &[BOB], &[CAROL]);
    let epoch = alice.group.preferred().unwrap();
    alice.publish(&["one"]).unwrap();
    let carols = alice.copy(CAROL).draft(Proposal::Plain(Body::Merge));
    alice.call(Command::Rotate);
    let drafts = Drafts {
        create: alice.log[0].clone(),
        merge: alice.draft(Proposal::Plain(Body::Merge)),
        message: alice.draft_messages(&["two", "three"]).unwrap(),
        init: alice.draft(Proposal::EpochInit),
        late_epoch: alice.group.preferred().unwrap(),
        carols,
        epoch,
    };
    let mut cases = Cases::default();
    let target = |id| kinlog_core::Target::device(alice.group.device(&id).unwrap());
    let targets = ids(&[BOB, CAROL]).into_iter().map(target).collect();
    let readd = alice.draft(Proposal::ReAdd(epoch, targets));
    cases.raw("re-add", "valid", readd.bytes());
    for add in [valid, encodings, headers, bodies, pasts] {
        add(&mut cases, &drafts);
    }
    let held: Vec<_> = alice.log.iter().map(|entry| hex(entry.bytes())).collect();
    json!({"group": hex(alice.group.id().as_bytes()), "held": held, "cases": cases.0})
}

fn entry_id(n: u16) -> EntryId {
    let mut bytes = [0; 32];
    bytes[..2].copy_from_slice(&n.to_be_bytes());
    EntryId::from_bytes(bytes)
}

fn extension(critical: bool) -> Extensions {
    Extensions::from([7, 300].map(|n| (n, Extension { critical, value: vec![1, 2, 3] })))
}

fn add(identity: IdentityId, extensions: Extensions) -> Body {
    Body::AddMember(vec![NewSeat { identity, admin: false, extensions }])
}

fn exclusion(who: &[Who], tips: Option<u16>) -> Body {
    let cut = tips.map(|tips| (0..tips).map(|n| Tip { seq: 1, id: entry_id(n) }).collect());
    let excluded = |identity| Excluded { identity, cut: cut.clone() };
    Body::ExcludeMember(ids(who).into_iter().map(excluded).collect())
}

fn readd(epoch: EpochId, members: usize) -> Body {
    let keys = vec![(id(BOB), EncryptedKey(2, Vec::new())); members];
    Body::ReAdd(ReAdd { epoch, nonce: Nonce([0; 24]), keys })
}

fn pool(replicas: usize, host: &str) -> Body {
    Body::SetReplicas(Pool { replicas: vec![(id(ERIN), host.into()); replicas], copies: 1 })
}

fn valid(cases: &mut Cases, Drafts { create, merge, message, init, carols, epoch, .. }: &Drafts) {
    for entry in [create, merge, message, init] {
        cases.raw(&entry.header().kind.to_string(), "valid", entry.bytes());
    }
    let reject = RejectKey { epoch: *epoch, sealer: id(BOB) };
    for (name, body) in [
        ("add-member", add(id(DAVE), Extensions::new())),
        ("add-member with a critical extension on a seat", add(id(DAVE), extension(true))),
        ("demote", Body::Demote(ids(&[BOB]))),
        ("demote that lists a stranger twice", Body::Demote(ids(&[STRANGER, STRANGER]))),
        ("exclude-member with no cut", exclusion(&[BOB], None)),
        ("exclude-member with an empty cut", exclusion(&[BOB, CAROL], Some(0))),
        ("exclude-member with the longest cut", exclusion(&[BOB], Some(16))),
        ("re-add with an unknown type of sealed key", readd(*epoch, 1)),
        ("reject-key", Body::RejectKey(reject)),
        ("set-replicas", pool(1, "replica.example:7000")),
        ("set-replicas with an empty pool", pool(0, "")),
    ] {
        cases.say(name, "valid", merge, body);
    }
    cases.say("leaving, under a member's seat", "valid", carols, exclusion(&[CAROL], Some(1)));
    cases.edit("an extension in the header", "valid", merge, |h| h.extensions = extension(false));
    cases.edit("a critical one", "valid", merge, |h| h.extensions = extension(true));
    cases.edit("the critical flag on a known kind", "valid", merge, |h| h.critical = true);
    let payload = Body::Merge.encode(&extension(true));
    cases.raw(
        "a critical one in the payload",
        "valid",
        &forge(ALICE, merge.header().clone(), &payload),
    );
    for (name, from, critical) in [
        ("an unknown kind, whose payload is not CBOR", merge, false),
        ("an unknown kind that is critical", merge, true),
        ("an unknown kind in the message log", message, false),
    ] {
        let header = Header { kind: Kind(77), critical, ..from.header().clone() };
        cases.raw(name, "valid", &forge(ALICE, header, b"\xff\xff"));
    }
}

fn encodings(cases: &mut Cases, Drafts { merge, create, .. }: &Drafts) {
    let whole = merge.bytes();
    let [header, signature, payload]: [ByteBuf; 3] = cbor::decode(whole, whole.len()).unwrap();
    let envelope = |parts: [&[u8]; 3]| cbor::encode(&parts.map(ByteBuf::from));
    let signed = |header: &[u8]| {
        let signature = identity(ALICE).sign(Purpose::Entry, blake3::hash(header).as_bytes());
        envelope([header, &signature.0, &payload])
    };
    let widen = |value: &[u8]| [&[value[0] & 0xe0 | 24, value[0] & 31], &value[1..]].concat();
    let with = |payload: &[u8]| forge(ALICE, merge.header().clone(), payload);
    let Body::Create(mut founding) = create.body().clone() else { unreachable!() };
    founding.history = HistoryPolicy::FromJoin;
    let founding = Body::Create(founding).encode(&Extensions::new());
    let spoil = |at: usize, byte| {
        let mut payload = founding.clone();
        payload[at] = byte;
        forge(ALICE, create.header().clone(), &payload)
    };
    for (name, entry) in [
        ("cut short", whole[..whole.len() - 1].to_vec()),
        ("a byte after the end", [whole, &[0]].concat()),
        ("a length not in its shortest form", widen(whole)),
        ("the same in the header", signed(&widen(&header))),
        ("the same in the payload", with(&widen(&payload))),
        ("an open-ended array", with(b"\x9f\xf6\xa0\xff")),
        ("a tag", with(b"\x82\xc1\xf6\xa0")),
        ("undefined in place of null", with(b"\x82\xf7\xa0")),
        ("a number in place of false", with(b"\x82\xf6\xa1\x01\xa2\x00\x00\x01\x40")),
        ("text in place of bytes", with(b"\x82\xf6\xa1\x01\xa2\x00\xf4\x01\x60")),
        ("map keys out of order", with(b"\x82\xf6\xa1\x01\xa2\x01\x40\x00\xf4")),
        ("a map key twice", with(b"\x82\xf6\xa2\x01\xa2\x00\xf4\x01\x40\x01\xa2\x00\xf4\x01\x40")),
        ("an unknown field", signed(&[&[0xaf], &header[1..], &[14, 0]].concat())),
        ("a missing field", signed(&[&[0xad], &header[1..header.len() - 2]].concat())),
        ("a signature of 63 bytes", envelope([&header, &signature[1..], &payload])),
        ("a name that is not UTF-8", spoil(4, 0xff)),
        ("an unknown history policy", spoil(founding.len() - 2, 2)),
    ] {
        cases.raw(name, "encoding", &entry);
    }
    let large = Extension { critical: false, value: vec![0; 16 << 10] };
    cases.edit("a header that is too long", "encoding", merge, |h| {
        h.extensions = [(1, large)].into()
    });
    cases.edit("version 2", "version", merge, |h| h.version = 2);
    cases.raw("version 2, with a header of another shape", "version", &signed(b"\xa1\x00\x02"));
    cases.raw("another payload", "payload", &envelope([&header, &signature, b"\x82\xf6\xa1"]));

    let for_bundle = identity(ALICE).sign(Purpose::Bundle, merge.id().as_bytes()).0;
    cases.raw("signed as a bundle", "signature", &envelope([&header, &for_bundle, &payload]));
    let order: [u8; 32] =
        array(&json!("edd3f55c1a631258d69cf7a2def9de1400000000000000000000000000000010"));
    let mut second = signature.to_vec();
    let mut carry = 0;
    for (byte, add) in second[32..].iter_mut().zip(order) {
        [*byte, carry] = (u16::from(*byte) + u16::from(add) + u16::from(carry)).to_le_bytes();
    }
    cases.raw("S plus the group's order", "signature", &envelope([&header, &second, &payload]));
}

fn headers(cases: &mut Cases, Drafts { create, merge, message, .. }: &Drafts) {
    let one = entry_id(1);
    let two = entry_id(2);
    cases.edit("sequence number 0", "sequence", merge, |h| h.seq = 0);
    cases.edit("first, with a previous entry", "sequence", merge, |h| h.seq = 1);
    cases.edit("not first, with none", "sequence", merge, |h| h.prev = None);
    cases.edit("no group", "group-field", merge, |h| h.group = None);
    cases.edit("create with a group", "group-field", create, |h| h.group = Some(create.group()));
    cases.edit("no seat", "seat-field", merge, |h| h.seat = None);
    cases.edit("create with a seat", "seat-field", create, |h| h.seat = merge.header().seat);
    cases.edit("create with a tip", "create-past", create, |h| h.deps = vec![one]);
    cases.edit("create in second place", "create-past", create, |h| {
        (h.seq, h.prev) = (2, Some(one))
    });
    cases.edit("too many tips", "tip-count", merge, |h| h.deps = (0..257).map(entry_id).collect());
    cases.edit("tips in descending order", "tip-order", merge, |h| h.deps = vec![two, one]);
    cases.edit("a tip twice", "tip-order", merge, |h| h.deps = vec![one, one]);
    cases.edit("a message with a tip", "message-tips", message, |h| h.deps = vec![one]);
    cases.edit("a message with no stamp", "wrong-log", message, |h| h.stamp = None);
    cases.say("a merge with a stamp", "wrong-log", message, Body::Merge);
    for count in [0, 1025] {
        let edit = |h: &mut Header| h.stamp.as_mut().unwrap().count = count;
        cases.edit(&format!("{count} messages"), "message-count", message, edit);
    }
    cases.edit("signed by someone else", "signature", merge, |h| h.author = id(BOB));
}

fn bodies(cases: &mut Cases, Drafts { create, merge, epoch, .. }: &Drafts) {
    let Body::Create(mut founding) = create.body().clone() else { unreachable!() };
    founding.name = "é".repeat(129);
    cases.say("a name of 258 bytes in 129 letters", "name-length", create, Body::Create(founding));
    for (name, outcome, body) in [
        ("adding nobody", "list-length", Body::AddMember(Vec::new())),
        ("demoting nobody", "list-length", Body::Demote(Vec::new())),
        ("excluding nobody", "list-length", exclusion(&[], None)),
        ("a re-add for nobody", "list-length", readd(*epoch, 0)),
        ("a re-add for too many", "list-length", readd(*epoch, 257)),
        ("too many replicas", "list-length", pool(65, "")),
        ("excluding someone twice", "listed-twice", exclusion(&[BOB, BOB], None)),
        ("a cut with too many tips", "cut-length", exclusion(&[BOB], Some(17))),
        ("an address that is too long", "address-length", pool(1, &"h".repeat(301))),
    ] {
        cases.say(name, outcome, merge, body);
    }
    for (name, valid, key) in crate::keys::odd_identities() {
        let outcome = if valid { "valid" } else { "identity" };
        cases.say(&format!("adding {name}"), outcome, merge, add(key, Extensions::new()));
        if !valid {
            cases.edit(&format!("written by {name}"), outcome, merge, |h| h.author = key);
        }
    }
}

fn pasts(cases: &mut Cases, drafts: &Drafts) {
    let Drafts { create, merge, message, init, carols, late_epoch, .. } = drafts;
    let unheld = entry_id(1);
    let first_message = message.header().prev;
    let not_an_epoch = EpochId::from_bytes(*create.id().as_bytes());
    let seat = |entry, index| move |h: &mut Header| h.seat = Some(SeatRef { entry, index });
    let elsewhere = Some(GroupId::from_bytes([7; 32]));
    cases.edit("another group's entry", "other-group", merge, |h| h.group = elsewhere);
    cases.edit("another group's create", "other-group", create, |h| h.time += 1);
    cases.edit("a tip that is not held", "missing-past", merge, |h| h.deps = vec![unheld]);
    cases.edit("a message as a tip", "missing-past", merge, |h| {
        h.deps = Vec::from_iter(first_message)
    });
    cases.edit("a message after create", "missing-past", message, |h| h.prev = Some(create.id()));
    cases.edit("a message that skips a number", "missing-past", message, |h| h.seq += 1);
    cases.edit("a merge that skips a number", "previous", merge, |h| h.seq += 1);
    let header = Header { seq: 2, prev: Some(create.id()), ..carols.header().clone() };
    let nothing = Body::Merge.encode(&Extensions::new());
    cases.raw("following another author", "previous", &forge(CAROL, header, &nothing));
    cases.edit("another's seat", "seat", merge, |h| h.seat = carols.header().seat);
    cases.edit("a place past the list's end", "seat", merge, seat(create.id(), 1));
    cases.edit("a seat in an epoch-init", "seat", message, seat(late_epoch.entry(), 0));
    let header = Header { deps: vec![create.id()], ..carols.header().clone() };
    cases.raw("a seat that is not in its past", "seat", &forge(CAROL, header, &nothing));
    for body in [
        add(id(DAVE), Extensions::new()),
        Body::Demote(ids(&[CAROL])),
        exclusion(&[CAROL, BOB], None),
        pool(0, ""),
    ] {
        cases.say(&format!("{} under a member's seat", body.kind()), "admin-seat", carols, body);
    }
    cases.say("an epoch that is not in its past", "epoch", carols, readd(*late_epoch, 1));
    let Body::EpochInit(mut wrapping) = init.body().clone() else { unreachable!() };
    wrapping.wrapped_keys[0].0 = not_an_epoch;
    cases.say("a link to create", "epoch", init, Body::EpochInit(wrapping));
    let edit = |h: &mut Header| h.stamp.as_mut().unwrap().epoch = not_an_epoch;
    cases.edit("a message with create as its epoch", "epoch", message, edit);
}
