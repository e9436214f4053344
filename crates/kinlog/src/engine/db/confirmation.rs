//! The records that say how much of this node's own writing other peers hold.

use kinlog_core::entry::Tip;
use kinlog_core::{EntryId, GroupId, cbor};
use kinlog_store::Store;

use super::records::LocalRecord;
use super::rows;
use super::tables::{CONFIRMED_MESSAGES, TableKey};
use crate::types::Error;

/// What follows the group's id in the key of a [`Confirmation::Tips`].
const TIPS_MARK: &[u8] = &[0];

/// A row of `CONFIRMED_MESSAGES` or of `CONFIRMED_EXCLUSIONS`.
pub(super) enum Confirmation {
    /// For each branch of the node's own message log, the last sequence number that is confirmed.
    Messages(Vec<u64>),
    /// The same, as the entries up to which it is. A compaction writes these, since it renumbers the branches.
    /// The number is the start of the hash of the record that it replaces, which cursors have.
    Tips(u32, Vec<Tip>),
    /// One of its own exclusions is confirmed.
    Exclusion(EntryId),
}

impl Confirmation {
    /// The number that the two tables share.
    pub(super) const TABLE: u8 = CONFIRMED_MESSAGES.number;

    /// What a local record confirms, if it is a confirmation.
    pub(super) fn in_record(record: &LocalRecord) -> Result<Option<(GroupId, Self)>, Error> {
        let value = record.value.as_ref().filter(|_| record.table == Self::TABLE);
        value.map(|value| Self::decode(&record.key, value)).transpose()
    }

    /// The hash of its record, whose data this is, as far as cursors go by that.
    pub(super) fn hash(&self, data: &[u8]) -> [u8; 32] {
        let mut hash: [u8; 32] = blake3::hash(data).into();
        if let Self::Tips(start, _) = self {
            hash[..4].copy_from_slice(&start.to_be_bytes());
        }
        hash
    }

    /// The record that confirms a group's own messages up to these, in place of one with this hash.
    pub(super) fn record_of_tips(group: GroupId, hash: [u8; 32], tips: &[Tip]) -> LocalRecord {
        let check = u32::from_be_bytes(*hash.first_chunk().expect("32 bytes hold 4"));
        let key = [group.as_bytes(), TIPS_MARK].concat().into();
        LocalRecord { table: Self::TABLE, key, value: Some(cbor::encode(&(check, tips)).into()) }
    }

    /// The stored confirmations of one group, or of all.
    pub(super) fn stored(
        store: &Store,
        group: Option<GroupId>,
    ) -> Result<Vec<(GroupId, Self)>, Error> {
        let prefix = group.map_or(Vec::new(), |group| group.to_key());
        let rows = rows::local_rows(store, Self::TABLE, &prefix)?;
        rows.iter().map(|(key, value)| Self::decode(key, value)).collect()
    }

    fn decode(key: &[u8], value: &[u8]) -> Result<(GroupId, Self), Error> {
        if let Some((group, exclusion)) = <(GroupId, EntryId)>::from_key(key) {
            return Ok((group, Self::Exclusion(exclusion)));
        }
        if let Some(group) = key.strip_suffix(TIPS_MARK).and_then(GroupId::from_key) {
            let (check, tips) = rows::decode(value)?;
            return Ok((group, Self::Tips(check, tips)));
        }
        let group = GroupId::from_key(key).ok_or_else(rows::bad_row)?;
        Ok((group, Self::Messages(rows::decode(value)?)))
    }
}
