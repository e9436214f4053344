//! Which address records a link's peer is sent.
//!
//! A record goes only to a member or a replica of a group in which it is shared. The peer gets this
//! node's own, and a sample of the others that differs from link to link, with those who are online
//! first. So a link costs the same in a group of any size, and each member comes to know a few others.

use std::collections::{BTreeMap, BTreeSet};

use super::burst::Burst;
use crate::addresses::AddressRecord;
use crate::group::Group;
use crate::id::{GroupId, IdentityId};
use crate::sync::frame::{Message, Packer};
use crate::{cbor, limits};

#[derive(Default)]
pub(super) struct AddressSender {
    /// The groups whose rosters the peer knows, each with its number of membership entries then.
    /// Until it knows a roster, it would ignore a newcomer's record.
    known_rosters: BTreeMap<GroupId, usize>,
    /// The members that the peer is told of. They keep their places while they are in their group.
    told: BTreeMap<IdentityId, Told>,
    /// The members whose records have changed since the last burst.
    changed: BTreeSet<IdentityId>,
    /// The records to send, each with the group that allows it.
    queue: BTreeMap<IdentityId, GroupId>,
}

/// The last record that was chosen for a member.
struct Told {
    /// The group that allowed it.
    group: GroupId,
    expires: u64,
}

impl AddressSender {
    pub(super) fn handle_record(&mut self, member: IdentityId) {
        self.changed.insert(member);
    }

    /// Queues the records that the dirty groups and the changed records call for.
    pub(super) fn choose(&mut self, burst: &Burst<'_>) {
        let changed = std::mem::take(&mut self.changed);
        if !burst.terms.is_version_2() {
            return;
        }
        for id in burst.sessions.dirty() {
            let Some(group) = shared(burst, id) else {
                if self.known_rosters.remove(&id).is_some() {
                    self.told.retain(|_, told| told.group != id);
                }
                continue;
            };
            if !self.knows_roster(group)
                && burst.sessions.get(id).is_some_and(|session| session.peer_knows_roster(group))
            {
                self.known_rosters.insert(id, group.membership_len());
                self.told.retain(|member, told| told.group != id || group.is_member(member));
                self.offer(burst, group, with_records(burst, group));
            }
        }
        if !changed.is_empty() {
            let groups = self.known_rosters.keys().filter_map(|&id| shared(burst, id));
            for group in Vec::from_iter(groups.filter(|group| self.knows_roster(group))) {
                self.offer(burst, group, changed.iter().copied().collect());
            }
        }
    }

    /// Sends one frame of one group's records, and says whether any was waiting.
    pub(super) fn send_next(&mut self, burst: &mut Burst<'_>) -> bool {
        let Some(&id) = self.queue.values().next() else { return false };
        let group = shared(burst, id);
        let mut packed = Packer::default();
        let waiting = self.queue.extract_if(.., |_, group| *group == id);
        for (member, _) in waiting.take(limits::GROUP_RECORDS) {
            match group.and_then(|group| shared_record(burst, group, &member)) {
                Some(record) => packed.push(&cbor::encode(record)),
                None => _ = self.told.remove(&member),
            }
        }
        if packed.count > 0 {
            burst.wire.send(&Message::Addresses(id, packed.bytes.into()));
        }
        true
    }

    fn knows_roster(&self, group: &Group) -> bool {
        self.known_rosters.get(&group.id()) == Some(&group.membership_len())
    }

    /// Queues the records of those candidates that the peer has been told of before, or that fit.
    fn offer(&mut self, burst: &Burst<'_>, group: &Group, mut candidates: Vec<IdentityId>) {
        candidates.retain(|member| *member != burst.peer && group.is_member(member));
        candidates.sort_by_cached_key(|member| {
            let start = member.as_bytes().first_chunk().expect("32 bytes hold 8");
            let shuffled = u64::from_be_bytes(*start) ^ burst.terms.rank();
            (!burst.routing.is_online(group.id(), member), shuffled)
        });
        let me = burst.context.me;
        let others = |told: &BTreeMap<_, _>| told.len() - usize::from(told.contains_key(&me));
        let mut in_group =
            self.told.keys().filter(|who| **who != me && group.is_member(who)).count();
        for record in candidates.iter().filter_map(|member| shared_record(burst, group, member)) {
            let member = record.member();
            if member != me && !self.told.contains_key(&member) {
                if in_group >= limits::GROUP_RECORDS || others(&self.told) >= limits::LINK_RECORDS {
                    continue;
                }
                in_group += 1;
            }
            if self.told.get(&member).is_none_or(|told| told.expires != record.expires()) {
                self.told.insert(member, Told { group: group.id(), expires: record.expires() });
                self.queue.insert(member, group.id());
            }
        }
    }
}

/// The group, if each side serves the other all of it.
fn shared<'a>(burst: &Burst<'a>, id: GroupId) -> Option<&'a Group> {
    burst.sessions.get(id).filter(|session| session.is_mutual())?;
    burst.context.archive.group(id)
}

/// A member's record, if it may be passed on in this group.
fn shared_record<'a>(
    burst: &Burst<'a>,
    group: &Group,
    member: &IdentityId,
) -> Option<&'a AddressRecord> {
    let is_shared = *member == burst.context.me || burst.book.is_shared(member, group.id());
    burst.book.get(member).filter(|_| is_shared && group.is_member(member))
}

/// Those of a group's members that have a record.
fn with_records(burst: &Burst<'_>, group: &Group) -> Vec<IdentityId> {
    let book = burst.book;
    group.members_among(book.iter().map(AddressRecord::member), |id| book.get(id).is_some())
}
