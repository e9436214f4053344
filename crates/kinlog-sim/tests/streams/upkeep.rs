//! Verifying and forgetting on a node that is running.

use kinlog_sim::world::World;

use crate::support::*;

#[test]
fn calls_and_links_go_on_while_the_log_is_verified_and_rewritten() {
    World::run(1, async |world| {
        let kept = world.found(2).await;
        let left = world.found_among(0, [1]).await;
        world.connect(1, 0).await;
        for group in [kept, left].repeat(20) {
            world.publish(1, group, vec![b'x'; 100_000]).await;
        }
        world.group(1, left).await.leave().await.unwrap();
        world.pass(SECOND).await;
        let dials = world.net.total().dials;

        let mut expected = 20;
        for forget in [false, true] {
            let (node, group) = (world.node(1).clone(), world.group(1, kept).await);
            let upkeep = tokio::spawn(async move {
                match forget {
                    true => node.forget(left).await.map(drop),
                    false => node.verify().await.map(drop),
                }
            });
            let publish = tokio::spawn(async move {
                let mut published = 0;
                while !upkeep.is_finished() {
                    group.publish("meanwhile").await.unwrap();
                    published += 1;
                }
                upkeep.await.unwrap().map(|()| published)
            });
            let published = publish.await.unwrap().unwrap();
            assert!(published >= 10, "only {published} calls got a turn");
            expected += published;
        }
        world.pass(SECOND).await;
        assert_eq!(world.net.total().dials, dials);
        assert!(!holds_group(world, 1, left).await);
        world.restart(1).await;
        assert!(faults(world, 1).await.is_empty());
        for at in [0, 1] {
            assert_eq!(world.texts(at, kept).await.len(), expected);
        }
    });
}

#[test]
fn a_forgotten_group_is_offered_again_on_the_same_link() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        world.connect(1, 0).await;
        world.publish(0, group, "hello").await;
        exclude(world, group, 0, 1).await;
        world.pass(SECOND).await;
        let dials = world.net.total().dials;
        world.node(1).forget(group).await.unwrap();
        world.pass(SECOND).await;

        world.group(0, group).await.add([world.id(1)]).await.unwrap();
        arrives(world, 1, group, "hello").await;
        assert_eq!(world.net.total().dials, dials);
    });
}

#[test]
fn a_member_that_has_left_knows_whether_its_last_messages_were_taken() {
    for (quota, undelivered) in [(1000, 0), (10, 1)] {
        World::run(3, async |world| {
            let id = world.found_with(2, |settings| settings.group_quota(quota)).await;
            let group = world.group(1, id).await;
            group.publish("goodbye").await.unwrap();
            group.leave().await.unwrap();
            assert_eq!(group.undelivered().await.unwrap(), 2);
            world.sync(1, 0).await;
            world.restart(1).await;
            assert_eq!(world.texts(0, id).await.len() as u64, 1 - undelivered);
            assert_eq!(world.node(1).forget(id).await.unwrap().undelivered, undelivered);
        });
    }
}

#[test]
fn messages_that_an_exclusion_has_cut_off_do_not_count_as_delivered() {
    World::run(4, async |world| {
        let id = world.found(2).await;
        world.publish(1, id, "too late").await;
        exclude(world, id, 0, 1).await;
        for _ in 0..2 {
            world.sync(1, 0).await;
            assert_eq!(world.group(1, id).await.undelivered().await.unwrap(), 1);
        }
    });
}
