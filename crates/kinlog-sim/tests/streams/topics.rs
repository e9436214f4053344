//! Listing the messages of one topic.

use kinlog::{
    Error, EventKind, EventType, ExcludeOptions, GroupId, Messages, PublishOptions, Refusal,
};
use kinlog_sim::world::World;

use crate::support::*;

async fn say_on(world: &World, at: usize, group: GroupId, topic: &str, text: &str) {
    let options = PublishOptions::new().topic(topic);
    world.group(at, group).await.publish_with(text, options).await.unwrap();
}

async fn walked(mut walk: Messages) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some(message) = walk.next().await.unwrap() {
        texts.push(String::from_utf8(message.body).unwrap());
    }
    texts
}

async fn on(world: &World, at: usize, group: GroupId, topic: &str) -> Vec<String> {
    walked(world.group(at, group).await.messages().topic(topic)).await
}

#[test]
fn every_member_lists_a_topic_in_the_common_order_and_nobody_else_can_read_it() {
    World::run(1, async |world| {
        let (group, ranked) = pooled(world, 2, 1, 1).await;
        for number in 0..1100 {
            say_on(
                world,
                number % 2,
                group,
                ["sightings", "names"][number % 7 / 6],
                &number.to_string(),
            )
            .await;
        }
        world.publish(0, group, "no topic").await;
        world.pass(5 * SECOND).await;
        world.restart(1).await;

        let all = world.messages(0, group).await;
        for (topic, count) in [("sightings", 943), ("names", 157), ("name", 0)] {
            let with_it = all.iter().filter(|it| it.topic.as_deref() == Some(topic));
            let mut expected = Vec::from_iter(with_it.map(|it| String::from_utf8_lossy(&it.body)));
            assert_eq!(expected.len(), count);
            assert_eq!(on(world, 1, group, topic).await, expected);
            expected.reverse();
            let backwards = world.group(0, group).await.messages().topic(topic).newest_first();
            assert_eq!(walked(backwards).await, expected);
        }
        let events = of_type(world, 1, EventType::Message).await;
        let is_name = |kind: &&_| matches!(kind, EventKind::Message(it) if it.topic.as_deref() == Some("names"));
        assert_eq!(events.iter().filter(is_name).count(), 157);

        assert!(on(world, ranked[0], group, "sightings").await.is_empty());
        for at in [0, ranked[0]] {
            assert!(!world.backup(at).windows(9).any(|bytes| bytes == b"sightings"));
        }
    });
}

#[test]
fn a_message_that_comes_before_its_key_is_listed_once_that_comes() {
    World::run(3, async |world| {
        let group = world.found(3).await;
        // Machine 1 starts an epoch without having heard of the newcomer.
        let new = newcomer(world, group, 0).await;
        world.group(1, group).await.rotate().await.unwrap();
        say_on(world, 1, group, "names", "Bob").await;
        world.sync(1, 0).await;
        world.sync(new, 0).await;
        assert_eq!(stored(world, new), (1, 0));
        assert!(on(world, new, group, "names").await.is_empty());

        world.group(1, group).await.repair().await.unwrap();
        world.sync(new, 1).await;
        assert_eq!(on(world, new, group, "names").await, ["Bob"]);
        world.node(new).verify().await.unwrap();
        assert_eq!(on(world, new, group, "names").await, ["Bob"]);
    });
}

#[test]
fn a_topic_leaves_out_what_is_withdrawn_or_erased_and_outlasts_a_compaction() {
    World::run(4, async |world| {
        let group = world.found(3).await;
        for text in ["erased", "kept"] {
            say_on(world, 0, group, "pins", text).await;
        }
        say_on(world, 2, group, "pins", "withdrawn").await;
        world.sync(2, 1).await;
        let admin = world.group(0, group).await;
        admin.exclude_with([world.id(2)], ExcludeOptions::new()).await.unwrap();
        admin.history().erase([world.messages(0, group).await[0].id]).await.unwrap();
        world.sync(0, 1).await;
        assert_eq!(on(world, 1, group, "pins").await, ["kept"]);
        let withdrawn = world.group(1, group).await.messages().topic("pins").withdrawn();
        assert_eq!(walked(withdrawn).await, ["withdrawn"]);

        world.node(1).compact().await.unwrap();
        assert_eq!(on(world, 1, group, "pins").await, ["kept"]);
    });
}

#[test]
fn the_options_combine_and_an_impossible_topic_is_refused() {
    World::run(5, async |world| {
        let id = world.found(1).await;
        let group = world.group(0, id).await;
        let options = PublishOptions::new().topic("pins").as_admin(true).once("pin 1");
        let first = group.publish_with("one", options.clone()).await.unwrap();
        assert_eq!(group.publish_with("two", options).await.unwrap(), first);
        assert_eq!(group.publish_once("pin 1", "three").await.unwrap(), first);
        let message = group.message(first).await.unwrap();
        assert_eq!((message.as_admin, message.topic.as_deref()), (true, Some("pins")));

        for topic in ["", "two\nlines"] {
            let published = group.publish_with("x", PublishOptions::new().topic(topic)).await;
            assert!(matches!(published, Err(Error::Refused(Refusal::InvalidTopic))));
            let listed = group.messages().topic(topic).next().await;
            assert!(matches!(listed, Err(Error::Refused(Refusal::InvalidTopic))));
        }
        assert_eq!(world.texts(0, id).await, ["one"]);
    });
}
