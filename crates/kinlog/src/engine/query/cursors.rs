//! Finds a cursor's place in the stream, after a compaction or a `forget` has taken events away.
//!
//! Records keep their numbers, but the later events of one record move up if an earlier one goes. For example,
//! a key brought five messages, a reader has had three, and the first two expire. Its cursor names step 2,
//! and the third message is now at step 0. The tag in the cursor finds it there.

use crate::engine::db::{Db, EventRecord, LAST_FORGET};
use crate::types::{Cursor, CursorError, Error, EventPosition};

/// How many chunks of the index are read at a time.
const CHUNKS: usize = 8;

/// Fails unless a reader can go on from a cursor.
pub(super) fn check(db: &Db, cursor: Cursor) -> Result<(), Error> {
    if cursor.log != db.log_tag() {
        return Err(CursorError::Foreign.into());
    }
    let event = cursor.event;
    let may_have_gone = db.get(LAST_FORGET, &())?.is_some_and(|last| event.record <= last);
    if event == EventPosition::default() || may_have_gone || find(db, event)?.is_some() {
        return Ok(());
    }
    Err(CursorError::Lost.into())
}

/// Where a cursor's event is now. If it has gone, that is before all that are left of its record, so a few
/// events may come twice, and none is missed.
pub(super) fn follow(db: &Db, cursor: Cursor) -> Result<Cursor, Error> {
    let record = cursor.event.record;
    let before = EventPosition { record: record.saturating_sub(1), step: u32::MAX, check: 0 };
    Ok(match find(db, cursor.event)? {
        Some(event) => Cursor { event, ..cursor },
        None if record == 0 => cursor,
        None => Cursor { event: before, message: u16::MAX, ..cursor },
    })
}

fn find(db: &Db, wanted: EventPosition) -> Result<Option<EventPosition>, Error> {
    let there = db.events_from(wanted, 1)?.into_iter().next();
    if let Some(EventRecord(position, _, event)) =
        there.filter(|it| (it.0.record, it.0.step) == (wanted.record, wanted.step))
    {
        if position == wanted {
            return Ok(Some(position));
        }
        // A release that knows only format 1 gave out cursors without tags.
        let about = event.location().map(|at| db.entry_at(at)).transpose()?.map(|entry| entry.id());
        if position.check ^ event.tag(about) == wanted.check {
            return Ok(Some(position));
        }
    }
    let mut from = EventPosition { step: 0, ..wanted };
    loop {
        let mut earlier =
            Vec::from_iter(db.events_from(from, CHUNKS)?.into_iter().map(|event| event.0));
        earlier.retain(|it| it.record == wanted.record && it.step < wanted.step);
        match (earlier.iter().find(|it| it.check == wanted.check), earlier.last()) {
            (None, Some(last)) => from.step = last.step + 1,
            (found, _) => return Ok(found.copied()),
        }
    }
}
