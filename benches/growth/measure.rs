//! Runs each step in a process of its own, at two sizes, and prints the ratios.

use std::env;
use std::io::read_to_string;
use std::path::Path;
use std::process::{Command, Stdio};

use wait4::Wait4;

use crate::common::{Result, scratch};
use crate::judged;
use crate::shapes::{SHAPES, STEADY, Shape};

/// The first argument that has this program perform one step.
pub(crate) const COMMAND: &str = "step";
/// How often a step that changes nothing is run. Such steps are short, and so noisy.
const READS: usize = 5;
/// A size at which a step needs only the memory that every process does.
const LEAST: usize = 3;
/// Peak memory varies by this much between identical runs, so any smaller figure is rounded up to
/// it.
const NOISE_MIB: f64 = 1.0;

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    cpu_ms: f64,
    peak_mib: f64,
}

/// Prints a table of some shapes, and says whether every target was met.
pub(crate) fn report(shapes: &[usize]) -> Result<bool> {
    println!("| Grown | Step | CPU, ms | Ratio | Target | Peak memory, MiB | Ratio | Target |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    let mut met = true;
    for &shape in shapes {
        let Shape { grown, n, runs, steps, .. } = SHAPES[shape];
        let mut small = Vec::new();
        let mut large = Vec::new();
        // The sizes take turns, so that a busy machine slows both.
        for _ in 0..runs {
            small.push(once(shape, n)?);
            large.push(once(shape, 10 * n)?);
        }
        let least = once(shape, LEAST)?;
        let mut heading = format!("{grown}: {n} to {}", 10 * n);
        for (at, step) in steps.iter().enumerate() {
            let Some(name) = step.name else { continue };
            let [a, b] = [&small, &large].map(|runs| median(runs.iter().map(|run| run[at])));
            let cpu = cells(a.cpu_ms, b.cpu_ms, Some(step.cpu_target), &mut met);
            // The memory that any process needs is subtracted, since it would make the ratio look
            // better than it is.
            let fixed = if step.memory_target > Some(STEADY) { least[at].peak_mib } else { 0.0 };
            let [few, many] = [a, b].map(|cost| (cost.peak_mib - fixed).max(NOISE_MIB));
            let memory = cells(few, many, step.memory_target, &mut met);
            println!("| {} | {name} | {cpu} | {memory} |", std::mem::take(&mut heading));
        }
    }
    println!();
    Ok(met)
}

/// What each step of a shape costs at one size, in a fresh folder.
pub(crate) fn once(shape: usize, n: usize) -> Result<Vec<Cost>> {
    let in_memory = SHAPES[shape].in_memory.then(|| tempfile::tempdir_in("/dev/shm").ok());
    let root = in_memory.flatten().map_or_else(scratch, Ok)?;
    let mut costs = Vec::new();
    for (at, step) in SHAPES[shape].steps.iter().enumerate() {
        let times = if step.action.only_reads() { READS } else { 1 };
        let each = (0..times).map(|_| in_child([shape, at, n], root.path()));
        costs.push(median(each.collect::<Result<Vec<_>>>()?.into_iter()));
    }
    Ok(costs)
}

/// Linux starts a child's peak memory at its parent's, so this process must still be small.
fn in_child(numbers: [usize; 3], root: &Path) -> Result<Cost> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(COMMAND).args(numbers.map(|number| number.to_string())).arg(root);
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let nanos = read_to_string(child.stdout.take().expect("it is piped"))?;
    let ended = child.wait4()?;
    if !ended.status.success() {
        return Err(format!("{command:?}: {}", ended.status).into());
    }
    let peak_mib = ended.rusage.maxrss as f64 / f64::from(1 << 20);
    Ok(Cost { cpu_ms: nanos.trim().parse::<f64>()? / 1e6, peak_mib })
}

fn median(costs: impl Iterator<Item = Cost> + Clone) -> Cost {
    let of = |figure: fn(Cost) -> f64| {
        let mut figures = Vec::from_iter(costs.clone().map(figure));
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    Cost { cpu_ms: of(|cost| cost.cpu_ms), peak_mib: of(|cost| cost.peak_mib) }
}

/// Two figures, their ratio and its target.
fn cells(small: f64, large: f64, target: Option<f64>, all_met: &mut bool) -> String {
    let Some(target) = target else { return "| |".into() };
    let ratio = large / small;
    *all_met &= ratio <= target;
    let ratio = judged(format!("{ratio:.2}"), ratio <= target);
    format!("{small:.1} to {large:.1} | {ratio} | {target}")
}
