//! A call of many steps runs to its end, wherever its caller stops waiting.

use kinlog::{GroupId, InviteOptions};
use kinlog_sim::world::World;
use tokio::time::timeout;

use crate::support::{millis, secs};

/// Drops a call after ever longer waits, until it finishes first. Machine 2 must always end up with the
/// message that machine 0 has published.
fn drop_at_each_step(call: impl AsyncFn(&World, GroupId, u64) -> bool) {
    for wait in (0..).step_by(15) {
        let finished = World::run(1, async |world| {
            let group = world.found(2).await;
            world.publish(0, group, "history").await;
            world.add(|settings| settings.auto_dial(false)).await;
            world.net.set_all(|route| route.delay = millis(10));
            let finished = call(world, group, wait).await;
            world.pass(secs(5)).await;
            assert_eq!(world.texts(2, group).await, ["history"], "dropped after {wait} ms");
            finished
        });
        if finished {
            return assert!(wait > 30, "the call was never dropped");
        }
    }
}

#[test]
fn a_dropped_join_is_finished() {
    drop_at_each_step(async |world, group, wait| {
        let token = world.group(0, group).await.invite(InviteOptions::new()).await.unwrap();
        timeout(millis(wait), world.node(2).join(&token)).await.is_ok()
    });
}

#[test]
fn a_dropped_accept_is_finished() {
    drop_at_each_step(async |world, group, wait| {
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        world.sync(2, 0).await;
        world.pass(secs(1)).await;
        timeout(millis(wait), world.node(2).accept(group)).await.is_ok()
    });
}

#[test]
fn a_dropped_sync_is_finished() {
    drop_at_each_step(async |world, group, wait| {
        world.group(0, group).await.add([world.id(2)]).await.unwrap();
        let admin = world.id(0);
        world
            .node(2)
            .change_policy(move |policy| _ = policy.accept_from.insert(admin))
            .await
            .unwrap();
        timeout(millis(wait), world.node(2).sync(&world.address(0))).await.is_ok()
    });
}
