//! Address records, in which a member says where it can be reached.
//!
//! A record is signed by its member, so others can pass it on but cannot change it. It is no entry:
//! it is in no group's log, and it expires. Of two records of one member, the one that expires
//! later counts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::crypto::{Identity, PublicKey, Purpose, Signature};
use crate::id::IdentityId;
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

/// The latest record of each member.
#[derive(Default)]
pub struct AddressBook(BTreeMap<IdentityId, AddressRecord>);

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
        self.0.get(member)
    }

    /// Every record, in the order of their members.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &AddressRecord> {
        self.0.values()
    }

    /// Keeps a record if it is current and replaces the one held, and says whether it did.
    pub(crate) fn insert(&mut self, unix_millis: u64, record: AddressRecord) -> bool {
        let held = self.get(&record.member).filter(|held| held.is_current(unix_millis));
        let is_news =
            record.is_current(unix_millis) && held.is_none_or(|held| held.expires < record.expires);
        if is_news {
            self.0.insert(record.member, record);
        }
        is_news
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&AddressRecord) -> bool) {
        self.0.retain(|_, record| keep(record));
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
        let kept = [100, 200, 200, 150, too_late, 300].map(|at| book.insert(100, record(at)));
        assert_eq!(kept, [false, true, false, false, false, true]);
    }
}
