//! The time and peak memory of each step in a large group, as a Markdown table.
//!
//! Run it with `cargo bench --bench size`. Every step is a `kinlog` process of its own.

mod history;
mod process;
mod steps;
mod table;

use std::env;
use std::process::ExitCode;

use steps::Scale;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SCALES: [Scale; 2] =
    [Scale { members: 1_000, messages: 20_000 }, Scale { members: 10_000, messages: 200_000 }];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args[..] {
        [command, dir, count] if command == history::COMMAND => {
            history::write(dir.as_ref(), count.parse()?)?;
        }
        _ if args.iter().any(|arg| arg == "--bench") => {
            let columns = SCALES.iter().map(|&scale| Ok((scale, steps::measure(scale)?)));
            if !table::print(&columns.collect::<Result<Vec<_>>>()?) {
                return Ok(ExitCode::FAILURE);
            }
        }
        // `cargo test --all-targets` runs benchmarks too, only to see that they work.
        _ => drop(steps::measure(Scale { members: 30, messages: 200 })?),
    }
    Ok(ExitCode::SUCCESS)
}
