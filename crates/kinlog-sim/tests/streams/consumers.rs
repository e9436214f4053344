//! Acknowledgements, starting points, filters, and cursors from another log.

use kinlog::{Cursor, CursorError, Error, EventOptions, EventType};
use kinlog_sim::world::World;
use rand::RngExt;

use crate::support::*;

async fn unacked(world: &World, consumer: &str) -> Vec<kinlog::Event> {
    read(world, 0, EventOptions::new().consumer(consumer)).await
}

async fn assert_refused(world: &World, cursor: Cursor, why: CursorError) {
    let started = world.node(0).events_with(EventOptions::new().after(cursor)).await.map(drop);
    for outcome in [started, world.node(0).ack("ui", cursor).await] {
        assert!(matches!(outcome, Err(Error::Cursor(found)) if found == why), "{outcome:?}");
    }
}

#[test]
fn a_consumer_that_acks_as_it_goes_sees_each_event_once_across_kills() {
    for seed in 0..4 {
        World::run(seed, async |world| {
            let groups = [world.found(2).await, world.found_among(1, [0]).await];
            let mut seen = Vec::new();
            for round in 0..12 {
                let group = world.group(round % 2, groups[round / 2 % 2]).await;
                group.publish_batch(numbers(round * 5..round * 5 + 5)).await.unwrap();
                world.sync(0, 1).await;
                let mut events = world.node(0).events("ui").await.unwrap();
                for _ in 0..world.rng.random_range(1..12) {
                    let Some(event) = events.next_ready().await.unwrap() else { break };
                    events.ack(event.cursor).await.unwrap();
                    seen.push(event);
                }
                world.restart(0).await;
            }
            seen.extend(unacked(world, "ui").await);
            assert_eq!(texts(&seen), numbers(0..60));
            assert_eq!(seen, history(world, 0).await);
        });
    }
}

#[test]
fn what_is_not_acked_comes_again_even_from_the_middle_of_an_entry() {
    World::run(1, async |world| {
        let group = world.found(1).await;
        let before = world.held(0).len();
        world.group(0, group).await.publish_batch(numbers(0..5)).await.unwrap();
        assert_eq!(world.held(0).len(), before + 1);
        let all = unacked(world, "ui").await;
        world.restart(0).await;
        assert_eq!(unacked(world, "ui").await, all);
        for (at, event) in all.iter().enumerate() {
            let cursor = event.cursor.to_string().parse().unwrap();
            world.node(0).ack("ui", cursor).await.unwrap();
            world.restart(0).await;
            assert_eq!(unacked(world, "ui").await, all[at + 1..]);
        }
    });
}

#[test]
fn an_older_ack_changes_nothing() {
    World::run(2, async |world| {
        let group = world.found(1).await;
        world.group(0, group).await.publish_batch(numbers(0..3)).await.unwrap();
        let all = unacked(world, "ui").await;
        let (last, acked) = all.split_last().unwrap();
        world.node(0).ack("ui", acked.last().unwrap().cursor).await.unwrap();
        let log = world.backup(0);
        for event in acked {
            world.node(0).ack("ui", event.cursor).await.unwrap();
        }
        assert_eq!(world.backup(0), log);
        assert_eq!(unacked(world, "ui").await, std::slice::from_ref(last));
    });
}

#[test]
fn replay_turns_live_while_entries_pour_in_and_a_stalled_reader_holds_up_nobody() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        world.connect(0, 1).await;
        for number in 0..1100 {
            world.publish(0, group, number.to_string()).await;
        }
        let mut stalled = world.node(0).events("stalled").await.unwrap();
        let first = stalled.next().await.unwrap().unwrap();
        let pour = async {
            for number in 1100..1500 {
                world.publish(1, group, number.to_string()).await;
                world.pass(SECOND / 100).await;
            }
        };
        let follow = async {
            let mut events = world.node(0).events("ui").await.unwrap();
            let mut seen = Vec::new();
            while texts(&seen[seen.len().saturating_sub(1)..]) != ["1499"] {
                seen.push(events.next().await.unwrap().unwrap());
                world.pass(SECOND / 1000).await;
            }
            seen
        };
        let ((), seen) = tokio::join!(pour, follow);
        assert_eq!(texts(&seen), numbers(0..1500));
        assert_eq!(seen, history(world, 0).await);
        assert_eq!([vec![first], drain(&mut stalled).await].concat(), seen);
    });
}

#[test]
fn a_waiting_reader_ends_when_the_node_closes() {
    World::run(4, async |world| {
        world.found(1).await;
        let mut events = from_now(world, 0).await;
        let close = async {
            world.pass(SECOND).await;
            world.node(0).close().await;
        };
        assert_eq!(tokio::join!(events.next(), close).0.unwrap(), None);
    });
}

#[test]
fn consumers_are_listed_and_removed() {
    World::run(5, async |world| {
        world.found(1).await;
        let all = unacked(world, "ui").await;
        unacked(world, "bot").await;
        world.node(0).ack("ui", all[1].cursor).await.unwrap();
        world.restart(0).await;
        let listed = world.node(0).consumers().await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|consumer| &consumer.name)), ["bot", "ui"]);
        assert_eq!(listed[1].acked, all[1].cursor);
        assert_eq!(read(world, 0, EventOptions::new().after(listed[0].acked)).await, all);

        assert!(world.node(0).remove_consumer("ui").await.unwrap());
        assert!(!world.node(0).remove_consumer("ui").await.unwrap());
        world.restart(0).await;
        assert_eq!(world.node(0).consumers().await.unwrap(), listed[..1]);
        assert_eq!(unacked(world, "ui").await, all);
        assert!(matches!(world.node(0).events(" ").await, Err(Error::InvalidArgument(_))));
    });
}

#[test]
fn a_reader_starts_from_the_beginning_from_now_or_from_a_cursor() {
    World::run(6, async |world| {
        let group = world.found(1).await;
        world.publish(0, group, "old").await;
        let old = history(world, 0).await;
        let ui = EventOptions::new().consumer("ui");
        assert_eq!(read(world, 0, ui.clone().from_now()).await, []);
        world.publish(0, group, "new").await;
        world.restart(0).await;
        let all = history(world, 0).await;
        assert_eq!(texts(&all[old.len()..]), ["new"]);
        assert_eq!(read(world, 0, ui.clone().from_now()).await, all[old.len()..]);
        assert_eq!(read(world, 0, ui.clone().from_beginning()).await, all);
        assert_eq!(read(world, 0, ui.after(all[1].cursor)).await, all[2..]);
    });
}

#[test]
fn filters_pick_by_group_and_type_and_keep_the_cursors() {
    World::run(7, async |world| {
        let groups = [world.found(2).await, world.found_among(0, []).await];
        // Between the wanted events lie more other events than one page scans.
        for number in 0..1200 {
            world.publish(0, groups[usize::from(number % 1199 == 0)], number.to_string()).await;
        }
        let mut expected = history(world, 0).await;
        expected.retain(|event| event.group == groups[1]);
        let second = EventOptions::new().group(groups[1]);
        assert_eq!(read(world, 0, second.clone()).await, expected);
        let types = [EventType::Message, EventType::Settled];
        expected.retain(|event| types.contains(&event.kind.event_type()));
        assert_eq!(read(world, 0, second.types(types)).await, expected);
        assert_eq!((expected.len(), texts(&expected)), (3, vec!["0".into(), "1199".into()]));
    });
}

#[test]
fn a_cursor_from_another_folder_is_refused() {
    World::run(8, async |world| {
        world.found(2).await;
        assert_refused(world, history(world, 1).await[0].cursor, CursorError::Foreign).await;
    });
}

#[test]
fn a_cursor_from_after_the_backup_is_refused_even_once_the_log_has_grown_again() {
    World::run(9, async |world| {
        let group = world.found(1).await;
        let backup = world.backup(0);
        let kept = history(world, 0).await.pop().unwrap().cursor;
        world.publish(0, group, "lost").await;
        let lost = history(world, 0).await.pop().unwrap().cursor;
        world.restore(0, backup).await;
        assert_refused(world, lost, CursorError::Lost).await;
        for text in ["other", "more"] {
            world.publish(0, group, text).await;
            assert_refused(world, lost, CursorError::Lost).await;
        }
        assert_eq!(
            texts(&read(world, 0, EventOptions::new().after(kept)).await),
            ["other", "more"]
        );
    });
}
