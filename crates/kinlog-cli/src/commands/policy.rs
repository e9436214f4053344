//! `policy`: whose groups a running `watch` joins without asking, or keeps as a replica.

use std::collections::BTreeSet;
use std::str::FromStr;

use kinlog::{GroupId, IdentityId, Node, Policy};
use serde_json::json;

use crate::args::{self, PolicyFlags};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{quoted, short};

pub(super) async fn policy(node: &Node, args: args::Policy, console: &mut Console) -> Outcome {
    if console.handover().is_possible() {
        return Err(no_watch());
    }
    let named = resolve_policy(node, &args.flags).await?;
    let policy = node.change_policy(move |policy| {
        change(&mut policy.accept_from, named.accept_from, args.remove);
        change(&mut policy.replica_for, named.replica_for, args.remove);
        change(&mut policy.replica_for_members_of, named.replica_for_members_of, args.remove);
    });
    let Policy { accept_from, replica_for, replica_for_members_of, .. } = policy.await?;
    if console.is_json() {
        let object = json!({
            "accept_from": accept_from,
            "replica_for": replica_for,
            "replica_for_members_of": replica_for_members_of,
        });
        return console.object(&object).await;
    }
    let names = Names::of(node).await?;
    let show = |ids: &BTreeSet<IdentityId>| Vec::from_iter(ids.iter().map(|&id| names.show(id)));
    let mut served = show(&replica_for);
    for id in replica_for_members_of {
        let name = node.group(id).await.map_or_else(|_| short(id), |group| quoted(group.name()));
        served.push(format!("the members of {name}"));
    }
    for (what, who) in [("Joins the groups of", show(&accept_from)), ("Is a replica for", served)] {
        let who = if who.is_empty() { "nobody".to_owned() } else { who.join(", ") };
        console.line(&format!("{what}: {who}.")).await?;
    }
    console.note("Changes last until `watch` stops: put them in its flags too.").await;
    Ok(())
}

/// The failure of `policy` on a folder on which no `watch` runs.
pub(crate) fn no_watch() -> Failure {
    Failure::new(
        "no `kinlog watch` is running on this folder: start one, which takes the same flags",
    )
}

/// The policy that some flags stand for, if they are all ids and so need no node to look them up.
pub(crate) fn parse_policy(flags: &PolicyFlags) -> Option<Policy> {
    fn parse<T: FromStr + Ord>(words: &[String]) -> Option<BTreeSet<T>> {
        words.iter().map(|word| word.parse().ok()).collect()
    }
    let mut policy = Policy::default();
    policy.accept_from = parse(&flags.accept_from)?;
    policy.replica_for = parse(&flags.replica_for)?;
    policy.replica_for_members_of = parse(&flags.replica_for_members_of)?;
    Some(policy)
}

/// The policy that some flags stand for, given a node's contacts and groups.
pub(crate) async fn resolve_policy(node: &Node, flags: &PolicyFlags) -> Outcome<Policy> {
    let names = Names::of(node).await?;
    let mut policy = Policy::default();
    policy.accept_from.extend(names.resolve_all(&flags.accept_from)?);
    policy.replica_for.extend(names.resolve_all(&flags.replica_for)?);
    for group in &flags.replica_for_members_of {
        let id = match group.parse::<GroupId>() {
            Ok(id) => id,
            Err(_) => find_group(node, group).await?.id(),
        };
        policy.replica_for_members_of.insert(id);
    }
    Ok(policy)
}

fn change<T: Ord>(list: &mut BTreeSet<T>, named: BTreeSet<T>, remove: bool) {
    if remove { list.retain(|item| !named.contains(item)) } else { list.extend(named) }
}
