//! What a crash can leave of a log.

use std::collections::BTreeSet;

use kinlog_sim::world::VirtualDisk;

/// The sizes that `spec/log.md` gives.
const BATCH_HEADER: usize = 40;
const RECORD_HEADER: usize = 21;

/// A log as the next process finds it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Image {
    pub(super) bytes: Vec<u8>,
    /// How many of the bytes are durable. That is fewer than all only if the process died and the
    /// machine did not.
    synced: usize,
}

impl Image {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { synced: bytes.len(), bytes }
    }

    /// Every significantly different image of a disk whose machine has died, each with a
    /// description.
    pub(super) fn all_of(disk: &VirtualDisk) -> Vec<(String, Self)> {
        let written = disk.written();
        let synced = disk.durable_len();
        let mut images = Vec::new();
        let mut cuts = BTreeSet::from([synced]);
        let mut start = synced;
        for end in disk.unsynced_ends() {
            cuts.extend(cuts_in(&written[start..end]).map(|cut| start + cut));
            // Later writes may have reached the disk first: all of this one is lost, or its end.
            for hole in [start..end, start.midpoint(end)..end] {
                let mut bytes = written.clone();
                bytes[hole.clone()].fill(0);
                images.push((format!("a hole at {hole:?}"), Self::durable(bytes)));
            }
            start = end;
        }
        let cut = |at: usize| (format!("a cut at {at}"), Self::durable(written[..at].to_vec()));
        images.extend(cuts.into_iter().map(cut));
        images.push(("all that it wrote, unsynced".into(), Self { bytes: written, synced }));
        images
    }

    pub(super) fn disk(&self) -> VirtualDisk {
        VirtualDisk::holding(self.bytes.clone()).unsynced_from(self.synced)
    }
}

/// The offsets at which to cut one write: its end, one byte from either end, and the middle and the
/// end of each header and record.
fn cuts_in(write: &[u8]) -> impl Iterator<Item = usize> {
    let mut cuts = vec![1, BATCH_HEADER / 2, BATCH_HEADER, write.len() - 1, write.len()];
    let mut start = BATCH_HEADER;
    for (_, data) in kinlog_store::records_in(write) {
        let end = start + RECORD_HEADER + data.len();
        cuts.extend([start + RECORD_HEADER / 2, start + RECORD_HEADER, end]);
        start = end;
    }
    cuts.into_iter().filter(|&cut| cut <= write.len())
}
