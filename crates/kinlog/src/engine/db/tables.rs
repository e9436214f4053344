//! The node's own tables, which no peer ever sees: contacts, addresses, cursors and so on.
//!
//! Each table has one type of key and one type of value. For example,
//! `db.set(CONTACTS, &name, Some(&id))` stages a record, and `db.get(CONTACTS, &name)` reads the
//! latest value from the index. The tables' numbers, and the shapes of their keys and values, are a
//! stored format.

use std::marker::PhantomData;

use kinlog_core::addresses::AddressRecord;
use kinlog_core::entry::Tip;
use kinlog_core::invitation::Issued;
use kinlog_core::retention::Retention;
use kinlog_core::sync::RefusalReason;
use kinlog_core::{
    Card, EntryId, GroupId, HeldLog, Holding, IdentityId, InvitationId, JoinRequest, LogTip,
    MessageId, Receipt, cbor,
};
use kinlog_store::{Record, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::records::{LOCAL_RECORD, LocalRecord};
use super::rows::{self, RowKey};
use crate::types::{Error, EventPosition};

macro_rules! tables {
    ($($(#[$doc:meta])* $vis:vis $name:ident = $number:literal: $key:ty => $value:ty;)*) => {
        $($(#[$doc])* $vis const $name: Table<$key, $value> = Table::new($number);)*

        /// Whether the keys of a table start with the id of a group.
        fn is_keyed_by_group(table: u8) -> bool {
            $((table == $number && <$key>::STARTS_WITH_GROUP))||*
        }
    };
}

tables! {
    /// The identity whose log this is.
    pub(super) OWNER = 1: () => IdentityId;
    /// The identities that the user has named.
    pub(crate) CONTACTS = 2: String => IdentityId;
    /// The message tips that a peer has announced, and that were not held at the time.
    pub(crate) ANNOUNCEMENTS = 3: (GroupId, IdentityId) => Vec<LogTip>;
    /// The `HOST:PORT` at which a peer is dialled.
    pub(crate) ADDRESSES = 4: IdentityId => String;
    /// When a peer was last heard, in milliseconds since 1970.
    pub(crate) LAST_SEEN = 5: IdentityId => u64;
    /// What a peer has acknowledged of a group.
    pub(crate) ACKS = 6: (GroupId, IdentityId) => StoredAck;
    /// The groups that peers have offered to this identity, with its answers.
    pub(super) OFFERS = 7: GroupId => StoredOffer;
    /// The terms of each invitation that this node has issued, and how often it has been used.
    pub(crate) INVITATIONS = 8: InvitationId => Issued;
    /// The last event that each consumer has acknowledged, and which message of it.
    pub(crate) CONSUMERS = 9: String => (EventPosition, u16);
    /// For each branch of this node's own message log, the last sequence number that is confirmed.
    pub(super) CONFIRMED_MESSAGES = 10: GroupId => Vec<u64>;
    /// This node's own exclusions that are confirmed. The table shares its number with the one above,
    /// and the length of a key tells the two apart, so list them only through `Confirmation`.
    pub(super) CONFIRMED_EXCLUSIONS = 10: (GroupId, EntryId) => ();
    /// The message that was published under the hash of a caller's idempotency key.
    pub(crate) PUBLISHED = 11: (GroupId, [u8; 32]) => MessageId;
    /// Since when a group has been unsettled, in milliseconds since 1970.
    pub(crate) UNSETTLED_SINCE = 12: GroupId => u64;
    /// The number of the last record at the time that a group was last forgotten.
    pub(crate) LAST_FORGET = 13: () => u64;
    /// The groups that may have lost entries, and have not been compared with a peer since.
    pub(super) IN_DOUBT = 14: GroupId => ();
    /// How many bytes of this replica's quota are set aside for a group's membership entries.
    pub(super) RESERVES = 15: GroupId => u64;
    /// The ids of the groups that this node refuses to be a replica of. They outlive the groups.
    pub(crate) EVICTED = 16: [u8; 32] => ();
    /// The tips of this node's own message log that a peer has taken since this identity left.
    pub(crate) DELIVERED = 17: GroupId => Vec<Tip>;
    /// The entries that added this identity to a group, and whose offers it has declined.
    pub(crate) DECLINED = 18: (GroupId, EntryId) => ();
    /// A member's address record, under the group for whose sake it was taken.
    pub(crate) ADDRESS_RECORDS = 19: (GroupId, IdentityId) => AddressRecord;
    /// The hosts that were given for a peer before the one in `ADDRESSES`, latest first.
    pub(crate) EARLIER_ADDRESSES = 20: IdentityId => Vec<String>;
    /// The peers that the application has disconnected from, which discovery leaves alone.
    pub(crate) AVOIDED = 21: IdentityId => ();
    /// The members and replicas that asked for low power when they were last linked.
    pub(crate) LOW_POWER = 22: IdentityId => ();
    /// The account that this device belongs to, or is being linked to.
    pub(super) ACCOUNT = 23: () => StoredAccount;
    /// The requests to join that wait to be admitted, by their bearers' devices.
    pub(super) JOIN_REQUESTS = 24: (GroupId, IdentityId) => JoinRequest;
    /// The members and replicas that knew only format 1 when they were last linked.
    pub(crate) OLD_PEERS = 25: IdentityId => ();
    /// The card with which a contact was given, if it was.
    pub(crate) CONTACT_CARDS = 26: String => Card;
    /// The records of the own `device-key` entries whose secrets were lacking when a consumer acknowledged.
    /// A group with device keys or tree nodes has no row only if no consumer has acknowledged them here.
    pub(crate) LOST_KEYS = 27: GroupId => Vec<u64>;
    /// The epochs whose keys this node has erased. Each new row is an event.
    pub(crate) EXPIRED_KEYS = 28: (GroupId, EntryId) => ();
    /// When this node first saw an entry about keys, in milliseconds since 1970.
    pub(crate) FIRST_SEEN = 29: (GroupId, EntryId) => u64;
    /// How much of a group's history this node keeps. Once it has set a limit, no limit is a row too.
    pub(super) KEEP = 30: GroupId => Option<Retention>;
    /// The erased entries that are still in the log, by the hour from which on they may be destroyed.
    pub(super) ERASURES = 31: u64 => PendingErasure;
    /// When the log was last compacted, in milliseconds since 1970.
    pub(super) LAST_COMPACTION = 32: () => u64;
    /// The number of the record before this row's, and how many messages the last compaction that removed any
    /// of a group's did. Each new row is an event.
    pub(super) MESSAGES_GONE = 33: GroupId => (u64, u64);
    /// How far this node trusts its clock.
    pub(crate) CLOCK = 34: () => StoredClock;
    /// The number of the last record at the time that a compaction last removed anything of a message log.
    pub(crate) LAST_REMOVAL = 35: () => u64;
    /// The latest receipt, by author and holder. A replica keeps another's until that author has taken it.
    pub(crate) RECEIPTS = 36: (GroupId, (IdentityId, IdentityId)) => Receipt;
    /// What this node's last receipt said, by the replica that has taken it and the author.
    pub(crate) RECEIPTS_SENT = 37: (GroupId, (IdentityId, IdentityId)) => HeldLog;
}

/// One table, whose keys are `K` and whose values are `V`.
pub(crate) struct Table<K, V> {
    pub(super) number: u8,
    types: PhantomData<fn() -> (K, V)>,
}

/// A type that can be the key of a table.
pub(crate) trait TableKey: Sized {
    /// Whether the key starts with a group's id, so that its row goes when that group is forgotten.
    const STARTS_WITH_GROUP: bool = false;

    fn to_key(&self) -> Vec<u8>;

    fn from_key(bytes: &[u8]) -> Option<Self>;
}

/// What a peer last acknowledged. Nothing is sent or withheld because of it: a link goes by the peer's
/// fresh announcement, since the peer may have been restored from a backup.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredAck {
    pub(crate) holding: Option<Holding>,
    /// The number of the record of the group's last entry at the time.
    pub(crate) last_record: u64,
    pub(crate) refusal: Option<RefusalReason>,
}

/// The entries that have been erased within one hour.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PendingErasure {
    /// The number of the last record that has added to them.
    pub(super) record: u64,
    pub(super) bytes: u64,
}

/// Times by this node's clock, in milliseconds since 1970.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredClock {
    /// A recent time that the node had no reason to doubt.
    pub(crate) trusted: u64,
    /// When it found that the clock had jumped far past that, if it has.
    pub(crate) jumped: Option<u64>,
}

/// Which account a device belongs to. Its devices and their cards are in its group.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAccount {
    pub(crate) id: IdentityId,
    pub(crate) group: Option<GroupId>,
    /// This device's card, if the account has no group. Only a scenario makes such an account.
    pub(crate) card: Option<Card>,
}

/// A group that peers have offered to this identity.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredOffer {
    pub(crate) answer: OfferAnswer,
    pub(crate) name: String,
    /// The entry that adds this identity. There is none if it joins by token.
    pub(crate) adding_entry: Option<EntryId>,
    /// Who signed that entry.
    pub(crate) by: IdentityId,
    /// The peers that made the offer, each with its `HOST:PORT` if this node dialled it.
    pub(crate) peers: Vec<(IdentityId, Option<String>)>,
    /// Whether the entry names this identity as a replica, and not as a member.
    pub(crate) as_replica: bool,
}

/// What this identity has said to an offer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OfferAnswer {
    Pending,
    Accepted,
    Declined,
}

/// The identity that a log belongs to, given the log's first record.
pub(crate) fn owner_in(record: &Record) -> Option<IdentityId> {
    let local = LocalRecord::decode(&record.data).ok()?;
    OWNER.value_in(&local).filter(|_| record.kind == LOCAL_RECORD)
}

/// The stored receipts for one author's messages.
pub(crate) fn receipts_for(
    store: &Store,
    group: GroupId,
    author: IdentityId,
) -> Result<Vec<Receipt>, Error> {
    let rows = RECEIPTS.scan(store, &(group, author).to_key())?;
    Ok(rows.into_iter().map(|(_, receipt)| receipt).collect())
}

/// Whether a record says something about a group, and so must go when that group is forgotten.
pub(super) fn is_about_group(record: &LocalRecord, group: GroupId) -> bool {
    match INVITATIONS.value_in(record) {
        Some(invitation) => invitation.group == group,
        None => is_keyed_by_group(record.table) && record.key.starts_with(group.as_bytes()),
    }
}

impl<K: TableKey, V: Serialize + DeserializeOwned> Table<K, V> {
    const fn new(number: u8) -> Self {
        Self { number, types: PhantomData }
    }

    pub(super) fn get(&self, store: &Store, key: &K) -> Result<Option<V>, Error> {
        let row = store.get(RowKey::local(self.number, &key.to_key()).as_bytes())?;
        row.map(|value| rows::decode(&value)).transpose()
    }

    /// The rows whose keys start with `prefix`, in the order of their keys.
    pub(super) fn scan(&self, store: &Store, prefix: &[u8]) -> Result<Vec<(K, V)>, Error> {
        let mut decoded = Vec::new();
        for (key, value) in rows::local_rows(store, self.number, prefix)? {
            decoded.push((K::from_key(&key).ok_or_else(rows::bad_row)?, rows::decode(&value)?));
        }
        Ok(decoded)
    }

    /// The record that sets a key or, with no value, clears it.
    pub(super) fn record(&self, key: &K, value: Option<&V>) -> LocalRecord {
        let value = value.map(|value| cbor::encode(value).into());
        LocalRecord { table: self.number, key: key.to_key().into(), value }
    }

    /// The key and the value that a record sets, if it is a record of this table.
    pub(super) fn row_in(&self, record: &LocalRecord) -> Option<(K, V)> {
        self.value_in(record).and_then(|value| Some((K::from_key(&record.key)?, value)))
    }

    /// The value that a record sets, if it is a record of this table.
    pub(super) fn value_in(&self, record: &LocalRecord) -> Option<V> {
        rows::decode(record.value.as_ref().filter(|_| record.table == self.number)?).ok()
    }
}

impl TableKey for () {
    fn to_key(&self) -> Vec<u8> {
        Vec::new()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        bytes.is_empty().then_some(())
    }
}

impl TableKey for u64 {
    fn to_key(&self) -> Vec<u8> {
        self.to_be_bytes().to_vec()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self::from_be_bytes)
    }
}

impl TableKey for String {
    fn to_key(&self) -> Vec<u8> {
        self.as_bytes().to_vec()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        Some(Self::from_utf8_lossy(bytes).into())
    }
}

impl TableKey for [u8; 32] {
    fn to_key(&self) -> Vec<u8> {
        self.to_vec()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok()
    }
}

macro_rules! id_keys {
    ($($id:ty: $is_group:literal),*) => {$(
        impl TableKey for $id {
            const STARTS_WITH_GROUP: bool = $is_group;

            fn to_key(&self) -> Vec<u8> {
                self.as_bytes().to_vec()
            }

            fn from_key(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_bytes)
            }
        }
    )*};
}

id_keys!(GroupId: true, IdentityId: false, EntryId: false, InvitationId: false);

impl TableKey for (IdentityId, IdentityId) {
    fn to_key(&self) -> Vec<u8> {
        [self.0.to_key(), self.1.to_key()].concat()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        let (first, second) = bytes.split_first_chunk()?;
        Some((IdentityId::from_bytes(*first), IdentityId::from_key(second)?))
    }
}

impl<K: TableKey> TableKey for (GroupId, K) {
    const STARTS_WITH_GROUP: bool = true;

    fn to_key(&self) -> Vec<u8> {
        [self.0.to_key(), self.1.to_key()].concat()
    }

    fn from_key(bytes: &[u8]) -> Option<Self> {
        let (group, rest) = bytes.split_first_chunk()?;
        Some((GroupId::from_bytes(*group), K::from_key(rest)?))
    }
}
