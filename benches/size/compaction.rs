//! How long calls wait while a large folder is compacted, and how much spare room that takes.
//!
//! Nothing in the log is garbage, which is the worst case for both.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use kinlog::{Group, Node};

use crate::files::bytes_under;
use crate::process::Peer;
use crate::steps::{self, GROUP};
use crate::table::{Figure, megabytes};
use crate::{Result, history, scratch};

const WAIT_TARGET: Duration = Duration::from_millis(100);
const BETWEEN_CALLS: Duration = Duration::from_millis(2);
const BETWEEN_SIZES: Duration = Duration::from_millis(10);
/// The calls go on for this long afterwards, in case removing the old files slows the disk.
const AFTERMATH: Duration = Duration::from_millis(500);

pub(crate) fn measure(messages: usize) -> Result<Vec<Figure>> {
    let root = scratch()?;
    let peer = Peer::new(root.path(), "compacted");
    history::plant_identity(&peer.dir)?;
    peer.run(&["create", GROUP])?;
    steps::write_history(&peer.dir, messages)?;
    // This builds its index.
    peer.run(&["status", GROUP])?;

    let file_of_log = || fs::metadata(peer.dir.join("log")).map(|log| log.ino());
    let (old_log, before, has_ended) =
        (file_of_log()?, bytes_under(&peer.dir), AtomicBool::new(false));
    let runtime = tokio::runtime::Runtime::new()?;
    let (outcome, largest) = thread::scope(|scope| {
        let sizes = scope.spawn(|| largest_size(&peer.dir, &has_ended));
        let outcome = runtime.block_on(compact(&peer.dir));
        has_ended.store(true, Relaxed);
        (outcome, sizes.join().expect("it only reads sizes"))
    });
    let (time, waits) = outcome?;
    if file_of_log()? == old_log {
        return Err("the log was not replaced".into());
    }

    let what = format!("Compacting a folder of {}", megabytes(before));
    let longest = waits.last().ok_or("no call was made")?;
    let (calls, median) = (waits.len(), waits[waits.len() / 2]);
    Ok(vec![
        Figure::without_target(what, format!("{time:.1?}")),
        Figure {
            what: format!("The longest of {calls} calls meanwhile, and the median"),
            measured: format!("{longest:.0?} and {median:.0?}"),
            target: format!("{WAIT_TARGET:?}"),
            met: *longest <= WAIT_TARGET,
        },
        Figure::without_target("The spare room that it took".into(), megabytes(largest - before)),
    ])
}

/// Returns how long the compaction took, and how long each call did, shortest first.
async fn compact(dir: &Path) -> Result<(Duration, Vec<Duration>)> {
    let node = Node::builder(dir).watcher(false).open().await?;
    let group = node.groups().await?.remove(0);
    let has_ended = AtomicBool::new(false);
    let compaction = async {
        let start = Instant::now();
        let time = node.compact().await.map(|_| start.elapsed());
        tokio::time::sleep(AFTERMATH).await;
        has_ended.store(true, Relaxed);
        time
    };
    let (time, waits) = tokio::join!(compaction, publish_until(&group, &has_ended));
    node.close().await;
    Ok((time?, waits?))
}

async fn publish_until(group: &Group, has_ended: &AtomicBool) -> Result<Vec<Duration>> {
    let mut waits = Vec::new();
    while !has_ended.load(Relaxed) {
        let start = Instant::now();
        group.publish(history::message(waits.len())).await?;
        waits.push(start.elapsed());
        tokio::time::sleep(BETWEEN_CALLS).await;
    }
    waits.sort();
    Ok(waits)
}

fn largest_size(dir: &Path, has_ended: &AtomicBool) -> u64 {
    let mut largest = bytes_under(dir);
    while !has_ended.load(Relaxed) {
        thread::sleep(BETWEEN_SIZES);
        largest = largest.max(bytes_under(dir));
    }
    largest
}
