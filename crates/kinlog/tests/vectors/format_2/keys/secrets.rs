//! `format-2/secrets.json`: the sealing of a node's seed and of an epoch's key, and the file `keys`.

use kinlog::{Identity, Node};
use kinlog_core::GroupId;
use kinlog_core::crypto::{Nonce, Wrapping};
use serde_json::{Value, json};

use super::forge::{FIRST_KEY, NONCE, P, Q, SECOND_KEY, sealing_key};
use crate::files::{array, bytes, hex, list, load};
use crate::format_2::cast::{ALICE, BOB, Who, id, identity};

const START: &[u8] = b"kinlog keys v1\r\n";
const START_2: &[u8] = b"kinlog keys v2\r\n";

#[tokio::test]
async fn secrets_are_sealed_and_stored() {
    let generated = json!({"sealings": sealings(), "files": files()});
    let file = load("format-2/secrets", async || generated.clone()).await;
    assert!(file == generated, "the generator no longer gives these vectors");
    for case in list(&file["files"]) {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("keys"), bytes(&case["file"])).unwrap();
        let builder = Node::builder(dir.path()).identity(Identity::from_seed(array(&case["seed"])));
        let node = builder.open().await.unwrap();
        let verified = node.verify().await.unwrap();
        node.close().await;
        // A damaged file is written afresh if anything can be saved from it. In the second layout the node may
        // have done that before it was asked, and has then set the old one aside.
        let is_rewritten = verified.keys_rewritten || dir.path().join("keys.damaged-1").exists();
        let secrets = case["secrets"].as_array().unwrap().len();
        let stated = (secrets, secrets > 0 && case["damaged"] == true);
        assert_eq!((verified.device_keys, is_rewritten), stated, "{}", case["name"]);
    }
}

/// The file `keys` of an identity, laid out as the specification says and not by the node's code.
pub(in crate::format_2) fn key_file(who: Who, seeds: &[[u8; 32]]) -> Vec<u8> {
    let (key, mut file) = (Wrapping::for_key_file(&identity(who)), START.to_vec());
    for (number, seed) in (1..).zip(seeds) {
        file.extend([number; 24]);
        file.extend(key.encrypt_secret(&Nonce([number; 24]), seed).1);
    }
    file
}

/// The same in the second layout. Each record is given by its kind, and the key that it is about.
fn key_file_2(records: &[(u8, Who)]) -> Vec<u8> {
    let (key, mut file) = (Wrapping::for_key_file(&identity(ALICE)), START_2.to_vec());
    for (number, &(kind, who)) in (1..).zip(records) {
        let group = [if kind == 1 { 0 } else { 50 }; 32];
        let arrival = [if kind > 3 { 51 } else { 0 }; 32];
        let secret = [if [1, 2, 4].contains(&kind) { who } else { 0 }; 32];
        let name = *id(who).as_bytes();
        let plain = [&[kind][..], &group, &name, &arrival, &[0xff; 8], &secret].concat();
        file.extend([number; 24]);
        file.extend(key.encrypt_bytes(&Nonce([number; 24]), &plain));
    }
    file
}

fn sealings() -> Value {
    let (group, epoch, epoch_key) = (GroupId::from_bytes([50; 32]), [51; 32], [52; 32]);
    let cases = [
        ("a node's seed, from an identity to an identity", ALICE, BOB, Some(P)),
        ("a node's seed, from a published key to a node", FIRST_KEY, P, Some(Q)),
        ("an epoch's key, from an identity to a node", ALICE, Q, None),
        ("an epoch's key, between two published keys", FIRST_KEY, SECOND_KEY, None),
    ];
    let describe = |(name, from, to, node): (&str, Who, Who, Option<Who>)| {
        let (binding, secret) =
            node.map_or((epoch, epoch_key), |it| (*id(it).as_bytes(), [it; 32]));
        json!({
            "name": name,
            "group": hex(group.as_bytes()),
            "from_seed": hex([from; 32]),
            "to_seed": hex([to; 32]),
            "epoch": node.is_none().then(|| hex(epoch)),
            "nonce": hex(NONCE.0),
            "secret": hex(secret),
            "copy": hex(sealing_key(group, &binding, from, to).encrypt_secret(&NONCE, &secret).1),
        })
    };
    cases.map(describe).into()
}

fn files() -> Value {
    let mut keys = [FIRST_KEY, SECOND_KEY, P];
    keys.sort_by_key(|&key| id(key));
    let seeds = keys.map(|key| [key; 32]);
    let second = key_file_2(&[(2, keys[0]), (3, keys[2]), (4, Q), (5, 60), (1, keys[1])]);
    let whole = key_file(ALICE, &seeds);
    let flipped = |at: usize| {
        let mut file = whole.clone();
        file[at] ^= 1;
        file
    };
    let cases = [
        ("three secrets", whole.clone(), &seeds[..], false),
        ("an empty file", Vec::new(), &[], false),
        ("a damaged start", flipped(0), &seeds, true),
        ("a damaged record", flipped(START.len() + 30), &seeds[1..], true),
        ("cut short inside a record", whole[..whole.len() - 1].into(), &seeds[..2], true),
        ("cut short after a record", whole[..whole.len() - 72].into(), &seeds[..2], false),
        ("another identity's", key_file(BOB, &seeds), &[], true),
        ("the second layout, with each kind", second.clone(), &seeds[..2], false),
        ("the same with a damaged start", [&[0], &second[1..]].concat(), &seeds[..2], true),
        (
            "the same under the first start",
            [START, &second[START.len()..]].concat(),
            &seeds[..2],
            true,
        ),
        ("the same cut short", second[..second.len() - 1].into(), &seeds[..1], true),
        ("an unknown kind", key_file_2(&[(7, Q), (1, keys[0])]), &seeds[..1], true),
    ];
    let describe = |(name, file, secrets, damaged): (_, Vec<u8>, &[[u8; 32]], _)| {
        let (seed, secrets) = (hex([ALICE; 32]), Vec::from_iter(secrets.iter().map(hex)));
        json!({"name": name, "seed": seed, "file": hex(file), "secrets": secrets, "damaged": damaged})
    };
    cases.map(describe).into()
}
