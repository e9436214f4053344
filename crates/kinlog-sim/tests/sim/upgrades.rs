//! Changing a group to format 2, and peers whose release knows only format 1. A link of version 1 makes each
//! end take the other for such a peer.

use kinlog::{
    Error, EventKind, Format, GroupId, GroupOptions, InviteOptions, LinkErrorKind, PublishOptions,
    Refusal, seams,
};
use kinlog_core::entry::Kind;
use kinlog_sim::world::World;

use crate::support::{events, log, secs, strangers};

/// Three machines in a group of format 1, of which the first two are admins.
async fn old_group(world: &mut World) -> GroupId {
    world.add_friends(3, |settings| settings).await;
    let options = GroupOptions::new().format(Format::V1);
    let group = world.node(0).create_group_with("club", options).await.unwrap();
    group.add_admins([world.id(1)]).await.unwrap();
    group.add([world.id(2)]).await.unwrap();
    world.sync(0, 1).await;
    world.sync(0, 2).await;
    group.id()
}

#[test]
fn a_message_as_an_admin_counts_under_a_seat_and_an_epoch_from_before_the_upgrade() {
    World::run(1, async |world| {
        let id = old_group(world).await;
        let group = world.group(1, id).await;
        assert!(matches!(
            group.publish_with("early", PublishOptions::new().as_admin(true)).await,
            Err(Error::Refused(Refusal::NeedsFormat2))
        ));
        group.upgrade().await.unwrap();
        group.upgrade().await.unwrap();
        group.publish_with("decree", PublishOptions::new().as_admin(true)).await.unwrap();
        world.sync(1, 2).await;
        assert!(world.messages(2, id).await[0].as_admin);
        assert_eq!(world.group(2, id).await.status().await.unwrap().epochs, 1);
        assert_eq!(
            events(world, 2)
                .await
                .iter()
                .filter(|it| matches!(it, EventKind::Upgraded { .. }))
                .count(),
            1
        );
    });
}

//  add <- the founder excludes the other admin <- the founder's watcher upgrades
//    └─── the other admin upgrades
#[test]
fn an_admin_who_holds_only_a_void_upgrade_writes_another() {
    World::run(2, async |world| {
        let id = old_group(world).await;
        world.group(0, id).await.exclude([world.id(1)]).await.unwrap();
        world.group(1, id).await.upgrade().await.unwrap();
        world.sync(1, 2).await;
        world.sync(2, 0).await;
        for at in [0, 2] {
            seams::switch_watcher(world.node(at), true).await.unwrap();
        }
        world.pass(secs(600)).await;
        let upgrades =
            |at| log(world, at).iter().filter(|it| it.header().kind == Kind::UPGRADE).count();
        assert_eq!([0, 2].map(upgrades), [2, 1]);
    });
}

#[test]
fn an_old_peer_is_named_and_counts_as_a_holder_only_in_format_1() {
    World::run(3, async |world| {
        let id = old_group(world).await;
        let group = world.group(0, id).await;
        world.net.set_both(0, 2, |route| route.version_1 = true);
        let before = group.publish("before").await.unwrap();
        world.sync(0, 2).await;
        assert_eq!(group.holders(before).await.unwrap().peers(), [world.id(2)]);
        assert_eq!(group.status().await.unwrap().old_peers, [world.id(2)]);

        group.upgrade().await.unwrap();
        let after = group.publish("after").await.unwrap();
        world.sync(0, 2).await;
        assert_eq!(group.holders(after).await.unwrap().peers(), []);
        assert!(tokio::time::timeout(secs(60), group.confirmed()).await.is_err());

        world.net.set_both(0, 2, |route| route.version_1 = false);
        world.sync(0, 2).await;
        group.confirmed().await.unwrap();
        assert_eq!(group.status().await.unwrap().old_peers, []);
    });
}

#[test]
fn an_old_member_vouches_for_nothing_in_format_2() {
    World::run(4, async |world| {
        let id = old_group(world).await;
        let group = world.group(0, id).await;
        group.upgrade().await.unwrap();
        group.exclude([world.id(1)]).await.unwrap();
        world.group(1, id).await.rotate().await.unwrap();
        world.sync(1, 2).await;
        for (is_old, epochs) in [(true, 2), (false, 3)] {
            world.net.set_both(0, 2, |route| route.version_1 = is_old);
            world.sync(0, 2).await;
            assert_eq!(group.status().await.unwrap().epochs, epochs);
        }
    });
}

#[test]
fn an_old_peer_is_sent_no_request_to_join() {
    World::run(5, async |world| {
        let [admin, new] = strangers(world).await;
        let group = world.node(admin).create_group("club").await.unwrap();
        let token = group.invite(InviteOptions::new()).await.unwrap();
        world.net.set_all(|route| route.version_1 = true);
        let failed = world.node(new).join(&token).await;
        assert!(
            matches!(failed, Err(Error::Link(error)) if error.kind() == LinkErrorKind::Version)
        );
    });
}
