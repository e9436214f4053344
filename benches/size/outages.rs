//! How soon a peer that was killed is in step again, and one that is frozen shows as offline.
//!
//! The times depend on where in its back-off the other peer is. So several pairs run at once, with
//! outages that differ by a second, and the worst counts.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Peer, Watch, until};
use crate::table::Figure;
use crate::{Result, scratch};

const GROUP: &str = "pair";
const PAIRS: u64 = 8;
const IN_STEP_TARGET: Duration = Duration::from_secs(3);
const OFFLINE_TARGET: Duration = Duration::from_secs(20);

/// Two connected members. The first listens, and the second dials.
struct Pair {
    watches: [Option<Watch>; 2],
    peers: [Peer; 2],
    host: String,
    _root: TempDir,
}

pub(crate) fn measure() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (victim, name, least) in [(0, "listener", 0), (0, "listener", 25), (1, "dialler", 0)] {
        let what =
            format!("A killed {name} is in step, after {least} to {} s away", least + PAIRS - 1);
        figures.push(worst(what, IN_STEP_TARGET, |n| {
            Pair::new()?.restart(victim, Duration::from_secs(least + n))
        })?);
    }
    let what = "A frozen peer shows as offline".to_owned();
    figures.push(worst(what, OFFLINE_TARGET, |n| Pair::new()?.freeze(n as usize % 2))?);
    Ok(figures)
}

fn worst(
    what: String,
    target: Duration,
    run: impl Fn(u64) -> Result<Duration> + Sync,
) -> Result<Figure> {
    let times = thread::scope(|scope| {
        let run = &run;
        let runs = Vec::from_iter((0..PAIRS).map(|n| scope.spawn(move || run(n))));
        runs.into_iter().map(|run| run.join().expect("no run panics")).collect::<Result<Vec<_>>>()
    })?;
    eprintln!("{what}: {times:.2?}");
    let [best, worst] =
        [times.iter().min(), times.iter().max()].map(|time| *time.expect("some ran"));
    let measured = format!("{:.2} to {:.2} s", best.as_secs_f64(), worst.as_secs_f64());
    Ok(Figure { what, measured, target: format!("{} s", target.as_secs()), met: worst <= target })
}

impl Pair {
    fn new() -> Result<Self> {
        let root = scratch()?;
        let peers = ["listener", "dialler"].map(|name| Peer::new(root.path(), name));
        peers[0].run(&["create", GROUP])?;
        let listener = peers[0].watch(&["--listen", "127.0.0.1:0"])?;
        peers[1].run(&["join", &peers[0].field(&["invite", GROUP], "token")?])?;
        let dialler = peers[1].watch(&[])?;
        for peer in &peers {
            until("both are online", || Ok(peer.online(GROUP)? == 2))?;
        }
        let host = listener.address.split_once('@').ok_or("it gave no address")?.1.to_owned();
        Ok(Self { watches: [Some(listener), Some(dialler)], peers, host, _root: root })
    }

    /// The time from the start of the new process until it can read what it missed.
    fn restart(mut self, victim: usize, outage: Duration) -> Result<Duration> {
        self.watches[victim] = None;
        self.peers[1 - victim].run(&["publish", GROUP, "missed"])?;
        thread::sleep(outage);
        let peer = &self.peers[victim];
        let start = Instant::now();
        let listen = ["--listen", &self.host];
        let _watch = peer.watch(if victim == 0 { &listen } else { &[] })?;
        until("it is in step", || Ok(!peer.json(&["read", GROUP])?.is_empty()))?;
        Ok(start.elapsed())
    }

    fn freeze(self, victim: usize) -> Result<Duration> {
        self.watches[victim].as_ref().expect("both run").signal(Signal::STOP)?;
        let start = Instant::now();
        until("it is offline", || Ok(self.peers[1 - victim].online(GROUP)? == 1))?;
        Ok(start.elapsed())
    }
}
