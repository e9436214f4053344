//! `watch`: the long-running node.

use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;
use kinlog::Node;
use serde_json::json;

use crate::args::Watch;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::front;
use crate::unix::StopSignals;

const DEFAULT_LOW: Duration = Duration::from_secs(5);
const DEFAULT_HIGH: Duration = Duration::from_secs(30);
/// A bound that has to move keeps the defaults' proportion. Equal bounds would have every member
/// repair at the same moment.
const SPREAD: u32 = 6;
/// The library takes no longer timeout.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs until it is told to stop, or the node fails.
pub(crate) async fn run(dir: Option<PathBuf>, args: Watch, console: &mut Console) -> Outcome {
    let (low, high) = timeouts(args.timeout_low, args.timeout_high)?;
    let mut signals = StopSignals::listen()?;
    let builder = Node::builder(front::folder(dir)?).watcher(!args.no_recovery).timeouts(low, high);
    let node = tokio::select! {
        node = front::open(builder) => node?,
        () = signals.received() => return Ok(()),
    };
    let policy = if args.no_recovery {
        "Recovery is off".to_owned()
    } else {
        let [low, high] = [low, high].map(format_duration);
        format!("Abandoned work is finished after a wait of {low} to {high}")
    };
    let outcome = tokio::select! {
        outcome = serve(&node, &policy, console) => outcome,
        () = signals.received() => Ok(()),
    };
    node.close().await;
    outcome
}

async fn serve(node: &Node, policy: &str, console: &mut Console) -> Outcome {
    let ready = format!("Watching as {}. {policy}. Ctrl-C stops.", node.id());
    console.report(json!({ "address": null }), ready).await?;
    console.flush().await?;
    Err(node.stopped().await.into())
}

fn timeouts(low: Option<Duration>, high: Option<Duration>) -> Outcome<(Duration, Duration)> {
    if low.max(high) > Some(LONGEST) {
        return Err(Failure::Usage("a timeout may be a year at most: shorten it".to_owned()));
    }
    match (low, high) {
        (Some(low), Some(high)) if low > high => {
            Err(Failure::Usage("--timeout-low is above --timeout-high: swap them".to_owned()))
        }
        (Some(low), None) if low >= DEFAULT_HIGH => Ok((low, (low * SPREAD).min(LONGEST))),
        (None, Some(high)) if high <= DEFAULT_LOW => {
            Ok((Duration::from_millis((high / SPREAD).as_millis() as u64), high))
        }
        _ => Ok((low.unwrap_or(DEFAULT_LOW), high.unwrap_or(DEFAULT_HIGH))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bound_moves_the_other_only_if_it_must() {
        let seconds = |low: Option<u64>, high: Option<u64>| {
            let bounds = timeouts(low.map(Duration::from_secs), high.map(Duration::from_secs));
            bounds.ok().map(|(low, high)| (low.as_secs_f64(), high.as_secs_f64()))
        };
        assert_eq!(seconds(None, None), Some((5.0, 30.0)));
        assert_eq!(seconds(Some(1), None), Some((1.0, 30.0)));
        assert_eq!(seconds(Some(60), None), Some((60.0, 360.0)));
        assert_eq!(seconds(None, Some(3)), Some((0.5, 3.0)));
        assert_eq!(seconds(Some(2), Some(1)), None);
        assert_eq!(seconds(Some(u64::MAX), None), None);
    }
}
