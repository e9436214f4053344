//! One identity that is running on two machines.

use kinlog::{IdentityId, Node};
use kinlog_sim::world::{VirtualDisk, World};

use crate::support::{link, millis, secs};

async fn duplicates(world: &World, at: usize) -> Vec<IdentityId> {
    world.node(at).duplicate_identities().await.unwrap()
}

#[test]
fn both_copies_and_their_peer_warn_until_one_is_stopped() {
    World::run(1, async |world| {
        let settings = Node::builder("").watcher(false);
        let seeds = [[1; 32], [2; 32]];
        let founder = kinlog::Identity::from_seed(seeds[0]).id();
        for seed in seeds {
            let settings = settings.clone().accept_from([founder]);
            world.start_on(VirtualDisk::default(), seed, settings).await.unwrap();
        }
        world.found_among(0, [1]).await;
        world.start_on(VirtualDisk::holding(world.backup(1)), seeds[1], settings).await.unwrap();
        link(world, &[(1, 0), (2, 0)]).await;
        world.pass(secs(30)).await;
        for at in 0..3 {
            assert_eq!(duplicates(world, at).await, [world.id(1)], "machine {at}");
        }

        world.node(2).close().await;
        world.pass(secs(70)).await;
        for at in 0..2 {
            assert_eq!(duplicates(world, at).await, [], "machine {at}");
        }
    });
}

#[test]
fn restarts_redials_and_dialling_each_other_raise_no_warning() {
    World::run(2, async |world| {
        world.found(2).await;
        world.net.set_all(|route| route.delay = millis(30));
        link(world, &[(0, 1), (1, 0)]).await;
        for round in 0..20 {
            world.restart(1).await;
            world.pass(millis(50 * round)).await;
            for (partitioned, time) in [(true, round % 14), (false, 3)] {
                world.net.set_all(|route| route.partitioned = partitioned);
                world.pass(secs(time)).await;
            }
            assert_eq!([duplicates(world, 0).await, duplicates(world, 1).await], [[], []]);
        }
    });
}
