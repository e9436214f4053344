//! Opening a node.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::{GroupId, IdentityId, Timeouts};
use kinlog_store::Store;
use rand::{CryptoRng, RngExt};

use super::folder;
use super::identity_source::IdentitySource;
use super::node::Node;
use super::shared::Shared;
use crate::engine::Engine;
use crate::host::{Host, system_rng};
use crate::net::{Network, Router, Transport, TransportFactories, close_unused};
use crate::runtime::{
    BoxFuture, Channels, Handle, System, blocking, require_runtime, require_timers,
};
use crate::types::{Address, BackedUp, Error, Identity, Progress, Reporter, Salvaged, Settings};

/// The settings with which a [`Node`] is opened. It comes from [`Node::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    dir: PathBuf,
    identity: IdentitySource,
    read_only: bool,
    settings: Settings,
    transports: TransportFactories,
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
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            identity: IdentitySource::Folder,
            read_only: false,
            settings: Settings::default(),
            transports: TransportFactories::default(),
        }
    }

    /// Uses this identity, and writes no secret to the folder.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: IdentitySource::Given(Box::new(identity)), ..self }
    }

    /// Keeps the secret key in this file, and not in the folder. If both are new, the file is made, for
    /// its owner alone.
    pub fn identity_file(self, path: impl AsRef<Path>) -> Self {
        Self { identity: IdentitySource::File(path.as_ref().to_owned()), ..self }
    }

    /// Whether [`open`](Builder::open) only reads the folder, as it must on a read-only disk.
    ///
    /// Such a node creates and changes nothing, and has no watcher and no network. A call that would
    /// write fails with [`StorageErrorKind::ReadOnly`](crate::StorageErrorKind::ReadOnly). Opening
    /// reads the whole log, and keeps the index in memory. Several such nodes can share a folder.
    pub fn read_only(self, on: bool) -> Self {
        Self { read_only: on, ..self }
    }

    /// Sets a function that is told the progress of long work.
    ///
    /// `report` is called often and on any thread, so it must be
    /// quick, and must not wait for the node.
    pub fn on_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.settings.progress = Reporter(Some(Arc::new(report)));
        self
    }

    /// Whether the node finishes by itself the work that others have abandoned. It does by default.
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

    /// Adds a network, such as `kinlog-iroh`'s. [`Transport`] has an example.
    ///
    /// [`open`](Builder::open) calls `make` with the node's identity, and fails with its error:
    /// [`Error::Listen`] suits most. A [read-only](Builder::read_only) node never calls it.
    ///
    /// The node accepts peers on all its transports. It dials an `ID@HOST:PORT` by QUIC, if it has that
    /// feature, and any other address by the first added transport that [can](Transport::can_dial).
    pub fn transport<T, F>(mut self, make: impl Fn(Identity) -> F + Send + Sync + 'static) -> Self
    where
        T: Transport + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.transports.push(make);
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
        self.settings.auto_dial = on;
        self
    }

    /// Whether the node shares its address with the other members of its groups, passes theirs on, and
    /// dials a few of them. It does by default, but dials only with [`Builder::auto_dial`].
    pub fn discovery(mut self, on: bool) -> Self {
        self.settings.discovery = on;
        self
    }

    /// Whether the node finds members on the local network, by mDNS. By default it does not. Unless
    /// [`Builder::listen`] says where, it then listens on a free port of every interface.
    #[cfg(feature = "lan")]
    pub fn lan(mut self, on: bool) -> Self {
        self.settings.lan = on;
        self
    }

    /// Whether the node spares a battery: both ends of an idle link send a heartbeat only every 28 s,
    /// and an unreachable peer is tried ever more seldom. Messages still arrive at once, but it takes
    /// longer to notice that a peer has gone or come back.
    pub fn low_power(mut self, on: bool) -> Self {
        self.settings.low_power = on;
        self
    }

    /// Whether the node tells authors which of their messages it holds, even if it never meets them. It leaves
    /// signed receipts with the group's replicas, and [`Group::holders`](crate::Group::holders) then lists it on
    /// the device that published. This is off by default, and does nothing in a group of over 256 devices.
    pub fn receipts(mut self, on: bool) -> Self {
        self.settings.receipts = on;
        self
    }

    /// Joins, without asking, the groups that these identities offer or add this one to. Other
    /// groups wait in [`Node::offers`].
    pub fn accept_from(mut self, who: impl IntoIterator<Item = IdentityId>) -> Self {
        self.settings.policy.accept_from.extend(who);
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
    ///
    /// It also serves the other devices of their people, as far as the groups that it holds show them.
    pub fn replica_for(mut self, who: impl IntoIterator<Item = IdentityId>) -> Self {
        self.settings.policy.replica_for.extend(who);
        self
    }

    /// As [`Builder::replica_for`], for whoever is a member of one of these groups at the time. The node
    /// must hold those groups, so it also agrees to be their replica.
    pub fn replica_for_members_of(mut self, groups: impl IntoIterator<Item = GroupId>) -> Self {
        self.settings.policy.replica_for_members_of.extend(groups);
        self
    }

    /// The most bytes of entries that it stores as a replica. By default there is no limit.
    ///
    /// A part is set aside for each group's membership entries, and no other group can use that.
    pub fn quota(mut self, bytes: u64) -> Self {
        self.settings.quotas.replicated = Some(bytes);
        self
    }

    /// The most bytes of message entries that it keeps of any one group, as a member or as a replica. Past
    /// that it takes only the group's membership entries, and its own messages. By default there is no
    /// limit.
    pub fn group_quota(mut self, bytes: u64) -> Self {
        self.settings.quotas.group_messages = Some(bytes);
        self
    }

    /// Opens the folder, making it and its identity on first use.
    ///
    /// It needs a tokio runtime with timers, and with its I/O driver if the node is to listen or dial.
    /// It fails with [`Error::Locked`] if another node owns the folder.
    /// A folder with another program's `log` or `index` is refused, and they are left alone.
    pub async fn open(self) -> Result<Node, Error> {
        self.open_folder().await
    }

    /// Rewrites a damaged log with all that can be kept, and leaves the damaged file beside it. The
    /// node's peers refill the rest when it next syncs, and until then it [writes
    /// nothing](crate::Fault::EntriesLost) in its groups. Its open invitations of format 1 are revoked.
    ///
    /// It needs the folder to itself. A log that is sound is left as it is.
    pub async fn salvage(self) -> Result<Salvaged, Error> {
        require_runtime()?;
        let Self { dir, identity, settings, .. } = self;
        blocking(&System, move || folder::salvage(&dir, identity, settings.progress)).await
    }

    /// The identity that [`open`](Builder::open) will use. On first use it makes the folder and the identity,
    /// as that would. No node may be open on the folder.
    ///
    /// It is for whatever needs the key before the node is open, such as an endpoint that the node will share.
    pub async fn load_identity(&self) -> Result<Identity, Error> {
        require_runtime()?;
        let (dir, identity) = (self.dir.clone(), self.identity.clone());
        let open = if self.read_only { folder::open_read_only } else { folder::open };
        blocking(&System, move || identity.read(&open(&dir)?)).await
    }

    /// Copies the folder to a new or empty one, and checks the copy. A node may be running on it, in any
    /// process: the copy is durable, and has all that was durable when this call began.
    ///
    /// To restore, open the copy in the original's place, and sync before writing. Never run both.
    pub async fn backup(self, to: impl AsRef<Path>) -> Result<BackedUp, Error> {
        require_runtime()?;
        let to = to.as_ref().to_owned();
        blocking(&System, move || folder::back_up(&self.dir, &to, &self.settings.progress)).await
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
        self.settings.check()?;
        let router = transport.map(|only| Router::new(seams.identity.id(), Some(only), Vec::new()));
        start(self.settings, seams, router).await
    }

    /// This and [`start`] are boxed, so that they are compiled here and not in every program.
    fn open_folder(self) -> BoxFuture<'static, Result<Node, Error>> {
        Box::pin(async move {
            let Self { dir, identity, read_only, mut settings, transports } = self;
            if read_only {
                settings.watcher = false;
                settings.peers.clear();
            }
            settings.check()?;
            require_timers()?;
            let seams = blocking(&System, move || {
                let folder =
                    if read_only { folder::open_read_only(&dir) } else { folder::open(&dir) }?;
                let identity = identity.read(&folder)?;
                let mut rng = Box::new(system_rng());
                let store = folder.into_store(rng.random())?;
                Ok(Seams { identity, store, rng, host: Arc::new(System) })
            });
            let seams = seams.await?;
            let router = match read_only {
                true => None,
                false => open_network(&seams.identity, &settings, &transports).await?,
            };
            start(settings, seams, router).await
        })
    }
}

/// Makes the node's transports. Without QUIC it may have none.
#[cfg_attr(not(feature = "quic"), expect(unused_variables, reason = "only QUIC has settings"))]
async fn open_network(
    identity: &Identity,
    settings: &Settings,
    transports: &TransportFactories,
) -> Result<Option<Router>, Error> {
    #[cfg(feature = "quic")]
    let quic: Option<Arc<dyn Transport>> = {
        let listen = settings.listen.as_deref();
        #[cfg(feature = "lan")]
        let listen = listen.or(settings.lan.then_some("0.0.0.0:0"));
        Some(Arc::new(crate::net::Quic::new(identity, listen).await?))
    };
    #[cfg(not(feature = "quic"))]
    let quic: Option<Arc<dyn Transport>> = None;
    let added = match transports.make(identity).await {
        Ok(added) if added.is_empty() && quic.is_none() => return Ok(None),
        Ok(added) => added,
        Err(error) => {
            if let Some(quic) = quic {
                close_unused(&*quic).await;
            }
            return Err(error);
        }
    };
    Ok(Some(Router::new(identity.id(), quic, added)))
}

/// Loads the engine, and starts the actor and the network.
fn start(
    mut settings: Settings,
    seams: Seams,
    router: Option<Router>,
) -> BoxFuture<'static, Result<Node, Error>> {
    Box::pin(async move {
        let transport = router.map(Arc::new);
        settings.auto_dial &= transport.is_some();
        let Seams { identity, store, rng, host } = seams;
        let opened = blocking(&*host.clone(), move || {
            let mut engine = Engine::open(identity.clone(), store, rng, host, &settings)?;
            let tickets = engine.first_dials(&settings.peers, settings.auto_dial)?;
            Ok((engine, tickets, identity, settings))
        });
        let (engine, tickets, identity, settings) = match opened.await {
            Ok(opened) => opened,
            Err(error) => {
                if let Some(transport) = transport {
                    close_unused(&*transport).await;
                }
                return Err(error);
            }
        };

        let mut channels = Channels::default();
        let dials = tickets.into_iter().map(|ticket| channels.add_dialler(ticket)).collect();
        let network_tasks = settings.auto_dial.then(|| channels.subscribe_network_tasks());
        let handle = Handle::start(engine, channels, identity, settings.progress.clone());
        let network = Network::start(handle.clone(), transport, &settings, dials, network_tasks);
        Ok(Node::new(Shared::new(handle, network, settings.auto_dial)))
    })
}
