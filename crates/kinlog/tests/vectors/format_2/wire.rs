//! `format-2/wire.json`: requests, tokens, and the frames of joining, recovery, horizons and receipts.

use kinlog_core::entry::{Tip, Verifier};
use kinlog_core::invitation::{DeviceLinkToken, OpenInvite, Token, TokenRefusal};
use kinlog_core::messages::Horizon;
use kinlog_core::retention::{DAY, Retention};
use kinlog_core::sync::frame::Message;
use kinlog_core::sync::{CloseReason, Decision, Incoming, RecoveryProof};
use kinlog_core::{Card, Claim, Command, Entry, HeldLog, JoinRequest, Receipt, cbor};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::{Value, json};

use super::cast::*;
use super::entries::NO_KEY;
use super::story::Story;
use crate::files::{bytes, hex, list, load, text};

#[tokio::test]
async fn requests_tokens_and_frames_decode() {
    let file = load("format-2/wire", async || generate()).await;
    for case in list(&file["requests"]) {
        let request: JoinRequest = cbor::decode(&bytes(&case["request"]), 4096).unwrap();
        assert_eq!(case["signed"], request.is_signed(), "{}", case["name"]);
    }
    for case in list(&file["tokens"]) {
        assert_eq!(case["expect"], describe(text(&case["text"])), "{}", case["name"]);
    }
    for case in list(&file["frames"]) {
        let frame = Incoming::decode(&bytes(&case["frame"]), &Verifier::default());
        let expected = (case["valid"] != true).then_some(CloseReason::Protocol);
        assert_eq!(frame.err(), expected, "{}", case["name"]);
    }
    assert!(file == generate(), "the generator no longer gives these vectors");
}

fn generate() -> Value {
    let invite = Story::new().openly(ALICE, Command::Invite(terms(1, 1)));
    json!({
        "requests": requests(&invite),
        "tokens": tokens(&invite),
        "frames": frames(&invite),
        "proofs": proofs(),
    })
}

fn requests(invite: &Entry) -> Vec<Value> {
    let (good, other) = (request(invite, 1, bare(DAVE)), request(invite, 1, bare(ERIN)));
    let changed = |claim: Claim| JoinRequest { claim, ..good.clone() };
    let with_key = |key| {
        let (named, rng) = ((invite.group(), invite.id()), &mut ChaCha8Rng::seed_from_u64(0));
        JoinRequest::sign_with_key(named, &secret(1), &identity(DAVE), None, Some(key), rng)
    };
    let cases = [
        ("with a key", true, with_key(id(GINA))),
        ("with a key that is not valid", false, with_key(NO_KEY)),
        (
            "whose key has been added",
            false,
            changed(Claim { device_key: Some(id(GINA)), ..good.claim.clone() }),
        ),
        ("of a bare id", true, good.clone()),
        ("of a card", true, request(invite, 1, carded(BOB_LAPTOP))),
        ("of a card that is not valid", false, request(invite, 1, without_consent(BOB).into())),
        (
            "not signed by the token",
            false,
            JoinRequest { by_token: other.by_token, ..good.clone() },
        ),
        ("nor by the bearer", false, JoinRequest { by_bearer: other.by_bearer, ..good.clone() }),
        ("with another bearer", false, changed(Claim { bearer: bare(ERIN), ..good.claim.clone() })),
        (
            "with another nonce",
            false,
            changed(Claim { nonce: other.claim.nonce, ..good.claim.clone() }),
        ),
    ];
    let case = |(name, signed, request): (&str, bool, JoinRequest)| {
        let (hash, request) = (hex(request.claim.hash()), hex(cbor::encode(&request)));
        json!({"name": name, "request": request, "hash": hash, "signed": signed})
    };
    cases.map(case).into()
}

/// The fields of a token or a link token, or null if it is refused.
fn describe(text: &str) -> Value {
    let link = DeviceLinkToken::from_text(text).ok().map(|link| (link.token, Some(link.account)));
    let Some((token, account)) = link.or_else(|| Some((Token::from_text(text).ok()?, None))) else {
        return Value::Null;
    };
    let peers = token.open.iter().flat_map(|open| &open.peers);
    json!({
        "account": account.map(|account| hex(account.as_bytes())),
        "group": hex(token.group.as_bytes()),
        "issuer": hex(token.issuer.as_bytes()),
        "hosts": token.hosts,
        "invite": token.open.as_ref().map(|open| hex(open.invite.as_bytes())),
        "peers": Vec::from_iter(peers.map(|(peer, host)| json!([hex(peer.as_bytes()), host]))),
        "invitation_id": hex(token.id().as_bytes()),
        "wants_key": token.wants_key,
        "key": token.open.as_ref().map(|_| hex(token.secret.signing_key().id().as_bytes())),
    })
}

fn tokens(invite: &Entry) -> Vec<Value> {
    let token = |hosts: &[&str], peers: Option<usize>| Token {
        group: invite.group(),
        issuer: id(ALICE),
        hosts: hosts.iter().map(|&host| host.into()).collect(),
        secret: secret(1),
        open: peers.map(|count| OpenInvite {
            invite: invite.id(),
            peers: vec![(id(ERIN), "replica.example:7000".into()); count],
        }),
        wants_key: false,
    };
    let hosts = ["alice.example:7000"];
    let link = DeviceLinkToken { account: id(ALICE_KEY), token: token(&hosts, None) };
    let mut with_null = [&cbor::encode(&link.token)[..], b"\x04\xf6"].concat();
    with_null[0] += 1;
    let mut with_false = cbor::encode(&token(&hosts, Some(0)).wanting_key(true));
    *with_false.last_mut().unwrap() = 0xf4;
    let encode = kinlog_core::text::encode;
    let cases = [
        ("with an invite", true, token(&hosts, Some(2)).expose_text()),
        ("from an issuer that does not listen", true, token(&[], Some(0)).expose_text()),
        ("that asks for a key", true, token(&hosts, Some(0)).wanting_key(true).expose_text()),
        ("with false in place of that", false, encode("kininvite", &with_false)),
        ("a link token", true, link.expose_text()),
        ("with null in place of an invite", false, encode("kininvite", &with_null)),
        ("past the limit", false, token(&hosts, Some(9)).expose_text()),
        (
            "a token with a link token's prefix",
            false,
            encode("kinlink", &cbor::encode(&link.token)),
        ),
    ];
    let case = |(name, is_valid, text): (&str, bool, String)| {
        assert_eq!(!describe(&text).is_null(), is_valid, "{name}");
        json!({"name": name, "expect": describe(&text), "text": text})
    };
    cases.map(case).into()
}

fn recover() -> Message {
    Message::Recover(RecoveryProof::sign(&identity(ALICE_KEY), id(ALICE_TABLET), id(BOB)))
}

fn frames(invite: &Entry) -> Vec<Value> {
    let group = invite.group();
    let join = |bearer| Message::Join(Box::new(request(invite, 1, bearer)));
    let consent = Card::consent(&identity(ALICE_LAPTOP), id(ALICE_KEY));
    let refused = |why| Message::Decided(group, Decision::Refused(why));
    let horizon = |keep, logs| {
        Message::Horizon(group, Horizon { keep, lacking: vec![(id(BOB), 7); logs] }, EXPIRES)
    };
    let messages = [
        ("Join", true, join(bare(DAVE))),
        ("Join, with a card", true, join(carded(BOB_LAPTOP))),
        ("Join, with a request that is not signed", false, join(without_consent(BOB).into())),
        ("Link", true, Message::Link(group, secret(1), consent)),
        ("Decided: Admitted", true, Message::Decided(group, Decision::Admitted)),
        ("Decided: Held", true, Message::Decided(group, Decision::Held)),
        ("Decided: AccountInGroup", true, refused(TokenRefusal::AccountInGroup)),
        ("Decided: DeviceRemoved", true, refused(TokenRefusal::DeviceRemoved)),
        ("Decided: Unavailable", true, refused(TokenRefusal::Unavailable)),
        ("Recover", true, recover()),
        ("Recoverable", true, Message::Recoverable(vec![group])),
        ("Recoverable, with no group", true, Message::Recoverable(Vec::new())),
        ("Horizon", true, horizon(Some(Retention(DAY)), 2)),
        ("Horizon, of a node that lacks nothing", true, horizon(None, 0)),
        ("Horizon, with too many logs", false, horizon(None, 1025)),
    ];
    let messages = messages.into_iter().chain(receipts(invite));
    let mut frames =
        Vec::from_iter(messages.map(|(name, valid, it)| (name, valid, cbor::encode(&(1, it)))));
    frames.extend([
        ("an unknown refusal", false, cbor::encode(&(1, (25, group, (2, 10))))),
        ("a Recover of another shape", false, cbor::encode(&(1, (26, group)))),
        ("a Horizon of another shape", false, cbor::encode(&(1, (28, group)))),
        ("the first code of a later release", true, cbor::encode(&(1, (31, group)))),
    ]);
    let case = |(name, valid, frame)| json!({"name": name, "valid": valid, "frame": hex(frame)});
    frames.into_iter().map(case).collect()
}

fn receipts(any: &Entry) -> Vec<(&'static str, bool, Message)> {
    let group = any.group();
    let receipt = |tips, keep, logs| {
        let horizon = Horizon { keep, lacking: vec![(id(ALICE), 3); logs] };
        let held = HeldLog { tips: vec![Tip { seq: 8, id: any.id() }; tips], horizon };
        Receipt::sign(&identity(BOB), group, id(ALICE), held)
    };
    let (good, one) = (receipt(1, None, 0), |receipt| Message::Receipts(group, vec![receipt]));
    let other_group = kinlog_core::GroupId::from_bytes([0; 32]);
    vec![
        ("Receipts", true, Message::Receipts(group, vec![good.clone(); 16])),
        ("Receipts, with a horizon", true, one(receipt(16, Some(Retention(DAY)), 1))),
        ("Receipts, too many", false, Message::Receipts(group, vec![good.clone(); 17])),
        ("Receipts, of another group", false, Message::Receipts(other_group, vec![good.clone()])),
        ("Receipts, with another holder", false, one(Receipt { holder: id(CAROL), ..good })),
        ("Receipts, with no tip", false, one(receipt(0, None, 0))),
        ("Receipts, with too many tips", false, one(receipt(17, None, 0))),
        ("Receipts, with a horizon of two logs", false, one(receipt(1, None, 2))),
        ("ReceiptsDropped", true, Message::ReceiptsDropped(group)),
    ]
}

/// One `Recover`, as it would arrive on several links. It is good only on the one that it was signed for.
fn proofs() -> Vec<Value> {
    let cases = [
        ("on its own link", ALICE_TABLET, BOB, Some(ALICE_KEY)),
        ("passed on by its receiver", BOB, CAROL, None),
        ("sent back", BOB, ALICE_TABLET, None),
        ("sent to another peer", ALICE_TABLET, CAROL, None),
    ];
    let key = |who| hex(id(who).as_bytes());
    let case = |(name, sender, receiver, proves): (&str, Who, Who, Option<Who>)| {
        let (frame, sender, receiver) =
            (hex(cbor::encode(&(1, recover()))), key(sender), key(receiver));
        json!({"name": name, "frame": frame, "sender": sender, "receiver": receiver, "key": proves.map(key)})
    };
    cases.map(case).into()
}
