//! Finds a cursor's place in the stream, after a compaction or a `forget` has taken events away.
//!
//! Records keep their numbers, but the later events of one record move up if an earlier one goes. For example,
//! a key brought five messages, a reader has had three, and the first two expire. Its cursor names step 2,
//! and the third message is now at step 0. The tag in the cursor finds it there.

use crate::engine::db::{Db, EventRecord, LAST_FORGET, LAST_REMOVAL, StoredEvent};
use crate::types::{Cursor, CursorError, Error, EventPosition};

/// How many chunks of the index are read at a time.
const CHUNKS: usize = 8;

/// Fails unless a reader can go on from a cursor.
pub(super) fn check(db: &Db, cursor: Cursor) -> Result<(), Error> {
    if cursor.log != db.log_tag() {
        return Err(CursorError::Foreign.into());
    }
    let event = cursor.event;
    if find(db, event)?.is_ok() {
        return Ok(());
    }
    // A `forget` takes all of a record's events, and a compaction some, but never from a message that stays.
    let first = db.events_from(EventPosition { step: 0, ..event }, 1)?.into_iter().next();
    let left = first.filter(|it| it.0.record == event.record).map(|it| it.2);
    let is_its_message = match &left {
        Some(message @ StoredEvent::Messages(_)) => message
            .location()
            .map(|at| db.record_at(at))
            .transpose()?
            .is_some_and(|it| it.number == event.record),
        _ => false,
    };
    let reaches = |table| db.get(table, &()).map(|last| last >= Some(event.record));
    if (left.is_none() && reaches(LAST_FORGET)?) || (!is_its_message && reaches(LAST_REMOVAL)?) {
        return Ok(());
    }
    Err(CursorError::Lost.into())
}

/// Where a cursor's event is now. If it has gone, that is before all of its record's events about messages, so
/// none is missed. Any of those that outlast it come again.
pub(super) fn follow(db: &Db, cursor: Cursor) -> Result<Cursor, Error> {
    Ok(match find(db, cursor.event)? {
        Ok(event) => Cursor { event, ..cursor },
        Err(before) => Cursor { event: before, message: u16::MAX, ..cursor },
    })
}

/// The position of an event or, if it has gone, one from which to go on.
fn find(db: &Db, wanted: EventPosition) -> Result<Result<EventPosition, EventPosition>, Error> {
    let Some(earlier_record) = wanted.record.checked_sub(1) else { return Ok(Ok(wanted)) };
    let there = db.events_from(wanted, 1)?.into_iter().next();
    if let Some(EventRecord(position, _, event)) =
        there.filter(|it| (it.0.record, it.0.step) == (wanted.record, wanted.step))
    {
        if position == wanted {
            return Ok(Ok(position));
        }
        // A release that knows only format 1 gave out cursors without tags.
        let about = event.location().map(|at| db.entry_at(at)).transpose()?.map(|entry| entry.id());
        if position.check ^ event.tag(about) == wanted.check {
            return Ok(Ok(position));
        }
    }
    let mut from = EventPosition { step: 0, ..wanted };
    let mut before = EventPosition { record: earlier_record, step: u32::MAX, check: 0 };
    loop {
        let mut earlier = db.events_from(from, CHUNKS)?;
        earlier.retain(|EventRecord(at, ..)| at.record == wanted.record && at.step < wanted.step);
        let Some(last) = earlier.last() else { return Ok(Err(before)) };
        from.step = last.0.step + 1;
        for EventRecord(position, _, event) in earlier {
            if position.check == wanted.check && event.is_about_messages() {
                return Ok(Ok(position));
            }
            before = if event.is_about_messages() { before } else { position };
        }
    }
}
