//! Readers, messages as an admin, and renaming, as an application sees them.

use kinlog::{Error, EventKind, ExcludeOptions, PublishOptions, Refusal, Role};
use kinlog_sim::world::World;

use crate::support::{events, link_device, phrase, strangers};

#[test]
fn a_reader_is_a_member_that_cannot_publish() {
    World::run(1, async |world| {
        let id = world.found(2).await;
        world.group(0, id).await.demote_to([world.id(1)], Role::Reader).await.unwrap();
        world.sync(0, 1).await;
        let group = world.group(1, id).await;
        assert!(group.status().await.unwrap().is_member());
        assert!(matches!(group.publish("no").await, Err(Error::Refused(Refusal::Reader))));
        group.rotate().await.unwrap();
        let is_told =
            |it: &EventKind| matches!(it, EventKind::RoleChanged { role: Role::Reader, .. });
        assert!(events(world, 1).await.iter().any(is_told));
    });
}

//  promote <- the founder demotes Bob
//        └─── Bob renames the group, and publishes as an admin and as a member
#[test]
fn what_a_demoted_admin_did_meanwhile_is_taken_back_with_events() {
    World::run(2, async |world| {
        let id = world.found(2).await;
        let (founder, bob) = (world.group(0, id).await, world.group(1, id).await);
        founder.promote([world.id(1)]).await.unwrap();
        world.sync(0, 1).await;
        bob.publish_with("agreed", PublishOptions::new().as_admin(true)).await.unwrap();
        world.sync(0, 1).await;
        founder.demote([world.id(1)]).await.unwrap();
        bob.rename("mine").await.unwrap();
        let raced = bob.publish_with("raced", PublishOptions::new().as_admin(true)).await.unwrap();
        bob.publish("chat").await.unwrap();
        world.sync(0, 1).await;

        for at in [0, 1] {
            let marks =
                Vec::from_iter(world.messages(at, id).await.into_iter().map(|it| it.as_admin));
            assert_eq!(
                (world.texts(at, id).await, marks),
                (vec!["agreed".into(), "chat".into()], vec![true, false])
            );
            assert_eq!(world.group(at, id).await.name(), "club");
        }
        let told = events(world, 1).await;
        let names = told.iter().filter_map(|it| match it {
            EventKind::Renamed { name, .. } => Some(name.as_str()),
            _ => None,
        });
        assert_eq!(Vec::from_iter(names), ["mine", "club"]);
        assert!(
            told.iter()
                .any(|it| matches!(it, EventKind::MessageWithdrawn { id, .. } if *id == raced))
        );
    });
}

#[test]
fn restoring_a_removed_devices_messages_reports_them_again() {
    World::run(3, async |world| {
        let id = world.found(2).await;
        let [laptop] = strangers(world).await;
        world.node(1).create_account(&phrase()).await.unwrap();
        link_device(world, 1, laptop).await;
        world.sync(1, 0).await;
        world.publish(laptop, id, "survey").await;
        world.sync(laptop, 1).await;
        let admin = world.group(0, id).await;
        let removed =
            admin.remove_devices([world.id(laptop)], ExcludeOptions::new()).await.unwrap();
        assert_eq!(removed.members, [world.id(laptop)]);
        world.sync(1, 0).await;
        assert!(world.texts(1, id).await.is_empty());

        for written in [1, 0] {
            let before = world.held(0).len();
            admin.restore_messages([world.id(laptop)]).await.unwrap();
            assert_eq!(world.held(0).len() - before, written);
        }
        world.sync(1, 0).await;
        assert_eq!(world.texts(1, id).await, ["survey"]);
        let told = events(world, 1).await;
        assert!(told.iter().any(|it| matches!(it, EventKind::DeviceRemoved { .. })));
        assert!(matches!(told.last(), Some(EventKind::MessageRestored { .. })));
    });
}

#[test]
fn an_admin_who_adds_a_disowned_card_is_warned() {
    World::run(4, async |world| {
        let id = world.found(2).await;
        let [laptop] = strangers(world).await;
        world.node(1).create_account(&phrase()).await.unwrap();
        link_device(world, 1, laptop).await;
        let card = crate::support::account(world, laptop).await.card().await.unwrap();
        let admin = world.node(0).create_group("other").await.unwrap();
        assert_eq!(admin.add_as([card.clone()], Role::Member).await.unwrap().disowned, []);

        let phone = crate::support::account(world, 1).await.card().await.unwrap();
        assert_eq!(
            admin.add_as([phone], Role::Member).await.unwrap().devices,
            [],
            "its person is in"
        );
        admin.remove_devices([card.device()], ExcludeOptions::new()).await.unwrap();
        assert_eq!(
            admin.add_as([card.clone()], Role::Member).await.unwrap().disowned,
            [card.device()]
        );
        world.sync(1, 0).await;
        let account_id = world.group(0, id).await.add([card.account()]).await;
        assert!(matches!(account_id, Err(Error::Refused(Refusal::NotADevice(_)))));
    });
}
