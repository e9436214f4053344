//! `replicas`: naming a group's pool, and showing it as this node's monitor sees it.

use kinlog::{Node, Replica, ReplicaFault, Replicas, Trace};
use serde_json::{Value, json};

use crate::args;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count, quoted};

pub(super) async fn replicas(node: &Node, args: args::Replicas, console: &mut Console) -> Outcome {
    let (group, names) = (find_group(node, &args.group).await?, Names::of(node).await?);
    let changes = args.clear || !args.set.is_empty();
    if changes {
        match group.set_replicas(args.set, args.copies.unwrap_or(0)).await {
            Err(kinlog::Error::InvalidArgument(why)) => {
                return Err(Failure::Usage(format!("{why}: check --set and --copies")));
            }
            set => set?,
        }
    }
    let (replicas, name) = (group.replicas().await?, quoted(group.name()));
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
        let (size, copies) = (count(replicas.pool.len(), "replica"), replicas.copies);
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
        let note = "No pass of the monitor has looked at these yet: it runs in `kinlog watch`.";
        console.note(note).await;
    }
    Ok(())
}

/// Whether this identity is one of the pool.
pub(super) fn includes(replicas: &Replicas, node: &Node) -> bool {
    replicas.pool.iter().any(|replica| replica.address.id() == node.id())
}

/// Says so if too few replicas are healthy.
pub(super) fn shortage(replicas: &Replicas) -> Option<String> {
    let healthy = replicas.pool.iter().filter(|replica| replica.healthy).count();
    let wanted = replicas.copies;
    replicas
        .too_few()
        .then(|| format!("too few healthy replicas, {healthy} of the {wanted} wanted"))
}

fn object(replica: &Replica, names: &Names) -> Value {
    let ailment = replica.ailment.map(|ailment| match ailment {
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
        "ailment": ailment,
        "lag": replica.lag,
    })
}

fn line(replica: &Replica, names: &Names) -> String {
    let mut parts = vec![if replica.in_use { "in use" } else { "not in use" }.to_owned()];
    parts.push(match (replica.healthy, replica.ailment) {
        (true, None) if replica.checked => "healthy".to_owned(),
        (true, None) => "not checked".to_owned(),
        (true, Some(ailment)) => format!("healthy, but {ailment} at the last pass"),
        (false, Some(ailment)) => format!("unhealthy: {ailment}"),
        (false, None) => "unhealthy".to_owned(),
    });
    parts.extend(replica.lag.map(|lag| match lag {
        0 => "up to date".to_owned(),
        lag => format!("{} behind", count(lag, "entry")),
    }));
    let (who, host) = (names.show(replica.address.id()), replica.address.host());
    format!("  {who} at {host}: {}.", parts.join("; "))
}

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
    let mut lines = vec![format!("The monitor's latest pass, number {}, at {began}:", trace.pass)];
    lines.extend(trace.stages.iter().map(
        |kinlog::Stage { name, found, decided, took, .. }| {
            format!("  {name:<7} {:>5} ms  Found: {found}. Decided: {decided}.", took.as_millis())
        },
    ));
    lines
}
