//! Erases a group, by writing the log again without its records.

use kinlog_core::UnverifiedEntry;
use kinlog_core::invitation::Issued;
use kinlog_core::{GroupId, cbor};
use kinlog_store::Record;

use super::local::LocalRecord;
use super::{ENTRY_RECORD, Engine, LOCAL_RECORD, ORPHAN_RECORD, Table, rows};
use crate::{Error, Forgotten, Task};

/// The tables whose keys start with a group's id.
const BY_GROUP: [Table; 6] = [
    Table::Announcements,
    Table::Acks,
    Table::Offers,
    Table::Confirmed,
    Table::Published,
    Table::Unsettled,
];

impl Engine {
    /// Nothing may be staged. It is durable on return.
    pub(crate) fn forget(&mut self, id: GroupId) -> Result<Forgotten, Error> {
        let held = self.held(id)?;
        // Once all members have gone, nobody can take a replica out of the pool.
        if held.group.welcomes(&self.me()) && held.group.member_count() > 0 {
            return Err(Error::StillInGroup(id));
        }
        let forgotten = Forgotten { entries: held.entries(), undelivered: self.undelivered(id)? };
        let (meter, log_bytes) = (self.progress.begin(Task::Forget), self.store.extent().1);
        let keep = |record: &Record| {
            meter.show(record.location.offset(), log_bytes);
            !concerns(record, id)
        };
        let last = cbor::encode(&self.store.last_number());
        let note = LocalRecord::encode(Table::Forgotten, &[], Some(last));
        self.store.rewrite(keep, (LOCAL_RECORD, &note))?;
        drop(meter);
        self.rewrites += 1;
        self.reload().map(|()| forgotten)
    }
}

/// A record that this release cannot read is kept.
fn concerns(record: &Record, id: GroupId) -> bool {
    match record.kind {
        ENTRY_RECORD | ORPHAN_RECORD => {
            UnverifiedEntry::decode(record.data.clone()).is_ok_and(|entry| entry.group() == id)
        }
        LOCAL_RECORD => rows::decode(&record.data).map(LocalRecord::into_parts).is_ok_and(
            |(table, key, value)| {
                if table == Table::Invitations as u8 {
                    let issued = value.and_then(|value| rows::decode::<Issued>(&value).ok());
                    return issued.is_some_and(|issued| issued.group == id);
                }
                BY_GROUP.iter().any(|&known| known as u8 == table) && key.starts_with(id.as_bytes())
            },
        ),
        _ => false,
    }
}
