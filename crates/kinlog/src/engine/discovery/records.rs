//! Signs this node's address record, and stores those of others.
//!
//! The log only grows, so a record is stored only if it says something new: it has other hosts, or the
//! stored one is getting old. For example, a member that restarts every hour at one address costs one
//! write in about two days. The records that are passed on are in the sync state's address book.
//!
//! Each new record is passed on, and makes diallers try at once. So after a few in quick succession, a
//! member's latest one waits for its turn.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use kinlog_core::addresses::{AddressRecord, LIFETIME};
use kinlog_core::sync::Room;
use kinlog_core::{GroupId, IdentityId};

use super::budget::Budget;
use crate::engine::db::{ADDRESS_RECORDS, Db, room};
use crate::engine::keys::Keys;
use crate::engine::peers::{Now, Peers};
use crate::types::Error;

const LIFETIME_MILLIS: u64 = LIFETIME.as_millis() as u64;
/// So many records may be stored at once, and one more after each interval. Any others are kept in
/// memory alone.
const WRITE_BURST: u32 = 256;
const WRITE_INTERVAL: Duration = Duration::from_secs(60);
/// So many records of one member are taken at once, and one more after each interval.
const MEMBER_BURST: u32 = 8;
const MEMBER_INTERVAL: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Records {
    hosts: Vec<String>,
    /// When this node's latest record expires.
    expires: u64,
    /// Whether that record has other hosts than these.
    is_outdated: bool,
    writes: Budget,
    taken: BTreeMap<IdentityId, Budget>,
    /// The latest record of each member that has used up its budget.
    waiting: BTreeMap<IdentityId, (GroupId, AddressRecord)>,
}

impl Records {
    pub(super) fn load(now: Now, db: &Db, peers: &mut Peers) -> Result<(), Error> {
        for ((group, _), record) in db.list(ADDRESS_RECORDS)? {
            peers.handle_record(now, &record, Some(group));
        }
        Ok(())
    }

    /// A node with no host signs nothing, so a command that only dials leaves a watcher's record alone.
    pub(super) fn set_hosts(&mut self, hosts: &[String]) {
        let is_loopback =
            |host: &String| host.parse().is_ok_and(|socket: SocketAddr| socket.ip().is_loopback());
        let is_all_loopback = hosts.iter().all(is_loopback);
        let shared = hosts.iter().filter(|host| is_all_loopback || !is_loopback(host));
        let shared = Vec::from_iter(shared.cloned());
        self.is_outdated = !shared.is_empty() && (self.is_outdated || shared != self.hosts);
        self.hosts = shared;
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Signs a new record, if the hosts have changed or the last one has used half its time.
    pub(super) fn renew(&mut self, now: Now, keys: &Keys, peers: &mut Peers) {
        let left = self.expires.saturating_sub(now.unix_millis);
        // The clock has been set back so far that the record is no use.
        let is_too_late = left > 2 * LIFETIME_MILLIS;
        if self.hosts.is_empty() || !(self.is_outdated || is_too_late || left < LIFETIME_MILLIS / 2)
        {
            return;
        }
        let after_last = if is_too_late { 0 } else { self.expires.saturating_add(1) };
        self.expires = now.unix_millis.saturating_add(LIFETIME_MILLIS).max(after_last);
        self.is_outdated = false;
        let record = AddressRecord::sign(keys.identity(), self.expires, self.hosts.clone());
        peers.handle_record(now, &record, None);
    }

    /// Takes the record of one of a group's members, and says whether it is current and new.
    pub(super) fn receive(
        &mut self,
        now: Now,
        db: &mut Db,
        peers: &mut Peers,
        group: GroupId,
        record: AddressRecord,
    ) -> Result<bool, Error> {
        let key = (group, record.member());
        if record.member() == db.me() || !self.take(now, peers, group, &record) {
            return Ok(false);
        }
        let says_the_same = |stored: AddressRecord| {
            stored.hosts() == record.hosts()
                && stored.expires().abs_diff(record.expires()) < LIFETIME_MILLIS / 4
        };
        if self.writes.allows_at(WRITE_BURST, WRITE_INTERVAL) <= now.elapsed
            && room::on_disk(db) == Room::Everything
            && !db.get(ADDRESS_RECORDS, &key)?.is_some_and(says_the_same)
        {
            self.writes.spend(now.elapsed, WRITE_INTERVAL);
            db.set(ADDRESS_RECORDS, &key, Some(&record))?;
        }
        Ok(true)
    }

    /// Takes, in memory alone, the waiting records whose turn has come. Returns their members.
    pub(super) fn take_waiting(&mut self, now: Now, peers: &mut Peers) -> Vec<IdentityId> {
        let is_due = |member: &_, _: &mut _| turn_of(&self.taken, member) <= now.elapsed;
        let mut due = Vec::from_iter(self.waiting.extract_if(.., is_due));
        due.retain(|(_, (group, record))| self.take(now, peers, *group, record));
        due.into_iter().map(|(member, _)| member).collect()
    }

    fn take(&mut self, now: Now, peers: &mut Peers, id: GroupId, record: &AddressRecord) -> bool {
        let member = record.member();
        if peers.address_book().is_news(now.unix_millis, record) {
            if turn_of(&self.taken, &member) > now.elapsed {
                if self.waiting.get(&member).is_none_or(|(_, it)| it.expires() < record.expires()) {
                    self.waiting.insert(member, (id, record.clone()));
                }
                return false;
            }
            self.taken.entry(member).or_default().spend(now.elapsed, MEMBER_INTERVAL);
        }
        peers.handle_record(now, record, Some(id))
    }
}

/// When a member's next record may be taken.
fn turn_of(taken: &BTreeMap<IdentityId, Budget>, member: &IdentityId) -> Duration {
    taken.get(member).map_or(Duration::ZERO, |it| it.allows_at(MEMBER_BURST, MEMBER_INTERVAL))
}
