//! Reads the state back: from the index up to its watermark, and from the log beyond it.

use kinlog_core::UnverifiedEntry;
use kinlog_core::sync::CloseReason;
use kinlog_core::{DeviceIndex, Group};
use kinlog_store::Record;

use super::journal::{Chunk, Outlook, Spot};
use super::rows::{self, Key, LAYOUT, Prefix, Root, Summary};
use super::{ENTRY_RECORD, Engine, Held, LOCAL_RECORD, ORPHAN_RECORD};
use crate::{Error, Task};

/// Replaying less of the log than this is too quick to be worth a report.
const REPORTED_BYTES: u64 = 256 << 10;

impl Engine {
    /// Throws memory away and reads it back. A bad index is rebuilt.
    pub(super) fn reload(&mut self) -> Result<(), Error> {
        match self.store.rewind().map_err(Error::from).and_then(|()| self.load()) {
            Err(error) if error.blames_index() => self.rebuild(&error),
            other => other,
        }
    }

    /// Replays the whole log into an empty index. One that fails meanwhile gets a second chance.
    pub(super) fn rebuild(&mut self, why: &Error) -> Result<(), Error> {
        match self.rebuild_once(why) {
            Err(error) if error.blames_index() => self.rebuild_once(&error),
            other => other,
        }
    }

    fn rebuild_once(&mut self, why: &Error) -> Result<(), Error> {
        tracing::info!(why = why.index_fault(), "rebuilding the index from the log");
        self.store.reset_index()?;
        self.load()
    }

    fn load(&mut self) -> Result<(), Error> {
        self.changed.extend(self.groups.keys());
        self.groups.clear();
        self.inboxes.clear();
        self.unsaved.clear();
        self.untimed.clear();
        // Links may have been told of entries, waiting or staged, that are now forgotten.
        self.links.exchange.handle_close_all(CloseReason::Storage);
        let summaries = Key::new(Prefix::Group).rows(&self.store)?;
        let root = self.store.get(&Key::new(Prefix::Root).0)?.map(|root| rows::decode(&root));
        let root = root.transpose()?.unwrap_or(Root {
            layout: LAYOUT,
            groups: 0,
            last_event: Spot::default(),
        });
        if root.layout != LAYOUT || root.groups != summaries.len() {
            return Err(Error::index("it is incomplete, or from another release"));
        }
        self.journal.tail = Chunk { after: root.last_event, events: Vec::new() };
        for (number, (_, summary)) in (0..).zip(summaries) {
            self.load_group(number, rows::decode(&summary)?)?;
        }
        self.load_confirmed()?;
        let (start, end) = self.store.extent();
        let meter = (end - start >= REPORTED_BYTES).then(|| self.progress.begin(Task::Rebuild));
        while let Some(batch) = self.store.next_unindexed()? {
            meter.iter().for_each(|meter| meter.show(self.store.extent().0 - start, end - start));
            for record in batch {
                self.replay(record)?;
            }
            self.checkpoint_if_due()?;
        }
        self.load_joining()
    }

    /// Applies a group's membership entries again. Of its messages it needs only the tips.
    fn load_group(&mut self, number: u32, summary: Summary) -> Result<(), Error> {
        let logs = Key::of_group(Prefix::Log, number).rows(&self.store)?;
        let membership = Key::of_group(Prefix::Membership, number).rows(&self.store)?;
        if logs.len() as u64 != summary.message_logs || membership.len() != summary.membership {
            return Err(rows::bad_row());
        }
        let logs = logs.iter().map(|(key, branches)| {
            let author = key.last_chunk().ok_or_else(rows::bad_row)?;
            Ok((DeviceIndex::new(u32::from_be_bytes(*author) as usize), rows::decode(branches)?))
        });
        let group =
            Group::resume(summary.id, logs.collect::<Result<Vec<_>, Error>>()?, summary.clocks);
        let membership = membership.iter().map(|(_, location)| rows::decode_location(location));
        let membership = membership.collect::<Result<Vec<_>, _>>()?;
        let held = Held {
            membership: membership.clone(),
            message_entries: summary.message_entries,
            message_logs: summary.message_logs,
            bytes: summary.bytes,
            last_record: summary.last_record,
            ..Held::new(group, number)
        };
        self.groups.insert(summary.id, held);
        for location in membership {
            let record = self.store.read(location)?;
            let entry = UnverifiedEntry::decode(record.data)
                .map(UnverifiedEntry::assume_verified)
                .map_err(Error::index)?;
            self.apply(&entry)?.map_err(Error::index)?;
            self.open_keys(&entry, record.number, location);
        }
        self.groups.entry(summary.id).and_modify(|held| held.outlook = Outlook::of(held));
        Ok(())
    }

    fn replay(&mut self, record: Record) -> Result<(), Error> {
        let Record { number, kind, data, location } = record;
        let unusable =
            |why: &dyn ToString| Error::index(format!("record {number}: {}", why.to_string()));
        match kind {
            ENTRY_RECORD => {
                let entry = UnverifiedEntry::decode(data)
                    .map(UnverifiedEntry::assume_verified)
                    .map_err(|why| unusable(&why))?;
                let applied = self.apply(&entry)?.map_err(|why| unusable(&why))?;
                self.absorb(&entry, &applied, number, location)?;
            }
            LOCAL_RECORD => self.absorb_local(number, &data)?,
            ORPHAN_RECORD => self.index_orphan(number, location),
            // A release that adds a kind which older ones must not skip raises the log's version.
            _ => {}
        }
        Ok(())
    }
}
