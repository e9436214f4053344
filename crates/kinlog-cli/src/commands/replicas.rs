//! `replicas`: sets a group's pool of replicas, and shows their health as this node last found it.

use kinlog::{Account, Error, Node, Replica, ReplicaFault, Replicas, Trace};
use serde_json::{Value, json};

use crate::args::{self, Pool};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count, quoted};

pub(super) async fn replicas(node: &Node, args: args::Replicas, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let Pool { set, copies, clear } = args.pool;
    let changes = clear || !set.is_empty();
    if changes {
        group.set_replicas(set, copies.unwrap_or(0)).await.map_err(blame_flags)?;
    }
    show(node, &quoted(group.name()), group.replicas().await?, changes, console).await
}

/// `account replicas`.
pub(super) async fn of_account(
    node: &Node,
    account: &Account,
    pool: Pool,
    console: &mut Console,
) -> Outcome {
    let Pool { set, copies, clear } = pool;
    let changes = clear || !set.is_empty();
    if changes {
        account.set_replicas(set, copies.unwrap_or(0)).await.map_err(blame_flags)?;
    }
    show(node, "The account", account.replicas().await?, changes, console).await
}

fn blame_flags(error: Error) -> Failure {
    match error {
        Error::InvalidArgument(why) => Failure::Usage(format!("{why}: check --set and --copies")),
        other => other.into(),
    }
}

async fn show(
    node: &Node,
    name: &str,
    replicas: Replicas,
    changes: bool,
    console: &mut Console,
) -> Outcome {
    let names = Names::of(node).await?;
    if console.is_json() {
        let trace = replicas.trace.as_ref().map(trace_object);
        for replica in &replicas.pool {
            let mut object = object(replica, &names);
            (object["copies"], object["trace"]) = (replicas.copies.into(), trace.clone().into());
            console.object(&object).await?;
        }
    } else if replicas.pool.is_empty() {
        let how = "an admin names some with `--set ADDRESS... --copies N`";
        console.line(&format!("{name} has no replicas: {how}.")).await?;
    } else {
        let size = count(replicas.pool.len(), "replica");
        let copies = replicas.copies;
        console
            .line(&format!("{name} has a pool of {size}, and each member uses {copies}."))
            .await?;
        let pool = replicas.pool.iter().map(|replica| line(replica, &names));
        for line in pool.chain(replicas.trace.iter().flat_map(trace_lines)).collect::<Vec<_>>() {
            console.line(&line).await?;
        }
    }
    if let Some(shortage) = shortage(&replicas) {
        console.note(format!("Warning: {shortage}.")).await;
    } else if !changes && !replicas.pool.is_empty() && replicas.trace.is_none() {
        let note = "These replicas have not been checked yet: `kinlog watch` checks them.";
        console.note(note).await;
    }
    Ok(())
}

/// Whether this identity is one of the pool.
pub(super) fn includes(replicas: &Replicas, node: &Node) -> bool {
    replicas.pool.iter().any(|replica| replica.address.id() == node.id())
}

/// The warning that too few replicas are healthy, if that is so.
pub(super) fn shortage(replicas: &Replicas) -> Option<String> {
    let healthy = replicas.pool.iter().filter(|replica| replica.healthy).count();
    let wanted = replicas.copies;
    replicas
        .too_few()
        .then(|| format!("too few healthy replicas, {healthy} of the {wanted} wanted"))
}

fn object(replica: &Replica, names: &Names) -> Value {
    let fault = replica.fault.map(|fault| match fault {
        ReplicaFault::Unreachable => "unreachable",
        ReplicaFault::OverQuota => "over-quota",
        ReplicaFault::Refusing => "refusing",
        ReplicaFault::Behind => "behind",
        _ => "other",
    });
    json!({
        "id": replica.address.id(),
        "name": names.name(replica.address.id()),
        "address": replica.address.to_string(),
        "in_use": replica.in_use,
        "healthy": replica.healthy,
        "checked": replica.checked,
        "ailment": fault,
        "lag": replica.lag,
    })
}

fn line(replica: &Replica, names: &Names) -> String {
    let mut parts = vec![if replica.in_use { "in use" } else { "not in use" }.to_owned()];
    parts.push(match (replica.healthy, replica.fault) {
        (true, None) if replica.checked => "healthy".to_owned(),
        (true, None) => "not checked".to_owned(),
        (true, Some(fault)) => format!("healthy, but {fault} at the last check"),
        (false, Some(fault)) => format!("unhealthy: {fault}"),
        (false, None) => "unhealthy".to_owned(),
    });
    parts.extend(replica.lag.map(|lag| match lag {
        0 => "up to date".to_owned(),
        lag => format!("{} behind", count(lag, "entry")),
    }));
    let who = names.show(replica.address.id());
    let host = replica.address.host();
    format!("  {who} at {host}: {}.", parts.join("; "))
}

/// A trace records the stages of the latest check of the replicas.
fn trace_object(trace: &Trace) -> Value {
    let stages = trace.stages.iter().map(|stage| {
        let ms = stage.took.as_micros() as f64 / 1000.0;
        json!({ "name": stage.name, "found": stage.found, "decided": stage.decided, "ms": ms })
    });
    let stages: Vec<Value> = stages.collect();
    json!({ "pass": trace.pass, "began": text::exact_time(trace.began), "stages": stages })
}

fn trace_lines(trace: &Trace) -> Vec<String> {
    let began = text::plain_time(trace.began);
    let mut lines =
        vec![format!("The latest check of the replicas, number {}, at {began}:", trace.pass)];
    lines.extend(trace.stages.iter().map(
        |kinlog::Stage { name, found, decided, took, .. }| {
            format!("  {name:<7} {:>5} ms  Found: {found}. Decided: {decided}.", took.as_millis())
        },
    ));
    lines
}
