//! What `status` warns of, and the advice that goes with each warning.

use kinlog::{Fault, Format, Role, Status};

use super::node_view::NodeView;
use crate::colour::{Style, StyledLine};
use crate::commands::faults;
use crate::commands::wording::who_excludes;
use crate::names::Names;
use crate::text::count;

pub(super) fn warning_lines(status: &Status, local: &NodeView, names: &Names) -> Vec<StyledLine> {
    let line =
        |(what, advice)| StyledLine::new("Warning:", Style::Warning, format!(" {what}. {advice}"));
    warnings(status, local, names).into_iter().map(line).collect()
}

/// Each warning says what is wrong, and what to do about it. The first part is also printed in
/// JSON.
pub(super) fn warnings(status: &Status, local: &NodeView, names: &Names) -> Vec<(String, String)> {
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
