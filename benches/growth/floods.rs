//! Has a plain member sign a flood of entries, and writes them as a bundle.

use kinlog_core::crypto::{Identity, Purpose, Secrets};
use kinlog_core::entry::{Tip, Verifier};
use kinlog_core::model::{Flood, Flooder};
use kinlog_core::{
    BranchNo, DeviceIndex, Group, GroupId, IdentityId, IndexError, Keyring, MessageIndex, Tips,
    cbor,
};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::common::Result;

const MAGIC_AND_VERSION: &[u8] = b"kinlog bundle\n\0\x01";

#[derive(serde::Serialize)]
struct Opening {
    group: GroupId,
    exporter: IdentityId,
    tips: Tips,
}

/// The index of a group that has no messages.
struct NoMessages;

/// A bundle with a flood that is aimed at the founder of the group in the bundle `trunk`. A second
/// member exports it, and so vouches for what the first signs after leaving.
pub(crate) fn bundle(
    trunk: &[u8],
    [member, exporter]: [Identity; 2],
    flood: Flood,
    n: usize,
) -> Result<Vec<u8>> {
    let entries = Verifier::default().verify(frames(trunk).skip(1).map(Vec::from).collect());
    let create = entries[0].clone()?;
    let mut group = Group::new(create.group());
    let mut keys = Keyring::default();
    let mut secrets = Secrets::new(member.clone());
    for entry in entries {
        let entry = entry?;
        group.apply(&entry, &NoMessages)?;
        keys.handle_entry(&group, &entry, &mut secrets);
    }
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let flooder = Flooder::new((&group, &keys), member, create.header().author, &mut rng);

    let mut bundle = MAGIC_AND_VERSION.to_vec();
    let mut frame = |bytes: &[u8]| {
        bundle.extend((bytes.len() as u32).to_be_bytes());
        bundle.extend(bytes);
    };
    let opening = Opening { group: group.id(), exporter: exporter.id(), tips: Tips::default() };
    frame(&cbor::encode(&opening));
    flooder.sign(flood, n).iter().for_each(|entry| frame(entry.bytes()));
    frame(&[]);
    bundle.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bundle).as_bytes()).0);
    Ok(bundle)
}

/// A bundle's opening, and then its entries.
fn frames(bundle: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = &bundle[MAGIC_AND_VERSION.len()..];
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        rest.split_off(..length as usize).filter(|frame| !frame.is_empty())
    })
}

impl MessageIndex for NoMessages {
    fn branch_of(
        &self,
        _: DeviceIndex,
        _: Tip,
    ) -> std::result::Result<Option<BranchNo>, IndexError> {
        Ok(None)
    }
}
