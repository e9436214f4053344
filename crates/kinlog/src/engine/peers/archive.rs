//! The database, as the sync state machine reads it.

use std::cell::Cell;
use std::sync::Arc;

use kinlog_core::entry::Tip;
use kinlog_core::messages::Horizon;
use kinlog_core::sync::{Archive, Lack, Portion, Room};
use kinlog_core::{Group, GroupId, IdentityId, IndexError, MessageIndex, Position, Span};

use crate::engine::db::{self, Db, Endings, GroupRef, OfferAnswer, room};
use crate::types::Error;

/// The state machine knows of one error only, so this keeps the real one.
pub(super) struct DbArchive<'a> {
    db: &'a Db,
    error: Cell<Option<Error>>,
}

impl<'a> DbArchive<'a> {
    pub(super) fn of(db: &'a Db) -> Self {
        Self { db, error: Cell::new(None) }
    }

    /// The cause of an error that the state machine has returned. It may be the log, and not the index.
    pub(super) fn explain(&self, error: IndexError) -> Error {
        self.error.take().unwrap_or_else(|| error.into())
    }

    fn keep(&self, error: Error) -> IndexError {
        self.error.set(Some(error));
        IndexError
    }
}

impl Archive for DbArchive<'_> {
    fn room(&self, id: GroupId) -> Room {
        room::for_group(self.db, id)
    }

    fn group_ids(&self) -> Vec<GroupId> {
        self.db.groups().map(|group| group.id()).collect()
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        self.db.find(id).map(GroupRef::rules)
    }

    fn message_index(&self, id: GroupId) -> Box<dyn MessageIndex + '_> {
        Box::new(self.db.messages_of(id))
    }

    fn membership_entry(&self, id: GroupId, at: Position) -> Result<Vec<u8>, IndexError> {
        let location = self.db.find(id).and_then(|group| group.membership_location(at));
        let record = self.db.record_at(location.ok_or(IndexError)?);
        record.map(|record| record.data).map_err(|error| self.keep(error))
    }

    fn message_entries(
        &self,
        id: GroupId,
        span: Span,
        bytes: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError> {
        let mut entries = Vec::new();
        let mut total = 0;
        let walked =
            self.db.find(id).ok_or(IndexError)?.message_index().walk(span, &mut |tip, row| {
                total += row.location.size();
                entries.push((tip, self.db.record_at(row.location)?.data));
                Ok(total < bytes)
            });
        walked.map(|()| entries).map_err(|error| self.keep(error))
    }

    fn serve(
        &self,
        id: GroupId,
        span: Span,
        portion: Portion,
    ) -> Result<Vec<(u64, Vec<u8>)>, IndexError> {
        let group = self.db.find(id).ok_or(IndexError)?;
        let served = Endings::at(self.db.now(), portion.keep).serve(group, span, portion);
        served.map_err(|error| self.keep(error))
    }

    fn lacks(&self, id: GroupId) -> Result<Arc<[Lack]>, IndexError> {
        let lacks = self.db.lacks(id).map_err(|error| self.keep(error))?;
        Ok(lacks.map(|lacks| lacks.entries).unwrap_or_default())
    }

    fn admins_erases(&self, id: GroupId) -> Result<Vec<(IdentityId, Span)>, IndexError> {
        self.db.find(id).map_or(Ok(Vec::new()), db::admins_erases).map_err(|error| self.keep(error))
    }

    fn horizon(&self, id: GroupId) -> Result<Option<(Horizon, u64)>, IndexError> {
        let lacks = self.db.lacks(id).map_err(|error| self.keep(error))?;
        Ok(lacks.map(|lacks| (lacks.horizon, self.db.now())))
    }

    fn joins_through(&self, id: GroupId, peer: IdentityId) -> bool {
        let accepted =
            self.db.offers().get(&id).filter(|offer| offer.answer == OfferAnswer::Accepted);
        accepted.is_some_and(|offer| offer.peers.iter().any(|(offerer, _)| *offerer == peer))
    }
}
