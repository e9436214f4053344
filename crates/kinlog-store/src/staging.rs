//! Records that wait in memory for the next commit, already encoded as the file will hold them.

use crate::format::{BATCH_HEADER_LEN, Codec, Digest};
use crate::{Location, MAX_BATCH};

/// The largest buffer that is kept from one commit to the next.
const KEPT_BYTES: usize = 4 << 20;

/// The batches of the next commit.
#[derive(Default)]
pub(crate) struct Staging {
    /// The encoded batches, one after another. Each header is left as zeros until the commit.
    pub(crate) bytes: Vec<u8>,
    pub(crate) ended: Vec<EndedBatch>,
    pub(crate) records: u64,
    open: Option<OpenBatch>,
}

/// A batch that takes no more records.
pub(crate) struct EndedBatch {
    /// Where its header starts in the staged bytes.
    pub(crate) start: usize,
    pub(crate) body_len: u32,
    pub(crate) digest: u64,
}

struct OpenBatch {
    start: usize,
    data_len: usize,
    digest: Digest,
}

impl Staging {
    /// Adds a record to the open batch. `base` is the offset at which the commit will be written.
    pub(crate) fn push(
        &mut self,
        codec: &Codec,
        base: u64,
        number: u64,
        kind: u8,
        data: &[u8],
    ) -> Location {
        let batch = self.open.get_or_insert_with(|| {
            let start = self.bytes.len();
            self.bytes.extend([0; BATCH_HEADER_LEN]);
            OpenBatch { start, data_len: 0, digest: Digest::default() }
        });
        batch.data_len += data.len();
        assert!(batch.data_len <= MAX_BATCH, "a batch holds at most {MAX_BATCH} bytes");

        let start = self.bytes.len();
        let checksum = codec.push_record(&mut self.bytes, number, kind, data);
        batch.digest.add(&self.bytes[start..]);
        self.records += 1;
        Location::new(base + start as u64, data.len() as u32, checksum)
    }

    /// Drops the staged batches. A buffer that was at least a quarter full is kept, because a run
    /// of large commits would otherwise make the system map and zero its pages each time. The next
    /// small commit frees it.
    pub(crate) fn clear(&mut self) {
        let mut bytes = std::mem::take(self).bytes;
        if bytes.capacity() <= KEPT_BYTES.min(4 * bytes.len()) {
            bytes.clear();
            self.bytes = bytes;
        }
    }

    pub(crate) fn end_batch(&mut self) {
        let Some(OpenBatch { start, digest, .. }) = self.open.take() else { return };
        let body_len = self.bytes.len() - start - BATCH_HEADER_LEN;
        let body_len = u32::try_from(body_len).expect("a batch is shorter than 4 GiB");
        self.ended.push(EndedBatch { start, body_len, digest: digest.finish() });
    }
}
