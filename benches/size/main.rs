//! The time and peak memory of each step in a large group, and of the network, as Markdown tables.
//!
//! Run it with `cargo bench --bench size`. After `--`, any of `steps`, `crowd`, `outages`,
//! `replay` and `replica` runs only those parts. Whatever is measured is a `kinlog` process of its own.

#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod newcomer;
mod outages;
mod process;
mod replay;
mod replica;
mod steps;
mod table;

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
    if figures.is_empty() {
        return Err("the parts are `steps`, `crowd`, `outages`, `replay` and `replica`".into());
    }
    Ok((columns.is_empty() || table::print_steps(&columns)) & table::print_figures(&figures))
}
