//! Opening a node.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::Timeouts;
use kinlog_store::{Folder, Store};
use rand::{CryptoRng, RngExt};

use crate::actor::Handle;
use crate::engine::Engine;
use crate::host::{Host, System, blocking, system_rng};
use crate::{Error, Identity, Node};

/// A timeout may not be longer than this, which keeps sums of times far from overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The settings with which a [`Node`] is opened. It comes from [`Node::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    dir: PathBuf,
    identity: Option<Identity>,
    watcher: bool,
    timeouts: Timeouts,
}

/// All that a node takes from outside itself.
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
        Self { dir, identity: None, watcher: true, timeouts: Timeouts::default() }
    }

    /// Uses this identity, and writes no secret to the folder.
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Whether the node finishes, unasked, work that others abandoned. It does by default.
    pub fn watcher(self, on: bool) -> Self {
        Self { watcher: on, ..self }
    }

    /// The bounds of the watcher's random wait: 5 s and 30 s by default. Keep `high - low` many
    /// times the network's delay, or several members will often do the same repair.
    pub fn timeouts(self, low: Duration, high: Duration) -> Self {
        Self { timeouts: Timeouts { low, high }, ..self }
    }

    /// Opens the folder, making it and its identity on first use.
    ///
    /// It needs a tokio runtime with timers, and fails with [`Error::Locked`] if another node owns
    /// the folder.
    pub async fn open(self) -> Result<Node, Error> {
        self.check()?;
        let (dir, identity) = (self.dir.clone(), self.identity.clone());
        let seams = blocking(&System, move || {
            let folder = Folder::open(&dir)?;
            let identity = identity.map_or_else(|| Identity::of_folder(&folder), Ok)?;
            let mut rng = Box::new(system_rng());
            let store = folder.into_store(rng.random())?;
            Ok(Seams { identity, store, rng, host: Arc::new(System) })
        });
        self.open_with(seams.await?).await
    }

    /// Opens a node with these settings on something other than a folder.
    #[doc(hidden)]
    pub async fn open_with(self, seams: Seams) -> Result<Node, Error> {
        self.check()?;
        let (host, identity) = (seams.host.clone(), seams.identity.clone());
        let timeouts = self.watcher.then_some(self.timeouts);
        let engine = blocking(&*host, move || Engine::open(seams, timeouts)).await?;
        Ok(Node::new(Handle::start(engine, identity, host)))
    }

    fn check(&self) -> Result<(), Error> {
        let Timeouts { low, high } = self.timeouts;
        if low > high || high > LONGEST_TIMEOUT {
            return Err(Error::InvalidArgument(
                "the low timeout must not exceed the high one, nor the high one a year",
            ));
        }
        Ok(())
    }
}
