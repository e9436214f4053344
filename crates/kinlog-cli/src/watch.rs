//! `watch`: the long-running node.

use std::net::SocketAddr;
use std::time::Duration;

use humantime::format_duration;
use kinlog::{Builder, IdentityId, Node};
use serde_json::json;

use crate::args::Watch;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::front;
use crate::home::Home;
use crate::metrics::Endpoint;
use crate::names::Names;
use crate::socket::server::{self, Server, Tenure};
use crate::unix::StopSignals;

const DEFAULT_LOW: Duration = Duration::from_secs(5);
const DEFAULT_HIGH: Duration = Duration::from_secs(30);
/// A bound that has to move keeps the defaults' proportion. Equal bounds would have every member
/// repair at the same moment.
const SPREAD: u32 = 6;
/// The library takes no longer timeout.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs until it is told to stop, or the node fails.
pub(crate) async fn run(home: &Home, args: Watch, console: &mut Console) -> Outcome {
    let (low, high) = timeouts(args.timeout_low, args.timeout_high)?;
    let mut signals = StopSignals::listen()?;
    let endpoint = match &args.metrics {
        Some(host) => Some(Endpoint::bind(host).await?),
        None => None,
    };
    let server = tokio::select! {
        server = start(home, &args, (low, high)) => server?,
        () = signals.received() => return Ok(()),
    };
    let policy = if args.no_recovery {
        "Recovery is off".to_owned()
    } else {
        let [low, high] = [low, high].map(format_duration);
        format!("Abandoned work is finished after a wait of {low} to {high}")
    };
    let metrics = endpoint.as_ref().map(|endpoint| endpoint.address);
    let serve_metrics = async {
        match endpoint {
            Some(endpoint) => endpoint.serve(server.node.clone()).await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        outcome = announce(&server.node, &policy, metrics, console) => outcome,
        never = serve_metrics => match never {},
        () = signals.received() => Ok(()),
    };
    server.close().await;
    outcome
}

/// The socket comes first, so that commands wait there however long the node takes to open.
async fn start(home: &Home, args: &Watch, (low, high): (Duration, Duration)) -> Outcome<Server> {
    let listener = server::insist(home).await?;
    let mut builder = home
        .node()
        .watcher(!args.no_recovery)
        .watcher_timeouts(low, high)
        .accept_from(resolve(home, &args.accept_from).await?)
        .replica_for(resolve(home, &args.replica_for).await?);
    builder = args.confirm_after.into_iter().map(usize::from).fold(builder, Builder::confirm_after);
    builder = args.monitor_every.into_iter().fold(builder, Builder::monitor_every);
    builder = args.quota.into_iter().fold(builder, Builder::quota);
    builder = args.listen.iter().fold(builder, |builder, host| builder.listen(host));
    builder = args.advertise.iter().fold(builder, |builder, host| builder.advertise(host));
    builder = args.peer.iter().cloned().fold(builder, |builder, address| builder.peer(address));
    Server::start(listener, builder, Tenure::Service).await
}

/// The contacts are in the node, which must know whom it trusts before it meets anyone.
async fn resolve(home: &Home, who: &[String]) -> Outcome<Vec<IdentityId>> {
    if let Ok(ids) = who.iter().map(|who| who.parse()).collect() {
        return Ok(ids);
    }
    let node = front::open(home.quiet_node()).await?;
    let names = Names::of(&node).await;
    node.close().await;
    names?.resolve_all(who)
}

/// Says that the node is ready, and waits for it to fail.
async fn announce(
    node: &Node,
    policy: &str,
    metrics: Option<SocketAddr>,
    console: &mut Console,
) -> Outcome {
    let addresses: Vec<_> = node.addresses().iter().map(ToString::to_string).collect();
    let place = match &addresses[..] {
        [] => format!("as {} without listening", node.id()),
        all => format!("at {}", all.join(" and ")),
    };
    let object = json!({
        "address": addresses.first(), "addresses": addresses, "id": node.id(), "metrics": metrics,
    });
    // No full stop follows the address, which people copy.
    console.report(object, format!("Watching {place} (Ctrl-C stops). {policy}.")).await?;
    if let Some(address) = metrics.filter(|_| !console.is_json()) {
        console.line(&format!("Metrics are at http://{address}/metrics")).await?;
    }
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
