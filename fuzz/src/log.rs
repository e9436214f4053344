//! Log records. An input is a mode, and then either records or a file's own bytes.

use std::collections::BTreeMap;

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::invitation::Issued;
use kinlog_core::{Access, cbor};
use kinlog_store::{MemoryDisk, Scavenger};
use serde_bytes::Bytes;

use crate::Target;
use crate::draft::{Aliases, FIELD, PIECE, cut, pieces, tagged};
use crate::fixture::{ME, MEMBER, PREPARED, id, other_group, sequels};
use crate::machine::{PREPARED_LOG, boot, exercise, on_virtual_clock, open_store, replay};

/// Takes logs through `Store::open`, `Scavenger`, `Replay` and a node.
pub const TARGET: Target =
    Target { name: "log", goal: "a node opened on records that the fuzzer made", run, seeds };

/// The store adds the records to the prepared log. Each starts with its kind.
const STAGED: u8 = 0;
/// The harness corrects the file's checksums, so that the fuzzer controls the lengths and numbers.
const UNCHECKED: u8 = 1;
const RAW: u8 = 2;

/// A record of this kind ends the batch, and sets the next record's number.
const SKIP: u8 = 0;
const LOCAL_RECORD: u8 = 2;
const ORPHAN_RECORD: u8 = 3;

// These are as `spec/log.md` gives them.
const FILE_HEADER: usize = 52;
const BATCH_HEADER: usize = 40;
const RECORD_HEADER: usize = 21;

fn run(input: &[u8]) -> bool {
    let Some((&mode, rest)) = input.split_first() else { return false };
    let mut bytes = if mode % 3 == STAGED { stage(&PREPARED_LOG, rest) } else { rest.to_vec() };
    if mode % 3 == UNCHECKED {
        put_checksums_right(&mut bytes);
    }
    let mut records = 0;
    if let Ok(mut scavenger) = Scavenger::new(Box::new(MemoryDisk::holding(bytes.to_vec()))) {
        while let Ok(Some(_)) = scavenger.next_record() {
            records += 1;
        }
    }
    replay(&bytes);
    on_virtual_clock(async {
        let Ok(node) = boot(&MemoryDisk::holding(bytes.to_vec()), None).await else { return false };
        exercise(&node).await;
        let _ = node.verify().await;
        node.close().await;
        records > if mode % 3 == STAGED { 1 + PREPARED.log.len() } else { 1 }
    })
}

fn stage(log: &[u8], records: &[u8]) -> Vec<u8> {
    let disk = MemoryDisk::holding(log.to_vec());
    let mut names = Aliases::new();
    let mut store = open_store(&disk).expect("the log is sound");
    for (&kind, rest) in pieces(records).filter_map(<[u8]>::split_first) {
        let data = match (kind, rest) {
            (SKIP, _) => {
                store.end_batch();
                store.skip_to(rest.first_chunk().map_or(0, |n| u32::from_le_bytes(*n).into()));
                continue;
            }
            (ENTRY_RECORD | ORPHAN_RECORD, _) => names.sign(rest),
            (LOCAL_RECORD, [table, row @ ..]) => local(*table, &names.expand(row)),
            _ => rest.to_vec(),
        };
        store.stage(kind % 8, &data);
    }
    store.commit().expect("memory does not fail");
    drop(store);
    disk.to_vec()
}

/// A struct is a map from each field's position to its value.
fn local(table: u8, row: &[u8]) -> Vec<u8> {
    let (key, value) = cut(row, FIELD);
    let value = Some(Bytes::new(value)).filter(|value| !value.is_empty());
    let fields = [cbor::encode(&table), cbor::encode(Bytes::new(key)), cbor::encode(&value)];
    let fields = (0..).zip(&fields).flat_map(|(position, value)| tagged(position, value));
    tagged(0xa3, &Vec::from_iter(fields))
}

/// Corrects the checksums of as many batches and records as the file's length fields lead to.
fn put_checksums_right(file: &mut [u8]) -> Option<()> {
    let short = |hash: blake3::Hash| hash.as_bytes()[..8].to_vec();
    let length = |bytes: &[u8]| bytes.first_chunk().map(|n| u32::from_le_bytes(*n) as usize);
    let (header, mut rest) = file.split_at_mut_checked(FILE_HEADER)?;
    let checksum = short(blake3::hash(&header[..44]));
    header[44..].copy_from_slice(&checksum);
    let [batch_key, record_key] = ["kinlog log v1 batch", "kinlog log v1 record"]
        .map(|context| blake3::derive_key(context, &header[12..44]));
    let mut offset = FILE_HEADER;
    let mut previous = None::<Vec<u8>>;
    loop {
        let (header, after) = rest.split_at_mut_checked(BATCH_HEADER)?;
        let (mut body, mut digest);
        (body, rest) = after.split_at_mut(length(&header[4..])?.min(after.len()));
        let size = BATCH_HEADER + body.len();
        digest = blake3::Hasher::new();
        while let Some(len) = body.get(8..).and_then(length)
            && RECORD_HEADER + len <= body.len()
        {
            let record;
            (record, body) = body.split_at_mut(RECORD_HEADER + len);
            let checksum = short(blake3::keyed_hash(&record_key, &record[8..]));
            record[..8].copy_from_slice(&checksum);
            digest.update(&checksum);
        }
        previous.inspect(|check| header[16..24].copy_from_slice(check));
        header[24..32].copy_from_slice(&short(digest.finalize()));
        header[32..].copy_from_slice(&(offset as u64).to_le_bytes());
        let check = short(blake3::keyed_hash(&batch_key, header));
        header[32..].copy_from_slice(&check);
        (offset, previous) = (offset + size, Some(check));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let records = |kind, entries: &[_]| {
        let drafts = Aliases::new().drafts(entries);
        Vec::from_iter(drafts.iter().map(|draft| tagged(kind, draft))).join(PIECE)
    };
    let sequels = sequels();
    let mut staged: Vec<_> = sequels.iter().map(|run| records(ENTRY_RECORD, run)).collect();
    staged.push([&[SKIP, 99, 0, 0, 0], PIECE, &records(ORPHAN_RECORD, &sequels[0])].concat());
    staged.extend(local_rows());

    let owner = [&[LOCAL_RECORD, 1], FIELD, &cbor::encode(&id(ME))].concat();
    let small = stage(&stage(&[], &owner), &records(ENTRY_RECORD, &other_group()[..3]));
    let mut spoilt = small.clone();
    spoilt[FILE_HEADER + BATCH_HEADER] ^= 1;
    let files = [tagged(RAW, &small), tagged(UNCHECKED, &spoilt)];
    staged.iter().map(|records| tagged(STAGED, records)).chain(files).collect()
}

/// A row for each of the node's own tables, by number.
fn local_rows() -> Vec<Vec<u8>> {
    let names = Aliases::new();
    let group = PREPARED.group.id();
    let peer = id(MEMBER);
    let pair = [*group.as_bytes(), *peer.as_bytes()].concat();
    let issued_at = kinlog_core::Position::new(1);
    let issued = Issued { group, issued_at, expires: 9, uses: 2, used: 1, revoked: false };
    let rows: [(u8, &[u8], Vec<u8>); 9] = [
        (2, b"carol", cbor::encode(&peer)),
        (3, &pair, cbor::encode(&PREPARED.group.tips(&Access::Everything).messages)),
        (4, peer.as_bytes(), cbor::encode("peer.invalid:1")),
        (5, peer.as_bytes(), cbor::encode(&1_u64)),
        (6, &pair, vec![0xa3, 0, 0xa2, 0, 0x80, 1, 0x80, 1, 5, 2, 0xf6]),
        (8, &[1; 16], cbor::encode(&issued)),
        (9, b"app", cbor::encode(&BTreeMap::from([(0, 3), (1, 0), (2, 0)]))),
        (10, group.as_bytes(), cbor::encode(&vec![1_u64])),
        (11, &pair, cbor::encode(Bytes::new(&[0; 42]))),
    ];
    let record = |(table, key, value): (u8, &[u8], Vec<u8>)| {
        names.contract(&[&[LOCAL_RECORD, table], key, FIELD, &value].concat())
    };
    rows.map(record).into()
}
