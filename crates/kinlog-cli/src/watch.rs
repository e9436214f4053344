//! `watch`: the long-running node, which syncs with peers and serves other commands on its folder.

use std::net::SocketAddr;
use std::time::Duration;

use humantime::format_duration;
use kinlog::{Builder, Node, Policy};
use serde_json::json;

use crate::args::{PolicyFlags, Watch};
use crate::commands::{parse_policy, resolve_policy};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::folder::NodeFolder;
use crate::iroh;
use crate::lock::open_node;
use crate::metrics::Endpoint;
use crate::platform::StopSignals;
use crate::socket::claim;
use crate::socket::server::{Server, ServerKind};

const DEFAULT_LOW: Duration = Duration::from_secs(5);
const DEFAULT_HIGH: Duration = Duration::from_secs(30);
/// If only one timeout is given and it conflicts with the other's default, the other is set in this
/// ratio to it. Making them equal would have every member repair at the same moment.
const HIGH_TO_LOW_RATIO: u32 = 6;
/// The longest timeout that the library accepts.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs until it is told to stop, or the node fails.
pub(crate) async fn run(folder: &NodeFolder, args: Watch, console: &mut Console) -> Outcome {
    let (low, high) = timeouts(args.timeout_low, args.timeout_high)?;
    let builder = match args.iroh {
        true => iroh::for_watch(folder.builder(), args.relay.as_deref())?,
        false => folder.builder(),
    };
    args.peer.iter().try_for_each(iroh::check_dialable)?;
    let mut signals = StopSignals::listen()?;
    let endpoint = match &args.metrics {
        Some(host) => Some(Endpoint::bind(host).await?),
        None => None,
    };
    let server = tokio::select! {
        server = start(folder, builder, &args, (low, high)) => server?,
        () = signals.received() => return Ok(()),
    };
    let policy = if args.no_recovery {
        "Recovery is off".to_owned()
    } else {
        let [low, high] = [low, high].map(format_duration);
        format!("Interrupted membership changes are finished after a wait of {low} to {high}")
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

/// Claims the socket before it opens the node, so that other commands wait on the socket, however
/// long opening takes, and do not time out on the lock.
async fn start(
    folder: &NodeFolder,
    builder: Builder,
    args: &Watch,
    (low, high): (Duration, Duration),
) -> Outcome<Server> {
    let listener = claim::take_over(folder).await?;
    let policy = resolve(folder, &args.policy).await?;
    let mut builder = builder
        .watcher(!args.no_recovery)
        .watcher_timeouts(low, high)
        .discovery(!args.no_discovery)
        .lan(args.lan)
        .low_power(args.low_power)
        .receipts(args.receipts)
        .accept_from(policy.accept_from)
        .replica_for(policy.replica_for)
        .replica_for_members_of(policy.replica_for_members_of);
    builder = args.confirm_after.into_iter().map(usize::from).fold(builder, Builder::confirm_after);
    builder = args.monitor_every.into_iter().fold(builder, Builder::monitor_every);
    builder = args.quota.into_iter().fold(builder, Builder::quota);
    builder = args.group_quota.into_iter().fold(builder, Builder::group_quota);
    builder = args.listen.iter().fold(builder, |builder, host| builder.listen(host));
    builder = args.advertise.iter().fold(builder, |builder, host| builder.advertise(host));
    builder = args.peer.iter().cloned().fold(builder, |builder, address| builder.peer(address));
    Server::start(listener, builder, ServerKind::Watch).await
}

/// Turns names into ids. The node must be told whom it trusts before it goes
/// online, but the names are stored in it. So if there is a name, it is opened once beforehand.
async fn resolve(folder: &NodeFolder, flags: &PolicyFlags) -> Outcome<Policy> {
    if let Some(policy) = parse_policy(flags) {
        return Ok(policy);
    }
    let node = open_node(folder.passive_builder()).await?;
    let policy = resolve_policy(&node, flags).await;
    node.close().await;
    policy
}

/// Prints that the node is ready. Then waits until the node fails, and returns why.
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
    if low.max(high) > Some(MAX_TIMEOUT) {
        return Err(Failure::Usage("a timeout may be a year at most: shorten it".to_owned()));
    }
    match (low, high) {
        (Some(low), Some(high)) if low > high => {
            Err(Failure::Usage("--timeout-low is above --timeout-high: swap them".to_owned()))
        }
        (Some(low), None) if low >= DEFAULT_HIGH => {
            Ok((low, (low * HIGH_TO_LOW_RATIO).min(MAX_TIMEOUT)))
        }
        (None, Some(high)) if high <= DEFAULT_LOW => {
            Ok((Duration::from_millis((high / HIGH_TO_LOW_RATIO).as_millis() as u64), high))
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
