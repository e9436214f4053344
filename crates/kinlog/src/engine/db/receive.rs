//! Entries from other peers, which pass through their group's inbox before they are ingested.
//!
//! An entry is ingested once its past is held and the rules for admitting allow it. For example, a
//! `re-add` that arrives before its `epoch-init` waits in the inbox, and is ingested right after that.

use kinlog_core::entry::WRONG_PAYLOAD;
use kinlog_core::sync::{BatchOutcome, Room};
use kinlog_core::{
    Entry, Format, Group, GroupId, IdentityId, Inbox, Malformed, Role, Source, limits,
};

use super::database::Db;
use super::group::GroupRef;
use super::history::{frees_room, is_unfilled, is_wholly_erased};
use super::quota::Allowance;
use super::room;
use super::rows::decode_entry;
use crate::engine::keys::Keys;
use crate::types::Error;

/// Why entries that may well be valid were not taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Obstacle {
    Quota,
    MissingPast,
}

/// Judges entries by the rules for admitting, and stages those that are admitted. Whatever was waiting
/// in the group's inbox is judged again too.
pub(crate) fn receive(
    db: &mut Db,
    keys: &mut Keys,
    id: GroupId,
    mut entries: Vec<Result<Entry, Malformed>>,
    source: Source,
) -> Result<BatchOutcome, Error> {
    let mut intake = Intake {
        allowance: room::allowance(db, id)?,
        inbox: db.memory.inboxes.remove(&id).unwrap_or_else(|| Inbox::new(keys.me())),
        empty: Group::new(id),
        outcome: BatchOutcome::default(),
    };
    // What a full disk has no room for would only make the commit fail.
    let room = db.space.room_for(id);
    entries.retain(|entry| entry.as_ref().map_or(true, |entry| room.fits(entry.is_message())));
    for entry in entries {
        intake.push(db, keys, entry, source)?;
        // The usual entry goes straight through. Once any has to wait, the rest are judged together,
        // because each change of the roster has every waiting entry judged again.
        if intake.inbox.len() == 1 {
            intake.ingest_admitted(db, keys)?;
        }
    }
    intake.ingest_admitted(db, keys)?;
    while intake.drop_overflow(db)? {
        intake.ingest_admitted(db, keys)?;
    }

    let Intake { inbox, mut outcome, allowance, .. } = intake;
    room::settle(db, id, allowance)?;
    db.counters.refused_entries += outcome.malformed.len() as u64;
    let inboxes = &mut db.memory.inboxes;
    if !inbox.is_empty() {
        inboxes.insert(id, inbox);
    }
    while inboxes.values().map(Inbox::bytes).sum::<usize>() > limits::ALL_WAITING_BYTES
        && let Some((&fullest, _)) = inboxes.iter().max_by_key(|(_, inbox)| inbox.bytes())
    {
        inboxes.remove(&fullest);
        outcome.overflowed.extend((fullest == id).then_some(source.peer));
    }
    Ok(outcome)
}

/// Judges again what waits in a group's inbox, after the group has changed in some other way.
pub(crate) fn receive_waiting(db: &mut Db, keys: &mut Keys, id: GroupId) -> Result<(), Error> {
    let source = Source { peer: db.me(), introducer: false, is_old: false };
    receive(db, keys, id, Vec::new(), source).map(drop)
}

/// What keeps out the entries that a peer has handed over, unless it is only that their author is out of
/// the group. `overflowed` says that the inbox dropped them because too many were waiting, in which
/// case it no longer knows what they waited for.
pub(crate) fn obstacle(
    db: &Db,
    id: GroupId,
    peer: IdentityId,
    overflowed: bool,
) -> Option<Obstacle> {
    if db.quota.room(id) < Room::Everything {
        return Some(Obstacle::Quota);
    }
    // The past of a former member's entries may have been turned away, and would be again.
    let is_former = db.find(id).and_then(|group| group.role(&peer)) == Some(Role::Former);
    let waits = db.memory.inboxes.get(&id).is_some_and(|inbox| inbox.lacks_past_from(peer));
    ((waits || overflowed) && !is_former).then_some(Obstacle::MissingPast)
}

/// One delivery of entries for one group.
struct Intake {
    inbox: Inbox,
    /// Stands in for the group until its `create` is held.
    empty: Group,
    allowance: Allowance,
    outcome: BatchOutcome,
}

impl Intake {
    fn push(
        &mut self,
        db: &mut Db,
        keys: &mut Keys,
        entry: Result<Entry, Malformed>,
        source: Source,
    ) -> Result<(), Error> {
        let id = self.empty.id();
        match entry {
            Ok(entry) if entry.group() == id && is_of_no_use(db, &entry)? => {
                self.outcome.known += 1
            }
            // The stub has been admitted, and its header decides what the payload is, whoever brings that.
            Ok(entry) if entry.group() == id && fills_a_stub(db, &entry)? => {
                self.ingest(db, keys, &entry)?
            }
            Ok(entry) if entry.group() == id => {
                let group = held_or(db, &self.empty);
                let is_new = self.inbox.handle_entry(group, &db.messages_of(id), entry, source)?;
                self.outcome.known += u64::from(!is_new);
            }
            Ok(_) => self.outcome.malformed.push(Malformed::Rule("it belongs to another group")),
            Err(malformed) => self.outcome.malformed.push(malformed),
        }
        Ok(())
    }

    fn ingest_admitted(&mut self, db: &mut Db, keys: &mut Keys) -> Result<(), Error> {
        while let Some(judged) = self.inbox.poll_admitted(held_or(db, &self.empty)) {
            self.ingest(db, keys, &without_erased_payload(db, judged.entry)?)?;
        }
        Ok(())
    }

    fn ingest(&mut self, db: &mut Db, keys: &mut Keys, entry: &Entry) -> Result<(), Error> {
        if entry.is_stub() && held_or(db, &self.empty).format() < Format::V2 {
            self.outcome.malformed.push(Malformed::Rule(WRONG_PAYLOAD));
            return Ok(());
        }
        let (bytes, groups) = (entry.bytes().len(), db.memory.groups.len());
        let makes_room =
            || db.find(entry.group()).map_or(Ok(false), |group| frees_room(group, entry));
        if (self.allowance.admits(bytes, entry.is_message()) || makes_room()?)
            && db.space.admits(entry.group(), bytes as u64, groups)
        {
            match db.ingest(keys, entry, false)? {
                Ok(()) => self.outcome.taken += 1,
                Err(malformed) => self.outcome.malformed.push(malformed),
            }
        }
        Ok(())
    }

    /// If too much is waiting, drops the entries of the peer that sent most. Says whether it did.
    fn drop_overflow(&mut self, db: &Db) -> Result<bool, Error> {
        let messages = db.messages_of(self.empty.id());
        let peer = self.inbox.poll_overflow(held_or(db, &self.empty), &messages)?;
        self.outcome.overflowed.extend(peer);
        Ok(peer.is_some())
    }
}

fn held_or<'a>(db: &'a Db, empty: &'a Group) -> &'a Group {
    db.find(empty.id()).map_or(empty, GroupRef::rules)
}

/// Whether an entry would only bring back what a compaction has removed, as those of an old bundle do.
fn is_of_no_use(db: &Db, entry: &Entry) -> Result<bool, Error> {
    let (id, header) = (entry.group(), entry.header());
    let group = db.find(id).filter(|group| group.history().summary.has_stubs);
    let Some(group) = group.filter(|_| entry.is_message() && !entry.is_stub()) else {
        return Ok(false);
    };
    let has_been_passed =
        group.log_of(&header.author).has_gap_from(header.seq) || is_unfilled(group, entry)?;
    Ok(has_been_passed && db.endings(id).since(group, entry)?.is_some())
}

/// A flooder that has not heard of an `erase` must not fill the room again that it has made.
fn without_erased_payload(db: &Db, entry: Entry) -> Result<Entry, Error> {
    let group = db.find(entry.group()).filter(|_| entry.is_message() && !entry.is_stub());
    let is_erased = group.map_or(Ok(false), |group| is_wholly_erased(group, &entry))?;
    if is_erased { decode_entry(entry.stub_bytes()) } else { Ok(entry) }
}

fn fills_a_stub(db: &Db, entry: &Entry) -> Result<bool, Error> {
    let group = db.find(entry.group()).filter(|_| !entry.is_stub());
    group.map_or(Ok(false), |group| is_unfilled(group, entry))
}
