//! Lists message entries by topic, so that a walk of one topic reads no others.
//!
//! A topic is encrypted, so an entry is listed only once its epoch's key has arrived. A replica lists none.

use kinlog_core::crypto::Identity;
use kinlog_core::{Entry, EpochId, LogBranch};
use kinlog_store::{Location, Store};

use super::group::GroupState;
use super::message_rows::{self, MessageRow};
use super::rows::{self, RowKey};
use super::topic_tag::TopicTag;
use crate::types::Error;

/// Writes the rows by topic of one group.
pub(super) struct TopicIndexer<'a> {
    pub(super) store: &'a mut Store,
    pub(super) state: &'a GroupState,
    pub(super) identity: &'a Identity,
}

impl TopicIndexer<'_> {
    /// Lists a message entry, if it has a topic that can be read.
    pub(super) fn handle_message(&mut self, entry: &Entry, place: LogBranch, location: Location) {
        let group = self.state.view(self.store);
        if let Some(topic) = group.keys().keyring().topic(&group, entry) {
            let listing = (group.number(), TopicTag::of(self.identity, &topic));
            message_rows::insert_by_topic(self.store, listing, entry, place, location);
        }
    }

    /// Lists the entries that have been waiting for an epoch's key. This must come before their events, which
    /// end the wait.
    pub(super) fn handle_key(&mut self, epoch: EpochId) -> Result<(), Error> {
        let number = self.state.view(self.store).number();
        for (_, value) in RowKey::awaiting_key(number, epoch).rows(self.store)? {
            let MessageRow { location, branch } = MessageRow::decode(&value)?;
            let entry = rows::decode_entry(self.store.read(location)?.data)?;
            let author =
                self.state.rules.device(&entry.header().author).ok_or_else(rows::bad_row)?;
            self.handle_message(&entry, LogBranch { author, branch }, location);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kinlog_core::{Labels, Topic};
    use kinlog_store::Direction;

    use super::*;
    use crate::engine::testing::founder;
    use crate::types::Settings;

    #[test]
    fn a_topic_has_rows_for_its_own_entries_alone() {
        let (mut node, group) = founder(&Settings::default(), &[2]);
        let topic = |text| Topic::new(text).unwrap();
        let ids = [Some("names"), None, Some("notes"), Some("names")].map(|text| {
            let labels = Labels { topic: text.map(topic), ..Labels::default() };
            node.engine.writer().publish_with(group, &[b"x"], &labels).unwrap()[0].entry()
        });
        let (db, tag) =
            (&node.engine.db, TopicTag::of(node.engine.keys.identity(), &topic("names")));
        let rows = db.messages_of(group).by_clock(Some(tag), None, Direction::Forward, 10).unwrap();
        let listed = rows.iter().map(|(_, row)| db.entry_at(row.location).unwrap().id());
        assert_eq!(Vec::from_iter(listed), [ids[0], ids[3]]);
    }
}
