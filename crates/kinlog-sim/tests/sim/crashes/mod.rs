//! Every crash point of every call.
//!
//! The writer dies at each write and each sync, and just after the call has returned, leaving each
//! image of its unsynced bytes that matters. It then dies at each write and sync of its recovery.
//! Every case must end settled, with the call wholly done or not at all, and with nothing new
//! readable by those who are out.

mod endings;
mod explore;
mod images;
mod setup;
mod trees;

use kinlog::HistoryPolicy::{self, FromJoin, Shared};

use setup::Call;

/// Whether a crash can leave work owed.
#[derive(PartialEq)]
enum Dangles {
    Never,
    Sometimes,
}

#[test]
fn create() {
    check(Call::Create, Shared, Dangles::Sometimes, 119);
}

#[test]
fn add() {
    check(Call::Add, Shared, Dangles::Sometimes, 122);
}

#[test]
fn add_from_join() {
    check(Call::Add, FromJoin, Dangles::Sometimes, 722);
}

#[test]
fn promote() {
    check(Call::Promote, Shared, Dangles::Never, 18);
}

#[test]
fn demote() {
    check(Call::Demote, Shared, Dangles::Never, 18);
}

#[test]
fn exclude() {
    check(Call::Exclude, Shared, Dangles::Sometimes, 294);
}

#[test]
fn exclude_from_join() {
    check(Call::Exclude, FromJoin, Dangles::Sometimes, 294);
}

#[test]
fn leave() {
    check(Call::Leave, Shared, Dangles::Sometimes, 18);
}

#[test]
fn rotate() {
    check(Call::Rotate, Shared, Dangles::Sometimes, 294);
}

#[test]
fn rotate_from_join() {
    check(Call::Rotate, FromJoin, Dangles::Sometimes, 294);
}

#[test]
fn repair() {
    check(Call::Repair, Shared, Dangles::Sometimes, 256);
}

#[test]
fn publish() {
    check(Call::Publish, Shared, Dangles::Never, 18);
}

#[test]
fn publish_while_dangling() {
    check(Call::PublishWhileDangling, Shared, Dangles::Sometimes, 282);
}

#[test]
fn publish_while_dangling_from_join() {
    check(Call::PublishWhileDangling, FromJoin, Dangles::Sometimes, 282);
}

#[test]
fn publish_once() {
    check(Call::PublishOnce, Shared, Dangles::Never, 21);
}

#[test]
fn set_replicas() {
    check(Call::SetReplicas, Shared, Dangles::Never, 18);
}

/// The number of cases changes only when the call, or a recovery, writes or syncs differently.
fn check(call: Call, history: HistoryPolicy, dangles: Dangles, cases: usize) {
    let counts = explore::explore(call, history);
    assert_eq!(counts.cases, cases, "{counts:?}");
    assert!(counts.torn > 0 && counts.in_recovery > 0, "{counts:?}");
    assert_eq!(counts.dangling > 0, dangles == Dangles::Sometimes, "{counts:?}");
}
