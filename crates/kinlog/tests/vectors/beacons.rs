//! `beacons.json`: announcements on a local network.

use kinlog_core::IdentityId;
use kinlog_core::beacon::{Beacon, BeaconKey};
use kinlog_core::entry::{Body, HistoryPolicy};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::{Value, json};

use crate::device::{ALICE, BOB, Device, STRANGER, id, verify};
use crate::files::{array, bytes, hex, list, load, text};

const FOUR: &str = "192.0.2.1:7400";
const SIX: &str = "[2001:db8::1]:7400";

fn generate() -> Value {
    let create = |seed| Device::found(HistoryPolicy::Shared, seed, &[], &[BOB]).log.remove(0);
    let [ours, other] = [1, 2].map(|seed| BeaconKey::of(&create(seed)).unwrap());
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut beacon = |keys: &[&BeaconKey], who, at: &str| {
        Beacon::new(keys, id(who), at.parse().unwrap(), &mut rng).encode()
    };
    let plain = beacon(&[&ours], BOB, FOUR);
    let many = [&[&other; 16][..], &[&ours]].concat();
    let cases = [
        ("from a member", plain.clone(), FOUR, Some(BOB)),
        ("at an IPv6 address", beacon(&[&ours], ALICE, SIX), SIX, Some(ALICE)),
        ("of the larger size", beacon(&many, BOB, FOUR), FOUR, Some(BOB)),
        ("for another group", beacon(&[&other], BOB, FOUR), FOUR, None),
        ("from someone who is no member", beacon(&[&ours], STRANGER, FOUR), FOUR, None),
        ("replayed for another address", plain.clone(), "192.0.2.2:7400", None),
        ("replayed for another port", plain.clone(), "192.0.2.1:7401", None),
        ("with a tag too many", [plain, vec![0; 16]].concat(), FOUR, None),
    ];
    let cases = cases.map(|(name, beacon, address, sender)| {
        let sender = sender.map(|who| hex(id(who).as_bytes()));
        json!({"name": name, "beacon": hex(beacon), "address": address, "sender": sender})
    });
    let members = [ALICE, BOB].map(|who| hex(id(who).as_bytes()));
    json!({"create": hex(create(1).bytes()), "members": members, "cases": cases})
}

#[tokio::test]
async fn beacons_name_their_senders() {
    let file = load("beacons", async || generate()).await;
    let create = verify(bytes(&file["create"])).unwrap();
    let key = BeaconKey::of(&create).unwrap();
    let members = || list(&file["members"]).iter().map(|id| IdentityId::from_bytes(array(id)));
    for case in list(&file["cases"]) {
        let at = text(&case["address"]).parse().unwrap();
        let beacon = Beacon::decode(&bytes(&case["beacon"]));
        let sender = beacon.and_then(|beacon| beacon.sender(&key, at, members()));
        assert_eq!(case["sender"], json!(sender.map(|id| hex(id.as_bytes()))), "{}", case["name"]);
    }

    // The first case again, by the specification's own steps.
    let Body::Create(body) = create.body() else { panic!("it is no create") };
    let secret = [&create.id().as_bytes()[..], &body.salt.0].concat();
    let key = blake3::derive_key("kinlog 2 beacon key", &secret);
    let beacon = bytes(&file["cases"][0]["beacon"]);
    let place = [&beacon[..16], &[0; 10], &[255, 255, 192, 0, 2, 1], &7400_u16.to_be_bytes()];
    let mark = |who: &[u8]| blake3::keyed_hash(&key, &[&place.concat(), who].concat());
    let tag = [mark(&[]), mark(id(BOB).as_bytes())].map(|mark| mark.as_bytes()[..8].to_vec());
    assert!(beacon[16..].chunks(16).any(|found| found == tag.concat()));
}
