//! `wire.json`: every sync frame, and tokens.

use kinlog_core::entry::{HistoryPolicy, Verifier};
use kinlog_core::invitation::{Token, TokenRefusal};
use kinlog_core::sync::frame::{Announce, LogWant, Message, Packer, Served, Want};
use kinlog_core::sync::{CloseReason, Incoming};
use kinlog_core::{Access, cbor};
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
        "invitation_id": hex(token.secret.id().as_bytes()),
    })
}

fn generate() -> Value {
    let mut alice = Device::found(HistoryPolicy::Shared, 2, &[], &[BOB]);
    let tip = alice.publish(&["hello"]).unwrap().tip();
    let author = id(ALICE);
    let group = alice.group.id();
    let tips = alice.group.membership_tips(&Access::Everything);
    let hosts = vec!["alice.example:7000".into(), "[2001:db8::1]:7000".into()];
    let token = Token::new(group, author, hosts, &mut ChaCha8Rng::seed_from_u64(2));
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
        ("an unknown code", false, b"\x82\x01\x82\x0f\x01".to_vec()),
        ("a field too many", false, b"\x82\x01\x83\x00\x01\x01".to_vec()),
        ("a number not in its shortest form", false, b"\x82\x18\x01\x82\x00\x01".to_vec()),
        ("a batch that ends inside an entry", false, cbor::encode(&(1, short))),
    ];
    let frame = |(name, valid, frame)| json!({"name": name, "valid": valid, "frame": hex(frame)});
    let tokens = [token.expose_text(), kinlog_core::text::encode("kininvite", b"\xa0")];
    let tokens = tokens.map(|token| json!({"expect": describe(&token), "text": token}));
    json!({"frames": Vec::from_iter(valid.chain(invalid).map(frame)), "tokens": tokens})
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
}
