//! Beacons, by which members know each other on a local network (`spec/lan.md`).
//!
//! A beacon is a random nonce and a tag for each of its sender's groups, padded with random tags. Only
//! someone who holds a group's `create` can tell that group's tag from padding, or say which member made
//! it. A tag also covers the sender's address, so a beacon that is replayed for another address means
//! nothing.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use rand::CryptoRng;
use zeroize::Zeroizing;

use crate::entry::{Body, Entry};
use crate::id::IdentityId;

/// The most groups that one beacon has room for. It then still fits in one packet.
pub const MAX_GROUPS: usize = 64;

const CONTEXT: &str = "kinlog 2 beacon key";
/// The numbers of tags that a beacon may have. Few sizes say little about the sender.
const SIZES: [usize; 2] = [16, MAX_GROUPS];
const NONCE_BYTES: usize = 16;
/// A tag is a mark for the group, and then one for the member.
const MARK_BYTES: usize = 8;

type Tag = [u8; 2 * MARK_BYTES];

/// The secret with which one group's tags are made and recognised. It is zeroized when dropped.
pub struct BeaconKey(Zeroizing<[u8; 32]>);

/// What a node announces for one of its addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Beacon {
    nonce: [u8; NONCE_BYTES],
    tags: Vec<Tag>,
}

impl BeaconKey {
    /// The key of the group that an entry creates, if it is a `create`.
    pub fn of(entry: &Entry) -> Option<Self> {
        let Body::Create(create) = entry.body() else { return None };
        let mut hasher = Zeroizing::new(blake3::Hasher::new_derive_key(CONTEXT));
        hasher.update(entry.group().as_bytes()).update(&create.salt.0);
        Some(Self(Zeroizing::new(hasher.finalize().into())))
    }
}

impl fmt::Debug for BeaconKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BeaconKey(..)")
    }
}

impl Beacon {
    /// Says to the holders of each key that `me` listens at an address. Keys past [`MAX_GROUPS`] are left
    /// out.
    pub fn new(
        keys: &[&BeaconKey],
        me: IdentityId,
        at: SocketAddr,
        rng: &mut dyn CryptoRng,
    ) -> Self {
        let size = SIZES.into_iter().find(|&size| size >= keys.len()).unwrap_or(MAX_GROUPS);
        let mut nonce = [0; NONCE_BYTES];
        rng.fill_bytes(&mut nonce);
        let mut tags = vec![Tag::default(); size];
        rng.fill_bytes(tags.as_flattened_mut());
        for (tag, key) in tags.iter_mut().zip(keys) {
            tag[..MARK_BYTES].copy_from_slice(&mark(key, &nonce, at, &[]));
            tag[MARK_BYTES..].copy_from_slice(&mark(key, &nonce, at, me.as_bytes()));
        }
        // Every tag looks random, so this shuffles them.
        tags.sort_unstable();
        Self { nonce, tags }
    }

    /// Reads a beacon, if the bytes have the length of one.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (nonce, rest) = bytes.split_first_chunk()?;
        let (tags, []) = rest.as_chunks() else { return None };
        SIZES.contains(&tags.len()).then(|| Self { nonce: *nonce, tags: tags.to_vec() })
    }

    /// The nonce, and then the tags.
    pub fn encode(&self) -> Vec<u8> {
        [&self.nonce, self.tags.as_flattened()].concat()
    }

    /// Which of these identities the beacon names, for one group and one address.
    ///
    /// It costs one hash, and one more for each candidate only if the beacon has the group's mark.
    pub fn sender(
        &self,
        key: &BeaconKey,
        at: SocketAddr,
        candidates: impl IntoIterator<Item = IdentityId>,
    ) -> Option<IdentityId> {
        let group = mark(key, &self.nonce, at, &[]);
        let member = self.tags.iter().find_map(|tag| tag.strip_prefix(&group))?;
        candidates.into_iter().find(|id| mark(key, &self.nonce, at, id.as_bytes()) == member)
    }
}

/// `who` is empty for the group's mark.
fn mark(key: &BeaconKey, nonce: &[u8], at: SocketAddr, who: &[u8]) -> [u8; MARK_BYTES] {
    let ip = match at.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let input = [nonce, &ip.octets(), &at.port().to_be_bytes(), who].concat();
    *blake3::keyed_hash(&key.0, &input).as_bytes().first_chunk().expect("a hash is longer")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;
    use crate::testing::{ALICE, BOB, CAROL, id};

    fn key(number: u8) -> BeaconKey {
        BeaconKey([number; 32].into())
    }

    fn at() -> SocketAddr {
        "192.0.2.1:7400".parse().unwrap()
    }

    /// Bob's beacon for the groups with the first keys.
    fn beacon(groups: u8, seed: u64) -> Beacon {
        let keys = Vec::from_iter((0..groups).map(key));
        Beacon::new(&Vec::from_iter(&keys), id(BOB), at(), &mut ChaCha8Rng::seed_from_u64(seed))
    }

    #[test]
    fn a_beacon_names_its_sender_only_for_its_own_groups_and_address() {
        let beacon = Beacon::decode(&beacon(3, 1).encode()).unwrap();
        let all = [ALICE, BOB, CAROL].map(id);
        for group in 0..3 {
            assert_eq!(beacon.sender(&key(group), at(), all), Some(id(BOB)));
        }
        assert_eq!(beacon.sender(&key(0), at(), [id(ALICE), id(CAROL)]), None);
        let unread = || std::iter::from_fn(|| panic!("the candidates were read"));
        assert_eq!(beacon.sender(&key(3), at(), unread()), None);
        for elsewhere in ["192.0.2.2:7400", "192.0.2.1:7401"] {
            assert_eq!(beacon.sender(&key(0), elsewhere.parse().unwrap(), unread()), None);
        }
    }

    #[test]
    fn two_beacons_of_one_sender_have_nothing_in_common_and_padding_does_not_repeat() {
        let bytes = [beacon(3, 1).encode(), beacon(3, 2).encode()].concat();
        assert_eq!(BTreeSet::from_iter(bytes.windows(4)).len(), bytes.len() - 3);
    }

    #[test]
    fn a_groups_tag_has_no_fixed_place() {
        let place = |seed| {
            let Beacon { nonce, tags } = beacon(1, seed);
            tags.iter().position(|tag| tag.starts_with(&mark(&key(0), &nonce, at(), &[]))).unwrap()
        };
        assert_eq!(BTreeSet::from_iter((0..200).map(place)).len(), SIZES[0]);
    }

    #[test]
    fn there_are_only_two_sizes() {
        let sizes = [1, 16, 17, 64, 65].map(|groups| beacon(groups, 1).encode().len());
        assert_eq!(sizes, [272, 272, 1040, 1040, 1040]);
        let read = (0..2000).filter(|&length| Beacon::decode(&vec![0; length]).is_some());
        assert_eq!(Vec::from_iter(read), [272, 1040]);
    }
}
