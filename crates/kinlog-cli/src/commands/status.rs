//! `status`: what a group is owed, whose entry caused that, who can finish it, and its peers.

use std::time::Duration;

use kinlog::{
    Cause, Group, GroupId, HistoryPolicy, IdentityId, Node, Owed, Peer, PeerState, RefusalReason,
    Role, Status,
};
use serde_json::{Value, json};

use super::groups::NO_GROUPS;
use super::peers::Links;
use super::{replicas, role_name};
use crate::args;
use crate::colour::{Tint, Tinted};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count, short};

/// What one group's pool means for this node.
#[derive(Default)]
struct Pool {
    /// Whether this node is one of its replicas.
    includes_me: bool,
    shortage: Option<String>,
}

pub(super) async fn status(node: &Node, args: args::Status, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let groups = match &args.group {
        Some(wanted) => vec![find_group(node, wanted).await?],
        None => node.groups().await?,
    };
    if groups.is_empty() && !console.is_json() {
        console.note(NO_GROUPS).await;
    }
    let links = Links::of(node, &names).await?;
    let (mut settled, mut lines, mut shown) = (true, Vec::new(), Vec::new());
    for group in groups {
        let (status, peers) = (group.status().await?, group.peers().await?);
        let view = group.replicas().await?;
        let pool = Pool {
            includes_me: replicas::includes(&view, node),
            shortage: replicas::shortage(&view),
        };
        let has_part = status.is_member() || (pool.includes_me && status.members > 0);
        // Whoever is out of a group never hears that it has settled.
        settled &= status.settled
            || (args.group.is_none() && !has_part)
            || is_forgiven(&status, args.grace);
        if console.is_json() {
            let mut object = object(group.id(), group.name(), &status, &pool, &names);
            object["replica"] = pool.includes_me.into();
            object["peers"] = peers.iter().map(|peer| links.object(peer)).collect();
            object["dialling"] = links.dialling(&peers).map(|(object, _)| object).collect();
            lines.push(Tinted::from(text::json_line(&object)));
        } else if args.group.is_some() {
            lines.extend(in_full(&group, &status, &pool, &names));
            lines.extend(peers.iter().map(|peer| links.line(peer).into()));
            shown = peers;
        } else {
            lines.push(in_brief(&group, &status, &pool, &peers, &names));
        }
    }
    if !console.is_json() {
        lines.extend(links.dialling(&shown).map(|(_, line)| line.into()));
    }
    let mut printed = Ok(());
    for line in lines {
        printed = printed.and(console.tinted(&line).await);
    }
    if args.check && !settled { Err(Failure::NotSettled) } else { printed }
}

/// A group that was rebuilt from a file of `owner`, as an object and as a paragraph.
pub(crate) fn replayed(
    id: GroupId,
    name: &str,
    status: &Status,
    owner: Option<IdentityId>,
) -> (Value, Vec<Tinted>) {
    let (pool, names) = (Pool::default(), Names::default());
    let mut object = object(id, name, status, &pool, &names);
    object["owner"] = json!(owner);
    let role = match status.role {
        Some(Role::Admin) => "an admin",
        Some(Role::Former) => "no longer a member",
        Some(_) => "a member",
        None => "who has no seat",
    };
    let owner = owner.map_or_else(|| "someone unnamed".to_owned(), short);
    let mut lines = paragraph(id, name, &format!("As held by {owner}, {role}."), status, &names);
    lines.extend(warning_lines(status, &pool, &names));
    lines.push(format!("Digest: {}", digest(status)).into());
    (object, lines)
}

/// A cause's name in JSON, and whom it concerns.
pub(super) fn cause_fields(cause: Cause) -> (&'static str, Option<IdentityId>) {
    match cause {
        Cause::Founded => ("founded", None),
        Cause::Excluded(who) => ("excluded", Some(who)),
        Cause::Added(who) => ("added", Some(who)),
        Cause::KeyHeldByOutsider(who) => ("key-held-by-outsider", Some(who)),
        Cause::KeyRejected(who) => ("key-rejected", Some(who)),
        Cause::NewEpoch => ("new-epoch", None),
        _ => ("other", None),
    }
}

pub(super) fn cause_in_words(cause: Cause, author: IdentityId, names: &Names) -> String {
    let by = names.show(author);
    match cause {
        Cause::Founded => format!("{by} founded the group"),
        Cause::Excluded(who) if who == author => format!("{by} left"),
        Cause::Excluded(who) => format!("{by} excluded {}", names.show(who)),
        Cause::Added(who) => format!("{by} added {}", names.show(who)),
        Cause::KeyHeldByOutsider(who) => {
            format!("{by} let the newest key reach {}, now outside the group", names.show(who))
        }
        Cause::KeyRejected(who) => format!("{} could not open a key from {by}", names.show(who)),
        Cause::NewEpoch => format!("{by} made a new key"),
        _ => format!("{by} changed the group"),
    }
}

/// Whether the work fell due within the grace. A time that is unknown, or yet to come, proves nothing.
fn is_forgiven(status: &Status, grace: Option<Duration>) -> bool {
    let age = status.unsettled_since.and_then(|since| since.elapsed().ok());
    age.zip(grace).is_some_and(|(age, grace)| age < grace)
}

fn since(status: &Status) -> String {
    let time = status.unsettled_since.map(text::plain_time);
    time.map(|time| format!(" (due since {time})")).unwrap_or_default()
}

fn object(id: GroupId, name: &str, status: &Status, pool: &Pool, names: &Names) -> Value {
    let owed = status.owed.as_ref().map(|owed| {
        let (cause, who) = cause_fields(owed.cause);
        json!({ "cause": cause, "who": who, "by": owed.by, "missing": owed.missing.len() })
    });
    json!({
        "group": id,
        "name": name,
        "member": status.is_member(),
        "role": status.role.map(role_name),
        "settled": status.settled,
        "unsettled_since": status.unsettled_since.map(text::exact_time),
        "epoch": status.epoch,
        "epochs": status.epochs,
        "members": status.members,
        "admins": status.admins,
        "digest": digest(status),
        "owed": owed,
        "forked": status.forked,
        "upgrade_needed": status.upgrade_needed,
        "warnings": Vec::from_iter(warnings(status, pool, names).into_iter().map(|(what, _)| what)),
    })
}

fn digest(status: &Status) -> String {
    status.digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn in_brief(group: &Group, status: &Status, pool: &Pool, peers: &[Peer], names: &Names) -> Tinted {
    let state = match &status.owed {
        _ if !status.is_member() && !pool.includes_me => "you are not a member".to_owned().into(),
        Some(owed) => {
            let why = format!(": {}{}", what_dangles(owed, names), since(status));
            Tinted::new("not settled", Tint::Warning, why)
        }
        None if status.settled => Tinted::new("settled", Tint::Good, ""),
        None => Tinted::new("not settled", Tint::Warning, ""),
    };
    let mut parts = Vec::new();
    parts.extend(pool.includes_me.then(|| "kept as a replica".to_owned()));
    parts.push(count(status.members, "member"));
    if !peers.is_empty() {
        let connected = peers.iter().filter(|peer| peer.state == PeerState::Connected).count();
        parts.push(format!("{connected} of {} connected", count(peers.len(), "peer")));
    }
    let refuses = |peer: &&Peer| {
        matches!(peer.rebuff, Some(RefusalReason::WeAreOut | RefusalReason::TurnedAway(_)))
    };
    let refusers: Vec<_> = peers.iter().filter(refuses).map(|peer| peer.id).collect();
    if !refusers.is_empty() {
        parts.push(format!("refused by {}", names.list(&refusers)));
    }
    parts.extend(warnings(status, pool, names).into_iter().map(|(what, _)| what));
    let title = format!("{}  {}: ", short(group.id()), group.name());
    state.between(&title, &format!("; {}", parts.join("; ")))
}

fn in_full(group: &Group, status: &Status, pool: &Pool, names: &Names) -> Vec<Tinted> {
    let you = match status.role {
        Some(Role::Admin) => "You are an admin.",
        Some(Role::Former) => "You are no longer a member, and may not hear of later changes.",
        Some(_) => "You are a member.",
        None if pool.includes_me => "This node is a replica: it keeps the entries, and has no key.",
        None => "You have no seat in this group.",
    };
    let mut lines = paragraph(group.id(), group.name(), you, status, names);
    lines.extend(status.owed.as_ref().map(|owed| who_can_finish(owed, status, names).into()));
    lines.extend(warning_lines(status, pool, names));
    lines
}

/// What is true of a group for anyone, after a sentence on whose view it is.
fn paragraph(id: GroupId, name: &str, view: &str, status: &Status, names: &Names) -> Vec<Tinted> {
    let history = match status.history {
        HistoryPolicy::FromJoin => "Newcomers read only what is written after they join.",
        _ => "Newcomers can read the history.",
    };
    let (members, admins) = (count(status.members, "member"), count(status.admins, "admin"));
    let state = match (&status.owed, status.epoch) {
        (Some(owed), _) => {
            let why = format!(" {}{}.", what_dangles(owed, names), since(status));
            Tinted::new("Not settled:", Tint::Warning, why)
        }
        (None, Some(epoch)) if status.settled => {
            let (key, epochs) = (short(epoch), count(status.epochs, "epoch"));
            let why =
                format!(" the current key ({key}, of {epochs} so far) is sealed for every member.");
            Tinted::new("Settled:", Tint::Good, why)
        }
        (None, _) => "Nothing is owed: no member is left.".to_owned().into(),
    };
    let about = format!("{view} The group has {members}, with {admins}. {history}");
    vec![format!("{name} ({id})").into(), about.into(), state]
}

fn warning_lines(status: &Status, pool: &Pool, names: &Names) -> Vec<Tinted> {
    let line =
        |(what, advice)| Tinted::new("Warning:", Tint::Warning, format!(" {what}. {advice}"));
    warnings(status, pool, names).into_iter().map(line).collect()
}

fn what_dangles(owed: &Owed, names: &Names) -> String {
    let (event, missing) = (cause_in_words(owed.cause, owed.by, names), names.list(&owed.missing));
    match owed.epoch {
        Some(_) => format!("{event}, and the key has yet to be handed to {missing}"),
        None => format!("{event}, and no new key has been made since"),
    }
}

fn who_can_finish(owed: &Owed, status: &Status, names: &Names) -> String {
    const HOW: &str = "`kinlog repair` does it now, and `kinlog watch` after a short wait";
    if !status.is_member() {
        return "Only a member can finish this, and one may have done so since.".to_owned();
    }
    if owed.epoch.is_none() || owed.holders.is_empty() {
        return format!("Any member can finish this, you included: {HOW}.");
    }
    let holders = text::list(owed.holders.iter().map(|&id| names.show(id)), "or");
    format!(
        "Whoever holds the key ({holders}) can hand it on, and failing that any member can make a new one: {HOW}."
    )
}

/// Each is what is wrong, and what to do about it.
fn warnings(status: &Status, pool: &Pool, names: &Names) -> Vec<(String, &'static str)> {
    let mut warnings = Vec::new();
    if status.upgrade_needed {
        let advice = "The group uses a feature that this kinlog does not know, so it cannot write.";
        warnings.push(("upgrade needed".to_owned(), advice));
    }
    if !status.forked.is_empty() {
        let advice = "A restored backup or a copied folder does that, and both branches are kept. \
                      If neither explains it, exclude the identity.";
        warnings
            .push((format!("a log has forked, that of {}", names.list(&status.forked)), advice));
    }
    if let Some(shortage) = &pool.shortage {
        warnings.push((shortage.clone(), "`kinlog replicas` says what is wrong with each."));
    }
    if status.is_member() && status.admins == 0 {
        let advice = "The roster can never change again: found a new group if it has to.";
        warnings.push(("no admin is left".to_owned(), advice));
    } else if status.is_member() && status.admins == 1 {
        let advice = "If that device is lost, nobody can add or exclude: `kinlog promote` another.";
        warnings.push(("only one admin".to_owned(), advice));
    }
    warnings
}
