//! A node that keeps less history than its group has.

use kinlog::{EventType, ExportOptions, GroupId, Inventory, MessageId};
use kinlog_sim::world::World;

use crate::support::*;

const ARCHIVE: usize = 0;
const PHONE: usize = 1;

/// The archive has written "0" to "9", one a day, and the phone keeps the last three.
async fn ten_days(world: &mut World) -> (GroupId, Vec<MessageId>) {
    let group = world.found(2).await;
    let mut ids = Vec::new();
    for number in numbers(0..10) {
        world.skip(DAY).await;
        ids.push(say(world, ARCHIVE, group, &number).await);
    }
    world.sync(PHONE, ARCHIVE).await;
    ends(world, PHONE, group).await.keep(Some(DAY * 5 / 2)).await.unwrap();
    world.node(PHONE).compact().await.unwrap();
    assert_eq!((world.texts(PHONE, group).await, stored(world, PHONE)), (numbers(7..10), (3, 1)));
    (group, ids)
}

async fn holders(world: &World, group: GroupId, id: MessageId) -> usize {
    world.group(ARCHIVE, group).await.holders(id).await.unwrap().peers().len()
}

#[test]
fn what_was_dropped_is_neither_fetched_nor_held_until_the_limit_is_raised() {
    run_for_years(1, async |world| {
        let (group, ids) = ten_days(world).await;
        world.restart(PHONE).await;
        world.sync(PHONE, ARCHIVE).await;
        carry(world, group, ARCHIVE, PHONE).await;
        assert_eq!((stored(world, PHONE), missing(world, PHONE, group).await), ((3, 1), 0));
        assert_eq!(
            [holders(world, group, ids[6]).await, holders(world, group, ids[7]).await],
            [0, 1]
        );
        assert_eq!(world.peer(ARCHIVE, group, PHONE).await.unwrap().lag, Some(0));
        assert!(faults(world, PHONE).await.is_empty());

        let mut events = from_now(world, PHONE).await;
        world.connect(PHONE, ARCHIVE).await;
        world.pass(SECOND).await;
        for (keep, first) in [(Some(DAY * 11 / 2), 4), (None, 0)] {
            ends(world, PHONE, group).await.keep(keep).await.unwrap();
            world.pass(SECOND).await;
            assert_eq!(
                (world.texts(PHONE, group).await, missing(world, PHONE, group).await),
                (numbers(first..10), 0)
            );
            assert_eq!(holders(world, group, ids[first]).await, 1);
        }
        assert_eq!(texts(&drain(&mut events).await), [numbers(4..7), numbers(0..4)].concat());
        assert_eq!(of_type(world, PHONE, EventType::LogForked).await, []);
        assert_eq!(world.group(PHONE, group).await.status().await.unwrap().forked, []);
    });
}

#[test]
fn a_newcomer_reads_what_a_phone_has_and_gets_the_rest_later() {
    run_for_years(2, async |world| {
        let (group, ids) = ten_days(world).await;
        let new = newcomer(world, group, PHONE).await;
        assert_eq!(
            (world.texts(new, group).await, missing(world, new, group).await),
            (numbers(7..10), 1)
        );
        carry(world, group, new, ARCHIVE).await;
        assert_eq!(holders(world, group, ids[0]).await, 0);
        world.sync(new, ARCHIVE).await;
        assert_eq!(
            (world.texts(new, group).await, missing(world, new, group).await),
            (numbers(0..10), 0)
        );
        assert_eq!(holders(world, group, ids[0]).await, 1);
    });
}

#[test]
fn the_answer_to_a_bundle_fills_its_exporters_gaps() {
    run_for_years(6, async |world| {
        let (group, _) = ten_days(world).await;
        ends(world, PHONE, group).await.keep(None).await.unwrap();
        let asked = world
            .group(PHONE, group)
            .await
            .export(Vec::new(), ExportOptions::new())
            .await
            .unwrap()
            .0;
        let options = ExportOptions::new().since(Inventory::read(&asked[..]).unwrap());
        let answer = world.group(ARCHIVE, group).await.export(Vec::new(), options).await.unwrap().0;
        world.node(PHONE).import(std::io::Cursor::new(answer)).await.unwrap();
        assert_eq!(world.texts(PHONE, group).await, numbers(0..10));
    });
}

#[test]
fn a_phone_that_was_away_is_not_sent_what_it_would_drop() {
    run_for_years(3, async |world| {
        let (group, _) = ten_days(world).await;
        for number in numbers(10..30) {
            world.skip(DAY).await;
            say(world, ARCHIVE, group, &number).await;
        }
        world.sync(PHONE, ARCHIVE).await;
        assert_eq!(stored(world, PHONE), (6, 2));
        for _ in 0..2 {
            world.node(PHONE).compact().await.unwrap();
        }
        assert_eq!(
            (world.texts(PHONE, group).await, stored(world, PHONE)),
            (numbers(27..30), (3, 1))
        );
    });
}

#[test]
fn own_messages_stay_until_a_peer_that_keeps_them_has_confirmed() {
    run_for_years(4, async |world| {
        let group = world.found(3).await;
        for phone in [1, 2] {
            ends(world, phone, group).await.keep(Some(DAY)).await.unwrap();
        }
        say(world, PHONE, group, "old").await;
        world.skip(5 * DAY).await;
        say(world, PHONE, group, "new").await;
        world.sync(PHONE, 2).await;
        carry(world, group, 2, PHONE).await;
        world.node(PHONE).compact().await.unwrap();
        assert_eq!(
            (stored(world, PHONE), world.group(PHONE, group).await.undelivered().await.unwrap()),
            ((2, 0), 2)
        );

        world.sync(PHONE, ARCHIVE).await;
        world.node(PHONE).compact().await.unwrap();
        world.restart(PHONE).await;
        assert_eq!(
            (stored(world, PHONE), world.group(PHONE, group).await.undelivered().await.unwrap()),
            ((1, 1), 0)
        );
        assert_eq!(world.texts(ARCHIVE, group).await, ["old", "new"]);
    });
}

/// ```text
/// 0 <- 1 <- ... <- 9     The phone has dropped all up to 6.
///      └─── fork
/// ```
#[test]
fn a_fork_from_a_dropped_entry_reaches_the_phone_and_those_behind_it() {
    run_for_years(5, async |world| {
        let group = world.found(3).await;
        let mut backup = Vec::new();
        for number in numbers(0..10) {
            world.skip(DAY).await;
            say(world, 2, group, &number).await;
            if number == "1" {
                backup = world.backup(2);
            }
        }
        world.sync(2, ARCHIVE).await;
        world.sync(2, PHONE).await;
        ends(world, PHONE, group).await.keep(Some(DAY * 5 / 2)).await.unwrap();
        world.node(PHONE).compact().await.unwrap();
        world.restore(2, backup).await;
        say(world, 2, group, "fork").await;
        world.sync(2, ARCHIVE).await;
        let new = newcomer(world, group, PHONE).await;
        world.node(PHONE).compact().await.unwrap();
        world.restart(PHONE).await;
        for at in [PHONE, new] {
            assert_eq!(world.texts(at, group).await, ["fork", "7", "8", "9"]);
        }
        world.sync(new, ARCHIVE).await;
        assert_eq!(world.texts(new, group).await, world.texts(ARCHIVE, group).await);
    });
}
