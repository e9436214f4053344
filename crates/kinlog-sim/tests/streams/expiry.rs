//! Messages that expire, the gaps that they leave, and clocks that are wrong.

use std::time::Duration;

use kinlog::{EventKind, EventType, Fault, GroupId};
use kinlog_sim::world::World;

use crate::support::*;

const WEEK: Duration = DAY.saturating_mul(7);

/// Has all members do what they owe, and sync with machine 0, until nothing is left.
async fn meet(world: &World, group: GroupId, others: &[usize]) {
    for _ in 0..3 {
        for &other in others {
            world.group(0, group).await.repair().await.unwrap();
            world.group(other, group).await.repair().await.unwrap();
            world.sync(0, other).await;
        }
    }
}

async fn retain(world: &World, group: GroupId, retention: Option<Duration>) {
    ends(world, 0, group).await.set_retention(retention).await.unwrap();
}

#[test]
fn only_messages_written_under_a_retention_go_and_a_newcomer_gets_those_around_the_gap() {
    run_for_years(1, async |world| {
        let group = world.found(2).await;
        say(world, 0, group, "before").await;
        retain(world, group, Some(WEEK)).await;
        for number in numbers(0..5) {
            say(world, 0, group, &number).await;
        }
        retain(world, group, None).await;
        say(world, 0, group, "after").await;
        meet(world, group, &[1]).await;
        assert_eq!(world.texts(1, group).await.len(), 7);
        world.skip(WEEK + SECOND).await;
        world.node(1).compact().await.unwrap();
        assert_eq!([stored(world, 0), stored(world, 1)], [(7, 0), (2, 1)]);

        // Machine 0 has not compacted, and serves the same as machine 1.
        for from in [0, 1] {
            let new = newcomer(world, group, from).await;
            meet(world, group, &[new, 1]).await;
            assert_eq!((stored(world, new), missing(world, new, group).await), ((2, 1), 0));
            for at in [from, new] {
                assert_eq!(world.texts(at, group).await, ["before", "after"]);
                assert_eq!(texts(&history(world, at).await), ["before", "after"]);
                assert_eq!(world.group(at, group).await.status().await.unwrap().forked, []);
            }
            world.sync(from, new).await;
            assert_eq!(world.peer(from, group, new).await.unwrap().lag, Some(0));
        }
        let changes = of_type(world, 1, EventType::RetentionChanged).await;
        assert!(matches!(
            changes[..],
            [
                EventKind::RetentionChanged { retention: Some(WEEK), .. },
                EventKind::RetentionChanged { retention: None, .. }
            ]
        ));
    });
}

#[test]
fn stubs_do_not_pile_up_or_go_round_and_own_messages_stay_confirmed() {
    run_for_years(2, async |world| {
        let group = world.found_with(3, |settings| settings.watcher(true)).await;
        retain(world, group, Some(2 * DAY)).await;
        meet(world, group, &[1, 2]).await;
        for day in 0..24 {
            let id = say(world, 0, group, "daily").await;
            say(world, 0, group, "more").await;
            if day % 5 == 0 {
                ends(world, 0, group).await.erase([id]).await.unwrap();
            }
            meet(world, group, if day % 8 == 7 { &[1, 2] } else { &[1] }).await;
            world.pass(DAY).await;
        }
        world.pass(WEEK).await;
        for _ in 0..2 {
            meet(world, group, &[1, 2]).await;
            for at in 0..3 {
                world.node(at).compact().await.unwrap();
            }
        }
        meet(world, group, &[1, 2]).await;
        for at in 0..3 {
            assert_eq!(
                (stored(world, at), missing(world, at, group).await),
                ((0, 1), 0),
                "at {at}"
            );
        }
        world.restart(0).await;
        assert_eq!(world.group(0, group).await.undelivered().await.unwrap(), 0);
        assert!(faults(world, 0).await.is_empty());
        say(world, 0, group, "again").await;
        meet(world, group, &[2]).await;
        assert_eq!(world.texts(2, group).await, ["again"]);
        assert_eq!(world.group(0, group).await.undelivered().await.unwrap(), 0);
    });
}

#[test]
fn a_cut_holds_across_a_gap() {
    run_for_years(3, async |world| {
        let group = world.found(3).await;
        say(world, 1, group, "lasting").await;
        retain(world, group, Some(DAY)).await;
        meet(world, group, &[1, 2]).await;
        for number in numbers(0..3) {
            say(world, 1, group, &number).await;
        }
        retain(world, group, None).await;
        meet(world, group, &[1, 2]).await;
        say(world, 1, group, "inside").await;
        carry(world, group, 1, 0).await;
        say(world, 1, group, "outside").await;
        carry(world, group, 1, 2).await;
        world.skip(2 * DAY).await;
        for at in [0, 2] {
            world.node(at).compact().await.unwrap();
        }
        exclude(world, group, 0, 1).await;
        let new = newcomer(world, group, 2).await;
        for at in [0, 2, new] {
            assert_eq!(world.texts(at, group).await, ["lasting", "inside"], "at {at}");
        }
    });
}

/// ```text
/// 1 <- 2 <- 3 <- 4    Machine 1 is demoted with a cut at 3, and all these expire.
/// 1'                  Its backup then erases another's message, as an admin.
/// ```
#[test]
fn a_gap_gives_a_demoted_admin_no_way_back() {
    for has_heard_before_compacting in [true, false] {
        run_for_years(5, async |world| {
            let group = two_admins(world).await;
            let id = say(world, 0, group, "lasting").await;
            retain(world, group, Some(DAY)).await;
            meet(world, group, &[1, 2, 3]).await;
            let backup = world.backup(1);
            for number in numbers(1..4) {
                say(world, 1, group, &number).await;
            }
            carry(world, group, 1, 0).await;
            world.group(0, group).await.demote([world.id(1)]).await.unwrap();
            say(world, 1, group, "4").await;
            carry(world, group, 1, 2).await;
            if has_heard_before_compacting {
                carry(world, group, 0, 2).await;
            }
            world.skip(2 * DAY).await;
            world.node(2).compact().await.unwrap();
            world.restore(1, backup).await;
            ends(world, 1, group).await.erase([id]).await.unwrap();
            carry(world, group, 0, 2).await;
            carry(world, group, 1, 2).await;
            world.node(2).compact().await.unwrap();
            assert_eq!(world.texts(2, group).await, ["lasting"]);
        });
    }
}

#[test]
fn a_clock_that_is_put_right_while_the_node_runs_erases_keys_on_time() {
    run_for_years(6, async |world| {
        let group = world.found_with(2, |settings| settings.watcher(true)).await;
        retain(world, group, Some(2 * DAY)).await;
        meet(world, group, &[1]).await;
        world.machines[1].set_clock_skew(365 * DAY.as_millis() as i64);
        world.restart(1).await;
        world.pass(2 * SECOND).await;
        world.machines[1].set_clock_skew(0);
        world.group(1, group).await.status().await.unwrap();
        world.pass(6 * DAY).await;
        assert!(!of_type(world, 1, EventType::KeyExpired).await.is_empty());
    });
}

#[test]
fn a_clock_that_most_peers_contradict_destroys_nothing() {
    run_for_years(4, async |world| {
        let group = world.found_with(3, |settings| settings.watcher(true)).await;
        retain(world, group, Some(WEEK)).await;
        meet(world, group, &[1, 2]).await;
        say(world, 0, group, "young").await;
        meet(world, group, &[1, 2]).await;
        world.machines[2].set_clock_skew(100 * DAY.as_millis() as i64);
        world.restart(2).await;
        world.pass(60 * SECOND).await;
        world.sync(2, 0).await;
        world.pass(2 * DAY).await;
        world.node(2).compact().await.unwrap();
        let faults = world.node(2).faults().await.unwrap();
        assert!(matches!(faults[..], [Fault::ClockOff { ahead: true, .. }]), "{faults:?}");
        assert!(world.node(0).faults().await.unwrap().is_empty());
        assert_eq!(of_type(world, 2, EventType::KeyExpired).await, []);

        world.machines[2].set_clock_skew(0);
        assert_eq!(world.texts(2, group).await, ["young"]);
        assert!(world.node(2).faults().await.unwrap().is_empty());
        world.pass(3 * WEEK).await;
        assert_eq!(stored(world, 2), (0, 1));
        assert!(!of_type(world, 2, EventType::KeyExpired).await.is_empty());
    });
}
