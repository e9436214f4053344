//! The node's own records, which no peer ever sees: small tables of keys and values.

use kinlog_core::{IdentityId, cbor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::rows::{self, Key, Prefix};
use super::{Engine, LOCAL_RECORD};
use crate::Error;

/// The numbers are stored, and so is the shape of each key and value.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    /// The empty key: the identity whose log this is.
    Owner = 1,
    /// A name: an identity.
    Contacts = 2,
    /// A group's id, then a peer's: the message tips that it announced and that were not held.
    Announcements = 3,
    /// A peer: the `HOST:PORT` at which it is dialled.
    Addresses = 4,
    /// A peer: when it was last heard, in milliseconds since 1970.
    Seen = 5,
    /// A group's id, then a peer's: what it has acknowledged.
    Acks = 6,
    /// A group's id: that a peer has offered it, and the answer.
    Offers = 7,
    /// An invitation's id: its terms, and how often it has been used.
    Invitations = 8,
    /// A consumer's name: the place of the last event that it has acked.
    Consumers = 9,
    /// A group's id: how far each branch of this node's message log is confirmed. A group's id,
    /// then the id of an exclusion: that it is confirmed.
    Confirmed = 10,
    /// A group's id, then the hash of a caller's key: the message that was published under it.
    Published = 11,
    /// A group's id: since when it has been unsettled, in milliseconds since 1970.
    Unsettled = 12,
    /// The empty key: the number of the last record when a group was last forgotten.
    Forgotten = 13,
}

/// Sets a key or, with no value, clears it.
#[derive(Serialize, Deserialize)]
pub(super) struct LocalRecord {
    table: u8,
    key: ByteBuf,
    value: Option<ByteBuf>,
}

impl LocalRecord {
    pub(super) fn encode(table: Table, key: &[u8], value: Option<Vec<u8>>) -> Vec<u8> {
        cbor::encode(&Self {
            table: table as u8,
            key: key.to_vec().into(),
            value: value.map(ByteBuf::from),
        })
    }

    pub(super) fn into_parts(self) -> (u8, ByteBuf, Option<ByteBuf>) {
        (self.table, self.key, self.value)
    }
}

/// The identity that a log's first record names.
pub(crate) fn owner_in(record: &kinlog_store::Record) -> Option<IdentityId> {
    let LocalRecord { table, value, .. } = rows::decode(&record.data).ok()?;
    rows::decode(&value.filter(|_| record.kind == LOCAL_RECORD && table == Table::Owner as u8)?)
        .ok()
}

impl Engine {
    pub(crate) fn local<T: DeserializeOwned>(
        &self,
        table: Table,
        key: &[u8],
    ) -> Result<Option<T>, Error> {
        self.store.get(&row(table as u8, key).0)?.map(|value| rows::decode(&value)).transpose()
    }

    /// The values whose keys start with `prefix`, each with the rest of its key.
    pub(crate) fn locals<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &[u8],
    ) -> Result<Vec<(Vec<u8>, T)>, Error> {
        let prefix = row(table as u8, prefix);
        let rows = prefix.rows(&self.store)?.into_iter();
        rows.map(|(key, value)| Ok((key[prefix.0.len()..].to_vec(), rows::decode(&value)?)))
            .collect()
    }

    /// As [`Engine::locals`], where the rest of each key is an id.
    pub(crate) fn locals_by_id<I, T: DeserializeOwned, const N: usize>(
        &self,
        table: Table,
        prefix: &[u8],
        id: fn([u8; N]) -> I,
    ) -> Result<Vec<(I, T)>, Error> {
        let with_id = |(key, value): (Vec<u8>, T)| {
            Ok((id(key.try_into().map_err(|_| rows::bad_row())?), value))
        };
        self.locals(table, prefix)?.into_iter().map(with_id).collect()
    }

    /// Stages a change, and says whether it was one.
    pub(crate) fn set_local<T: Serialize>(
        &mut self,
        table: Table,
        key: &[u8],
        value: Option<&T>,
    ) -> Result<bool, Error> {
        let value = value.map(cbor::encode);
        if self.store.get(&row(table as u8, key).0)? == value {
            return Ok(false);
        }
        self.stage_local(table, key, value)?;
        Ok(true)
    }

    fn stage_local(
        &mut self,
        table: Table,
        key: &[u8],
        value: Option<Vec<u8>>,
    ) -> Result<(), Error> {
        let data = LocalRecord::encode(table, key, value);
        let (number, _) = self.store.stage(LOCAL_RECORD, &data);
        self.absorb_local(number, &data)
    }

    /// Derives the row of a local record, and its events if it has any.
    pub(super) fn absorb_local(&mut self, number: u64, data: &[u8]) -> Result<(), Error> {
        let LocalRecord { table, key, value } = rows::decode(data)?;
        if let Some(value) = value.as_ref().filter(|_| table == Table::Confirmed as u8) {
            self.journal.begin(number, blake3::hash(data).as_bytes());
            self.apply_confirmed(&key, value, true)?;
        }
        match value {
            Some(value) => self.store.put(row(table, &key).0, value.into_vec()),
            None => self.store.delete(row(table, &key).0),
        }
        Ok(())
    }

    /// Reads back what has been confirmed, once the groups have been.
    pub(super) fn load_confirmed(&mut self) -> Result<(), Error> {
        let prefix = row(Table::Confirmed as u8, &[]);
        let rows = prefix.rows(&self.store)?;
        rows.iter()
            .try_for_each(|(key, value)| self.apply_confirmed(&key[prefix.0.len()..], value, false))
    }

    pub(super) fn check_owner(&self, owner: IdentityId) -> Result<(), Error> {
        match self.me() {
            me if me == owner => Ok(()),
            me => Err(Error::Identity(format!(
                "the folder belongs to {owner}, not to {me}: use that identity, or another folder"
            ))),
        }
    }

    /// Ties a new log to this identity, and refuses a log that is another's.
    pub(super) fn claim_log(&mut self) -> Result<(), Error> {
        let me = self.me();
        let mut owner = self.local::<IdentityId>(Table::Owner, &[]);
        if owner.as_ref().map_or(true, |owner| owner.is_none() && self.store.last_number() > 0) {
            self.rebuild(&rows::bad_row())?;
            owner = self.local(Table::Owner, &[]);
        }
        match owner? {
            Some(owner) => self.check_owner(owner),
            None => {
                self.stage_local(Table::Owner, &[], Some(cbor::encode(&me)))?;
                Ok(self.store.commit()?)
            }
        }
    }
}

fn row(table: u8, key: &[u8]) -> Key {
    Key::new(Prefix::Local).bytes(&[table]).bytes(key)
}
