//! `wire.json`: every sync frame, fingerprints, and tokens.

use kinlog_core::addresses::AddressRecord;
use kinlog_core::crypto::Identity;
use kinlog_core::entry::{HistoryPolicy, Verifier};
use kinlog_core::invitation::{Token, TokenRefusal, TokenSecret};
use kinlog_core::sync::frame::{
    Announce, EntryHash, Expand, Fingerprinter, LogWant, Message, Packer, Part, Range, Scope,
    Served, Summary, Want,
};
use kinlog_core::sync::{CloseReason, Incoming};
use kinlog_core::{Access, Group, cbor};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use crate::device::{ALICE, BOB, Device, id};
use crate::files::{bytes, hex, list, load, text};

fn describe(token: &str) -> Value {
    let Ok(token) = Token::from_text(token) else { return Value::Null };
    json!({
        "group": hex(token.group.as_bytes()),
        "issuer": hex(token.issuer.as_bytes()),
        "hosts": token.hosts,
        "invitation_id": hex(token.id().as_bytes()),
    })
}

const NONCES: [u64; 2] = [0x0123_4567_89ab_cdef, 7];

/// The fingerprint in each scope of a part that holds only this group, or only its one author.
fn fingerprints(group: &Group) -> Value {
    let author = id(ALICE);
    let of = |add: &dyn Fn(&mut Fingerprinter)| {
        let mut fingerprinter = Fingerprinter::new(NONCES);
        add(&mut fingerprinter);
        hex(fingerprinter.finish().0)
    };
    let membership = group.membership_tips(&Access::Everything);
    json!({
        "nonces": NONCES.map(|nonce| hex(nonce.to_be_bytes())),
        "group": hex(group.id().as_bytes()),
        "membership_tips": Vec::from_iter(membership.iter().map(|log| hex(log.tip.id.as_bytes()))),
        "author": hex(author.as_bytes()),
        "message_tips": Vec::from_iter(group.message_tips(&author).iter().map(|tip| hex(tip.id.as_bytes()))),
        "expect": {
            "memberships": of(&|it| it.add_membership(group)),
            "messages": of(&|it| it.add_messages(group)),
            "logs": of(&|it| it.add_log(group, &author)),
        },
    })
}

/// The frames that version 2 has added, each with whether it is valid.
fn version_2(alice: &Device, hosts: Vec<String>) -> Vec<(&'static str, bool, Vec<u8>)> {
    let group = alice.group.id();
    let mut fingerprinter = Fingerprinter::new(NONCES);
    fingerprinter.add_membership(&alice.group);
    let holds_group = |digit| digit == usize::from(group.as_bytes()[0] >> 4);
    let parts = std::array::from_fn(|digit| holds_group(digit).then(|| fingerprinter.finish()));
    let summary = Summary { scope: Scope::Memberships, range: Range::ALL, parts };
    let range = Range::try_from(0x1a).unwrap();
    let expand = Expand { scope: Scope::Logs(group), range, differing: 0x0102, empty: 0x8000 };
    let whole = alice.log[0].bytes();
    let (entry, length) = (EntryHash(blake3::hash(whole).into()), whole.len() as u32);
    let part = Part { group, entry, length, offset: 10, bytes: whole[10..30].to_vec().into() };
    let record = AddressRecord::sign(&Identity::from_seed(&[ALICE; 32]), 1_900_000_000_000, hosts);
    let mut packer = Packer::default();
    packer.push(&cbor::encode(&record));
    let mut forged = packer.bytes.clone();
    *forged.last_mut().unwrap() ^= 1;
    let messages = [
        ("Summary", true, Message::Summary(Box::new(summary))),
        ("Expand", true, Message::Expand(expand)),
        ("Expanded", true, Message::Expanded(Scope::Messages)),
        ("Part", true, Message::Part(part)),
        ("Resume", true, Message::Resume(entry, 30)),
        ("MembershipServed", true, Message::MembershipServed(group, Served::All)),
        ("Heartbeat", true, Message::Heartbeat(300, 28)),
        ("Addresses", true, Message::Addresses(group, packer.bytes.into())),
        (
            "an address record with a wrong signature",
            false,
            Message::Addresses(group, forged.into()),
        ),
    ];
    let mut frames =
        Vec::from(messages.map(|(name, valid, it)| (name, valid, cbor::encode(&(1, it)))));
    frames.push(("a kind of a later release", true, cbor::encode(&(1, (99, "anything")))));
    frames.push((
        "a range that starts with no 1",
        false,
        b"\x82\x01\x82\x10\xa4\0\0\x01\x02\x02\0\x03\0".to_vec(),
    ));
    frames
}

fn generate() -> Value {
    let mut alice = Device::found(HistoryPolicy::Shared, 2, &[], &[BOB]);
    let tip = alice.publish(&["hello"]).unwrap().tip();
    let author = id(ALICE);
    let group = alice.group.id();
    let tips = alice.group.membership_tips(&Access::Everything);
    let hosts: Vec<String> = vec!["alice.example:7000".into(), "[2001:db8::1]:7000".into()];
    let secret = TokenSecret::random(&mut ChaCha8Rng::seed_from_u64(2));
    let token = Token::new(group, author, hosts.clone(), secret, None);
    let mut packer = Packer::default();
    alice.log[..2].iter().for_each(|entry| packer.push(entry.bytes()));
    let packed = || ByteBuf::from(packer.bytes.clone());
    let membership = Some(tips.clone());
    let messages = vec![(author, vec![tip])];
    let log = LogWant { author, targets: vec![tip], known: Vec::new() };
    let messages = [
        ("Ack", Message::Ack(300)),
        ("Goodbye", Message::Goodbye(CloseReason::Storage)),
        ("Goodbye, with versions", Message::Goodbye(CloseReason::Version(1, 2))),
        (
            "Announce",
            Message::Announce(Announce { group, welcome: true, fresh: true, membership, messages }),
        ),
        ("Mark", Message::Mark(1)),
        ("Reached", Message::Reached(1)),
        ("Refresh", Message::Refresh(group)),
        (
            "Want, for membership",
            Message::Want(Want {
                group,
                guess: true,
                membership: Some(tips),
                messages: Vec::new(),
            }),
        ),
        (
            "Want, for messages",
            Message::Want(Want { group, guess: false, membership: None, messages: vec![log] }),
        ),
        ("Batch", Message::Batch(group, packed())),
        ("Served", Message::Served(group, Served::Guessed)),
        ("Offer", Message::Offer(group, packed())),
        ("TurnedAway", Message::TurnedAway(group, "no member vouches for them".into())),
        ("Presence", Message::Presence(group, vec![(id(BOB), 2)])),
        ("Redeem", Message::Redeem(group, token.secret.clone())),
        ("Redeemed", Message::Redeemed(group, None)),
        ("Redeemed, with a refusal", Message::Redeemed(group, Some(TokenRefusal::IssuerNotAdmin))),
        ("Full", Message::Full(group)),
    ];
    let valid = messages
        .into_iter()
        .zip(1_u64..)
        .map(|((name, message), number)| (name, true, cbor::encode(&(number, message))));
    let short = Message::Batch(group, ByteBuf::from(&packer.bytes[..99]));
    let invalid = [
        ("a field of the wrong type", false, b"\x82\x01\x82\x0f\x01".to_vec()),
        ("a field too many", false, b"\x82\x01\x83\x00\x01\x01".to_vec()),
        ("a number not in its shortest form", false, b"\x82\x18\x01\x82\x00\x01".to_vec()),
        ("a batch that ends inside an entry", false, cbor::encode(&(1, short))),
    ];
    let frame = |(name, valid, frame)| json!({"name": name, "valid": valid, "frame": hex(frame)});
    let tokens = [token.expose_text(), kinlog_core::text::encode("kininvite", b"\xa0")];
    let tokens = tokens.map(|token| json!({"expect": describe(&token), "text": token}));
    let frames = Vec::from_iter(valid.chain(invalid).chain(version_2(&alice, hosts)).map(frame));
    json!({"frames": frames, "fingerprints": fingerprints(&alice.group), "tokens": tokens})
}

#[tokio::test]
async fn frames_and_tokens_decode() {
    let file = load("wire", async || generate()).await;
    for case in list(&file["frames"]) {
        let frame = Incoming::decode(&bytes(&case["frame"]), &Verifier::default());
        let expected = (case["valid"] != true).then_some(CloseReason::Protocol);
        assert_eq!(frame.err(), expected, "{}", case["name"]);
    }
    for case in list(&file["tokens"]) {
        assert_eq!(case["expect"], describe(text(&case["text"])));
    }
    // Decoding alone would not notice two messages of one shape changing places.
    assert_eq!(file["frames"], generate()["frames"]);
    assert_eq!(file["fingerprints"], generate()["fingerprints"]);
}
