//! `holders` and `--wait-confirmed`: how far an entry has got.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use humantime::format_duration;
use kinlog::{Address, Group, MessageId, Node};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::args::Holders;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{count, quoted};

/// The pause between two syncs with one peer, for a node that keeps no links.
const SYNC_AGAIN: Duration = Duration::from_secs(1);

pub(super) async fn holders(node: &Node, args: Holders, console: &mut Console) -> Outcome {
    let (group, names) = (find_group(node, &args.group).await?, Names::of(node).await?);
    let id: MessageId = args.message.parse().map_err(|_| {
        let advice = "copy all of one from `kinlog read --json`, where it starts with `kinmsg1`";
        Failure::new(format!("{} is not a message's id: {advice}", quoted(&args.message)))
    })?;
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
            () = console.trail().must_move() => return Err(Failure::Moved(None)),
            changed = holders.changed() => changed?,
        };
    }
}

/// Waits until enough peers hold what this node has written in a group, if `patience` says to.
pub(super) async fn wait_confirmed(
    node: &Node,
    group: &Group,
    confirmed: impl Future<Output = Result<(), kinlog::Error>>,
    patience: Option<Duration>,
    console: &mut Console,
) -> Outcome {
    let Some(patience) = patience else { return Ok(()) };
    // A closed pipe must not end the command with 0, which here means confirmed.
    match console.flush().await {
        Ok(()) | Err(Failure::ClosedPipe) => {}
        failed => return failed,
    }
    let to_visit = to_visit(node, std::slice::from_ref(group), console).await?;
    let waited = tokio::select! {
        waited = timeout(patience, confirmed) => waited,
        never = keep_syncing(node, to_visit) => match never {},
    };
    if let Ok(confirmed) = waited {
        return Ok(confirmed?);
    }
    let advice = if reachable(node, group).await?.is_empty() {
        "this node has no address to dial, so see `kinlog watch --peer` and `kinlog replicas`"
    } else {
        "`kinlog status` shows how things stand with each peer"
    };
    Err(Failure::new(format!(
        "not confirmed within {}. It is written, and will still be sent when this node next meets \
         a peer, so do not repeat it; {advice}",
        format_duration(patience),
    )))
}

/// Waits for the exclusions in several groups at once, and returns those that are not confirmed.
pub(super) async fn wait_for_exclusions(
    node: &Node,
    groups: Vec<Group>,
    patience: Duration,
    console: &mut Console,
) -> Outcome<Vec<Group>> {
    let to_visit = to_visit(node, &groups, console).await?;
    let waits = JoinSet::from_iter(groups.into_iter().map(|group| async move {
        let waited = timeout(patience, group.exclusions_confirmed()).await;
        (!matches!(waited, Ok(Ok(())))).then_some(group)
    }));
    let mut late: Vec<Group> = tokio::select! {
        waited = waits.join_all() => waited.into_iter().flatten().collect(),
        never = keep_syncing(node, to_visit) => match never {},
    };
    late.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(late)
}

/// Whom a command must dial itself, since a follower that stands in for `watch` dials nobody.
async fn to_visit(node: &Node, groups: &[Group], console: &mut Console) -> Outcome<Vec<Address>> {
    let mut addresses = BTreeSet::new();
    if console.trail().moving.is_some() {
        for group in groups {
            addresses.extend(reachable(node, group).await?);
        }
    }
    Ok(addresses.into_iter().collect())
}

/// The remembered peers, and the group's replicas.
async fn reachable(node: &Node, group: &Group) -> Outcome<Vec<Address>> {
    let mut addresses = node.remembered().await?;
    addresses.extend(group.replicas().await?.pool.into_iter().map(|replica| replica.address));
    addresses.retain(|address| address.id() != node.id());
    addresses.sort();
    addresses.dedup();
    Ok(addresses)
}

async fn keep_syncing(node: &Node, addresses: Vec<Address>) -> Infallible {
    let mut visits = JoinSet::new();
    for address in addresses {
        let node = node.clone();
        visits.spawn(async move {
            loop {
                // A peer that fails shows as the lack of its confirmation.
                let _ = node.sync(&address).await;
                sleep(SYNC_AGAIN).await;
            }
        });
    }
    std::future::pending().await
}
