//! A real folder with every kind of record in its log, a map of that log, and copies of it to
//! damage.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use kinlog::{Builder, Contact, Error, Event, EventOptions, Group, Message, Node, Status};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use crate::support::*;

pub(crate) const TEXTS: [&str; 5] = ["one", "bob's", "two", "unsent", "unsent too"];

/// Alice's closed folder. Bob holds all of her entries except her last two messages.
pub(crate) struct Specimen {
    pub(crate) dir: TempDir,
    pub(crate) log: Vec<u8>,
    pub(crate) snapshot: Snapshot,
    pub(crate) bob: Group,
}

/// Everything that a node reports about its state.
#[derive(Debug, PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) status: Status,
    pub(crate) messages: Vec<Message>,
    pub(crate) events: Vec<Event>,
    pub(crate) contacts: Vec<Contact>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    FileHeader,
    BatchHeader,
    CommitMarker,
    Local,
    /// The entry with this index among the log's entries.
    Entry(usize),
}

/// One flipped bit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flip {
    pub(crate) part: Part,
    pub(crate) byte: usize,
    bit: u8,
}

impl Specimen {
    pub(crate) async fn new() -> Self {
        let dir = tempdir().unwrap();
        let node = alice(&dir).open().await.unwrap();
        let group = club(&node).await;
        node.set_contact("bob", id(BOB)).await.unwrap();
        group.publish(TEXTS[0]).await.unwrap();
        let bob = joined(&group, BOB).await;
        bob.publish(TEXTS[1]).await.unwrap();
        hand(&bob, &node).await;
        group.exclude([id(CAROL)]).await.unwrap();
        group.publish(TEXTS[2]).await.unwrap();
        let bob = joined(&group, BOB).await;
        group.publish(TEXTS[3]).await.unwrap();
        group.publish(TEXTS[4]).await.unwrap();
        assert_eq!(texts(&group).await, TEXTS);
        let snapshot = snapshot(&node).await.unwrap();
        node.close().await;
        Self { log: fs::read(dir.path().join("log")).unwrap(), dir, snapshot, bob }
    }

    /// A copy of the folder, index and all, with another log.
    pub(crate) fn with_log(&self, log: &[u8]) -> TempDir {
        let copy = copy_of(self.dir.path());
        fs::write(copy.path().join("log"), log).unwrap();
        copy
    }

    pub(crate) fn entries(&self) -> usize {
        parts(&self.log).iter().filter(|(part, _)| matches!(part, Part::Entry(_))).count()
    }

    /// A flip in each field of the file's header, in each batch header and commit marker, and in
    /// the header and the data of each record.
    pub(crate) fn flips(&self) -> Vec<Flip> {
        let mut rng = seeded();
        let mut flips = Vec::new();
        for (part, Range { start, end }) in parts(&self.log) {
            let borders = match part {
                Part::FileHeader => vec![0, 8, 12, 44, end],
                Part::BatchHeader | Part::CommitMarker => vec![start, end],
                Part::Local | Part::Entry(_) => vec![start, start + 21, end],
            };
            for field in borders.windows(2) {
                let byte = rng.random_range(field[0]..field[1]);
                let bit = rng.random_range(0..8);
                flips.push(Flip { part, byte, bit });
            }
        }
        println!("{} flips", flips.len());
        flips
    }
}

impl Flip {
    pub(crate) fn of(self, log: &[u8]) -> Vec<u8> {
        let mut log = log.to_vec();
        log[self.byte] ^= 1 << self.bit;
        log
    }
}

/// Randomness from `KINLOG_TEST_SEED`, which is 1 unless it is set.
pub(crate) fn seeded() -> ChaCha8Rng {
    let seed = std::env::var("KINLOG_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KINLOG_TEST_SEED={seed}");
    ChaCha8Rng::seed_from_u64(seed)
}

pub(crate) fn alice(dir: impl AsRef<Path>) -> Builder {
    Node::builder(dir).identity(identity(ALICE)).watcher(false)
}

pub(crate) async fn snapshot(node: &Node) -> Result<Snapshot, Error> {
    let [group] = node.groups().await?.try_into().expect("one group");
    let mut pages = group.messages();
    let mut messages = Vec::new();
    while let Some(page) = pages.next_page().await? {
        messages.extend(page.messages);
    }
    let status = group.status().await?;
    let contacts = node.contacts().await?;
    Ok(Snapshot { status, messages, events: events(node, EventOptions::new()).await?, contacts })
}

pub(crate) async fn events(node: &Node, options: EventOptions) -> Result<Vec<Event>, Error> {
    let mut reader = node.events_with(options).await?;
    let mut events = Vec::new();
    while let Some(event) = reader.next_ready().await? {
        events.push(event);
    }
    Ok(events)
}

/// Divides a sound log as `spec/log.md` does, with none of the store's code.
pub(crate) fn parts(log: &[u8]) -> Vec<(Part, Range<usize>)> {
    let length = |at: usize| u32::from_le_bytes(*log[at..].first_chunk().unwrap()) as usize;
    let mut parts = vec![(Part::FileHeader, 0..52)];
    let mut at = 52;
    let mut entries = 0..;
    while at < log.len() {
        let body = length(at + 4);
        parts.push((if body == 0 { Part::CommitMarker } else { Part::BatchHeader }, at..at + 40));
        at += 40;
        let end = at + body;
        while at < end {
            let is_entry = log[at + 20] == 1;
            let part = if is_entry { Part::Entry(entries.next().unwrap()) } else { Part::Local };
            let next = at + 21 + length(at + 8);
            parts.push((part, at..next));
            at = next;
        }
    }
    parts
}

pub(crate) fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub(crate) fn copy_of(dir: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    // sled needs this folder even when it is empty.
    fs::create_dir_all(copy.path().join("index/blobs")).unwrap();
    for file in files(dir) {
        fs::copy(&file, copy.path().join(file.strip_prefix(dir).unwrap())).unwrap();
    }
    copy
}
