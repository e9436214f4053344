//! Opening a node.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::Timeouts;
use kinlog_store::{Folder, Store};
use rand::{CryptoRng, RngExt};

use crate::actor::{Handle, Owner};
use crate::engine::Engine;
use crate::host::{Host, System, blocking, system_rng};
use crate::identity::Origin;
use crate::net::{self, Transport};
use crate::progress::Reporter;
use crate::{Address, Error, Identity, IdentityId, Node, Progress, Salvaged};

/// A timeout may not be longer than this, which keeps sums of times far from overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The settings with which a [`Node`] is opened. It comes from [`Node::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) dir: PathBuf,
    identity: Origin,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) watcher: bool,
    pub(crate) timeouts: Timeouts,
    #[cfg(feature = "quic")]
    pub(crate) listen: Option<String>,
    pub(crate) advertise: Vec<String>,
    pub(crate) peers: Vec<Address>,
    pub(crate) redial: bool,
    pub(crate) accept_from: BTreeSet<IdentityId>,
    pub(crate) confirm_after: usize,
    pub(crate) monitor_every: Duration,
    pub(crate) replica_for: BTreeSet<IdentityId>,
    pub(crate) quota: Option<u64>,
    pub(crate) progress: Reporter,
}

/// All that a node takes from outside itself, but for its network.
pub struct Seams {
    /// Its secret key.
    pub identity: Identity,
    /// Its disk and its index.
    pub store: Store,
    /// Its randomness.
    pub rng: Box<dyn CryptoRng + Send>,
    /// Its wall clock and its blocking work.
    pub host: Arc<dyn Host>,
}

impl Builder {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            identity: Origin::Folder,
            settings: Settings {
                watcher: true,
                redial: true,
                confirm_after: 1,
                monitor_every: Duration::from_secs(30),
                ..Settings::default()
            },
        }
    }

    /// Uses this identity, and writes no secret to the folder.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Origin::Given(Box::new(identity)), ..self }
    }

    /// Keeps the secret key in this file, and not in the folder. If both are new, the file is made, for
    /// its owner alone.
    pub fn identity_file(self, path: impl AsRef<Path>) -> Self {
        Self { identity: Origin::File(path.as_ref().to_owned()), ..self }
    }

    /// Has long work say how far it has come. `report` is called often and on any thread, so it must be
    /// quick, and must not wait for the node.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.progress = Reporter(Some(Arc::new(report)));
        self
    }

    /// Whether the node finishes, unasked, work that others abandoned. It does by default.
    ///
    /// Such a node also prepares, in the background, the secrets that it would seal a new key with.
    pub fn watcher(mut self, on: bool) -> Self {
        self.settings.watcher = on;
        self
    }

    /// The bounds of the watcher's random wait: 5 s and 30 s by default. Keep `high - low` many
    /// times the network's delay, or several members will often do the same repair.
    pub fn watcher_timeouts(mut self, low: Duration, high: Duration) -> Self {
        self.settings.timeouts = Timeouts { low, high };
        self
    }

    /// Accepts QUIC connections at this `HOST:PORT`. Port 0 picks a free one. By default a node
    /// does not listen.
    #[cfg(feature = "quic")]
    pub fn listen(mut self, host: impl ToString) -> Self {
        self.settings.listen = Some(host.to_string());
        self
    }

    /// Adds a `HOST:PORT` at which others can reach this node. Without one, tokens carry the
    /// addresses that it listens on.
    pub fn advertise(mut self, host: impl ToString) -> Self {
        self.settings.advertise.push(host.to_string());
        self
    }

    /// As [`Node::connect`], but from the very start, so that the watcher waits to hear from this
    /// peer before it repairs.
    pub fn peer(mut self, address: Address) -> Self {
        self.settings.peers.push(address);
        self
    }

    /// Whether the node dials the addresses that it remembers, and dials and monitors its groups'
    /// replicas. It does by default.
    pub fn auto_dial(mut self, on: bool) -> Self {
        self.settings.redial = on;
        self
    }

    /// Joins, without asking, the groups that these identities offer or add this one to. Other
    /// groups wait in [`Node::offers`].
    pub fn accept_from(mut self, who: impl IntoIterator<Item = IdentityId>) -> Self {
        self.settings.accept_from.extend(who);
        self
    }

    /// On how many other peers an own message or exclusion must be durable to be confirmed: 1 by
    /// default.
    pub fn confirm_after(mut self, peers: usize) -> Self {
        self.settings.confirm_after = peers;
        self
    }

    /// The time between passes of the monitor: 30 s by default. A pass takes about 100 groups, and a
    /// replica is replaced once three passes in a row have found it bad.
    pub fn monitor_every(mut self, every: Duration) -> Self {
        self.settings.monitor_every = every;
        self
    }

    /// Also stores and forwards, without keys, the groups of these identities whose pools name it.
    pub fn replica_for(mut self, who: impl IntoIterator<Item = IdentityId>) -> Self {
        self.settings.replica_for.extend(who);
        self
    }

    /// The most bytes of entries that it stores as a replica. By default there is no limit.
    pub fn quota(mut self, bytes: u64) -> Self {
        self.settings.quota = Some(bytes);
        self
    }

    /// Opens the folder, making it and its identity on first use.
    ///
    /// It needs a tokio runtime with timers, and fails with [`Error::Locked`] if another node owns
    /// the folder. A folder with another program's `log` or `index` is refused, and they are left alone.
    pub async fn open(self) -> Result<Node, Error> {
        self.check()?;
        let (dir, identity) = (self.dir.clone(), self.identity.clone());
        let seams = blocking(&System, move || {
            let folder = Folder::open(&dir)?;
            let identity = identity.read(&folder)?;
            let mut rng = Box::new(system_rng());
            let store = folder.into_store(rng.random())?;
            Ok(Seams { identity, store, rng, host: Arc::new(System) })
        });
        let seams = seams.await?;
        #[cfg(feature = "quic")]
        let transport = {
            let listen = self.settings.listen.as_deref();
            Some(Arc::new(net::Quic::new(&seams.identity, listen).await?) as Arc<dyn Transport>)
        };
        #[cfg(not(feature = "quic"))]
        let transport = None;
        self.open_on(seams, transport).await
    }

    /// Rewrites a damaged log with all that can be kept, and leaves the damaged file beside it. The
    /// node's peers refill the rest when it next syncs. Its open invitations are revoked.
    ///
    /// It needs the folder to itself. A log that is sound is left as it is.
    pub async fn salvage(self) -> Result<Salvaged, Error> {
        let work = move || {
            let folder = Folder::open(&self.dir)?;
            if !folder.has_log() {
                return Ok(Salvaged::default());
            }
            let identity = self.identity.read(&folder)?;
            crate::salvage::salvage(&folder, identity, &self.settings)
        };
        blocking(&System, work).await
    }

    /// Opens a node with these settings on something other than a folder, with no network.
    #[doc(hidden)]
    pub async fn open_with(self, seams: Seams) -> Result<Node, Error> {
        self.open_on(seams, None).await
    }

    /// As [`Builder::open_with`], on any network.
    #[doc(hidden)]
    pub async fn open_on(
        self,
        seams: Seams,
        transport: Option<Arc<dyn Transport>>,
    ) -> Result<Node, Error> {
        self.check()?;
        let Seams { identity, store, rng, host } = seams;
        let (own, settings, for_engine) = (identity.clone(), self.settings.clone(), host.clone());
        let can_dial = transport.is_some();
        let opened = blocking(&*host, move || {
            let mut engine = Engine::open(own, store, rng, for_engine, &settings)?;
            let dials = engine.first_dials(&settings.peers, settings.redial && can_dial)?;
            let pool_dials = (settings.redial && can_dial).then(|| engine.dial_pools());
            Ok((engine, dials, pool_dials))
        });
        let (engine, dials, pool_dials) = opened.await?;
        let handle = Handle::start(engine, identity, host, self.settings.progress.clone());
        let net = net::Net::start(handle.clone(), transport, &self.settings, dials, pool_dials);
        Ok(Node::new(Owner { handle, net }))
    }

    fn check(&self) -> Result<(), Error> {
        self.settings.advertise.iter().try_for_each(|host| net::check_host(host))?;
        if self.settings.confirm_after == 0 {
            return Err(Error::InvalidArgument(
                "confirmation needs at least one other peer".into(),
            ));
        }
        if !(Duration::from_millis(10)..=LONGEST_TIMEOUT).contains(&self.settings.monitor_every) {
            return Err(Error::InvalidArgument(
                "the monitor's period must be from 10 ms to a year".into(),
            ));
        }
        let Timeouts { low, high } = self.settings.timeouts;
        if low > high || high > LONGEST_TIMEOUT {
            return Err(Error::InvalidArgument(
                "the low timeout must not exceed the high one, nor the high one a year".into(),
            ));
        }
        Ok(())
    }
}
