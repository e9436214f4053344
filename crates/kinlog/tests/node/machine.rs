//! A machine in memory, whose disk and index can be watched and made to fail.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kinlog::seams::{Host, Seams};
use kinlog::{Builder, Error, Node};
use kinlog_store::{Changes, Direction, Disk, Index, MemoryIndex, Rows, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use tokio::time::Instant;

use crate::support::identity;

/// One identity's storage. It outlives the nodes that are opened on it.
#[derive(Clone)]
pub(crate) struct Machine {
    who: u32,
    state: Arc<Mutex<State>>,
    /// The machine whose log this one is a draft of.
    original: Option<Box<Machine>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) log: Vec<u8>,
    /// The length of the log after each append.
    pub(crate) appends: Vec<usize>,
    /// The length of the log at each sync.
    pub(crate) syncs: Vec<usize>,
    /// The length past which the disk is full.
    pub(crate) capacity: Option<usize>,
    /// When each append was refused for lack of room.
    pub(crate) refusals: Vec<Instant>,
    pub(crate) sync_fails: bool,
    /// How many operations the index has been asked for.
    pub(crate) index_uses: usize,
    /// Which of those operations fails, counted from 1.
    pub(crate) index_fault: Option<usize>,
    /// Whether every operation on the index fails.
    pub(crate) index_dead: bool,
    /// Whether a draft fails to take the log's place.
    pub(crate) install_fails: bool,
    /// How far ahead the wall clock of the next node is set. That clock never advances.
    pub(crate) late_ms: u64,
    rows: MemoryIndex,
    /// Changes with each start, so that no two nodes draw the same keys.
    pub(crate) seed: u64,
}

/// Runs blocking work as a task of its own, so that paused time and task order govern it too.
struct TaskHost {
    late_ms: u64,
}

impl Machine {
    pub(crate) fn new(who: u32) -> Self {
        Self { who, state: Arc::default(), original: None }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        // A node uses its disk while it is dropped, even after a failed assertion.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a node with no watcher, so that it writes only when the test makes a call.
    pub(crate) async fn open(&self) -> Node {
        self.open_with(|builder| builder.watcher(false)).await.unwrap()
    }

    pub(crate) async fn open_with(
        &self,
        settings: impl FnOnce(Builder) -> Builder,
    ) -> Result<Node, Error> {
        self.state().seed += 1;
        let rng = ChaCha8Rng::seed_from_u64(u64::from(self.who) << 32 | self.state().seed);
        let store = Store::open(Box::new(self.clone()), Box::new(self.clone()), [7; 32])?;
        let host = Arc::new(TaskHost { late_ms: self.state().late_ms });
        let identity = identity(self.who);
        let rng = Box::new(rng);
        settings(Node::builder("")).open_with(Seams { identity, store, rng, host }).await
    }

    /// How much of the log would survive a power cut now.
    pub(crate) fn durable(&self) -> usize {
        self.state().syncs.last().copied().unwrap_or(0)
    }

    /// A copy of this machine with only the first `len` bytes of its log, and no index.
    pub(crate) fn cut_at(&self, len: usize) -> Self {
        let from = self.state();
        let state = State { log: from.log[..len].to_vec(), seed: from.seed, ..State::default() };
        Self { who: self.who, state: Arc::new(Mutex::new(state)), original: None }
    }

    /// Lets the log grow by this much and no more.
    pub(crate) fn leave_room(&self, bytes: usize) {
        let mut state = self.state();
        state.capacity = Some(state.log.len() + bytes);
    }

    fn use_index(&self) -> Result<MutexGuard<'_, State>, kinlog_store::Error> {
        let mut state = self.state();
        state.index_uses += 1;
        if state.index_dead || state.index_fault == Some(state.index_uses) {
            return Err(kinlog_store::Error::Index { reason: "a planted fault".into() });
        }
        Ok(state)
    }
}

/// Advances paused time, and returns once every other task has done all that it can by then.
pub(crate) async fn pass(time: Duration) {
    let _ = tokio::time::timeout(time, std::future::pending::<()>()).await;
}

impl Disk for Machine {
    fn size(&self) -> io::Result<u64> {
        Ok(self.state().log.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let state = self.state();
        let start = offset as usize;
        let bytes = state.log.get(start..start + buf.len()).ok_or(io::ErrorKind::UnexpectedEof)?;
        buf.copy_from_slice(bytes);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let state = &mut *self.state();
        let room = state.capacity.map_or(usize::MAX, |limit| limit - state.log.len());
        state.log.extend(&bytes[..bytes.len().min(room)]);
        if bytes.len() > room {
            state.refusals.push(Instant::now());
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.appends.push(state.log.len());
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.state().log.truncate(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.state();
        if state.sync_fails {
            return Err(io::Error::other("a planted fault"));
        }
        state.syncs.push(state.log.len());
        Ok(())
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        let draft = Self { original: Some(Box::new(self.clone())), ..Self::new(self.who) };
        let state = self.state();
        draft.state().capacity = state.capacity.map(|capacity| capacity - state.log.len());
        Ok(Box::new(draft))
    }

    /// Only what the draft has synced counts as durable afterwards.
    fn install(&mut self) -> io::Result<()> {
        let original = *self.original.take().expect("it is a draft");
        if original.state().install_fails {
            return Err(io::Error::other("a planted fault"));
        }
        let new = std::mem::take(&mut *self.state());
        *self = original;
        let state = &mut *self.state();
        (state.log, state.appends, state.syncs) = (new.log, new.appends, new.syncs);
        Ok(())
    }
}

impl Index for Machine {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, kinlog_store::Error> {
        self.use_index()?.rows.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let rows: Vec<_> = match self.use_index() {
            Ok(state) => state.rows.scan(from, to, direction).collect(),
            Err(error) => vec![Err(error)],
        };
        Box::new(rows.into_iter())
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), kinlog_store::Error> {
        self.use_index()?.rows.apply(changes)
    }

    fn reset(&mut self) -> Result<(), kinlog_store::Error> {
        self.use_index()?.rows.reset()
    }
}

impl Host for TaskHost {
    fn unix_millis(&self) -> u64 {
        1_700_000_000_000 + self.late_ms
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::spawn(async { work() });
    }
}
