//! What a peer may be sent, and the tips that announce it.
//!
//! Members and replicas are served everything. Someone who is out is served only the entries that
//! say so, with their past, and a stranger is served nothing. For example, Carol is sent the entry
//! that excluded her, so that she learns of it, but not the new epoch or anything else that came
//! after.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Group;
use crate::entry::{Format, Pool, Tip};
use crate::history::Past;
use crate::id::{GroupId, IdentityId};
use crate::index::{Position, sorted_set};
use crate::messages::{IndexError, MessageIndex, MessageLog};

/// What one identity may be served.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// It is a member, a replica of the pool, or a recovery key with a live device seat.
    Everything,
    /// Its seats have all ended, or the pool has dropped it. It is served only these entries, which
    /// say so, and their past.
    Notice(Past),
    /// It is a stranger.
    #[default]
    Nothing,
}

/// The tips of a group's logs, as one peer announces them to another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tips {
    /// The membership entries that are in the past of no other.
    pub membership: Vec<LogTip>,
    /// The end of each branch of each message log.
    pub messages: Vec<LogTip>,
}

/// The end of one author's log, or of a branch of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogTip {
    /// Whose log it is.
    pub author: IdentityId,
    /// Its last entry.
    pub tip: Tip,
}

impl Tips {
    /// Whether the tips of a bundle lack the mark of [`Group::bundle_tips`].
    pub fn are_from_old_release(&self, group: GroupId) -> bool {
        self.membership.first().is_none_or(|first| first.tip.id != group.entry())
    }

    /// Marks the tips of a bundle as those of a node that may lack messages before them, by giving the
    /// `create` twice. They must be from [`Group::bundle_tips`], in format 2.
    pub fn mark_as_partial(&mut self) {
        self.membership.splice(..0, self.membership.first().copied());
    }

    /// Whether the tips of a bundle have that mark.
    pub fn are_partial(&self) -> bool {
        matches!(self.membership[..], [first, second, ..] if first == second)
    }

    /// The tips of the message logs, grouped by their authors.
    pub fn by_author(&self) -> BTreeMap<IdentityId, Vec<Tip>> {
        let mut logs = BTreeMap::<IdentityId, Vec<Tip>>::new();
        for log in &self.messages {
            logs.entry(log.author).or_default().push(log.tip);
        }
        logs
    }
}

impl Group {
    /// What an identity may be served, by this peer's own view.
    pub fn access(&self, peer: &IdentityId) -> Access {
        if self.is_replica(peer) || self.people().can_sign(peer) {
            return Access::Everything;
        }
        let seats = &self.roster.seats;
        let own = || self.device(peer).into_iter().flat_map(|device| seats.of_holder(device));
        let people = sorted_set(own().map(|(_, seat)| seat.person));
        let all = own().chain(people.into_iter().flat_map(|person| seats.of_person(person)));
        let ended = all.flat_map(|(_, seat)| {
            self.roster.enders(&self.history, seat).into_iter().chain([seat.entry])
        });
        let entries: BTreeSet<Position> = ended.chain(self.removal_from_pool(peer)).collect();
        if entries.is_empty() {
            Access::Nothing
        } else {
            Access::Notice(self.history.past(entries))
        }
    }

    /// Whether a device that holds a recovery key may fetch the group in order to recover it. The account's
    /// own group is not recovered, but founded anew.
    pub fn is_recoverable_by(&self, key: &IdentityId) -> bool {
        !self.is_account() && self.people().recovered_by(key).is_some()
    }

    /// The replicas of the pool before the present one that are no longer in it.
    pub fn dropped_replicas(&self) -> impl Iterator<Item = &(IdentityId, String)> {
        let before = self
            .pool
            .standing(&self.roster)
            .nth(1)
            .into_iter()
            .flat_map(|(_, pool)| &pool.replicas);
        before.filter(|(id, _)| !self.is_replica(id))
    }

    /// The `set-replicas` that removed an identity from the pool. That replica is served it,
    /// because members who can reach only that replica have no other way to learn of the new pool.
    fn removal_from_pool(&self, id: &IdentityId) -> Option<Position> {
        let names = |pool: &Pool| pool.replicas.iter().any(|(replica, _)| replica == id);
        let last_named = self.pool.standing(&self.roster).position(|(_, pool)| names(pool))?;
        self.pool.standing(&self.roster).nth(last_named.checked_sub(1)?).map(|(at, _)| *at)
    }

    /// Whether a membership entry may be served.
    pub fn serves(&self, access: &Access, entry: Position) -> bool {
        match access {
            Access::Everything => true,
            Access::Notice(past) => past.contains(entry),
            Access::Nothing => false,
        }
    }

    /// Whether an identity is, or has ever been, a member, a recovery key or a replica.
    pub fn knows(&self, id: &IdentityId) -> bool {
        let has_had_seat = |holder| self.roster.seats.of_holder(holder).next().is_some();
        self.device(id).is_some_and(has_had_seat)
            || self.is_replica(id)
            || self.removal_from_pool(id).is_some()
    }

    /// The tips of what may be served.
    pub fn tips(&self, access: &Access) -> Tips {
        let logs = self.logs.iter().filter(|_| *access == Access::Everything);
        let messages = logs.flat_map(|(&device, log)| {
            let author = self.roster.id(device);
            log.announced_tips().into_iter().map(move |tip| LogTip { author, tip })
        });
        Tips { membership: self.membership_tips(access), messages: messages.collect() }
    }

    /// The tips with which a bundle starts. In format 2 the `create` comes first. That tells an old release
    /// nothing new, and shows a later one that the exporter understands the format.
    pub fn bundle_tips(&self, access: &Access) -> Tips {
        let mut tips = self.tips(access);
        if self.format() >= Format::V2 && tips.are_from_old_release(self.id()) {
            tips.membership.insert(0, self.log_tip(Position::CREATE));
        }
        tips
    }

    /// The tips of the membership entries that may be served.
    pub fn membership_tips(&self, access: &Access) -> Vec<LogTip> {
        let tips = match access {
            Access::Everything => self.history.tips().iter().copied().collect(),
            Access::Notice(past) => past.tips().to_vec(),
            Access::Nothing => Vec::new(),
        };
        tips.into_iter().map(|at| self.log_tip(at)).collect()
    }

    /// The tips of one author's message log.
    pub fn message_tips(&self, author: &IdentityId) -> Vec<Tip> {
        self.log_of(author).0.map_or_else(Vec::new, MessageLog::announced_tips)
    }

    /// The highest sequence number that is held of one author's message log, or 0.
    pub fn message_height(&self, author: &IdentityId) -> u64 {
        self.log_of(author).0.map_or(0, MessageLog::height)
    }

    /// Filters announced message tips down to those that are not held, and whose authors have had a
    /// seat. Only those can add anything to a cut, so only they are worth storing.
    pub fn unheld(
        &self,
        announced: &[LogTip],
        index: &dyn MessageIndex,
    ) -> Result<Vec<LogTip>, IndexError> {
        let mut unheld = Vec::new();
        for log in announced {
            if self.role(&log.author).is_some()
                && self.find_message(&log.author, log.tip, index)?.is_none()
            {
                unheld.push(*log);
            }
        }
        Ok(unheld)
    }
}
