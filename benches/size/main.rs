//! The time and peak memory of each step in a large group, and of the network, and the size of a folder, as
//! Markdown tables.
//!
//! Run it with `cargo bench --bench size`. After `--`, any of `steps`, `crowd`, `outages`,
//! `replay`, `replica`, `year`, `compaction` and `retention` runs only those parts. In the first five,
//! whatever is measured is a `kinlog` process of its own. `retention-100` runs one size of the last.

#[path = "../common/mod.rs"]
mod common;
mod compaction;
mod crowd;
mod files;
mod newcomer;
mod outages;
mod process;
mod replay;
mod replica;
mod retention;
mod steps;
mod table;
mod team;
mod year;

use std::env;
use std::process::ExitCode;

use common::{Result, history, scratch};
use steps::Scale;

const SCALES: [Scale; 2] = [
    Scale { members: 1_000, messages: 20_000, races: 0 },
    Scale { members: 10_000, messages: 200_000, races: 3 },
];
const CROWD: usize = 200;
const REPLAYED: usize = 200_000;
const REPLICATED_GROUPS: usize = 1_000;
const COMPACTED: usize = 300_000;
/// Every member checks every other's entries, so a thousand would take hours.
const RETAINING_MEMBERS: [usize; 2] = [10, 100];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args[..] {
        [command, dir, count] if command == steps::COMMAND => {
            history::write(dir.as_ref(), count.parse()?)?;
        }
        [command, dir, count, hub] if command == crowd::COMMAND => {
            crowd::play(dir.as_ref(), count.parse()?, hub.parse()?)?;
        }
        [command, dir, count, pool] if command == replica::COMMAND => {
            replica::found(dir.as_ref(), count.parse()?, pool.parse()?)?;
        }
        _ if args.iter().any(|arg| arg == "--bench") => {
            if !measure(&Vec::from_iter(args.iter().filter(|arg| !arg.starts_with('-'))))? {
                println!("Figures in bold miss a target.");
                return Ok(ExitCode::FAILURE);
            }
            println!("Every target is met.");
        }
        // `cargo test --all-targets` runs benchmarks too, only to see that they work.
        _ => {
            steps::measure(Scale { members: 30, messages: 200, races: 1 })?;
            crowd::measure(3)?;
            replay::measure(200)?;
            year::measure(1)?;
            compaction::measure(200)?;
            retention::measure(3)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the parts that are named, or else all, and says whether every target was met.
fn measure(parts: &[&String]) -> Result<bool> {
    let runs = |part: &str| parts.is_empty() || parts.iter().any(|named| *named == part);
    let mut columns = Vec::new();
    let mut figures = Vec::new();
    for scale in SCALES.into_iter().filter(|_| runs("steps")) {
        let (rows, races) = steps::measure(scale)?;
        columns.push((scale, rows));
        figures.extend(races);
    }
    if runs("crowd") {
        figures.push(crowd::measure(CROWD)?);
    }
    if runs("outages") {
        figures.extend(outages::measure()?);
    }
    if runs("replay") {
        figures.extend(replay::measure(REPLAYED)?);
    }
    if runs("replica") {
        figures.extend(replica::measure(REPLICATED_GROUPS)?);
    }
    // These run in this process and make it large, so they come after all that measure memory.
    if runs("year") {
        figures.extend(year::measure(365)?);
    }
    if runs("compaction") {
        figures.extend(compaction::measure(COMPACTED)?);
    }
    for members in RETAINING_MEMBERS {
        if runs("retention") || runs(&format!("retention-{members}")) {
            figures.extend(retention::measure(members)?);
        }
    }
    if figures.is_empty() {
        let parts = "steps, crowd, outages, replay, replica, year, compaction and retention";
        return Err(format!("the parts are {parts}").into());
    }
    Ok((columns.is_empty() || table::print_steps(&columns)) & table::print_figures(&figures))
}
