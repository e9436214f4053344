//! What slow, lossy and idle links cost, as a Markdown table.
//!
//! Run it with `cargo bench --bench links`. After `--`, any of `authors`, `groups`, `backlog`,
//! `outages`, `loss`, `idle`, `unreachable` and `wake-ups` runs only those parts. The last three count
//! for 10 minutes, or for `--minutes=N`, from 75 s after the dial or from `--after=SECONDS`.
//!
//! Real nodes talk QUIC over loopback, through a relay in this process that plays the path.

#[path = "../common/bundle.rs"]
mod bundle;
#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "this benchmark writes no long history")]
mod common;
mod figure;
mod idle;
mod opening;
mod pair;
#[path = "../common/parts.rs"]
mod parts;
mod relay;
mod slow;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use common::Result;
use figure::Figure;
use idle::Window;
use kinlog::BoxFuture;
use pair::LowPower::{Dialler, Listener, Neither};
use tokio::runtime::Runtime;

/// Setting these up keeps the cores busy, so each runs alone. The rest mostly sleep, side by side.
const ALONE: [&str; 2] = ["authors", "groups"];

/// The name of its part, and the measurement, which has not begun.
type Case = (&'static str, BoxFuture<'static, Result<Vec<Figure>>>);

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args[..] {
        [command, dir, low_power, peer @ ..] if command == idle::COMMAND => {
            idle::sit(dir, low_power.parse()?, peer.first())?;
        }
        _ if args.iter().any(|arg| arg == "--bench") => {
            if !Runtime::new()?.block_on(run(&args))? {
                println!("Figures in bold miss a target, and a case that failed has no row.");
                return Ok(ExitCode::FAILURE);
            }
            println!("Every target is met.");
        }
        // `cargo test --all-targets` runs benchmarks too, only to see that they work.
        _ => {
            let small = async { tokio::try_join!(opening::authors(3), slow::loss(2, 1)) };
            Runtime::new()?.block_on(small)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn cases(window: Window) -> Vec<Case> {
    vec![
        ("authors", Box::pin(opening::authors(3_000))),
        ("groups", Box::pin(opening::groups(1_000))),
        ("backlog", Box::pin(slow::backlog(1_000))),
        ("backlog", Box::pin(slow::backlog(1_000_000))),
        ("outages", Box::pin(slow::outages())),
        ("loss", Box::pin(slow::loss(0, 100))),
        ("loss", Box::pin(slow::loss(2, 100))),
        ("loss", Box::pin(slow::loss(10, 50))),
        ("idle", Box::pin(idle::link(Neither, window))),
        ("idle", Box::pin(idle::link(Dialler, window))),
        ("idle", Box::pin(idle::link(Listener, window))),
        ("unreachable", Box::pin(idle::unreachable(Neither, window))),
        ("unreachable", Box::pin(idle::unreachable(Dialler, window))),
        ("wake-ups", Box::pin(idle::wake_ups(false, Neither, window))),
        ("wake-ups", Box::pin(idle::wake_ups(true, Neither, window))),
        ("wake-ups", Box::pin(idle::wake_ups(true, Dialler, window))),
    ]
}

/// Runs the parts that are named, or else all, and says whether every target was met.
async fn run(args: &[String]) -> Result<bool> {
    let after = Duration::from_secs(option(args, "--after=", 75)?);
    let length = Duration::from_secs(option(args, "--minutes=", 10)?) * 60;
    let mut cases = cases(Window { after, length });
    let runs = parts::chosen(args, cases.iter().map(|(part, _)| *part).collect())?;
    cases.retain(|(part, _)| runs(part));

    let (mut outcomes, mut running) = (Vec::new(), Vec::new());
    for (part, case) in cases {
        match ALONE.contains(&part) {
            true => outcomes.push((part, case.await)),
            false => running.push((part, tokio::spawn(case))),
        }
    }
    for (part, case) in running {
        outcomes.push((part, case.await?));
    }
    let (mut figures, mut all_ran) = (Vec::new(), true);
    for (part, outcome) in outcomes {
        all_ran &= outcome.is_ok();
        figures
            .extend(outcome.inspect_err(|error| eprintln!("{part}: {error}")).unwrap_or_default());
    }
    figure::print(&figures);
    Ok(all_ran && figures.iter().all(Figure::is_met))
}

fn option(args: &[String], name: &str, default: u64) -> Result<u64> {
    let Some(text) = args.iter().find_map(|arg| arg.strip_prefix(name)) else { return Ok(default) };
    let number = text.parse().ok().filter(|number| (1..=100_000).contains(number));
    Ok(number.ok_or(format!("`{name}` takes a whole number from 1 to 100000, not `{text}`"))?)
}
