//! The synchronous heart of a node: the core's rules, joined to the store.
//!
//! Everything happens in a [`Engine::turn`]. Jobs change memory and stage records, one commit makes
//! them durable, and only then does anyone hear of them. If anything fails, memory is thrown away
//! and read back from the disk, the same way as at start-up.

mod archive;
mod confirm;
mod dials;
mod export;
mod forget;
mod gauges;
mod graph;
mod invitations;
mod journal;
mod links;
mod load;
mod local;
mod offers;
mod peers;
mod pools;
mod publish;
mod quota;
mod read;
mod receive;
mod rows;
mod salvage;
mod stream;
mod take;
mod turn;
mod warm;
mod watch;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::crypto::Secrets;
use kinlog_core::sync::CloseReason;
use kinlog_core::{DeviceIndex, EntryId, EpochId, Group, GroupId, IdentityId, Inbox, Keyring};
use kinlog_store::{Location, Store};
use rand::{CryptoRng, RngExt};

pub(crate) use confirm::Unconfirmed;
pub(crate) use dials::{DialStatus, DialTicket};
pub(crate) use journal::Spot;
pub(crate) use links::{Outbound, Socket};
pub(crate) use local::{Table, owner_in};
pub(crate) use pools::{Finding, PoolErrand, Slice};
pub(crate) use publish::fits_an_entry;
pub(crate) use read::Bookmark;
pub(crate) use receive::Obstacle;
pub(crate) use turn::{Job, Next, Once};

use crate::builder::Settings;
use crate::host::Host;
use crate::progress::Reporter;
use crate::{Error, Identity, Metrics};
use journal::{Journal, Outlook};
use links::Links;
use offers::Joining;
use pools::Pools;
use quota::Quota;
use warm::Warming;
use watch::Watchers;

/// The kind of record that holds one entry.
pub const ENTRY_RECORD: u8 = 1;
/// The kind of record that sets or clears one value of the node's own.
const LOCAL_RECORD: u8 = 2;
/// The kind of record that holds a salvaged entry whose past was lost.
const ORPHAN_RECORD: u8 = 3;

pub(crate) struct Engine {
    store: Store,
    secrets: Secrets,
    rng: Box<dyn CryptoRng + Send>,
    host: Arc<dyn Host>,
    /// When the present turn began, counted from the node's start.
    now: Duration,
    groups: BTreeMap<GroupId, Held>,
    inboxes: BTreeMap<GroupId, Inbox>,
    /// The groups whose summary in the index is out of date.
    unsaved: BTreeSet<GroupId>,
    /// The groups whose membership has changed since timers and pools were last looked at.
    changed: BTreeSet<GroupId>,
    watchers: Watchers,
    warming: Warming,
    pools: Pools,
    quota: Quota,
    /// How many other peers must hold an own entry for it to be confirmed.
    confirm_after: usize,
    counters: Metrics,
    /// The groups whose membership the present job has changed.
    untimed: BTreeSet<GroupId>,
    progress: Reporter,
    /// How often the log has been replaced, which moves every record.
    rewrites: u64,
    links: Links,
    joining: Joining,
    journal: Journal,
    /// Stands for this log in cursors. The log's id itself keys its checksums, and stays here.
    log_tag: u64,
}

/// A group of which at least `create` is held.
pub(crate) struct Held {
    pub(crate) group: Group,
    keys: Keyring,
    /// Stands for the group in the index's keys.
    number: u32,
    /// Where each membership entry is, by position.
    membership: Vec<Location>,
    message_entries: u64,
    message_logs: u64,
    /// The number of the record that brought each key that is held.
    keyed_at: BTreeMap<EpochId, u64>,
    outlook: Outlook,
    /// The size of all its entries, and the record of the last.
    bytes: u64,
    last_record: u64,
    /// How far each branch of this node's own message log is confirmed.
    confirmed: Vec<u64>,
    /// This node's own exclusions that are not.
    unconfirmed: BTreeMap<EntryId, Location>,
    /// The authors whose message logs have changed since the last checkpoint.
    unsaved: BTreeSet<DeviceIndex>,
    /// The first person who has not been looked at for a pairwise secret.
    warmed: DeviceIndex,
}

impl Engine {
    /// Reads the state back from a store.
    pub(crate) fn open(
        identity: Identity,
        store: Store,
        mut rng: Box<dyn CryptoRng + Send>,
        host: Arc<dyn Host>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let (now, groups, inboxes, unsaved, journal, changed, counters, untimed) =
            Default::default();
        let log_tag = blake3::derive_key("kinlog 1 cursor tag", &store.id());
        let log_tag = u64::from_be_bytes(*log_tag.first_chunk().expect("32 bytes hold 8"));
        let links = Links::new(identity.id(), rng.random());
        let secrets = Secrets::new(identity.0);
        let watchers = Watchers::new(settings.watcher.then_some(settings.timeouts));
        let joining = Joining::new(settings.accept_from.clone(), settings.replica_for.clone());
        let mut engine = Self {
            store,
            secrets,
            rng,
            host,
            now,
            groups,
            inboxes,
            unsaved,
            watchers,
            links,
            joining,
            journal,
            log_tag,
            changed,
            counters,
            untimed,
            progress: settings.progress.clone(),
            rewrites: 0,
            warming: Warming::default(),
            pools: Pools::new(),
            quota: Quota::new(settings.quota),
            confirm_after: settings.confirm_after,
        };
        engine.reload()?;
        engine.claim_log()?;
        Ok(engine)
    }

    /// Says goodbye to peers, saves the index to spare the next opener a replay, and frees the folder.
    pub(crate) fn close(mut self) {
        self.links.exchange.handle_close_all(CloseReason::Finished);
        if let Err(error) = self.serve_links().and_then(|()| self.checkpoint()) {
            tracing::debug!(%error, "the index was not saved");
        }
    }

    pub(crate) fn me(&self) -> IdentityId {
        self.secrets.id()
    }

    pub(crate) fn random(&mut self) -> [u8; 16] {
        self.rng.random()
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(|held| &held.group)
    }

    pub(crate) fn held(&self, id: GroupId) -> Result<&Held, Error> {
        self.groups.get(&id).ok_or(Error::UnknownGroup(id))
    }
}

impl Held {
    fn new(group: Group, number: u32) -> Self {
        let (keys, membership, keyed_at, unsaved, confirmed, unconfirmed) = Default::default();
        Self {
            group,
            keys,
            number,
            membership,
            message_entries: 0,
            message_logs: 0,
            keyed_at,
            outlook: Outlook::EMPTY,
            unsaved,
            confirmed,
            unconfirmed,
            bytes: 0,
            last_record: 0,
            warmed: DeviceIndex::default(),
        }
    }

    fn entries(&self) -> u64 {
        self.membership.len() as u64 + self.message_entries
    }
}
