//! What is measured, and the clocks that measure it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::ValueEnum;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The size of every message.
pub(crate) const MESSAGE_BYTES: usize = 1024;

/// Before the newcomer joins, one member in this many is excluded.
pub(crate) const MEMBERS_FOR_EACH_EXCLUSION: usize = 25;

/// The kernel adds a thread's time to its process only when the thread stops or a tick falls. So the
/// CPU clock is read after a rest, which also charges a row for any work that trails it.
const REST: Duration = Duration::from_millis(3);

/// In a larger group, a peer takes seconds to create it.
#[cfg(feature = "peers")]
const QUICK_UP_TO: usize = 5000;

/// A column of the results. Each runs in a process of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Side {
    Floor,
    KinlogMemory,
    KinlogDisk,
    Openmls,
    Beekem,
    /// With its own `VerifyingKey` as the members' ids, which is checked whenever it is decoded
    P2panda,
    /// With 32 bytes that nothing checks, which is the faster
    P2pandaUnchecked,
}

/// A piece of a group's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Row {
    Create,
    Join,
    Exclude,
    ExcludeWarm,
    ExcludeFullTree,
    ReceiveExclusion,
    ReceiveFullTree,
    /// Another admin excludes the founder, who built the tree
    ExcludeBuilder,
    /// The same in a group of format 1, which has no tree
    ExcludePlain,
    /// A newcomer's download, after one member in 25 has been excluded
    Newcomer,
    /// Ten admins exclude in a partition, and one repairs after the merge
    Partition,
    /// The same, but all ten repair at once
    PartitionAllRepair,
    Send,
    SendConcurrent,
    SendBatch,
    Receive,
    ReceiveBatched,
    Ingest,
    IngestCrowd,
}

/// A bare operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Primitive {
    Sign,
    Verify,
    VerifyAllCores,
    Ladder,
    Agree,
    AgreeAllCores,
    CheckKey,
    Encrypt,
    Hash,
    Seal,
    Sync,
    EncryptBatch,
    HashBatch,
    SyncBatch,
    Call,
}

/// Anything that is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Work {
    Group(Row),
    Bare(Primitive),
}

/// The cost of one operation. Times are in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) cpu: f64,
    pub(crate) wall: f64,
    /// What has to travel.
    pub(crate) bytes: f64,
    pub(crate) syncs: f64,
    /// How often the members had to repair and then exchange what they wrote.
    pub(crate) rounds: f64,
    /// The most bytes that the process had held so far.
    pub(crate) peak: f64,
}

/// The runs of one piece of work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) first: Sample,
    /// Each figure is the median of its own values, except the peak, which only grows.
    pub(crate) median: Sample,
    /// Each figure is the largest of its own values.
    pub(crate) worst: Sample,
}

/// One side's run at one size: what it is asked for, and what it has found.
pub(crate) struct Bench {
    pub(crate) members: usize,
    pub(crate) runs: usize,
    /// Where folders are made.
    pub(crate) dir: PathBuf,
    rows: Vec<Row>,
    samples: BTreeMap<Work, Vec<Sample>>,
}

pub(crate) struct Stopwatch {
    cpu: f64,
    wall: Instant,
}

impl Side {
    pub(crate) fn is_kinlog(self) -> bool {
        matches!(self, Self::KinlogMemory | Self::KinlogDisk)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Floor => "the floor",
            Self::KinlogMemory => "kinlog in memory",
            Self::KinlogDisk => "kinlog on disk",
            Self::Openmls => "OpenMLS",
            Self::Beekem => "BeeKEM",
            Self::P2panda => "p2panda",
            Self::P2pandaUnchecked => "p2panda, ids unchecked",
        }
    }
}

impl Row {
    pub(crate) fn is_about_messages(self) -> bool {
        self >= Self::Send
    }
}

impl From<Row> for Work {
    fn from(row: Row) -> Self {
        Self::Group(row)
    }
}

impl From<Primitive> for Work {
    fn from(primitive: Primitive) -> Self {
        Self::Bare(primitive)
    }
}

impl Sample {
    /// The share of one among `count` operations that were timed together.
    pub(crate) fn per(self, count: usize) -> Self {
        let [cpu, wall, bytes, syncs] =
            [self.cpu, self.wall, self.bytes, self.syncs].map(|total| total / count as f64);
        Self { cpu, wall, bytes, syncs, ..self }
    }

    pub(crate) fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes: bytes as f64, ..self }
    }
}

impl Bench {
    pub(crate) fn new(members: usize, runs: usize, rows: Vec<Row>, dir: PathBuf) -> Self {
        Self { members, runs, dir, rows, samples: BTreeMap::new() }
    }

    /// Whether any of these rows was asked for.
    pub(crate) fn wants(&self, rows: &[Row]) -> bool {
        rows.iter().any(|row| self.rows.contains(row))
    }

    /// How often a peer creates its group: in every run, or only `few` times if it is large.
    #[cfg(feature = "peers")]
    pub(crate) fn creations(&self, few: usize) -> usize {
        if self.members > QUICK_UP_TO { few.min(self.runs) } else { self.runs }
    }

    /// Keeps one run, unless its row was only a step on the way to another.
    pub(crate) fn record(&mut self, work: impl Into<Work>, sample: Sample) {
        match work.into() {
            Work::Group(row) if !self.wants(&[row]) => {}
            work => self.samples.entry(work).or_default().push(sample),
        }
    }

    /// One run of a peer's two message rows: it sends `count`, and then another member reads them.
    #[cfg(feature = "peers")]
    pub(crate) fn exchange(
        &mut self,
        count: usize,
        mut send: impl FnMut(&[u8]) -> crate::Result<Vec<u8>>,
        mut receive: impl FnMut(&[u8]) -> crate::Result<Option<Vec<u8>>>,
    ) -> crate::Result<()> {
        let watch = Stopwatch::start();
        let sent = (0..count).map(|n| send(&message(n))).collect::<crate::Result<Vec<_>>>()?;
        let sending = watch.stop();
        let bytes = sent.iter().map(Vec::len).sum();
        self.record(Row::Send, sending.with_bytes(bytes).per(count));

        let watch = Stopwatch::start();
        for (number, bytes) in sent.iter().enumerate() {
            assert_eq!(receive(bytes)?.as_deref(), Some(&message(number)[..]));
        }
        self.record(Row::Receive, watch.stop().with_bytes(bytes).per(count));
        Ok(())
    }

    pub(crate) fn summaries(&self) -> Vec<(Work, Summary)> {
        self.samples.iter().map(|(work, runs)| (*work, Summary::of(runs))).collect()
    }
}

impl Summary {
    fn of(runs: &[Sample]) -> Self {
        let by = |pick: fn(&[f64]) -> f64| {
            let figure = |figure: fn(&Sample) -> f64| {
                let mut values = Vec::from_iter(runs.iter().map(figure));
                values.sort_by(f64::total_cmp);
                pick(&values)
            };
            Sample {
                cpu: figure(|run| run.cpu),
                wall: figure(|run| run.wall),
                bytes: figure(|run| run.bytes),
                syncs: figure(|run| run.syncs),
                rounds: figure(|run| run.rounds),
                peak: runs.iter().map(|run| run.peak).fold(0.0, f64::max),
            }
        };
        Self {
            first: runs[0],
            median: by(|sorted| (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0),
            worst: by(|sorted| sorted[sorted.len() - 1]),
        }
    }
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        thread::sleep(REST);
        Self { cpu: process_cpu(), wall: Instant::now() }
    }

    pub(crate) fn stop(self) -> Sample {
        let wall = self.wall.elapsed().as_secs_f64();
        thread::sleep(REST);
        let cpu = process_cpu() - self.cpu;
        let peak = kibibytes("/proc/self/status", "VmHWM").unwrap_or(0.0) * 1024.0;
        Sample { cpu, wall, peak, ..Sample::default() }
    }
}

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (T, Sample) {
    let watch = Stopwatch::start();
    (work(), watch.stop())
}

/// A message that differs from every other, so that a reader can tell which it got.
pub(crate) fn message(number: usize) -> [u8; MESSAGE_BYTES] {
    let mut body = [b'.'; MESSAGE_BYTES];
    body[..8].copy_from_slice(&(number as u64).to_be_bytes());
    body
}

/// The value of a `name: value` line in one of Linux's files.
pub(crate) fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

pub(crate) fn kibibytes(path: &str, name: &str) -> Option<f64> {
    field(path, name)?.strip_suffix(" kB")?.parse().ok()
}

fn process_cpu() -> f64 {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}
