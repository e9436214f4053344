//! Address records, in which a member says where it can be reached.
//!
//! A record is signed by its member, so others can pass it on but cannot change it. It is no entry:
//! it is in no group's log, and it expires. Of two records of one member, the one that expires
//! later counts.
//!
//! An admin can add any identity to a group, so a seat alone does not open its record to that group. A
//! record is passed on only in the groups for which it was received, and in those that its member is
//! seen to have joined.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::crypto::{Identity, PublicKey, Purpose, Signature};
use crate::id::{GroupId, IdentityId};
use crate::{cbor, limits};

/// How long a new record lasts.
pub const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// A record that would last longer than this is ignored. The margin is for clocks that differ.
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const RECORD_BYTES: usize = 256 + limits::RECORD_HOSTS * limits::HOST_BYTES;

/// Where one member can be reached. Only [`AddressRecord::verify`] makes one from a peer's bytes;
/// `Deserialize` is for the node's own store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRecord {
    member: IdentityId,
    expires: u64,
    hosts: Vec<String>,
    signature: Signature,
}

/// The latest record of each member, with the groups in which it is shared.
#[derive(Default)]
pub struct AddressBook(BTreeMap<IdentityId, (AddressRecord, BTreeSet<GroupId>)>);

impl AddressRecord {
    /// Signs a record with as many of the hosts as one can hold.
    pub fn sign(identity: &Identity, expires: u64, mut hosts: Vec<String>) -> Self {
        hosts.retain(|host| host.len() <= limits::HOST_BYTES);
        hosts.truncate(limits::RECORD_HOSTS);
        let member = identity.id();
        let signature = identity.sign(Purpose::Addresses, &signed_hash(member, expires, &hosts));
        Self { member, expires, hosts, signature }
    }

    /// Reads a record, if it is within the limits and its member has signed it.
    pub fn verify(bytes: &[u8]) -> Option<Self> {
        let record: Self = cbor::decode(bytes, RECORD_BYTES).ok()?;
        let fits = record.hosts.len() <= limits::RECORD_HOSTS
            && record.hosts.iter().all(|host| host.len() <= limits::HOST_BYTES);
        let hash = signed_hash(record.member, record.expires, &record.hosts);
        let key = PublicKey::check(&record.member)?;
        (fits && key.signed(Purpose::Addresses, &hash, &record.signature)).then_some(record)
    }

    /// Whose record it is.
    pub fn member(&self) -> IdentityId {
        self.member
    }

    /// When it expires, in milliseconds since 1970.
    pub fn expires(&self) -> u64 {
        self.expires
    }

    /// The hosts, as the member wrote them. They have not been checked.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Whether the record counts at this time.
    pub fn is_current(&self, unix_millis: u64) -> bool {
        let left = Duration::from_millis(self.expires.saturating_sub(unix_millis));
        !left.is_zero() && left <= LONGEST_LIFETIME
    }
}

impl AddressBook {
    /// A member's record.
    pub fn get(&self, member: &IdentityId) -> Option<&AddressRecord> {
        self.0.get(member).map(|(record, _)| record)
    }

    /// Every record, in the order of their members.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &AddressRecord> {
        self.0.values().map(|(record, _)| record)
    }

    /// Whether a record is current, and would replace the one held.
    pub fn is_news(&self, unix_millis: u64, record: &AddressRecord) -> bool {
        let held = self.get(&record.member).filter(|held| held.is_current(unix_millis));
        record.is_current(unix_millis) && held.is_none_or(|held| held.expires < record.expires)
    }

    /// Keeps a record if it is news, and says whether it was. It is then shared in no group, so one
    /// that has seen a member's old record has no claim to the new one.
    pub(crate) fn insert(&mut self, unix_millis: u64, record: &AddressRecord) -> bool {
        let is_news = self.is_news(unix_millis, record);
        if is_news {
            self.0.insert(record.member, (record.clone(), BTreeSet::new()));
        }
        is_news
    }

    /// Lets a member's record be passed on in these groups, and says whether any is new.
    pub(crate) fn share(
        &mut self,
        member: &IdentityId,
        groups: impl IntoIterator<Item = GroupId>,
    ) -> bool {
        let Some((_, shared)) = self.0.get_mut(member) else { return false };
        let before = shared.len();
        shared.extend(groups);
        shared.len() > before
    }

    pub(crate) fn is_shared(&self, member: &IdentityId, group: GroupId) -> bool {
        self.0.get(member).is_some_and(|(_, shared)| shared.contains(&group))
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&AddressRecord) -> bool) {
        self.0.retain(|_, (record, _)| keep(record));
    }
}

fn signed_hash(member: IdentityId, expires: u64, hosts: &[String]) -> [u8; 32] {
    blake3::hash(&cbor::encode(&(member, expires, hosts))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(expires: u64) -> AddressRecord {
        AddressRecord::sign(&Identity::from_seed(&[1; 32]), expires, vec!["a.example:1".into()])
    }

    #[test]
    fn no_byte_of_a_record_can_be_changed() {
        let bytes = cbor::encode(&record(1000));
        assert_eq!(AddressRecord::verify(&bytes), Some(record(1000)));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert_eq!(AddressRecord::verify(&changed), None, "byte {at}");
        }
    }

    #[test]
    fn only_a_later_record_that_is_current_is_kept() {
        let too_late = 101 + LONGEST_LIFETIME.as_millis() as u64;
        let mut book = AddressBook::default();
        let kept = [100, 200, 200, 150, too_late, 300].map(|at| book.insert(100, &record(at)));
        assert_eq!(kept, [false, true, false, false, false, true]);
    }

    #[test]
    fn a_new_record_is_not_shared_where_the_old_one_was() {
        let (member, group) = (record(200).member(), crate::testing::GROUP);
        let mut book = AddressBook::default();
        book.insert(100, &record(200));
        assert!(book.share(&member, [group]) && book.is_shared(&member, group));
        book.insert(100, &record(300));
        assert!(!book.is_shared(&member, group));
    }
}
