//! `sim fuzz`: runs many random scenarios. If one fails, it is shrunk and printed as a scenario
//! file.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use kinlog_sim::{Coverage, RandomRun};
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;

use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::progress::{self, ProgressState};
use crate::task;
use crate::text::count;

/// The combined results of the runs so far.
struct Totals {
    passed: u64,
    coverage: Coverage,
    /// Every run's digest, XORed, so that the order in which they end does not matter.
    digest: [u8; 32],
    /// The number of the first run that failed.
    failed: Option<u64>,
}

pub(crate) fn run<R: RandomRun>(
    seed: u64,
    runs: u64,
    jobs: Option<u16>,
    runtime: &Runtime,
    console: &mut Console,
) -> Outcome {
    let jobs =
        jobs.map_or_else(|| thread::available_parallelism().map_or(1, usize::from), usize::from);
    let next = AtomicU64::new(0);
    let totals =
        Mutex::new(Totals { passed: 0, coverage: R::coverage(), digest: [0; 32], failed: None });
    let start = Instant::now();
    let show = |done| {
        progress::show(Some(ProgressState { label: "Fuzzing".to_owned(), done, total: runs }))
    };
    show(0);
    let work = || {
        while let run = next.fetch_add(1, Ordering::Relaxed)
            && run < runs
        {
            let played = R::draw(seed.wrapping_add(run)).play();
            let mut totals = totals.lock().expect("nothing panics while it is held");
            match played {
                Ok(played) => {
                    totals.passed += 1;
                    totals.coverage.add(&played);
                    totals
                        .digest
                        .iter_mut()
                        .zip(played.digest())
                        .for_each(|(all, one)| *all ^= one);
                }
                Err(_) => totals.failed = Some(totals.failed.map_or(run, |first| first.min(run))),
            }
            show(totals.passed);
            if totals.failed.is_some() {
                return;
            }
        }
    };
    thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    progress::show(None);
    let totals = totals.into_inner().expect("nothing panics while it is held");
    match totals.failed {
        Some(run) => report_failure::<R>(seed.wrapping_add(run), runtime, console),
        None => task::block_on(
            runtime,
            summarise(seed, &totals, start.elapsed().as_secs_f64(), jobs, console),
        ),
    }
}

async fn summarise(
    seed: u64,
    totals: &Totals,
    seconds: f64,
    jobs: usize,
    console: &mut Console,
) -> Outcome {
    let digest: String = totals.digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let reached: Map<String, Value> =
        totals.coverage.branches().map(|(branch, runs)| (branch.into(), runs.into())).collect();
    let object = json!({
        "ok": true, "seed": seed, "runs": totals.passed, "reached": reached, "digest": digest,
    });
    let mut lines = vec![format!(
        "Every promise held in {}, from seed {seed}. Runs that reached:",
        count(totals.passed, "run")
    )];
    lines.extend(totals.coverage.branches().map(|(branch, runs)| format!("{runs:>8}  {branch}")));
    lines.push(format!("Digest of all disks and traffic: {digest}"));
    report(object, &lines, console).await?;
    // The same seeds always give the same standard output, so the speed goes to standard error.
    let speed = totals.passed as f64 / seconds;
    console
        .note(format!("{seconds:.1} s, {speed:.0} runs a second on {}.", count(jobs, "thread")))
        .await;
    Ok(())
}

/// Shrinks the scenario of a seed that failed, and prints it.
fn report_failure<R: RandomRun>(seed: u64, runtime: &Runtime, console: &mut Console) -> Outcome {
    let story = R::draw(seed).shrink();
    let why = story
        .play()
        .err()
        .map_or("it failed once, and not again".into(), |broken| broken.to_string());
    let text = story.to_string();
    let comment = format!("# {why}");
    let lines: Vec<String> =
        [&comment[..]].into_iter().chain(text.lines()).map(String::from).collect();
    let object = json!({ "ok": false, "seed": seed, "error": why, "story": text });
    match task::block_on(runtime, report(object, &lines, console)) {
        Ok(()) | Err(Failure::ClosedPipe) => {}
        Err(failure) => return Err(failure),
    }
    Err(Failure::new(format!(
        "seed {seed} failed ({why}): save the scenario above, and `kinlog sim run` plays it again"
    )))
}

async fn report(object: Value, lines: &[String], console: &mut Console) -> Outcome {
    if console.is_json() {
        return console.object(&object).await;
    }
    for line in lines {
        console.line(line).await?;
    }
    Ok(())
}
