//! The names and phrases that several commands print.

use kinlog::{Cause, IdentityId, Role};

use crate::names::Names;

pub(super) const NO_GROUPS: &str =
    "No groups yet: `kinlog create NAME` makes one, and `kinlog join TOKEN` joins one.";

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Admin => "admin",
        Role::Former => "former",
        _ => "member",
    }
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
        Cause::Founded => format!("{by} created the group"),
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
