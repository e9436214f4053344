//! The contents of the file `keys`: the secrets of the device keys that this identity has published and, for
//! groups that have had a retention, the epoch keys that must outlast those, and marks of what has been erased.
//!
//! After a fixed start, each record is encrypted by itself under a key that follows from the identity. So the
//! file is of no use alone, and damage loses only the secrets that it touches.

use std::collections::BTreeMap;

use kinlog_core::crypto::{
    EpochKey, Identity, Nonce, Secrets, StoredEpoch, StoredKeys, StoredSeed, Wrapping,
};
use kinlog_core::{EntryId, EpochId, GroupId, IdentityId};
use rand::CryptoRng;
use zeroize::Zeroizing;

/// The start of a file whose records are bare seeds.
const START: &[u8; 16] = b"kinlog keys v1\r\n";
/// The start of one whose records are a kind, and then a group, a name, an entry, a time and a secret.
const START_2: &[u8; 16] = b"kinlog keys v2\r\n";
const NONCE_BYTES: usize = 24;
/// A nonce, and then the secret with its tag.
const RECORD_BYTES: usize = NONCE_BYTES + 48;
const RECORD_2_BYTES: usize = RECORD_BYTES + 1 + 3 * 32 + 8;

const SEED: u8 = 1;
const GROUP_SEED: u8 = 2;
const ERASED_SEED: u8 = 3;
const EPOCH: u8 = 4;
const ERASED_EPOCH: u8 = 5;
/// Stands for no time.
const NEVER: u64 = u64::MAX;
const ZEROS: &[u8; 32] = &[0; 32];

/// The secret of a device key. It is boxed, so that a growing list leaves no copies in freed memory.
pub(super) type Seed = Box<Zeroizing<[u8; 32]>>;

/// What could be read of the file.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) seeds: Vec<Seed>,
    pub(super) stored: BTreeMap<GroupId, StoredKeys>,
    /// Whether it has bytes that are of no use to this identity.
    pub(super) is_damaged: bool,
}

/// A record of the second layout.
struct Record<'a> {
    kind: u8,
    group: GroupId,
    /// A public key, or an epoch's id.
    name: &'a [u8; 32],
    /// The entry that brought an epoch's key.
    arrival: &'a [u8; 32],
    time: Option<u64>,
    secret: &'a [u8; 32],
}

/// The start may be damaged, so the layout is the one in which any record decrypts.
pub(super) fn decode(bytes: &[u8], identity: &Identity) -> Contents {
    let wrapping = Wrapping::for_key_file(identity);
    let open = |record: &[u8]| {
        let (nonce, encrypted) = record.split_first_chunk()?;
        wrapping.decrypt_bytes(&Nonce(*nonce), encrypted)
    };
    let mut layouts = [(START, RECORD_BYTES), (START_2, RECORD_2_BYTES)];
    layouts.sort_by_key(|&(start, _)| !bytes.starts_with(start));
    let mut contents = Contents { is_damaged: !bytes.is_empty(), ..Contents::default() };
    for (start, size) in layouts {
        let records = bytes.get(start.len()..).unwrap_or_default().chunks_exact(size);
        let read = records.filter_map(open).filter_map(|plain| contents.insert(&plain)).count();
        contents.is_damaged &=
            !bytes.starts_with(start) || bytes.len() != start.len() + read * size;
        if read > 0 {
            break;
        }
    }
    contents
}

/// The file for some secrets, with what is `stored` in place of what they say. Erased seeds are left out.
pub(super) fn encode(
    secrets: &Secrets,
    stored: &BTreeMap<GroupId, &StoredKeys>,
    rng: &mut dyn CryptoRng,
) -> Vec<u8> {
    let wrapping = Wrapping::for_key_file(secrets.identity());
    let mut bytes = if stored.is_empty() { START } else { START_2 }.to_vec();
    let mut write = |plain: &[u8]| {
        let nonce = Nonce::random(rng);
        bytes.extend(nonce.0);
        bytes.extend(wrapping.encrypt_bytes(&nonce, plain));
    };
    let mut seeds = BTreeMap::from_iter(
        secrets.device_keys().map(|key| (key.public(), key.secret().expose_seed())),
    );
    for (&group, stored) in stored {
        for (public, state) in &stored.device_keys {
            let (kind, time, secret) = match (*state, seeds.remove(public)) {
                (StoredSeed::Held { until }, Some(seed)) => (GROUP_SEED, until, seed),
                (StoredSeed::Held { .. }, None) => continue,
                (StoredSeed::Erased, _) => (ERASED_SEED, None, ZEROS),
            };
            let name = public.as_bytes();
            write(&Record { kind, group, name, arrival: ZEROS, time, secret }.encode());
        }
        for ((arrival, epoch), state) in &stored.epochs {
            let (kind, time, secret) = match state {
                StoredEpoch::Held { key, expires } => (EPOCH, *expires, key.expose()),
                StoredEpoch::Erased => (ERASED_EPOCH, None, ZEROS),
            };
            let (name, arrival) = (epoch.as_bytes(), arrival.as_bytes());
            write(&Record { kind, group, name, arrival, time, secret }.encode());
        }
    }
    for (public, secret) in seeds {
        let (group, name) = (GroupId::from_bytes(*ZEROS), public.as_bytes());
        let record = Record { kind: SEED, group, name, arrival: ZEROS, time: None, secret };
        if stored.is_empty() { write(secret) } else { write(&record.encode()) }
    }
    bytes
}

impl Contents {
    /// Adds a record of either layout, unless it is of an unknown kind.
    fn insert(&mut self, plain: &[u8]) -> Option<()> {
        let Some(Record { kind, group, name, arrival, time, secret }) = Record::decode(plain)
        else {
            self.seeds.push(Box::new(Zeroizing::new(plain.try_into().ok()?)));
            return Some(());
        };
        if matches!(kind, SEED | GROUP_SEED) {
            self.seeds.push(Box::new(Zeroizing::new(*secret)));
        }
        let (seed, epoch) = match kind {
            SEED => return Some(()),
            GROUP_SEED => (Some(StoredSeed::Held { until: time }), None),
            ERASED_SEED => (Some(StoredSeed::Erased), None),
            EPOCH => (
                None,
                Some(StoredEpoch::Held { key: EpochKey::from_secret(secret), expires: time }),
            ),
            ERASED_EPOCH => (None, Some(StoredEpoch::Erased)),
            _ => return None,
        };
        let stored = self.stored.entry(group).or_default();
        let place = (EntryId::from_bytes(*arrival), EpochId::from_bytes(*name));
        stored.device_keys.extend(seed.map(|seed| (IdentityId::from_bytes(*name), seed)));
        stored.epochs.extend(epoch.map(|epoch| (place, epoch)));
        Some(())
    }
}

impl<'a> Record<'a> {
    fn encode(&self) -> Zeroizing<Vec<u8>> {
        let Self { kind, group, name, arrival, time, secret } = *self;
        let time = time.unwrap_or(NEVER).to_be_bytes();
        Zeroizing::new([&[kind][..], group.as_bytes(), name, arrival, &time, secret].concat())
    }

    fn decode(plain: &'a [u8]) -> Option<Self> {
        let (&kind, rest) = plain.split_first()?;
        let (group, rest) = rest.split_first_chunk()?;
        let (name, rest) = rest.split_first_chunk()?;
        let (arrival, rest) = rest.split_first_chunk()?;
        let (time, secret) = rest.split_first_chunk()?;
        let time = Some(u64::from_be_bytes(*time)).filter(|&time| time != NEVER);
        let (group, secret) = (GroupId::from_bytes(*group), secret.try_into().ok()?);
        Some(Self { kind, group, name, arrival, time, secret })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kinlog_core::crypto::KeyPair;
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    fn identity(who: u8) -> Identity {
        Identity::from_seed(&[who; 32])
    }

    fn file_of_three_keys() -> Vec<u8> {
        let mut secrets = Secrets::new(identity(0));
        (1..=3).for_each(|key| secrets.insert(KeyPair::new(identity(key))));
        encode(&secrets, &BTreeMap::new(), &mut ChaCha8Rng::seed_from_u64(1))
    }

    #[test]
    fn only_its_own_identity_opens_the_file() {
        let bytes = file_of_three_keys();
        let (own, other) = (decode(&bytes, &identity(0)), decode(&bytes, &identity(9)));
        let opened = BTreeSet::from_iter(own.seeds.iter().map(|seed| ***seed));
        assert_eq!(opened, BTreeSet::from([[1; 32], [2; 32], [3; 32]]));
        assert!(!own.is_damaged && other.is_damaged && other.seeds.is_empty());
        assert!(!bytes.windows(32).any(|window| (0..=3).any(|key| window == [key; 32])));
    }

    #[test]
    fn damage_is_noticed_and_loses_only_the_secret_that_it_touches() {
        let bytes = file_of_three_keys();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            let read = decode(&flipped, &identity(0));
            assert_eq!(
                (read.is_damaged, read.seeds.len()),
                (true, if at < START.len() { 3 } else { 2 })
            );
            let whole_records = at.saturating_sub(START.len()) / RECORD_BYTES;
            assert_eq!(decode(&bytes[..at], &identity(0)).seeds.len(), whole_records);
        }
    }

    #[test]
    fn the_second_layout_keeps_every_sort_of_record_and_no_erased_seed() {
        let mut secrets = Secrets::new(identity(0));
        (1..=3).for_each(|key| secrets.insert(KeyPair::new(identity(key))));
        let place = |n| (EntryId::from_bytes([n; 32]), EpochId::from_bytes([n + 10; 32]));
        let held = |expires| StoredEpoch::Held { key: EpochKey::from_secret(&[7; 32]), expires };
        let stored = StoredKeys {
            device_keys: BTreeMap::from([
                (identity(1).id(), StoredSeed::Held { until: Some(5) }),
                (identity(2).id(), StoredSeed::Erased),
            ]),
            epochs: (0..)
                .map(place)
                .zip([held(None), held(Some(9)), StoredEpoch::Erased])
                .collect(),
        };
        let group = GroupId::from_bytes([4; 32]);
        let mut bytes = encode(
            &secrets,
            &BTreeMap::from([(group, &stored)]),
            &mut ChaCha8Rng::seed_from_u64(1),
        );
        for is_damaged in [false, true] {
            let read = decode(&bytes, &identity(0));
            assert_eq!(Vec::from_iter(read.seeds.iter().map(|seed| ***seed)), [[1; 32], [3; 32]]);
            assert_eq!((&read.stored[&group], read.is_damaged), (&stored, is_damaged));
            let key = &read.stored[&group].epochs[&place(0)];
            assert!(matches!(key, StoredEpoch::Held { key, .. } if key.expose() == &[7; 32]));
            bytes[..START.len()].copy_from_slice(START);
        }
    }
}
