//! `keys.json` and `text.json`: identities, derivations, sealing, and ids as text.

use std::convert::Infallible;

use kinlog_core::crypto::{EpochKey, Identity, Nonce, PublicKey, Purpose, Secrets};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::{EntryId, EpochId, GroupId, IdentityId, InvitationId, MessageId, cbor};
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng, TryCryptoRng, TryRng};
use serde_bytes::Bytes;
use serde_json::{Value, json};

use crate::device::{ALICE, BOB, id};
use crate::files::{array, bytes, hex, list, load, text};

/// Public keys that no seed produces, and whether each is a valid identity.
pub(crate) fn odd_identities() -> [(&'static str, bool, IdentityId); 5] {
    let point = |fill, low, high| {
        let mut bytes = [fill; 32];
        (bytes[0], bytes[31]) = (low, high);
        IdentityId::from_bytes(bytes)
    };
    [
        ("a point outside the prime-order subgroup", true, point(0, 3, 0)),
        ("a second encoding of that point", false, point(0xff, 0xf0, 0x7f)),
        ("the neutral point", false, point(0, 1, 0)),
        ("a point of order 4", false, point(0, 0, 0)),
        ("a y that is not on the curve", false, point(0, 2, 0)),
    ]
}

/// A random number generator that yields one given key, since there is no other way to make an
/// `EpochKey`.
struct FixedRng([u8; 32]);

impl TryRng for FixedRng {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        unreachable!("a key is drawn as bytes")
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        unreachable!("a key is drawn as bytes")
    }

    fn try_fill_bytes(&mut self, to: &mut [u8]) -> Result<(), Infallible> {
        to.copy_from_slice(&self.0);
        Ok(())
    }
}

impl TryCryptoRng for FixedRng {}

fn derive(given: &Value) -> Value {
    let identity = Identity::from_seed(&array(&given["seed"]));
    let me = identity.id();
    let other = IdentityId::from_bytes(array(&given["other"]));
    let group = GroupId::from_bytes(array(&given["group"]));
    let epoch = EpochId::from_bytes(array(&given["epoch"]));
    let nonce = Nonce(array(&given["nonce"]));
    let [key, newer] =
        ["key", "newer_key"].map(|name| EpochKey::random(&mut FixedRng(array(&given[name]))));
    let hash = array(&given["hash"]);
    let mut secrets = Secrets::new(identity.clone());
    let commitment = key.commit(group, me, Some(EntryId::from_bytes(array(&given["prev"]))));
    let mut seal = |binding, to| {
        hex(secrets
            .identity_key()
            .wrapping(group, binding, me, to)
            .unwrap()
            .encrypt(&nonce, &key)
            .1)
    };
    let secret: TokenSecret =
        cbor::decode(&cbor::encode(Bytes::new(&bytes(&given["secret"]))), 99).unwrap();
    json!({
        "identity": hex(me.as_bytes()),
        "entry_signature": hex(identity.sign(Purpose::Entry, &hash).0),
        "bundle_signature": hex(identity.sign(Purpose::Bundle, &hash).0),
        "commitment": hex(commitment.0),
        "commitment_without_prev": hex(key.commit(group, me, None).0),
        "sealed_to_self": seal(&commitment.0, me),
        "sealed_to_other": seal(epoch.as_bytes(), other),
        "link": hex(newer.wrapping_for(group, epoch).encrypt(&nonce, &key).1),
        "ciphertext": hex(key.encrypt(epoch, &nonce, &bytes(&given["associated"]), bytes(&given["plain"]))),
        "application_key": hex(*key.for_label(epoch, &bytes(&given["plain"]))),
        "invitation_id": hex(secret.id().as_bytes()),
    })
}

fn generate_keys() -> Value {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let derivations = [id(BOB), odd_identities()[0].2].map(|other| {
        let mut given = json!({"other": hex(other.as_bytes())});
        let wide = ["seed", "group", "epoch", "prev", "key", "newer_key", "hash", "secret"];
        let rest = [("nonce", 24), ("associated", 40), ("plain", 70)];
        for (name, length) in wide.map(|name| (name, 32)).into_iter().chain(rest) {
            let mut drawn = vec![0; length];
            rng.fill_bytes(&mut drawn);
            given[name] = hex(drawn).into();
        }
        json!({"expect": derive(&given), "given": given})
    });
    let identities = odd_identities().into_iter().chain([("an ordinary key", true, id(ALICE))]);
    let case = |(name, valid, id): (_, _, IdentityId)| json!({"name": name, "valid": valid, "identity": hex(id.as_bytes())});
    json!({"identities": Vec::from_iter(identities.map(case)), "derivations": derivations})
}

#[tokio::test]
async fn keys_are_checked_and_derived() {
    let file = load("keys", async || generate_keys()).await;
    for case in list(&file["identities"]) {
        let key = PublicKey::check(&IdentityId::from_bytes(array(&case["identity"])));
        assert_eq!(case["valid"], key.is_some(), "{}", case["name"]);
    }
    for case in list(&file["derivations"]) {
        assert_eq!(case["expect"], derive(&case["given"]));
    }
}

fn generate_texts() -> Value {
    let encode = kinlog_core::text::encode;
    let kinds = [
        ("kinid", 32),
        ("kinentry", 32),
        ("kingroup", 32),
        ("kinepoch", 32),
        ("kinmsg", 42),
        ("kinticket", 16),
    ];
    let written = kinds.map(|(prefix, length)| {
        let bytes = Vec::from_iter(0..length);
        json!({"name": "as written", "prefix": prefix, "text": encode(prefix, &bytes), "bytes": hex(bytes)})
    });
    let alice = id(ALICE).to_string();
    let bytes = Some(hex(id(ALICE).as_bytes()));
    let pasted = [
        ("in mixed case", format!("{}{}", alice[..9].to_uppercase(), &alice[9..]), bytes.clone()),
        ("quoted and wrapped", format!(" “{}\r\n{}”", &alice[..20], &alice[20..]), bytes),
        ("cut short", alice[..alice.len() - 1].into(), None),
        ("with a letter doubled", format!("{}{}", &alice[..20], &alice[19..]), None),
        ("of another kind", encode("kingroup", &[1; 32]), None),
        ("of another length", encode("kinid", &[1; 31]), None),
    ];
    let pasted = pasted.map(|(name, text, bytes)| json!({"name": name, "prefix": "kinid", "text": text, "bytes": bytes}));
    json!({"cases": ([written, pasted].concat())})
}

#[tokio::test]
async fn ids_are_read_from_text() {
    for case in list(&load("text", async || generate_texts()).await["cases"]) {
        macro_rules! read {
            ($id:ty) => {
                text(&case["text"]).parse::<$id>().ok().map(|id| hex(id.as_bytes()))
            };
        }
        let found = match text(&case["prefix"]) {
            "kinid" => read!(IdentityId),
            "kinentry" => read!(EntryId),
            "kingroup" => read!(GroupId),
            "kinepoch" => read!(EpochId),
            "kinmsg" => read!(MessageId),
            "kinticket" => read!(InvitationId),
            other => panic!("no id starts with {other}"),
        };
        assert_eq!(case["bytes"], json!(found), "{}", case["name"]);
    }
}
