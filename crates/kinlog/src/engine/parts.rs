//! The engine's parts, and how they are opened and recovered.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::sync::CloseReason;
use kinlog_store::Store;
use rand::{CryptoRng, RngExt};

use super::acks::{Confirmer, Receipts};
use super::db::{ChangeSet, Db, health, loss};
use super::discovery::Discovery;
#[cfg(feature = "lan")]
use super::discovery::Nearby;
use super::history::Upkeep;
use super::invites::policy::OfferPolicy;
use super::invites::requests::{Courier, Postponed};
use super::keys::{Keys, Precomputer};
use super::peers::{Now, Peers};
use super::repair::Watchers;
use super::replicas::Pools;
use super::writer::Writer;
use crate::host::Host;
use crate::types::{Error, Identity, Settings, StorageErrorKind};

/// The parts of a node. A job that needs only one of them calls it directly.
pub(crate) struct Engine {
    pub(crate) db: Db,
    pub(crate) keys: Keys,
    pub(crate) peers: Peers,
    pub(crate) discovery: Discovery,
    #[cfg(feature = "lan")]
    pub(crate) nearby: Nearby,
    pub(crate) pools: Pools,
    pub(crate) offer_policy: OfferPolicy,
    pub(super) courier: Courier,
    pub(super) postponed_requests: Postponed,
    pub(crate) watchers: Watchers,
    pub(super) confirmer: Confirmer,
    pub(super) receipts: Receipts,
    pub(super) upkeep: Upkeep,
    pub(super) precomputer: Precomputer,
    pub(crate) rng: Box<dyn CryptoRng + Send>,
    pub(crate) host: Arc<dyn Host>,
    /// When the present turn began, counted from the node's start.
    pub(crate) now: Duration,
    /// What has been committed, and the other parts have not yet been told of.
    pub(super) committed: ChangeSet,
}

impl Engine {
    /// Loads a node's state from its store.
    pub(crate) fn open(
        identity: Identity,
        store: Store,
        mut rng: Box<dyn CryptoRng + Send>,
        host: Arc<dyn Host>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let mut keys = Keys::open(identity.0, &store)?;
        let (mut db, loaded) =
            Db::open(store, &mut keys, settings.quotas, settings.progress.clone())?;
        db.set_time(host.unix_millis());
        loss::check_at_start(&mut db)?;
        Ok(Self {
            peers: Peers::new(keys.me(), rng.random(), settings.low_power),
            discovery: Discovery::new(settings),
            #[cfg(feature = "lan")]
            nearby: Nearby::default(),
            db,
            keys,
            pools: Pools::new(settings.auto_dial),
            offer_policy: OfferPolicy::new(settings.policy.clone()),
            courier: Courier::default(),
            postponed_requests: Postponed::default(),
            watchers: Watchers::new(settings.watcher.then_some(settings.timeouts)),
            confirmer: Confirmer::new(settings.confirm_after),
            receipts: Receipts::new(settings.receipts),
            upkeep: Upkeep::default(),
            precomputer: Precomputer::default(),
            rng,
            host,
            now: Duration::ZERO,
            committed: loaded,
        })
    }

    /// Lends what writing this identity's own entries needs.
    pub(crate) fn writer(&mut self) -> Writer<'_> {
        Writer { db: &mut self.db, keys: &mut self.keys, rng: &mut *self.rng, host: &*self.host }
    }

    pub(super) fn clocks(&self) -> Now {
        Now { elapsed: self.now, unix_millis: self.host.unix_millis() }
    }

    /// Recovers from a storage error by loading the database again. After a failed sync nobody knows
    /// what the disk holds, so that error is returned, and is fatal like any that this returns.
    pub(super) fn recover(&mut self, error: &Error) -> Result<(), Error> {
        health::note_failure(&mut self.db, error);
        match error.storage_kind() {
            Some(StorageErrorKind::SyncFailed) => Err(error.clone()),
            _ => self.reload(error.index_fault()),
        }
    }

    /// Loads the database again. Given a reason to `rebuild` the index, it replays the whole log.
    pub(super) fn reload(&mut self, rebuild: Option<&str>) -> Result<(), Error> {
        // A link may have been told of entries, staged or waiting, that are about to be dropped.
        self.peers.close_all(CloseReason::Storage);
        self.db.reload(&mut self.keys, rebuild, &mut self.committed)
    }
}
