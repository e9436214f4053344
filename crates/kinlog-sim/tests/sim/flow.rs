//! Acknowledgements, the send window, and resuming after a link breaks.

use kinlog::PeerState;
use kinlog_core::limits::WINDOW_BYTES;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::{Message, Want};
use kinlog_sim::world::World;

use crate::script::{ScriptedPeer, batch};
use crate::support::{
    assert_sync_failed, fill, link, log, millis, only_heartbeats, said, secs, state,
};

#[test]
fn a_batch_whose_sync_fails_is_neither_acknowledged_nor_passed_on() {
    World::run(1, async |world| {
        let group = world.found(3).await;
        link(world, &[(0, 1), (1, 2)]).await;
        world.machines[1].disk.fail_syncs();
        world.net.record();
        world.publish(0, group, "text").await;
        world.pass(secs(2)).await;
        assert_sync_failed(world.node(1).groups().await);

        let frames = world.net.transcript(0, 1);
        let (batch, _) =
            frames.iter().find(|frame| !frame.entries().is_empty()).unwrap().message().unwrap();
        let acks = |message: &Message| matches!(message, Message::Ack(number) if *number >= batch);
        assert!(!said(world, 1, 0).iter().any(acks));
        assert!(said(world, 1, 2).iter().all(|message| matches!(message, Message::Ack(_))));
        assert_eq!(world.peer(0, group, 1).await.unwrap().lag, Some(1));

        world.restart(1).await;
        world.within(secs(4), "it comes again", async || world.held(2) == world.held(0)).await;
    });
}

#[test]
fn an_own_entry_whose_sync_fails_is_never_sent() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        link(world, &[(0, 1)]).await;
        let before = world.held(1);
        world.machines[0].disk.fail_syncs();
        assert_sync_failed(world.group(0, group).await.rotate().await);
        world.pass(secs(2)).await;
        assert!(world.held(1) == before);
    });
}

#[test]
fn a_stalled_sink_is_sent_one_window_and_slows_nobody_else() {
    World::run(3, async |world| {
        let group = world.found(3).await;
        link(world, &[(0, 1), (0, 2)]).await;
        world.net.set(1, 0, |route| route.delay = millis(100));
        world.net.record();
        fill(world, 0, group, 70, 100).await;
        world.pass(millis(150)).await;
        world.net.set(0, 1, |route| route.stalled = true);
        world.pass(secs(1)).await;
        assert!(world.held(2) == world.held(0));

        let frames = world.net.transcript(0, 1);
        let acked = said(world, 1, 0).into_iter().filter_map(|message| match message {
            Message::Ack(number) => Some(number),
            _ => None,
        });
        let acked = acked.max().unwrap();
        let unacked = frames.iter().filter(|frame| frame.message().unwrap().0 > acked);
        let unacked: usize = unacked.map(|frame| frame.bytes.len()).sum();
        assert!((8 << 10..WINDOW_BYTES / 8).contains(&unacked), "{unacked}");

        world.net.record();
        fill(world, 0, group, 20, 100).await;
        world.pass(secs(1)).await;
        assert!(world.held(2) == world.held(0) && only_heartbeats(&said(world, 0, 1)));
        world.net.set(0, 1, |route| route.stalled = false);
        world.pass(secs(3)).await;
        assert!(world.held(1) == world.held(0));
    });
}

#[test]
fn a_slow_sink_keeps_its_link_and_gets_everything() {
    World::run(4, async |world| {
        let group = world.found(3).await;
        link(world, &[(0, 1), (0, 2)]).await;
        world.net.set(0, 1, |route| route.bytes_per_second = Some(20_000));
        world.net.record();
        // Delivering one frame takes longer than the time for which a link may be silent.
        fill(world, 0, group, 2, 400).await;
        world.pass(millis(100)).await;
        assert!(world.held(2) == world.held(0));
        world.pass(secs(45)).await;
        assert!(world.held(1) == world.held(0));
        assert_eq!((world.net.total().dials, world.net.traffic(0, 1).entries), (0, 2));
    });
}

#[test]
fn a_stalled_or_slow_source_is_overtaken_by_another() {
    for rate in [1, 400_000] {
        World::run(5, async |world| {
            let group = world.found(3).await;
            fill(world, 0, group, 70, 100).await;
            world.sync(0, 1).await;
            world.net.set(0, 2, |route| route.delay = millis(100));
            world.net.record();
            world.connect(2, 0).await;
            let asked = async || world.net.traffic(0, 2).entries > 0;
            world.within(secs(1), "the first source is asked", asked).await;
            world.net.set(0, 2, |route| route.bytes_per_second = Some(rate));
            world.connect(2, 1).await;
            world.pass(secs(6)).await;
            assert!(world.held(2) == world.held(0), "at {rate} bytes a second");
        });
    }
}

#[test]
fn sending_resumes_from_what_the_peer_holds() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 40, 50).await;
        world.net.set(0, 1, |route| route.bytes_per_second = Some(500_000));
        world.connect(1, 0).await;
        world.pass(millis(2500)).await;
        world.kill(1).await;
        let missing = world.held(0).len() - world.held(1).len();
        assert!((1..40).contains(&missing), "{missing}");

        world.net.record();
        world.restart(1).await;
        world.pass(secs(5)).await;
        assert!(world.held(1) == world.held(0));
        assert_eq!(world.net.total().entries, missing);
    });
}

#[test]
fn a_link_that_repeats_every_frame_works_as_any_other() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 5, 1).await;
        world.net.set_all(|route| route.repeat = 1.0);
        world.net.record();
        link(world, &[(0, 1)]).await;
        world.group(0, group).await.rotate().await.unwrap();
        world.pass(secs(5)).await;
        assert!(world.held(1) == world.held(0));
        assert_eq!((world.net.total().dials, world.net.total().entries), (1, 7));
        assert_eq!(state(world, 1, group, 0).await, Some(PeerState::Connected));
    });
}

#[test]
fn a_repeated_batch_is_acknowledged_and_not_applied_again() {
    World::run(8, async |world| {
        let group = world.found(2).await;
        fill(world, 1, group, 2, 1).await;
        let entries = log(world, 1);
        let before = world.held(0).len();
        let [.., first, second] = &entries[..] else { unreachable!() };
        let mut peer = ScriptedPeer::open(world, world.id(1), 0).await;
        peer.say(batch(group, [first.bytes()])).await;
        peer.hear().await;

        // A repeated frame is recognised by its number, so the contents of this one are ignored.
        peer.sent -= 1;
        peer.say(batch(group, [second.bytes()])).await;
        assert!(matches!(peer.hear().await[..], [(_, Message::Ack(2))]));
        assert_eq!(world.held(0).len(), before + 1);

        peer.say(batch(group, [first.bytes(), second.bytes(), second.bytes()])).await;
        assert_eq!(peer.close_reason().await, None);
        assert_eq!(world.held(0).len(), before + 2);
    });
}

#[test]
fn a_gap_in_the_numbers_ends_the_link_and_nothing_after_it_counts() {
    World::run(9, async |world| {
        let group = world.found(2).await;
        let mut peer = ScriptedPeer::open(world, world.id(1), 0).await;
        peer.hear().await;
        peer.sent += 1;
        let want = Want { group, guess: true, membership: Some(Vec::new()), messages: Vec::new() };
        peer.say(Message::Want(want)).await;
        assert!(matches!(peer.hear().await[..], [(_, Message::Goodbye(CloseReason::FrameLost))]));
    });
}
