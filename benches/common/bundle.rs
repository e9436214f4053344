//! Reads and writes bundles without a node, for histories that real nodes would be slow to make.

use kinlog_core::crypto::{Identity, Purpose, Secrets};
use kinlog_core::entry::{Tip, Verifier};
use kinlog_core::{
    BranchNo, DeviceIndex, Entry, Group, GroupId, IdentityId, IndexError, Keyring, LogTip,
    MessageIndex, Tips, cbor,
};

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

/// Reads a bundle that has only membership entries, with the keys that one member can open.
pub(crate) fn read(bundle: &[u8], member: &Identity) -> Result<(Group, Keyring)> {
    let entries = Verifier::default().verify(frames(bundle).skip(1).map(Vec::from).collect());
    let mut group = Group::new(entries[0].clone()?.group());
    let mut keys = Keyring::default();
    let mut secrets = Secrets::new(member.clone());
    for entry in entries {
        let entry = entry?;
        group.apply(&entry, &NoMessages)?;
        keys.handle_entry(&group, &entry, &mut secrets);
    }
    Ok((group, keys))
}

pub(crate) fn write(group: GroupId, entries: &[Entry], exporter: &Identity) -> Vec<u8> {
    let mut bundle = MAGIC_AND_VERSION.to_vec();
    let mut frame = |bytes: &[u8]| {
        bundle.extend((bytes.len() as u32).to_be_bytes());
        bundle.extend(bytes);
    };
    // Tips that start with the `create` show that the exporter understands format 2.
    let create = LogTip { author: exporter.id(), tip: Tip { seq: 0, id: group.entry() } };
    let tips = Tips { membership: vec![create], ..Tips::default() };
    frame(&cbor::encode(&Opening { group, exporter: exporter.id(), tips }));
    entries.iter().for_each(|entry| frame(entry.bytes()));
    frame(&[]);
    bundle.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bundle).as_bytes()).0);
    bundle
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
