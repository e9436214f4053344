//! Two real nodes with a relay between them. Ann listens, and Bob dials.

use std::io::Cursor;
use std::net::UdpSocket;
use std::time::Duration;

use kinlog::{Address, ExportOptions, Group, Identity, IdentityId, MessageId, Node};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::common::{Result, scratch};
use crate::relay::{Path, Relay};

const POLL: Duration = Duration::from_millis(10);
/// Only keeps a failure from hanging.
const DEADLINE: Duration = Duration::from_secs(300);

pub(crate) struct Pair {
    pub(crate) ann: Node,
    pub(crate) bob: Node,
    pub(crate) relay: Relay,
    pub(crate) root: TempDir,
}

/// Which of the two has low power.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LowPower {
    Neither,
    Dialler,
    Listener,
}

/// One group, as each of the two has it.
pub(crate) struct Shared {
    pub(crate) at_ann: Group,
    pub(crate) at_bob: Group,
}

impl Pair {
    pub(crate) async fn new(path: Path) -> Result<Self> {
        Self::with(path, LowPower::Neither).await
    }

    /// Ann advertises only the relay, so that Bob learns of no way round it.
    pub(crate) async fn with(path: Path, low_power: LowPower) -> Result<Self> {
        let root = scratch()?;
        let spare = UdpSocket::bind("127.0.0.1:0")?;
        let listen = spare.local_addr()?;
        let relay = Relay::start(path, listen).await?;
        drop(spare);
        let builder = |name, end| Node::builder(root.path().join(name)).low_power(low_power == end);
        let ann = builder("ann", LowPower::Listener).listen(listen).advertise(relay.address);
        let (ann, bob) = (ann.open().await?, builder("bob", LowPower::Dialler).open().await?);
        Ok(Self { ann, bob, relay, root })
    }

    /// Ann founds a group with Bob and these others. Bob is given it in a bundle.
    pub(crate) async fn group(&self, others: &[IdentityId]) -> Result<Shared> {
        let at_ann = self.ann.create_group("measured").await?;
        at_ann.add(others.iter().copied().chain([self.bob.id()])).await?;
        self.bob.import(Cursor::new(export(&at_ann).await?)).await?;
        Ok(Shared { at_bob: self.bob.group(at_ann.id()).await?, at_ann })
    }

    pub(crate) fn address(&self) -> Result<Address> {
        Ok(Address::new(self.ann.id(), self.relay.address)?)
    }

    pub(crate) async fn connect(&self) -> Result<()> {
        Ok(self.bob.connect(self.address()?).await.map(drop)?)
    }

    pub(crate) async fn close(self) {
        self.bob.close().await;
        self.ann.close().await;
    }
}

impl Shared {
    pub(crate) async fn has_arrived(&self, message: MessageId) -> bool {
        self.at_bob.message(message).await.is_ok()
    }

    /// How long it is until Bob can read a message.
    pub(crate) async fn arrival(&self, message: MessageId) -> Result<Duration> {
        let start = Instant::now();
        while !self.has_arrived(message).await {
            pause(start, "a message arrives").await?;
        }
        Ok(start.elapsed())
    }
}

/// Waits between two looks at something that has been awaited since `start`.
pub(crate) async fn pause(start: Instant, awaited: &str) -> Result<()> {
    sleep(POLL).await;
    if start.elapsed() > DEADLINE {
        return Err(format!("gave up after {DEADLINE:?} of waiting until {awaited}").into());
    }
    Ok(())
}

pub(crate) async fn export(group: &Group) -> Result<Vec<u8>> {
    Ok(group.export(Vec::new(), ExportOptions::new()).await?.0)
}

/// The seed of a member who has no node.
pub(crate) fn seed(number: usize) -> [u8; 32] {
    let mut seed = [3; 32];
    seed[..8].copy_from_slice(&(number as u64).to_be_bytes());
    seed
}

pub(crate) fn absent_members(count: usize) -> Vec<IdentityId> {
    (0..count).map(|number| Identity::from_seed(seed(number)).id()).collect()
}
