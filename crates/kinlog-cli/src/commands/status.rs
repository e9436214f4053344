//! `status`: whether a group is settled and, if not, which change is unfinished and who can finish
//! it.
//!
//! A group is settled when a key that nobody outside the group has is encrypted for every member. For
//! example, after `exclude --defer` the excluded member still has the newest key. The group is then
//! not settled, and `status --check` exits with 3, until some member makes a new key.

use std::time::{Duration, SystemTime};

use kinlog::{
    Fault, Format, Group, GroupId, HistoryPolicy, IdentityId, Node, Owed, Peer, PeerState,
    RefusalReason, Role, Status,
};
use serde_json::{Value, json};

use super::peers::PeerPrinter;
use super::wording::{
    NO_GROUPS, cause_fields, cause_in_words, keep_in_words, retention_in_words, role_name,
    served_members, who_excludes,
};
use super::{faults, replicas};
use crate::args;
use crate::colour::{Style, StyledLine};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count, short};

/// What `status` says about a group that only a node can know, and not a replay.
#[derive(Default)]
struct NodeView {
    /// Whether this node is one of its replicas.
    is_replica: bool,
    /// The warning that too few of the replicas are healthy, if that is so.
    shortage: Option<String>,
    /// The node's faults that concern the group.
    faults: Vec<Fault>,
    /// Those of its members and replicas that are running in two places.
    duplicates: Vec<IdentityId>,
    /// Whom to ask about the account's removed devices, if any is still a member.
    admins: Vec<IdentityId>,
    /// When the preferred epoch expires, if it does.
    key_expiry: Option<SystemTime>,
}

pub(super) async fn status(node: &Node, args: args::Status, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let groups = match &args.group {
        Some(wanted) => vec![find_group(node, wanted).await?],
        None => node.groups().await?,
    };
    let mut faults = node.faults().await?;
    let is_listed = |id| groups.iter().any(|group| group.id() == id);
    faults.retain(|fault| args.group.is_none() || fault.group().is_none_or(is_listed));
    // A group may be gone from the log, or never have got in.
    for fault in
        faults.iter().filter(|fault| fault.group().map_or(groups.is_empty(), |id| !is_listed(id)))
    {
        console.warn(faults::warning(fault)).await;
    }
    if groups.is_empty() && faults.is_empty() && !console.is_json() {
        console.note(NO_GROUPS).await;
    }
    let peer_printer = PeerPrinter::of(node, &names).await?;
    let duplicates = node.duplicate_identities().await?;
    let mut settled = true;
    let mut lines = Vec::new();
    let mut shown = Vec::new();
    for group in groups {
        let status = group.status().await?;
        let peers = group.peers().await?;
        let pool = group.replicas().await?;
        let concerns_it = |fault: &&Fault| fault.group().is_none_or(|id| id == group.id());
        let is_in_it =
            |id: &IdentityId| *id == node.id() || peers.iter().any(|peer| peer.id == *id);
        let mut admins = Vec::new();
        if !status.removed_devices.is_empty() {
            admins = group.admins().await?;
            admins.retain(|id| !status.removed_devices.contains(id));
        }
        let local = NodeView {
            admins,
            key_expiry: key_expiry(&group, &status).await?,
            duplicates: duplicates.iter().copied().filter(is_in_it).collect(),
            is_replica: replicas::includes(&pool, node),
            shortage: replicas::shortage(&pool),
            faults: faults.iter().filter(concerns_it).cloned().collect(),
        };
        let takes_part = status.is_member() || (local.is_replica && status.members > 0);
        // A former member never hears that the group has settled, so it would fail the check for
        // ever.
        settled &= status.settled
            || (args.group.is_none() && !takes_part)
            || is_within_grace(&status, args.grace);
        if console.is_json() {
            let mut object = object(group.id(), group.name(), &status, &local, &names);
            object["replica"] = local.is_replica.into();
            object["faults"] = local.faults.iter().map(faults::name).collect();
            object["peers"] = peers.iter().map(|peer| peer_printer.object(peer)).collect();
            object["dialling"] = peer_printer.dialling(&peers).map(|(object, _)| object).collect();
            lines.push(StyledLine::from(text::json_line(&object)));
        } else if args.group.is_some() {
            lines.extend(detail_lines(&group, &status, &local, &names));
            lines.extend(peers.iter().map(|peer| peer_printer.line(peer).into()));
            shown = peers;
        } else {
            lines.push(summary_line(&group, &status, &local, &peers, &names));
        }
    }
    if !console.is_json() {
        lines.extend(peer_printer.dialling(&shown).map(|(_, line)| line.into()));
    }
    let mut printed = Ok(());
    for line in lines {
        printed = printed.and(console.styled(&line).await);
    }
    if args.check && !(settled && faults.is_empty()) { Err(Failure::NotSettled) } else { printed }
}

/// The status of a group that `replay` rebuilt from a file that `owner` wrote, as JSON and as text.
pub(crate) fn replayed_status(
    id: GroupId,
    name: &str,
    status: &Status,
    owner: Option<IdentityId>,
) -> (Value, Vec<StyledLine>) {
    let local = NodeView::default();
    let names = Names::default();
    let mut object = object(id, name, status, &local, &names);
    object["owner"] = json!(owner);
    let role = match status.role {
        Some(Role::Admin) => "an admin",
        Some(Role::Former) => "no longer a member",
        Some(Role::Reader) => "a reader",
        Some(_) => "a member",
        None => "who has never been a member",
    };
    let owner = owner.map_or_else(|| "someone unnamed".to_owned(), short);
    let mut lines = paragraph(id, name, &format!("As held by {owner}, {role}."), status, &names);
    lines.extend(warning_lines(status, &local, &names));
    lines.push(format!("Digest: {}", digest(status)).into());
    (object, lines)
}

async fn key_expiry(group: &Group, status: &Status) -> Outcome<Option<SystemTime>> {
    let Some(epoch) = status.epoch else { return Ok(None) };
    Ok(group.history().key_expiry(epoch).await?)
}

/// Whether a group became unsettled less than `grace` ago. An unknown or future time does not
/// count.
fn is_within_grace(status: &Status, grace: Option<Duration>) -> bool {
    let age = status.unsettled_since.and_then(|since| since.elapsed().ok());
    age.zip(grace).is_some_and(|(age, grace)| age < grace)
}

fn since(status: &Status) -> String {
    let time = status.unsettled_since.map(text::plain_time);
    time.map(|time| format!(" (due since {time})")).unwrap_or_default()
}

fn object(id: GroupId, name: &str, status: &Status, local: &NodeView, names: &Names) -> Value {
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
        "people": status.people,
        "person": status.person,
        "format": status.format.number(),
        "retention": text::seconds(status.retention),
        "keep": text::seconds(status.keep),
        "missing_entries": status.missing_entries,
        "old_peers": status.old_peers,
        "removed_devices": status.removed_devices,
        "roster_change_due": status.roster_change_due,
        "digest": digest(status),
        "owed": owed,
        "forked": status.forked,
        "upgrade_needed": status.upgrade_needed,
        "warnings": Vec::from_iter(warnings(status, local, names).into_iter().map(|(what, _)| what)),
    })
}

fn digest(status: &Status) -> String {
    status.digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn summary_line(
    group: &Group,
    status: &Status,
    local: &NodeView,
    peers: &[Peer],
    names: &Names,
) -> StyledLine {
    let state = match &status.owed {
        _ if !status.is_member() && !local.is_replica => "you are not a member".to_owned().into(),
        Some(owed) => {
            let why = format!(": {}{}", unfinished_change(owed, names), since(status));
            StyledLine::new("not settled", Style::Warning, why)
        }
        None if status.settled => StyledLine::new("settled", Style::Success, ""),
        None => StyledLine::new("not settled", Style::Warning, ""),
    };
    let mut parts = Vec::new();
    parts.extend(local.is_replica.then(|| "kept as a replica".to_owned()));
    parts.push(size(status));
    parts.extend(status.retention.map(|length| format!("retention {}", text::length(length))));
    parts.extend(status.keep.map(|_| format!("keeping {}", keep_in_words(status.keep))));
    if !peers.is_empty() {
        let connected = peers.iter().filter(|peer| peer.state == PeerState::Connected).count();
        parts.push(format!("{connected} of {} connected", count(peers.len(), "peer")));
    }
    let refuses = |peer: &&Peer| {
        matches!(peer.refusal, Some(RefusalReason::WeAreOut | RefusalReason::TurnedAway(_)))
    };
    let refusers: Vec<_> = peers.iter().filter(refuses).map(|peer| peer.id).collect();
    if !refusers.is_empty() {
        parts.push(format!("refused by {}", names.list(&refusers)));
    }
    parts.extend(warnings(status, local, names).into_iter().map(|(what, _)| what));
    let title = format!("{}  {}: ", short(group.id()), group.name());
    state.surround(&title, &format!("; {}", parts.join("; ")))
}

fn detail_lines(
    group: &Group,
    status: &Status,
    local: &NodeView,
    names: &Names,
) -> Vec<StyledLine> {
    let you = match status.role {
        Some(Role::Admin) => "You are an admin.",
        Some(Role::Former) => "You are no longer a member, and may not hear of later changes.",
        Some(Role::Reader) => "You are a reader, and cannot publish.",
        Some(_) => "You are a member.",
        None if local.is_replica => "This node is a replica: it keeps the entries, and has no key.",
        None => "You have never been added to this group.",
    };
    let mut lines = paragraph(group.id(), group.name(), you, status, names);
    lines
        .extend(status.owed.as_ref().map(|owed| who_can_finish(owed, status, local, names).into()));
    let expiry = local.key_expiry.filter(|_| status.settled);
    lines.extend(expiry.map(|expiry| expiring_key(expiry, status).into()));
    lines.extend(warning_lines(status, local, names));
    lines
}

/// A group stays settled when its key expires, and settles without a member who has no device key.
fn expiring_key(expiry: SystemTime, status: &Status) -> String {
    let time = text::plain_time(expiry);
    if expiry <= SystemTime::now() {
        return format!("That key expired at {time}. Whoever writes next makes another.");
    }
    let mut line = format!("That key expires at {time}.");
    if status.is_member() && !status.has_key {
        line += " This device lacks it: `kinlog repair` or `kinlog watch` publishes a device key, and a \
                 member who hears of that hands it over.";
    }
    line
}

/// The lines that are the same for every reader. `view` is a sentence that says whose view this is.
fn paragraph(
    id: GroupId,
    name: &str,
    view: &str,
    status: &Status,
    names: &Names,
) -> Vec<StyledLine> {
    let history = match status.history {
        HistoryPolicy::FromJoin => "Newcomers read only what is written after they join.",
        _ => "Newcomers can read the history.",
    };
    let members = size(status);
    let admins = count(status.admins, "admin");
    let state = match (&status.owed, status.epoch) {
        (Some(owed), _) => {
            let why = format!(" {}{}.", unfinished_change(owed, names), since(status));
            StyledLine::new("Not settled:", Style::Warning, why)
        }
        (None, Some(epoch)) if status.settled => {
            let key = short(epoch);
            let keys = count(status.epochs, "key");
            let served = served_members(status);
            let why =
                format!(" the current key is encrypted for {served} ({key}, of {keys} so far).");
            StyledLine::new("Settled:", Style::Success, why)
        }
        (None, _) => "Nothing to do: no member is left.".to_owned().into(),
    };
    let mut about = format!("{view} The group has {members}, with {admins}. {history}");
    if status.retention.is_some() {
        about += &format!(" Its {}.", retention_in_words(status.retention));
    }
    if status.keep.is_some() {
        about += &format!(" This node keeps {}.", keep_in_words(status.keep));
    }
    vec![format!("{name} ({id})").into(), about.into(), state]
}

/// "3 members", or "3 members (the devices of 2 people)".
fn size(status: &Status) -> String {
    let members = count(status.members, "member");
    match status.people {
        people if people == status.members => members,
        1 => format!("{members} (the devices of 1 person)"),
        people => format!("{members} (the devices of {people} people)"),
    }
}

fn warning_lines(status: &Status, local: &NodeView, names: &Names) -> Vec<StyledLine> {
    let line =
        |(what, advice)| StyledLine::new("Warning:", Style::Warning, format!(" {what}. {advice}"));
    warnings(status, local, names).into_iter().map(line).collect()
}

fn unfinished_change(owed: &Owed, names: &Names) -> String {
    let event = cause_in_words(owed.cause, owed.by, names);
    let missing = names.list(&owed.missing);
    match owed.epoch {
        Some(_) => format!("{event}, and the key has yet to be handed to {missing}"),
        None => format!("{event}, and no new key has been made since"),
    }
}

fn who_can_finish(owed: &Owed, status: &Status, local: &NodeView, names: &Names) -> String {
    const HOW: &str = "`kinlog repair` does it now, and `kinlog watch` after a short wait";
    if !status.is_member() {
        return "Only a member can finish this, and one may have done so since.".to_owned();
    }
    if status.upgrade_needed {
        return "This kinlog cannot finish this: upgrade it, or leave it to a member who has."
            .to_owned();
    }
    if local.faults.iter().any(|fault| matches!(fault, Fault::EntriesLost { .. })) {
        return "This may be finished already, in the entries that this node has lost.".to_owned();
    }
    if owed.epoch.is_none() || owed.holders.is_empty() {
        return format!("Any member can finish this, you included: {HOW}.");
    }
    let holders = text::list(owed.holders.iter().map(|&id| names.show(id)), "or");
    format!(
        "Whoever holds the key ({holders}) can hand it on, and failing that any member can make a \
         new one: {HOW}."
    )
}

/// Each warning says what is wrong, and what to do about it. The first part is also printed in
/// JSON.
fn warnings(status: &Status, local: &NodeView, names: &Names) -> Vec<(String, String)> {
    let described = |fault: &Fault| (fault.to_string(), faults::advice(fault));
    let mut warnings = Vec::from_iter(local.faults.iter().map(described));
    if status.upgrade_needed {
        let advice = "The group uses a feature that this kinlog does not know, so it cannot write \
                      there: install a newer one.";
        warnings.push(("upgrade needed".to_owned(), advice));
    }
    if !status.forked.is_empty() {
        let advice = "That identity has written two different histories, and both are kept. \
                      This happens after a backup is restored or a folder is copied. If neither \
                      explains it, exclude the identity.";
        warnings
            .push((format!("a log has forked, that of {}", names.list(&status.forked)), advice));
    }
    if !local.duplicates.is_empty() {
        let advice = "The two copies keep ending each other's links. Stop one of them, and give each \
                      device an identity of its own.";
        warnings
            .push((format!("running in two places: {}", names.list(&local.duplicates)), advice));
    }
    if status.missing_entries > 0 {
        let advice = "Nothing shows that they have expired or been erased, so sync with a member or a \
                      replica that keeps all history.";
        let entries = count(status.missing_entries, "entry");
        warnings.push((format!("messages are missing, in at least {entries}"), advice));
    }
    if let Some(shortage) = &local.shortage {
        warnings.push((shortage.clone(), "`kinlog replicas` says what is wrong with each."));
    }
    if status.is_member() && status.admins == 0 {
        let advice =
            "Nobody can be added or excluded any more: create a new group if that is needed.";
        warnings.push(("no admin is left".to_owned(), advice));
    } else if status.is_member() && status.admins == 1 && status.only_admin_lacks_recovery_key {
        let advice = if status.format == Format::V1 {
            "If that device is lost, nobody can add or exclude: `kinlog promote` another. After \
             `kinlog upgrade`, an account's recovery key helps too."
        } else {
            "If that device is lost, nobody can add or exclude: `kinlog promote` another."
        };
        warnings.push(("only one admin".to_owned(), advice));
    }
    let warnings = warnings.into_iter().map(|(what, advice)| (what, advice.to_owned()));
    warnings.chain(warnings_about_people(status, local, names)).collect()
}

fn warnings_about_people(
    status: &Status,
    local: &NodeView,
    names: &Names,
) -> Vec<(String, String)> {
    let mut warnings = Vec::new();
    if status.is_member() && status.only_admin_lacks_recovery_key && status.format > Format::V1 {
        let who = if status.role == Some(Role::Admin) { "you" } else { "that admin" };
        let advice = format!(
            "After `kinlog account create`, a phrase brings {who} back if every device is lost."
        );
        warnings.push(("the only admin has no recovery key".to_owned(), advice));
    }
    if status.format > Format::V1 && !status.old_peers.is_empty() {
        let advice = "A kinlog that knows only format 1 cannot write here, and does not count as holding \
                      entries: install a newer one there.";
        warnings.push((
            format!("on an old release: {}", names.list(&status.old_peers)),
            advice.to_owned(),
        ));
    }
    if status.roster_change_due {
        let advice = "A device of your account is to be added or removed, or a newcomer admitted. \
                      `kinlog repair` does it now, and `kinlog watch` after a short wait.";
        warnings.push(("a change of members is due".to_owned(), advice.to_owned()));
    }
    if status.is_member() && !status.removed_devices.is_empty() {
        let who = names.list(&status.removed_devices);
        let first =
            if status.format == Format::V1 { "" } else { " if `kinlog repair` does not end that," };
        let advice =
            format!("It can still read the group:{first} {}.", who_excludes(&local.admins, names));
        warnings.push((format!("removed from your account, but still a member: {who}"), advice));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use kinlog::{ExcludeOptions, Identity};

    use super::*;

    #[tokio::test]
    async fn repair_is_not_advised_where_only_an_upgrade_would_help() {
        let dir = tempfile::tempdir().unwrap();
        let node = Node::builder(&dir).watcher(false).open().await.unwrap();
        let (group, bob) = (node.create_group("club").await.unwrap(), Identity::generate().id());
        group.add([bob]).await.unwrap();
        group.exclude_with([bob], ExcludeOptions::new().defer(true)).await.unwrap();
        let mut status = group.status().await.unwrap();
        for upgrade_needed in [false, true] {
            status.upgrade_needed = upgrade_needed;
            let owed = status.owed.as_ref().unwrap();
            let advice = who_can_finish(owed, &status, &NodeView::default(), &Names::default());
            assert_eq!(advice.contains("kinlog repair"), !upgrade_needed, "{advice}");
            assert_eq!(advice.contains("upgrade"), upgrade_needed, "{advice}");
        }
        node.close().await;
    }
}
