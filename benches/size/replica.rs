//! One replica that keeps many groups: its peak memory, and its use of a core when idle.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use kinlog::{Address, Identity, Node};
use tokio::task::JoinSet;

use crate::process::{Peer, Watch, until};
use crate::table::Figure;
use crate::{Result, history, scratch};

/// The first argument that has this program run [`found`].
pub(crate) const COMMAND: &str = "found-groups";

const MEMBERS: u8 = 10;
const MESSAGES: usize = 20;
const MEMORY_TARGET_MIB: u64 = 512;
const IDLE_TARGET_PERCENT: f64 = 2.0;
/// The monitor's period, and for how many seconds the replica is watched under it.
const PACES: [(&str, u64); 2] = [("30s", 60), ("500ms", 15)];

pub(crate) fn measure(groups: usize) -> Result<Vec<Figure>> {
    let root = scratch()?;
    let [member, replica] = ["member", "replica"].map(|name| Peer::new(root.path(), name));
    let watch = replica.watch(&["--listen", "127.0.0.1:0", "--replica-for", &member.id()?])?;
    let mut founder = Command::new(env::current_exe()?);
    founder.arg(COMMAND).arg(&member.dir).args([&groups.to_string(), &watch.address]);
    if !founder.status()?.success() {
        return Err("the groups could not be founded".into());
    }
    let mut figures = Vec::new();
    for (every, seconds) in PACES {
        let at_member = member.watch(&["--monitor-every", every])?;
        until("the replica holds everything", || is_in_step(&member, groups))?;
        thread::sleep(Duration::from_secs(2));
        let start = Instant::now();
        let before = processor_time(&watch)?;
        thread::sleep(Duration::from_secs(seconds));
        let percent = 100.0 * (processor_time(&watch)? - before).div_duration_f64(start.elapsed());
        if !is_in_step(&member, groups)? {
            return Err("the member lost its link, so the replica had nothing to do".into());
        }
        at_member.stop()?;
        figures.push(Figure {
            what: format!("An idle replica of {groups} groups, monitored every {every}"),
            measured: format!("{percent:.2}% of a core"),
            target: format!("{IDLE_TARGET_PERCENT}%"),
            met: percent < IDLE_TARGET_PERCENT,
        });
    }
    let mib = watch.stop()?.peak_bytes.div_ceil(1 << 20);
    figures.push(Figure {
        what: "Its peak memory, taking them all included".to_owned(),
        measured: format!("{mib} MiB"),
        target: format!("{MEMORY_TARGET_MIB} MiB"),
        met: mib < MEMORY_TARGET_MIB,
    });
    Ok(figures)
}

/// Founds groups with members, messages and a pool of one, and tells nobody.
pub(crate) fn found(dir: &Path, groups: usize, replica: Address) -> Result<()> {
    let others = Vec::from_iter((1..MEMBERS).map(|n| Identity::from_seed([n; 32]).id()));
    tokio::runtime::Runtime::new()?.block_on(async {
        let node = Node::builder(dir).auto_dial(false).open().await?;
        let mut founding = JoinSet::new();
        for number in 0..groups {
            let node = node.clone();
            let others = others.clone();
            let replica = replica.clone();
            founding.spawn(async move {
                let group = node.create_group(&format!("group {number}")).await?;
                group.add(others).await?;
                for n in 0..MESSAGES {
                    group.publish(history::message(n)).await?;
                }
                group.set_replicas([replica], 1).await
            });
        }
        let founded: std::result::Result<(), _> = founding.join_all().await.into_iter().collect();
        node.close().await;
        Ok(founded?)
    })
}

/// Whether the replica is connected, and lacks nothing of any group.
fn is_in_step(member: &Peer, groups: usize) -> Result<bool> {
    let all = member.json(&["status"])?;
    let peers = all.iter().map(|status| &status["peers"][0]);
    Ok(peers.filter(|peer| peer["state"] == "connected" && peer["lag"] == 0).count() == groups)
}

/// User and system time so far, of all threads. Linux reports them in hundredths of a second.
fn processor_time(watch: &Watch) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", watch.pid()))?;
    let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    Ok(Duration::from_millis(10 * (fields[11].parse::<u64>()? + fields[12].parse::<u64>()?)))
}
