//! The database, as the sync state machine reads it.

use kinlog_core::entry::Tip;
use kinlog_core::sync::Archive;
use kinlog_core::{Group, GroupId, IdentityId, IndexError, MessageIndex, Position, Span};

use crate::engine::db::{Db, GroupRef, OfferAnswer};

impl Archive for Db {
    fn has_room(&self, id: GroupId) -> bool {
        self.has_room_for(id)
    }

    fn group_ids(&self) -> Vec<GroupId> {
        self.groups().map(|group| group.id()).collect()
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        self.find(id).map(GroupRef::rules)
    }

    fn message_index(&self, id: GroupId) -> Box<dyn MessageIndex + '_> {
        Box::new(self.messages_of(id))
    }

    fn membership_entry(&self, id: GroupId, at: Position) -> Result<Vec<u8>, IndexError> {
        let location = self.find(id).and_then(|group| group.membership_location(at));
        let record = self.record_at(location.ok_or(IndexError)?);
        record.map(|record| record.data).map_err(|_| IndexError)
    }

    fn message_entries(
        &self,
        id: GroupId,
        span: Span,
        bytes: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError> {
        let mut entries = Vec::new();
        let mut total = 0;
        let walked = self.find(id).ok_or(IndexError)?.walk(span, &mut |tip, row| {
            total += row.location.size();
            entries.push((tip, self.record_at(row.location)?.data));
            Ok(total < bytes)
        });
        walked.map(|()| entries).map_err(|_| IndexError)
    }

    fn joins_through(&self, id: GroupId, peer: IdentityId) -> bool {
        let accepted = self.offers().get(&id).filter(|offer| offer.answer == OfferAnswer::Accepted);
        accepted.is_some_and(|offer| offer.peers.iter().any(|(offerer, _)| *offerer == peer))
    }
}
