//! A group's status in words: one line for a list of groups, and a paragraph for one group.

use std::time::SystemTime;

use kinlog::{
    Fault, Group, GroupId, HistoryPolicy, Owed, Peer, PeerState, RefusalReason, Role, Status,
};

use super::node_view::NodeView;
use super::warnings::{warning_lines, warnings};
use crate::colour::{Style, StyledLine};
use crate::commands::wording::{cause_in_words, keep_in_words, retention_in_words, served_members};
use crate::names::Names;
use crate::text::{self, count, short};

pub(super) fn summary_line(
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

pub(super) fn detail_lines(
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
pub(super) fn paragraph(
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

fn since(status: &Status) -> String {
    let time = status.unsettled_since.map(text::plain_time);
    time.map(|time| format!(" (due since {time})")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use kinlog::{ExcludeOptions, Identity, Node};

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
