//! Bundles. An input is a mode, and then either an opening and drafts, or a bundle's own bytes.

use std::io::Cursor;

use kinlog_core::crypto::Purpose;
use kinlog_core::{Access, Entry, cbor};
use kinlog_store::MemoryDisk;

use crate::Target;
use crate::draft::{Aliases, PIECE, pieces, tagged};
use crate::fixture::{
    FOUNDER, IDENTITIES, PREPARED, Peer, history_sequels, id, other_group, sequels,
};
use crate::machine::{PREPARED_LOG, boot, close_and_check, on_virtual_clock, replay};

/// Takes bundles through `Replay` and `Node::import`.
pub const TARGET: Target =
    Target { name: "bundle", goal: "a node checked the trailer and took an entry", run, seeds };

/// The harness frames and signs an opening and drafts.
const DRAFTED: u8 = 0;
/// The harness adds only the signature, so that the fuzzer controls the lengths.
const UNSIGNED: u8 = 1;
const RAW: u8 = 2;

const START: &[u8] = b"kinlog bundle\n\0\x01";

fn run(input: &[u8]) -> bool {
    let Some((&mode, rest)) = input.split_first() else { return false };
    let bundle = match mode % 3 {
        DRAFTED => sign(frame(rest)),
        UNSIGNED => sign(rest.to_vec()),
        _ => rest.to_vec(),
    };
    replay(&bundle);
    let disk = MemoryDisk::holding(PREPARED_LOG.to_vec());
    on_virtual_clock(async {
        let node = boot(&disk, None).await.expect("the prepared log is sound");
        let imported = node.import(Cursor::new(bundle)).await;
        if imported.is_ok() {
            close_and_check(node, &disk).await;
        }
        imported.is_ok_and(|imported| imported.taken > 0)
    })
}

/// The opening is the last piece, so that it can name the entries.
fn frame(input: &[u8]) -> Vec<u8> {
    let mut names = Aliases::new();
    let mut drafts = Vec::from_iter(pieces(input));
    let opening = drafts.pop().unwrap_or_default();
    let entries: Vec<_> = drafts.into_iter().map(|draft| names.sign(draft)).collect();
    let mut bytes = START.to_vec();
    for frame in [names.expand(opening)].into_iter().chain(entries).chain([Vec::new()]) {
        bytes.extend((frame.len() as u32).to_be_bytes());
        bytes.extend(frame);
    }
    bytes
}

/// The exporter's id is the first that an opening holds.
fn sign(mut bytes: Vec<u8>) -> Vec<u8> {
    let ids = IDENTITIES.each_ref().map(|identity| identity.id());
    let named = bytes.windows(32).find_map(|run| ids.iter().position(|id| id.as_bytes() == run));
    let exporter = &IDENTITIES[named.unwrap_or(FOUNDER)];
    bytes.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bytes).as_bytes()).0);
    bytes
}

fn seeds() -> Vec<Vec<u8>> {
    let whole = drafted(&[], &other_group());
    let mut seeds = vec![tagged(UNSIGNED, &frame(&whole)), tagged(RAW, &sign(frame(&whole)))];
    let parts = sequels().into_iter().map(|entries| drafted(&PREPARED.log, &entries));
    seeds.extend(parts.chain([whole]).map(|input| tagged(DRAFTED, &input)));
    for entries in history_sequels() {
        let pieces = [Aliases::new().trimmed_drafts(&entries), vec![drafted(&PREPARED.log, &[])]];
        seeds.push(tagged(DRAFTED, &pieces.concat().join(PIECE)));
    }
    seeds
}

fn drafted(past: &[Entry], entries: &[Entry]) -> Vec<u8> {
    let group = Peer::holding(FOUNDER, &[past, entries].concat()).group;
    let fields = [
        cbor::encode(&group.id()),
        cbor::encode(&id(FOUNDER)),
        cbor::encode(&group.tips(&Access::Everything)),
    ];
    // A struct is a map from each field's position to its value.
    let opening = (0..).zip(&fields).flat_map(|(position, value)| tagged(position, value));
    let mut names = Aliases::new();
    let mut pieces = names.drafts(entries);
    pieces.push(names.contract(&tagged(0xa3, &Vec::from_iter(opening))));
    pieces.join(PIECE)
}
