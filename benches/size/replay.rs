//! How fast `events` replays a long history into a file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::time::Duration;

use crate::process::Peer;
use crate::steps::{self, GROUP};
use crate::table::Figure;
use crate::{Result, history, scratch};

const TARGET_PER_SECOND: f64 = 200_000.0;
const RUNS: usize = 3;

pub(crate) fn measure(messages: usize) -> Result<Vec<Figure>> {
    let root = scratch()?;
    let batched = Peer::new(root.path(), "batched");
    history::plant_identity(&batched.dir)?;
    batched.run(&["create", GROUP])?;
    let single = batched.copy("single")?;

    let path = root.path().join("lines");
    let mut lines = BufWriter::new(File::create(&path)?);
    (0..messages).try_for_each(|n| writeln!(lines, "{}", history::message(n)))?;
    lines.flush()?;
    batched.run_on(&["publish", GROUP, "--lines"], File::open(path)?)?;
    steps::write_history(&single.dir, messages)?;
    // This builds its index.
    single.run(&["status", GROUP])?;

    let mut figures = Vec::new();
    for (peer, history) in [(batched, "batched"), (single, "one an entry")] {
        figures.push(replay(&peer, messages, history)?);
        let watch = peer.watch(&[])?;
        figures.push(replay(&peer, messages, &format!("{history}, through `watch`"))?);
        watch.stop()?;
    }
    Ok(figures)
}

fn replay(peer: &Peer, messages: usize, how: &str) -> Result<Figure> {
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        // Otherwise the system writes back the last run's output during this one.
        fs::remove_file(&peer.output)?;
        let cost = peer.run(&["--json", "events", "--consumer", "benchmark"])?;
        eprintln!("replay, {how}: {:.2?}", cost.time);
        best = best.min(cost.time);
    }
    let events = BufReader::new(File::open(&peer.output)?).lines().count();
    if events < messages {
        return Err(format!("expected {messages} events or more, not {events}").into());
    }
    let rate = events as f64 / best.as_secs_f64();
    Ok(Figure {
        what: format!("Replaying events, {how}"),
        measured: format!("{:.0} a second", (rate / 1000.0).floor() * 1000.0),
        target: format!("{TARGET_PER_SECOND}"),
        met: rate >= TARGET_PER_SECOND,
    })
}
