//! Carries one member's entries to another node, each of them once.
//!
//! A link sends only what its peer lacks, but both of its ends would then work at once, on one CPU
//! clock. An export can be made beforehand, but may repeat entries. So an export is cut down to its
//! new entries and signed again, which gives an ordinary bundle for `Node::import`.

use std::collections::HashSet;
use std::io::Cursor;
use std::sync::Arc;

use kinlog::{ExportOptions, Group, GroupId, Inventory, Node};
use kinlog_core::Entry;
use kinlog_core::crypto::{Identity, Purpose};

use super::device::{FOUNDER, seed};
use crate::Result;

/// A bundle's magic bytes and version.
const PREAMBLE: usize = 16;
/// The length that goes before each frame.
const LENGTH: usize = 4;

/// Remembers which entries have been packed.
#[derive(Clone, Default)]
pub(super) struct Packer {
    packed: HashSet<blake3::Hash>,
    /// Exporting a large group whole would empty the CPU's caches before the next measurement.
    latest: Option<Inventory>,
}

pub(super) struct Parcel {
    group: GroupId,
    bundle: Arc<[u8]>,
    pub(super) entries: usize,
    /// The size of those entries, each with its length.
    pub(super) bytes: usize,
}

impl Packer {
    /// The entries that the founder's group has gained since the last parcel.
    pub(super) async fn pack(&mut self, group: &Group) -> Result<Parcel> {
        self.pack_from(FOUNDER, group).await
    }

    /// The entries in this member's copy of the group that were in no earlier parcel.
    pub(super) async fn pack_from(&mut self, member: usize, group: &Group) -> Result<Parcel> {
        let options =
            self.latest.take().into_iter().fold(ExportOptions::new(), ExportOptions::since);
        let (whole, _) = group.export(Vec::new(), options).await?;
        self.latest = Some(Inventory::read(&whole[..])?);
        let (preamble, mut rest) = whole.split_at(PREAMBLE);
        let mut bundle = [preamble, next_frame(&mut rest)].concat();
        let mut entries = 0;
        let mut bytes = 0;
        loop {
            let frame = next_frame(&mut rest);
            if frame.len() == LENGTH {
                bundle.extend(frame);
                break;
            }
            if self.packed.insert(blake3::hash(frame)) {
                bundle.extend(frame);
                (entries, bytes) = (entries + 1, bytes + frame.len());
            }
        }
        Ok(Parcel::signed(member, group.id(), bundle, entries, bytes))
    }
}

impl Parcel {
    /// A parcel of the same group with other entries, which the founder passes on.
    pub(super) fn refilled(&self, entries: &[Entry]) -> Self {
        let (preamble, mut rest) = self.bundle.split_at(PREAMBLE);
        let mut bundle = [preamble, next_frame(&mut rest)].concat();
        let start = bundle.len();
        for entry in entries {
            bundle.extend((entry.bytes().len() as u32).to_be_bytes());
            bundle.extend(entry.bytes());
        }
        let bytes = bundle.len() - start;
        bundle.extend([0; LENGTH]);
        Self::signed(FOUNDER, self.group, bundle, entries.len(), bytes)
    }

    fn signed(
        by: usize,
        group: GroupId,
        mut bundle: Vec<u8>,
        entries: usize,
        bytes: usize,
    ) -> Self {
        let exporter = Identity::from_seed(&seed(by));
        bundle.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bundle).as_bytes()).0);
        Self { group, bundle: bundle.into(), entries, bytes }
    }

    /// Has a member's node take every entry, and returns its copy of the group.
    pub(super) async fn deliver(&self, to: &Node) -> Result<Group> {
        self.import(to).await?;
        Ok(to.group(self.group).await?)
    }

    pub(super) async fn import(&self, to: &Node) -> Result<()> {
        let imported = to.import(Cursor::new(self.bundle.clone())).await?;
        assert_eq!(imported.taken, self.entries as u64, "{imported:?}");
        Ok(())
    }

    /// Shows the entries to a node that need not take them.
    pub(super) async fn leak(&self, to: &Node) -> Result<()> {
        to.import(Cursor::new(self.bundle.clone())).await?;
        Ok(())
    }
}

fn next_frame<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let length = u32::from_be_bytes(*rest.first_chunk().expect("the export is whole"));
    rest.split_off(..LENGTH + length as usize).expect("the export is whole")
}
