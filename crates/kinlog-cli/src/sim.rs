//! `sim`: scenarios and throw-away identities. Neither needs a folder.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use kinlog::Identity;
use kinlog_sim::{HistoryStory, Scenario, Story};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::args::Sim;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::fuzz;
use crate::task;
use crate::text::count;

/// The most bytes in a scenario.
const SCENARIO_BYTES: u64 = 16 << 20;

/// A scenario starts its own runtime, and runtimes cannot nest. So `runtime` is entered only to
/// print.
pub(crate) fn run(command: Sim, runtime: &Runtime, console: &mut Console) -> Outcome {
    match command {
        Sim::Run { files, seed } => play_all(&files, seed, runtime, console),
        Sim::Fuzz { seed, runs, jobs, history } => {
            let run = if history { fuzz::run::<HistoryStory> } else { fuzz::run::<Story> };
            run(seed, runs, jobs, runtime, console)
        }
        Sim::Ids { count } => task::block_on(runtime, ids(count, console)),
    }
}

fn play_all(files: &[PathBuf], seed: u64, runtime: &Runtime, console: &mut Console) -> Outcome {
    let mut failed = 0;
    for path in files {
        let fault = play(path, seed).err();
        failed += usize::from(fault.is_some());
        match task::block_on(runtime, report(path, seed, fault, console)) {
            // The exit code must cover every file, so a closed pipe does not end the run.
            Ok(()) | Err(Failure::ClosedPipe) => {}
            Err(failure) => return Err(failure),
        }
    }
    if failed == 0 {
        return Ok(());
    }
    let played = count(files.len(), "scenario");
    Err(Failure::new(format!("{failed} of {played} failed: --seed {seed} repeats this run")))
}

fn play(path: &Path, seed: u64) -> Result<(), String> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(SCENARIO_BYTES + 1).read_to_end(&mut bytes));
    let length = read.map_err(|error| format!("cannot read {name}: {error}; check the path"))?;
    if length as u64 > SCENARIO_BYTES {
        let limit = SCENARIO_BYTES >> 20;
        return Err(format!(
            "{name} is past the limit of {limit} MiB on a scenario: check the path"
        ));
    }
    let scenario = Scenario::parse(&name, &bytes).map_err(|failure| failure.to_string())?;
    scenario.run(seed).map_err(|failure| failure.to_string())
}

async fn report(path: &Path, seed: u64, fault: Option<String>, console: &mut Console) -> Outcome {
    let file = path.display().to_string();
    let object = json!({ "file": file, "seed": seed, "ok": fault.is_none(), "error": fault });
    let verdict = if fault.is_none() { "ok" } else { "FAILED" };
    let printed = console.report(object, format!("{verdict:<6}  {file}")).await;
    if let Some(fault) = fault {
        for line in format!("{fault} (seed {seed})").lines() {
            console.note(line).await;
        }
    }
    printed.and(console.flush().await)
}

async fn ids(count: u64, console: &mut Console) -> Outcome {
    for _ in 0..count {
        let id = Identity::generate().id().to_string();
        console.report(json!({ "id": id }), &id).await?;
    }
    Ok(())
}
