//! What ten times the members, epochs, branches, groups or messages cost, as Markdown tables.
//!
//! Run it with `cargo bench --bench growth`. After `--`, any of `members`, `people`, `one-by-one`,
//! `epochs`, `spread`, `branches`, `groups`, `batched`, `single`, `forks`, `keys`, `inbox`, `leaves` and
//! `watchers` runs only those parts. `--shape=TEXT` runs only the shapes whose heading contains the text,
//! as in `spread --shape=from-join`. `--trials=N` sets the number of dangling exclusions for each number
//! of watchers.

mod actions;
#[path = "../common/bundle.rs"]
mod bundle;
#[path = "../common/mod.rs"]
mod common;
mod floods;
mod measure;
#[path = "../common/parts.rs"]
mod parts;
mod people;
mod shapes;
mod watchers;

use std::env;
use std::process::ExitCode;

use common::Result;
use shapes::SHAPES;

const WATCHERS: &str = "watchers";
/// Numbers of watchers, each with its trials. A trial's cost grows with the square of the number.
const CROWDS: [(usize, usize); 3] = [(10, 1_000), (100, 200), (1_000, 30)];

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args[..] {
        [command, shape, step, n, dir] if command == measure::COMMAND => {
            let action = SHAPES[shape.parse::<usize>()?].steps[step.parse::<usize>()?].action;
            println!("{}", actions::perform(action, dir.as_ref(), n.parse()?)?.as_nanos());
        }
        _ if args.iter().any(|arg| arg == "--bench") => {
            if !run(&args)? {
                println!("Figures in bold miss a target.");
                return Ok(ExitCode::FAILURE);
            }
            println!("Every target is met.");
        }
        // `cargo test --all-targets` runs benchmarks too, only to see that they work.
        _ => {
            (0..SHAPES.len()).try_for_each(|shape| measure::once(shape, 3).map(drop))?;
            watchers::report(&[(3, 2)])?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the parts that are named, or else all, and says whether every target was met.
fn run(args: &[String]) -> Result<bool> {
    let runs = parts::chosen(args, SHAPES.iter().map(|it| it.part).chain([WATCHERS]).collect())?;
    let trials = args.iter().find_map(|arg| arg.strip_prefix("--trials="));
    let trials: Option<usize> = trials.map(str::parse).transpose()?;
    if trials.is_some_and(|trials| trials < 2) {
        return Err("a standard error needs at least two trials".into());
    }

    let heading = args.iter().find_map(|arg| arg.strip_prefix("--shape="));
    let is_chosen = |&shape: &usize| {
        runs(SHAPES[shape].part) && heading.is_none_or(|text| SHAPES[shape].grown.contains(text))
    };
    let shapes = Vec::from_iter((0..SHAPES.len()).filter(is_chosen));
    if let Some(text) = heading.filter(|_| shapes.is_empty()) {
        return Err(format!("no shape in those parts has `{text}` in its heading").into());
    }
    let mut met = shapes.is_empty() || measure::report(&shapes)?;
    if runs(WATCHERS) && heading.is_none() {
        met &= watchers::report(&CROWDS.map(|(crowd, usual)| (crowd, trials.unwrap_or(usual))))?;
    }
    Ok(met)
}

/// A figure for a table, in bold unless it meets its target.
fn judged(figure: String, met: bool) -> String {
    if met { figure } else { format!("**{figure}**") }
}
