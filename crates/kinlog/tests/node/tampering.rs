//! Logs with records that no node would write, but whose checksums are correct.

use kinlog::seams::ENTRY_RECORD;
use kinlog::{Error, IdentityId, Refusal, StorageErrorKind};
use kinlog_core::entry::{Body, Extensions, Header, Kind, NewSeat, SeatRef};
use kinlog_core::{Entry, UnverifiedEntry, cbor, crypto};
use kinlog_store::{MemoryIndex, Store};
use serde_bytes::Bytes;

use crate::machine::Machine;
use crate::support::*;

const LOCAL_RECORD: u8 = 2;
const CONFIRMED_TABLE: u8 = 10;

fn store_of(machine: &Machine) -> Store {
    Store::open(Box::new(machine.clone()), Box::new(MemoryIndex::default()), [0; 32]).unwrap()
}

fn append(machine: &Machine, kind: u8, data: &[u8]) {
    let mut store = store_of(machine);
    store.stage(kind, data);
    store.commit().unwrap();
}

#[tokio::test]
async fn a_confirmation_past_the_end_of_a_log_is_an_error() {
    for messages in [0, 1] {
        let (machine, node, group) = alices_club().await;
        for _ in 0..messages {
            group.publish("one").await.unwrap();
        }
        node.close().await;

        let key = cbor::encode(Bytes::new(group.id().as_bytes()));
        let value = cbor::encode(Bytes::new(&cbor::encode(&vec![u64::MAX])));
        let record = [&[0xa3, 0, CONFIRMED_TABLE, 1][..], &key, &[2], &value].concat();
        append(&machine, LOCAL_RECORD, &record);
        // A rebuild of the index meets the same record, so the error is the index's.
        let opened = machine.open_with(|builder| builder).await;
        let Err(Error::Storage(error)) = opened else { panic!("{opened:?}") };
        assert_eq!(error.kind(), StorageErrorKind::Other);
        assert!(error.to_string().starts_with("the index is unusable"), "{error}");
    }
}

#[tokio::test]
async fn a_stored_seat_for_an_invalid_key_makes_repair_refuse() {
    let (machine, node, group) = alices_club().await;
    node.close().await;
    let mut store = store_of(&machine);
    let mut last = None;
    while let Some(batch) = store.next_unindexed().unwrap() {
        last = batch.into_iter().rfind(|record| record.kind == ENTRY_RECORD).or(last);
    }
    drop(store);

    let last = UnverifiedEntry::decode(last.unwrap().data)
        .map(UnverifiedEntry::assume_verified)
        .unwrap()
        .tip();
    let create = kinlog::EntryId::from_bytes(*group.id().as_bytes());
    let header = Header {
        group: Some(group.id()),
        seq: last.seq + 1,
        prev: Some(last.id),
        deps: vec![last.id],
        seat: Some(SeatRef { entry: create, index: 0 }),
        ..Header::new(Kind::ADD_MEMBER, id(ALICE), 0)
    };
    let invalid = IdentityId::from_bytes([0; 32]);
    let seat = NewSeat { identity: invalid, admin: false, extensions: Extensions::new() };
    // The signature of a stored entry is not checked again either.
    let anyone = crypto::Identity::from_seed(&[9; 32]);
    let entry = Entry::sign(header, Body::AddMember(vec![seat]), &anyone).unwrap();
    append(&machine, ENTRY_RECORD, entry.bytes());

    let repaired = only_group(&machine.open().await).await.repair().await;
    assert!(
        matches!(repaired, Err(Error::Refused(Refusal::InvalidIdentity(who))) if who == invalid),
        "{repaired:?}"
    );
}
