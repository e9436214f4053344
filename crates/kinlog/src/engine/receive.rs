//! Entries and announcements from other peers.

use kinlog_core::{
    Entry, EntryId, Group, GroupId, IdentityId, Inbox, LogTip, Malformed, Source, limits,
};

use super::rows::GroupShelf;
use super::{Engine, Table};
use crate::Error;

/// What became of some entries that a peer handed over.
#[derive(Default)]
pub(crate) struct Intake {
    /// How many were taken, those that had been waiting included.
    pub(crate) taken: u64,
    /// How many were already held.
    pub(crate) known: u64,
    /// Those that break a rule.
    pub(crate) malformed: Vec<(EntryId, Malformed)>,
    /// The peers whose waiting entries were forgotten, because there were too many.
    pub(crate) overflowed: Vec<IdentityId>,
}

impl Engine {
    /// Judges entries by the rules for admitting, and stages those that are taken.
    pub(crate) fn receive(
        &mut self,
        id: GroupId,
        entries: &[Entry],
        source: Source,
    ) -> Result<Intake, Error> {
        let mut inbox = self.inboxes.remove(&id).unwrap_or_else(|| Inbox::new(self.me()));
        let (mut intake, empty) = (Intake::default(), Group::new(id));
        for entry in entries {
            let (group, shelf) = self.group_or(&empty);
            if entry.group() != id {
                intake.malformed.push((entry.id(), Malformed::Rule("it belongs to another group")));
            } else if !inbox.handle_entry(group, &shelf, entry.clone(), source)? {
                intake.known += 1;
            }
        }
        loop {
            while let Some(judged) = inbox.poll_admitted(self.group_or(&empty).0) {
                match self.take(&judged.entry)? {
                    Ok(()) => intake.taken += 1,
                    Err(malformed) => intake.malformed.push((judged.entry.id(), malformed)),
                }
            }
            let (group, shelf) = self.group_or(&empty);
            match inbox.poll_overflow(group, &shelf)? {
                Some(peer) => intake.overflowed.push(peer),
                None => break,
            }
        }
        if self.inboxes.values().chain([&inbox]).map(Inbox::bytes).sum::<usize>()
            > limits::ALL_WAITING_BYTES
        {
            intake.overflowed.push(source.peer);
        } else if !inbox.is_empty() {
            self.inboxes.insert(id, inbox);
        }
        Ok(intake)
    }

    /// Stages what a peer's announcement adds to what is held, in place of its last one.
    pub(crate) fn note_announcement(
        &mut self,
        id: GroupId,
        peer: IdentityId,
        tips: &[LogTip],
    ) -> Result<(), Error> {
        let Some(held) = self.groups.get(&id).filter(|held| held.group.role(&peer).is_some())
        else {
            return Ok(());
        };
        let mut unheld = held.group.unheld(tips, &GroupShelf::new(&self.store, held.number))?;
        unheld.truncate(limits::LISTED);
        let key = [&id.as_bytes()[..], peer.as_bytes()].concat();
        self.set_local(Table::Announcements, &key, Some(&unheld).filter(|tips| !tips.is_empty()))?;
        Ok(())
    }

    /// A group and its shelf, or the empty stand-in if not even its `create` is held.
    fn group_or<'a>(&'a self, empty: &'a Group) -> (&'a Group, GroupShelf<'a>) {
        let held = self.groups.get(&empty.id());
        let number = held.map_or(u32::MAX, |held| held.number);
        (held.map_or(empty, |held| &held.group), GroupShelf::new(&self.store, number))
    }
}
