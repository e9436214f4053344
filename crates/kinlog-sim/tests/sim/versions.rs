//! Links to earlier and later releases.

use kinlog_core::cbor;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::Message;
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;
use crate::support::{fill, link, said, secs};

#[test]
fn a_link_of_version_1_carries_everything_and_no_later_frame() {
    World::run(1, async |world| {
        let group = world.found_with(2, |settings| settings.discovery(true).low_power(true)).await;
        for _ in 0..10 {
            world.found_among(0, [1]).await;
        }
        fill(world, 0, group, 2, 500).await;
        world.group(1, group).await.rotate().await.unwrap();
        world.net.set_all(|route| route.version_1 = true);
        world.net.record();
        link(world, &[(0, 1)]).await;
        world.pass(secs(100)).await;
        assert!(world.held(0) == world.held(1));
        assert_eq!(world.net.total().dials, 1);
        for said in [said(world, 0, 1), said(world, 1, 0)] {
            assert!(said.len() > 100 && said.iter().all(|message| message.version() == 1));
        }
    });
}

#[test]
fn a_frame_of_a_later_kind_is_skipped_unless_the_link_speaks_version_1() {
    World::run(2, async |world| {
        world.found(2).await;
        for highest in [1, 2, 9] {
            let mut peer = ScriptedPeer::silent(world, world.id(1), 0);
            peer.greet(1, highest).await;
            peer.frame(&cbor::encode(&(1, (200, "anything", [1, 2])))).await;
            peer.sent += 1;
            peer.say(Message::Mark(1)).await;
            let heard = peer.hear().await;
            let has = |is: fn(&Message) -> bool| heard.iter().any(|(_, said)| is(said));
            assert_eq!(
                has(|it| matches!(it, Message::Goodbye(CloseReason::Protocol))),
                highest == 1
            );
            assert_eq!(has(|it| matches!(it, Message::Ack(2))), highest > 1);
        }
    });
}
