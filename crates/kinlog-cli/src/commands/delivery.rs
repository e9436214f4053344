//! `holders` and `--wait-confirmed`: which other peers hold an entry.

use std::convert::Infallible;
use std::time::Duration;

use humantime::format_duration;
use kinlog::{Address, Group, Node};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::args::Holders;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group, message_id};
use crate::task::boxed;
use crate::text::{count, quoted};

/// The pause between two syncs with one peer, for a node that keeps no links.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Which of its own entries a command waits to have confirmed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    Everything,
    Exclusions,
}

pub(super) async fn holders(node: &Node, args: Holders, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let id = message_id(&args.message)?;
    let mut holders = group.holders(id).await?;
    loop {
        let peers = holders.peers();
        let line = match peers.len() {
            0 => "No other peer has said that it holds it.".to_owned(),
            number => format!("Held by {}: {}.", count(number, "other peer"), names.list(peers)),
        };
        console.report(json!({ "id": id, "count": peers.len(), "holders": peers }), line).await?;
        if !args.follow {
            return Ok(());
        }
        console.flush().await?;
        tokio::select! {
            () = console.handover().requested() => return Err(Failure::Handover(None)),
            changed = holders.changed() => changed?,
        };
    }
}

/// Waits until enough peers hold what this node has written in a group, if `limit` is given.
pub(super) async fn wait_confirmed(
    node: &Node,
    group: &Group,
    awaited: Awaited,
    limit: Option<Duration>,
    console: &mut Console,
) -> Outcome {
    let Some(limit) = limit else { return Ok(()) };
    // A closed pipe must not end the command with 0, which here means confirmed.
    match console.flush().await {
        Ok(()) | Err(Failure::ClosedPipe) => {}
        failed => return failed,
    }
    // Otherwise the node keeps links by itself. That of a temporary server does not, nor that of `exclude`.
    let must_dial = awaited == Awaited::Exclusions || console.handover().is_possible();
    let addresses =
        if must_dial { reachable(node, std::slice::from_ref(group)).await? } else { Vec::new() };
    let confirmed = async {
        match awaited {
            Awaited::Everything => group.confirmed().await,
            Awaited::Exclusions => group.exclusions_confirmed().await,
        }
    };
    let waited = tokio::select! {
        waited = timeout(limit, confirmed) => waited,
        never = keep_syncing(node, addresses) => match never {},
    };
    if let Ok(confirmed) = waited {
        return Ok(confirmed?);
    }
    let advice = if reachable(node, std::slice::from_ref(group)).await?.is_empty() {
        "this node has no address to dial, so see `kinlog watch --peer` and `kinlog replicas`"
    } else {
        "`kinlog status` shows the state of each peer"
    };
    Err(Failure::new(format!(
        "not confirmed within {}. It is written, and will still be sent when this node next meets \
         a peer, so do not repeat it; {advice}",
        format_duration(limit),
    )))
}

/// Waits for the exclusions in several groups at once, and returns a line for each that is not confirmed.
pub(super) async fn late_exclusions(
    node: &Node,
    groups: Vec<Group>,
    limit: Duration,
) -> Outcome<Vec<String>> {
    let addresses = reachable(node, &groups).await?;
    let waits = JoinSet::from_iter(groups.into_iter().map(|group| {
        boxed(async move {
            let waited = timeout(limit, group.exclusions_confirmed()).await;
            (!matches!(waited, Ok(Ok(())))).then_some(group)
        })
    }));
    let mut late: Vec<Group> = tokio::select! {
        waited = waits.join_all() => waited.into_iter().flatten().collect(),
        never = keep_syncing(node, addresses) => match never {},
    };
    late.sort_by(|a, b| a.name().cmp(b.name()));
    let limit = format_duration(limit);
    let line = |group: &Group| {
        let name = quoted(group.name());
        format!("{name}: written, and will still be sent, but not confirmed within {limit}")
    };
    Ok(late.iter().map(line).collect())
}

/// The remembered peers, and the groups' replicas.
async fn reachable(node: &Node, groups: &[Group]) -> Outcome<Vec<Address>> {
    let mut addresses = node.remembered().await?;
    for group in groups {
        addresses.extend(group.replicas().await?.pool.into_iter().map(|replica| replica.address));
    }
    addresses.sort();
    addresses.dedup();
    addresses.retain(|address| address.id() != node.id());
    Ok(addresses)
}

async fn keep_syncing(node: &Node, addresses: Vec<Address>) -> Infallible {
    let mut tasks = JoinSet::new();
    for address in addresses {
        let node = node.clone();
        tasks.spawn(boxed(async move {
            loop {
                // A failure is ignored here. The user sees that the confirmation has not come.
                let _ = node.sync(&address).await;
                sleep(SYNC_INTERVAL).await;
            }
        }));
    }
    std::future::pending().await
}
