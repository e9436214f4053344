//! The names and phrases that several commands print.

use std::time::Duration;

use kinlog::{Cause, IdentityId, Message, Role, Status};

use crate::names::Names;
use crate::text;

pub(super) const NO_GROUPS: &str =
    "No groups yet: `kinlog create NAME` makes one, and `kinlog join TOKEN` joins one.";

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Admin => "admin",
        Role::Former => "former",
        Role::Reader => "reader",
        _ => "member",
    }
}

/// A role, as it follows "is".
pub(super) fn role_in_words(role: Role) -> &'static str {
    match role {
        Role::Admin => "an admin",
        Role::Former => "no longer a member",
        Role::Reader => "a reader",
        _ => "a plain member",
    }
}

/// A few of some admins, as a choice of whom to ask.
pub(super) fn one_of(admins: &[IdentityId], names: &Names) -> String {
    let mut admins = admins.to_vec();
    // The list is cut short, and a contact is easier to reach than an id.
    admins.sort_by_key(|&id| names.name(id).is_none());
    text::list(admins.into_iter().map(|id| names.show(id)), "or")
}

/// What to do about devices that only one of these admins can get out of a group.
pub(super) fn who_excludes(admins: &[IdentityId], names: &Names) -> String {
    match admins {
        [] => "the group has no other admin, so move to a new one".to_owned(),
        _ if admins.iter().any(|&id| names.is_me(id)) => "run `kinlog exclude` there".to_owned(),
        _ => format!("ask {} to run `kinlog exclude`", one_of(admins, names)),
    }
}

/// A message as a line for people. The mark of an admin comes before any text that its author chose.
pub(super) fn message_in_words(message: &Message, names: &Names) -> String {
    let time = text::plain_time(message.time);
    let author = names.author(message.author, message.person);
    let mark = if message.as_admin { " (as admin)" } else { "" };
    let topic = message.topic.iter().map(|topic| format!(" on {}", text::quoted(topic)));
    let topic = String::from_iter(topic);
    format!("{time}  {author}{mark}{topic}: {}", text::from_bytes(&message.body))
}

pub(super) fn retention_in_words(retention: Option<Duration>) -> String {
    match retention {
        Some(length) => format!("new messages expire after {}", text::length(length)),
        None => "new messages last for good".to_owned(),
    }
}

/// Whom a settled group's key is encrypted for. An expiring one is never sealed to a bare identity.
pub(super) fn served_members(status: &Status) -> &'static str {
    match status.retention {
        Some(_) => "every member who has a device key for it",
        None => "every member",
    }
}

/// How much history a node keeps, as it follows "keeps".
pub(super) fn keep_in_words(keep: Option<Duration>) -> String {
    keep.map_or("all history".to_owned(), |length| format!("{} of history", text::length(length)))
}

/// A cause's name in JSON, and whom it concerns.
pub(super) fn cause_fields(cause: Cause) -> (&'static str, Option<IdentityId>) {
    match cause {
        Cause::Founded => ("founded", None),
        Cause::Excluded(who) => ("excluded", Some(who)),
        Cause::Added(who) => ("added", Some(who)),
        Cause::KeyHeldByOutsider(who) => ("key-held-by-outsider", Some(who)),
        Cause::KeyRejected(who) => ("key-rejected", Some(who)),
        Cause::KeyReset(who) => ("key-reset", Some(who)),
        Cause::NewEpoch => ("new-epoch", None),
        Cause::RetentionChanged => ("retention-changed", None),
        _ => ("other", None),
    }
}

pub(super) fn cause_in_words(cause: Cause, author: IdentityId, names: &Names) -> String {
    let by = names.show(author);
    match cause {
        Cause::Founded => format!("{by} created the group"),
        Cause::Excluded(who) if who == author => format!("{by} left"),
        Cause::Excluded(who) => format!("{by} excluded {}", names.show(who)),
        Cause::Added(who) => format!("{by} added {}", names.show(who)),
        Cause::KeyHeldByOutsider(who) => {
            format!("{by} let the newest key reach {}, now outside the group", names.show(who))
        }
        Cause::KeyRejected(who) => format!("{} could not open a key from {by}", names.show(who)),
        Cause::KeyReset(_) => format!("a new device key was published by {by}"),
        Cause::NewEpoch => format!("{by} made a new key"),
        Cause::RetentionChanged => format!("{by} changed the retention"),
        _ => format!("{by} changed the group"),
    }
}
