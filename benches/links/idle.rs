//! What a node costs while nothing happens: bytes on the path, and wake-ups of its threads.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use kinlog::{Node, PeerState};
use tokio::process::Command;
use tokio::time::sleep;

use crate::common::Result;
use crate::figure::Figure;
use crate::pair::{LowPower, Pair};
use crate::relay::Path;

/// The first argument that has this program run [`sit`].
pub(crate) const COMMAND: &str = "sit-idle";

const PATH: Path = Path::new(10_000, 50);
const DAY: f64 = 86_400.0;

/// When the counting starts, from the dial, and for how long it goes on.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) after: Duration,
    pub(crate) length: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Thread {
    folder: PathBuf,
    name: String,
}

pub(crate) async fn link(low_power: LowPower, window: Window) -> Result<Vec<Figure>> {
    let pair = Pair::with(PATH, low_power).await?;
    let group = pair.group(&[]).await?;
    let what = format!("An idle link, {}", describe(low_power));
    let daily = daily(&pair, &what, low_power, window).await?;
    if pair.bob.metrics().await?.redials.values().sum::<u64>() > 0 {
        return Err("an idle link broke".into());
    }
    let time = group.arrival(group.at_ann.publish("wake up").await?).await?;
    pair.close().await;
    Ok(vec![daily, Figure::new("A message after that, at 50 ms", time.as_secs_f64(), "s")])
}

pub(crate) async fn unreachable(low_power: LowPower, window: Window) -> Result<Vec<Figure>> {
    let pair = Pair::with(Path { loss: 1.0, ..PATH }, low_power).await?;
    pair.group(&[]).await?;
    let what = format!("One unreachable peer, {}", describe(low_power));
    let daily = daily(&pair, &what, low_power, window).await?;
    pair.close().await;
    Ok(vec![daily])
}

/// Runs Bob's node in a process of its own, and counts how often its threads go back to sleep.
pub(crate) async fn wake_ups(
    is_linked: bool,
    low_power: LowPower,
    window: Window,
) -> Result<Vec<Figure>> {
    let pair = Pair::new(PATH).await?;
    pair.group(&[]).await?;
    pair.bob.close().await;
    let mut command = Command::new(env::current_exe()?);
    command.arg(COMMAND).arg(pair.root.path().join("bob"));
    command.arg((low_power == LowPower::Dialler).to_string());
    command.args(is_linked.then_some(pair.address()?.to_string()));
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let pid = child.id().ok_or("the idle node has ended")?;

    sleep(window.after).await;
    let before = sleeps(pid)?;
    sleep(window.length).await;
    let (mut own, mut sled) = (0, 0);
    for (thread, count) in sleeps(pid)? {
        let sum = if thread.name.starts_with("sled") { &mut sled } else { &mut own };
        *sum += count - before.get(&thread).unwrap_or(&0);
    }
    let links = pair.ann.connections().await?;
    let has_link = links.iter().any(|link| link.state == PeerState::Connected);
    if !child.wait().await?.success() || has_link != is_linked {
        return Err("the idle node did not keep to its part".into());
    }
    pair.close().await;
    let link = if is_linked { "one idle link" } else { "no link" };
    let what = format!("Wake-ups of a node with {link}, {}", describe(low_power));
    let rate = |count| count as f64 * 60.0 / window.length.as_secs_f64();
    let mut figures = vec![Figure::new(what, rate(own), "a minute")];
    if !is_linked {
        let what =
            "Wake-ups of sled's threads, which are the same with a link, and in no other row";
        figures.push(Figure::new(what, rate(sled), "a minute"));
    }
    Ok(figures)
}

/// Keeps a node open until the input ends.
pub(crate) fn sit(dir: &str, low_power: bool, peer: Option<&String>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let node = runtime.block_on(Node::builder(dir).low_power(low_power).open())?;
    if let Some(peer) = peer {
        runtime.block_on(node.connect(peer.parse()?))?;
    }
    io::stdin().read_to_end(&mut Vec::new())?;
    runtime.block_on(node.close());
    Ok(())
}

async fn daily(pair: &Pair, what: &str, low_power: LowPower, window: Window) -> Result<Figure> {
    pair.connect().await?;
    sleep(window.after).await;
    let before = pair.relay.bytes();
    sleep(window.length).await;
    let megabytes = (pair.relay.bytes() - before) as f64 / 1e6;
    let (from, to) = (window.after.as_secs(), (window.after + window.length).as_secs());
    let daily = megabytes * DAY / window.length.as_secs_f64();
    let figure = Figure::new(format!("{what}, from {from} s to {to} s"), daily, "MB a day");
    Ok(figure.at_most(if low_power == LowPower::Neither { 15.0 } else { 1.0 }))
}

/// How often each living thread of a process has given up its core, as Linux counts it.
fn sleeps(pid: u32) -> Result<BTreeMap<Thread, u64>> {
    let mut counts = BTreeMap::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let folder = thread?.path();
        let Ok(status) = fs::read_to_string(folder.join("status")) else { continue };
        let field = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            value.map(str::trim).ok_or("this system does not count wake-ups")
        };
        let thread = Thread { folder, name: field("Name:")?.into() };
        counts.insert(thread, field("voluntary_ctxt_switches:")?.parse()?);
    }
    Ok(counts)
}

fn describe(low_power: LowPower) -> &'static str {
    match low_power {
        LowPower::Neither => "by default",
        LowPower::Dialler => "with low power at the dialler",
        LowPower::Listener => "with low power at the listener",
    }
}
