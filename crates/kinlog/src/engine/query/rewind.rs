//! Takes consumers back when messages that they have passed become readable.
//!
//! A message's event is at the record that brings its key. A node that could not open that key at the time
//! reported nothing there. It can later if a secret is put back in the file `keys`, or if it ran a release
//! that knew no device keys or tree nodes. So each acknowledgement notes what was lacking, and once that is
//! found, every consumer goes back to where it was first needed. Some events then come twice, and none is lost.

use kinlog_core::GroupId;

use crate::engine::db::{self, CONSUMERS, Db, GroupRef, LOST_KEYS};
use crate::types::{Error, EventPosition};

/// How many chunks of the index are read at a time.
const CHUNKS: usize = 24;

/// The secrets that are lacking, in each group where that has changed since it was last noted.
#[derive(Default)]
pub(super) struct Lacking(Vec<(GroupId, Vec<u64>)>);

/// Stages that consumers go back, if anything is readable that was not when they last acknowledged.
pub(super) fn rewind_consumers(db: &mut Db) -> Result<Lacking, Error> {
    let (mut found, mut lacking) = (Vec::new(), Lacking::default());
    for group in db.groups() {
        let Some(first) = group.first_record_with_named_keys() else { continue };
        let (were_lost, lost) = (db.get(LOST_KEYS, &group.id())?, lost_keys(db, group)?);
        match &were_lost {
            Some(were_lost) => found.extend(were_lost.iter().filter(|it| !lost.contains(it))),
            None => found.push(first),
        }
        lacking.0.extend((were_lost.as_ref() != Some(&lost)).then_some((group.id(), lost)));
    }
    let Some(record) = found.into_iter().min() else { return Ok(lacking) };
    let mut ahead = db.list(CONSUMERS)?;
    ahead.retain(|(_, (acked, _))| acked.record >= record);
    if !ahead.is_empty() {
        let start = (last_event_before(db, record)?, u16::MAX);
        ahead.iter().try_for_each(|(name, _)| db.set(CONSUMERS, name, Some(&start)).map(drop))?;
    }
    Ok(lacking)
}

/// Stages what [`rewind_consumers`] has found to be lacking. It goes with each acknowledgement.
pub(super) fn note_lost_keys(db: &mut Db, Lacking(groups): Lacking) -> Result<(), Error> {
    groups.iter().try_for_each(|(id, lost)| db.set(LOST_KEYS, id, Some(lost)).map(drop))
}

/// The records of the own published keys whose secrets are lost, in order.
fn lost_keys(db: &Db, group: GroupRef<'_>) -> Result<Vec<u64>, Error> {
    let record =
        |at| Ok(db.record_at(group.membership_location(at).ok_or_else(db::bad_row)?)?.number);
    group.keys().keyring().lost_keys().into_iter().map(record).collect()
}

fn last_event_before(db: &Db, record: u64) -> Result<EventPosition, Error> {
    let mut last = EventPosition::default();
    loop {
        let page = db.events_from(last, CHUNKS)?.into_iter().map(|event| event.0);
        match page.take_while(|position| position.record < record).last() {
            Some(position) if position != last => last = position,
            _ => return Ok(last),
        }
    }
}
