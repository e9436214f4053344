//! Entries and announcements from other peers.

use kinlog_core::sync::{Archive, Receipt};
use kinlog_core::{
    Entry, Group, GroupId, IdentityId, Inbox, LogTip, Malformed, Role, Source, limits,
};

use super::quota::Ration;
use super::rows::GroupShelf;
use super::{Engine, Table};
use crate::Error;

/// Why entries that may well count were not taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    Quota,
    MissingPast,
}

impl Engine {
    /// Judges entries by the rules for admitting, and stages those that are taken.
    pub(crate) fn receive(
        &mut self,
        id: GroupId,
        entries: impl IntoIterator<Item = Result<Entry, Malformed>>,
        source: Source,
    ) -> Result<Receipt, Error> {
        let mut inbox = self.inboxes.remove(&id).unwrap_or_else(|| Inbox::new(self.me()));
        let (mut receipt, empty) = (Receipt::default(), Group::new(id));
        let mut ration = self.ration(id);
        for entry in entries {
            let (group, shelf) = self.group_or(&empty);
            match entry {
                Ok(entry) if entry.group() == id => {
                    receipt.known += u64::from(!inbox.handle_entry(group, &shelf, entry, source)?);
                }
                Ok(_) => receipt.malformed.push(Malformed::Rule("it belongs to another group")),
                Err(malformed) => receipt.malformed.push(malformed),
            }
            // The usual entry goes straight through. Once any waits, the rest are judged together,
            // since each change of roster would have all that waits judged again.
            if inbox.len() == 1 {
                self.take_admitted(&mut inbox, &empty, &mut ration, &mut receipt)?;
            }
        }
        loop {
            self.take_admitted(&mut inbox, &empty, &mut ration, &mut receipt)?;
            let (group, shelf) = self.group_or(&empty);
            match inbox.poll_overflow(group, &shelf)? {
                Some(peer) => receipt.overflowed.push(peer),
                None => break,
            }
        }
        self.counters.refused_entries += receipt.malformed.len() as u64;
        if !inbox.is_empty() {
            self.inboxes.insert(id, inbox);
        }
        while self.inboxes.values().map(Inbox::bytes).sum::<usize>() > limits::ALL_WAITING_BYTES
            && let Some((&fullest, _)) = self.inboxes.iter().max_by_key(|(_, inbox)| inbox.bytes())
        {
            self.inboxes.remove(&fullest);
            receipt.overflowed.extend((fullest == id).then_some(source.peer));
        }
        Ok(receipt)
    }

    /// What keeps out entries that a peer has handed over, other than the lack of anyone to vouch for
    /// them. Once too many wait they are `dropped`, and with them the sign of what they waited for.
    pub(crate) fn obstacle(
        &self,
        id: GroupId,
        peer: IdentityId,
        dropped: bool,
    ) -> Option<Obstacle> {
        if !self.holdings().has_room(id) {
            return Some(Obstacle::Quota);
        }
        // What a former member's entries follow may have been turned away, and would be again.
        let role = self.groups.get(&id).and_then(|held| held.group.role(&peer));
        let waits = self.inboxes.get(&id).is_some_and(|inbox| inbox.lacks_past_from(peer));
        ((waits || dropped) && role != Some(Role::Former)).then_some(Obstacle::MissingPast)
    }

    /// What was turned away is judged again whenever the roster changes, by this node's hand too.
    pub(super) fn rejudge_waiting(&mut self, id: GroupId) -> Result<(), Error> {
        self.receive(id, [], Source { peer: self.me(), introducer: false }).map(drop)
    }

    /// Stages what a member's announcement adds to what is held, in place of its last one. No cut
    /// takes anyone else's word.
    pub(super) fn note_announcement(
        &mut self,
        id: GroupId,
        peer: IdentityId,
        tips: &[LogTip],
    ) -> Result<(), Error> {
        let Some(held) = self.groups.get(&id).filter(|held| held.group.is_member(&peer)) else {
            return Ok(());
        };
        let mut unheld = held.group.unheld(tips, &GroupShelf::new(&self.store, held.number))?;
        unheld.truncate(limits::LISTED);
        let key = [&id.as_bytes()[..], peer.as_bytes()].concat();
        self.set_local(Table::Announcements, &key, Some(&unheld).filter(|tips| !tips.is_empty()))?;
        Ok(())
    }

    fn take_admitted(
        &mut self,
        inbox: &mut Inbox,
        empty: &Group,
        ration: &mut Option<Ration>,
        receipt: &mut Receipt,
    ) -> Result<(), Error> {
        while let Some(judged) = inbox.poll_admitted(self.group_or(empty).0) {
            if ration.as_mut().is_some_and(|ration| !self.quota.fits(ration, &judged.entry)) {
                continue;
            }
            match self.take(&judged.entry, false)? {
                Ok(()) => receipt.taken += 1,
                Err(malformed) => receipt.malformed.push(malformed),
            }
        }
        Ok(())
    }

    /// A group and its shelf, or the empty stand-in if not even its `create` is held.
    fn group_or<'a>(&'a self, empty: &'a Group) -> (&'a Group, GroupShelf<'a>) {
        let held = self.groups.get(&empty.id());
        let number = held.map_or(u32::MAX, |held| held.number);
        (held.map_or(empty, |held| &held.group), GroupShelf::new(&self.store, number))
    }
}
