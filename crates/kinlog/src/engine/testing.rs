//! What the parts' unit tests share: an engine on a disk in memory, with no runtime.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use kinlog_core::entry::{HistoryPolicy, Verifier};
use kinlog_core::sync::{Incoming, LinkId};
use kinlog_core::{
    Command, Entry, Format, Founding, GroupId, IdentityId, Malformed, MessageId, Source, Tips,
};
use kinlog_store::{Disk, MemoryDisk, MemoryIndex, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::peers::NewLink;
use super::query::export::Export;
use super::{Effect, Engine, Job, Once};
use crate::host::Host;
use crate::types::{Address, Error, Identity, Settings};

/// What the wall clock always says.
pub(super) const UNIX_MILLIS: u64 = 1_900_000_000_000;

pub(super) struct TestNode {
    pub(super) engine: Engine,
    pub(super) disk: TestDisk,
    /// The effects that have been handed out and not yet taken.
    pub(super) effects: Vec<Effect>,
    /// A copy of the disk as it was when the end of a round of sync was first reported.
    pub(super) disk_after_round: Option<TestDisk>,
}

/// A disk that counts its syncs, and can be made to fail.
#[derive(Clone)]
pub(super) struct TestDisk {
    bytes: MemoryDisk,
    syncs: Arc<AtomicUsize>,
    /// After this many syncs in all, appending fails for lack of room.
    full_at: Arc<AtomicUsize>,
    /// After this many, syncing fails.
    broken_at: Arc<AtomicUsize>,
}

struct StoppedClock;

pub(super) fn id(number: u8) -> IdentityId {
    Identity::from_seed([number; 32]).id()
}

pub(super) fn address(number: u8) -> Address {
    Address::new(id(number), format!("127.0.0.{number}:7400")).unwrap()
}

/// How the tests' groups are founded.
pub(super) fn founding() -> Founding {
    Founding::new(HistoryPolicy::Shared, Format::V2)
}

/// Node 1 with a settled group, whose other members are these.
pub(super) fn founder(settings: &Settings, members: &[u8]) -> (TestNode, GroupId) {
    let mut node = TestNode::open(1, settings);
    let group = node.engine.writer().create("test", &founding()).unwrap();
    node.command(group, Command::add(members.iter().map(|&member| id(member)).collect()));
    node.repair(group);
    (node, group)
}

/// Opens a link between two nodes, with the same id at both ends.
pub(super) fn link(a: &mut TestNode, b: &mut TestNode, id: LinkId) {
    a.engine.open_link(NewLink { id, peer: b.engine.db.me(), address: None });
    b.engine.open_link(NewLink { id, peer: a.engine.db.me(), address: None });
    exchange(a, b);
}

/// Passes frames both ways until neither node has more to send, even after a wait.
pub(super) fn exchange(a: &mut TestNode, b: &mut TestNode) {
    for _ in 0..10 {
        a.advance(Duration::from_millis(50));
        b.advance(Duration::from_millis(50));
        while a.send_to(b) | b.send_to(a) {}
    }
}

impl TestNode {
    pub(super) fn open(number: u8, settings: &Settings) -> Self {
        Self::open_on(TestDisk::default(), number, settings).unwrap()
    }

    /// Opens a log with an empty index.
    pub(super) fn open_on(disk: TestDisk, number: u8, settings: &Settings) -> Result<Self, Error> {
        let index = Box::new(MemoryIndex::default());
        let store = Store::open(Box::new(disk.clone()), index, [number; 32])?;
        let rng = Box::new(ChaCha8Rng::seed_from_u64(number.into()));
        let identity = Identity::from_seed([number; 32]);
        let engine = Engine::open(identity, store, rng, Arc::new(StoppedClock), settings)?;
        Ok(Self { engine, disk, effects: Vec::new(), disk_after_round: None })
    }

    pub(super) fn turn(&mut self, jobs: Vec<Box<dyn Job>>) -> Result<Option<Duration>, Error> {
        self.engine.turn(self.engine.now, jobs, &mut |effect| {
            if matches!(effect, Effect::RoundEnded { .. }) && self.disk_after_round.is_none() {
                let bytes = MemoryDisk::holding(self.disk.bytes.to_vec());
                self.disk_after_round = Some(TestDisk { bytes, ..TestDisk::default() });
            }
            self.effects.push(effect);
        })
    }

    /// Runs a turn that commits whatever the test has staged.
    pub(super) fn commit(&mut self) {
        self.turn(vec![Once::job(Box::new(|_| Ok(())))]).unwrap();
    }

    pub(super) fn advance(&mut self, by: Duration) {
        self.engine.now += by;
        self.commit();
    }

    /// Commits a command's own entry, and nothing more.
    pub(super) fn command(&mut self, group: GroupId, command: Command) {
        self.engine.command(group, &command).unwrap();
        self.commit();
    }

    pub(super) fn repair(&mut self, group: GroupId) {
        self.engine.writer().repair(group).unwrap();
        self.commit();
    }

    pub(super) fn publish(&mut self, group: GroupId, body: &str) -> MessageId {
        let ids = self.engine.writer().publish(group, &[body.as_bytes()]).unwrap();
        self.commit();
        ids[0]
    }

    /// Every entry of a group, each after its past.
    pub(super) fn entries(&self, group: GroupId) -> Vec<Result<Entry, Malformed>> {
        let (mut export, _) = Export::new(&self.engine.db, group, None, &Tips::default()).unwrap();
        let page = export.next_page(&self.engine.db).unwrap();
        assert_eq!(export.progress(), None);
        Verifier::default().verify(page)
    }

    /// Takes every entry of a group from another node, as from a bundle.
    pub(super) fn copy_from(&mut self, other: &Self, group: GroupId) {
        let source = Source { peer: other.engine.db.me(), introducer: true, is_old: false };
        self.engine.receive(group, other.entries(group), source).unwrap();
        self.commit();
    }

    pub(super) fn is_settled(&self, group: GroupId) -> bool {
        self.engine.db.group(group).unwrap().is_settled()
    }

    pub(super) fn member_count(&self, group: GroupId) -> usize {
        self.engine.db.group(group).unwrap().member_count()
    }

    /// Delivers the frames that this node has sent, and says whether there were any.
    fn send_to(&mut self, other: &mut Self) -> bool {
        let sent: Vec<_> = self.effects.extract_if(.., |e| matches!(e, Effect::Send(..))).collect();
        for effect in &sent {
            let Effect::Send(link, frames) = effect else { unreachable!() };
            for frame in frames {
                let frame = Incoming::decode(frame, &Verifier::default()).unwrap();
                other.engine.receive_frame(*link, frame, &Verifier::default()).unwrap();
            }
            other.commit();
        }
        !sent.is_empty()
    }
}

impl TestDisk {
    pub(super) fn syncs(&self) -> usize {
        self.syncs.load(Relaxed)
    }

    /// Has the disk fill up after so many more syncs.
    pub(super) fn fill_after(&self, syncs: usize) {
        self.full_at.store(self.syncs().saturating_add(syncs), Relaxed);
    }

    /// Has every sync fail after so many more.
    pub(super) fn break_after(&self, syncs: usize) {
        self.broken_at.store(self.syncs() + syncs, Relaxed);
    }
}

impl Default for TestDisk {
    fn default() -> Self {
        let never = || Arc::new(AtomicUsize::new(usize::MAX));
        Self {
            bytes: MemoryDisk::default(),
            syncs: Arc::default(),
            full_at: never(),
            broken_at: never(),
        }
    }
}

impl Disk for TestDisk {
    fn size(&self) -> io::Result<u64> {
        self.bytes.size()
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.bytes.read_at(offset, buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.syncs() >= self.full_at.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes.append(bytes)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.bytes.truncate(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.syncs.fetch_add(1, Relaxed) >= self.broken_at.load(Relaxed) {
            return Err(io::Error::other("the test has broken the disk"));
        }
        Ok(())
    }
}

impl Host for StoppedClock {
    fn unix_millis(&self) -> u64 {
        UNIX_MILLIS
    }

    fn offload(&self, _: Box<dyn FnOnce() + Send>) {
        unreachable!("the engine offloads nothing");
    }
}
