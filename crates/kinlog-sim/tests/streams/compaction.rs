//! Compacting the log of a node that is in use, or that crashes.

use kinlog::{CursorError, Error, Event, EventKind, EventOptions, EventType, GroupId};
use kinlog_sim::world::World;

use crate::support::*;

/// Machine 1 holds `count` old messages of 50 kB and as many new ones, and keeps only the new.
async fn half_garbage(world: &mut World, count: usize, watcher: bool) -> GroupId {
    let group = world.found_with(3, |settings| settings.watcher(watcher)).await;
    for age in ["old", "new"] {
        world.skip(10 * DAY).await;
        for number in 0..count {
            world.publish(0, group, format!("{age} {number} {}", "x".repeat(50_000))).await;
        }
    }
    world.sync(1, 0).await;
    ends(world, 1, group).await.keep(Some(5 * DAY)).await.unwrap();
    group
}

#[test]
fn a_running_node_compacts_once_by_itself_and_keeps_its_links() {
    run_for_years(1, async |world| {
        let group = half_garbage(world, 20, true).await;
        world.connect(1, 0).await;
        world.pass(SECOND).await;
        let dials = world.net.total().dials;
        world.pass(120 * SECOND).await;
        assert_eq!((stored(world, 1), world.machines[1].disk.replacements()), ((20, 1), 1));
        say(world, 1, group, "still linked").await;
        arrives(world, 0, group, "still linked").await;
        world.pass(3600 * SECOND).await;
        assert_eq!((world.net.total().dials, world.machines[1].disk.replacements()), (dials, 1));
        let gone = of_type(world, 1, EventType::MessagesGone).await;
        assert!(matches!(gone[..], [EventKind::MessagesGone { messages: 20, .. }]), "{gone:?}");
    });
}

#[test]
fn a_running_node_sheds_the_framing_of_small_commits_and_seldom() {
    run_for_years(1, async |world| {
        let group = world.found_with(1, |settings| settings.watcher(true)).await;
        for number in 0..4000 {
            world.publish(0, group, number.to_string()).await;
            world.pass(SECOND).await;
        }
        assert_eq!((stored(world, 0).0, world.machines[0].disk.replacements()), (4000, 1));
    });
}

#[test]
fn an_answer_and_an_export_that_are_under_way_survive_a_compaction() {
    run_for_years(2, async |world| {
        let group = half_garbage(world, 60, false).await;
        world.connect(2, 1).await;
        let exporting = world.group(1, group).await;
        let export =
            tokio::spawn(async move { exporting.export(Vec::new(), Default::default()).await });
        while stored(world, 2).0 == 0 {
            world.pass(SECOND / 1000).await;
        }
        let dials = world.net.total().dials;
        world.node(1).compact().await.unwrap();
        assert!(stored(world, 2).0 < 120, "the answer has ended too soon");
        world.pass(20 * SECOND).await;
        world.node(0).import(std::io::Cursor::new(export.await.unwrap().unwrap().0)).await.unwrap();
        let new = world.texts(2, group).await.iter().filter(|text| text.starts_with("new")).count();
        assert_eq!((new, world.net.total().dials), (60, dials));
    });
}

#[test]
fn a_crash_at_any_write_leaves_the_old_log_or_the_new() {
    let mut outcomes = std::collections::BTreeSet::new();
    for operations in 0.. {
        let mut has_finished = false;
        run_for_years(3, async |world| {
            let group = half_garbage(world, 3, false).await;
            world.machines[1].disk.die_at_operation(operations);
            has_finished = world.node(1).compact().await.is_ok();
            let log = world.machines[1].disk.after_power_cut(&mut world.rng);
            world.machines[1].restart_with_damage(log).await.unwrap();
            outcomes.insert(stored(world, 1));
            assert!(faults(world, 1).await.is_empty());
            assert_eq!(world.texts(1, group).await.len(), stored(world, 1).0);
        });
        if has_finished {
            break;
        }
    }
    assert_eq!(outcomes, [(3, 1), (6, 0)].into());
}

#[test]
fn a_cursor_inside_one_records_events_misses_nothing_and_repeats_nothing() {
    run_for_years(4, async |world| {
        world.add_friends(2, |settings| settings).await;
        let group = world.found_among(0, []).await;
        for number in numbers(0..8) {
            world.skip(DAY).await;
            say(world, 0, group, &number).await;
        }
        // The key comes after the messages, so one record has the events of them all.
        world.machines[0].disk.die_after(1);
        let _ = world.group(0, group).await.add([world.id(1)]).await;
        world.restart(0).await;
        carry(world, group, 0, 1).await;
        world.group(0, group).await.repair().await.unwrap();
        carry(world, group, 0, 1).await;
        let events = read(world, 1, EventOptions::new().types([EventType::Message])).await;
        world.node(1).events("app").await.unwrap();
        world.node(1).ack("app", events[4].cursor).await.unwrap();

        ends(world, 1, group).await.keep(Some(DAY * 9 / 2)).await.unwrap();
        world.node(1).compact().await.unwrap();
        world.restart(1).await;
        for (seen, event) in events.iter().enumerate() {
            let rest = read(world, 1, EventOptions::new().after(event.cursor)).await;
            assert_eq!(texts(&rest), numbers((seen + 1).max(3)..8), "after {seen}");
            assert!(matches!(
                rest.last().unwrap().kind,
                EventKind::MessagesGone { messages: 3, .. }
            ));
        }
        let rest = drain(&mut world.node(1).events("app").await.unwrap()).await;
        assert_eq!(texts(&rest), numbers(5..8));
        world.node(1).ack("app", rest[0].cursor).await.unwrap();
        assert_eq!(
            texts(&drain(&mut world.node(1).events("app").await.unwrap()).await),
            numbers(6..8)
        );
    });
}

#[test]
fn a_reader_that_has_caught_up_hears_only_that_something_has_gone() {
    run_for_years(6, async |world| {
        let group = world.found(2).await;
        for at in [0, 1] {
            ends(world, at, group).await.keep(Some(5 * DAY)).await.unwrap();
        }
        for text in ["old", "new"] {
            world.skip(10 * DAY).await;
            say(world, 0, group, text).await;
            world.sync(0, 1).await;
        }
        for at in [0, 1] {
            let mut events = world.node(at).events("app").await.unwrap();
            drain(&mut events).await;
            world.node(at).compact().await.unwrap();
            let rest = drain(&mut events).await;
            assert!(
                matches!(rest[..], [Event { kind: EventKind::MessagesGone { .. }, .. }]),
                "{rest:?}"
            );
        }
    });
}

#[test]
fn gaps_are_counted_once_however_often_the_node_is_opened() {
    run_for_years(7, async |world| {
        let group = half_garbage(world, 2, false).await;
        world.node(1).compact().await.unwrap();
        for _ in 0..6 {
            let log = world.backup(1);
            world.machines[1].restart_from(log).await.unwrap();
            world.sync(1, 0).await;
            assert_eq!(world.peer(1, group, 0).await.unwrap().lag, Some(0));
            say(world, 1, group, "still writing").await;
        }
        world.node(1).verify().await.unwrap();
        world.restart(1).await;
        assert!(faults(world, 1).await.is_empty());
    });
}

#[test]
fn a_cursor_from_before_a_restore_is_still_refused() {
    for keep in [None, Some(DAY)] {
        run_for_years(8, async |world| {
            let group = world.found(2).await;
            say(world, 1, group, "old").await;
            world.sync(1, 0).await;
            world.skip(3 * DAY).await;
            let backup = world.backup(0);
            say(world, 0, group, "lost").await;
            let cursor = history(world, 0).await.last().unwrap().cursor;
            world.restore(0, backup).await;
            say(world, 0, group, "another").await;
            ends(world, 0, group).await.keep(keep).await.unwrap();
            world.node(0).compact().await.unwrap();
            let resumed = world.node(0).events_with(EventOptions::new().after(cursor)).await;
            assert!(matches!(resumed, Err(Error::Cursor(CursorError::Lost))));
        });
    }
}

#[test]
fn superseded_local_records_go_and_the_latest_values_stay() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        let node = world.node(0).clone();
        let mut events = node.events("app").await.unwrap();
        world.group(0, group).await.publish_batch(numbers(0..500)).await.unwrap();
        world.sync(0, 1).await;
        let all = drain(&mut events).await;
        for event in &all[..450] {
            node.ack("app", event.cursor).await.unwrap();
        }
        let before = world.backup(0).len();
        node.compact().await.unwrap();
        assert!(world.backup(0).len() < before / 5, "{} of {before}", world.backup(0).len());
        world.restart(0).await;
        assert_eq!(history(world, 0).await, all);
        assert_eq!(drain(&mut world.node(0).events("app").await.unwrap()).await, all[450..]);
    });
}
