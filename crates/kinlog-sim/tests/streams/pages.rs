//! Building a list of messages from pages and then from events, and publishing exactly once.

use kinlog::{Event, EventKind, EventOptions, GroupId, Message, Messages};
use kinlog_sim::world::World;

use crate::support::*;

/// More entries than one page takes.
const LONG: usize = 520;

/// The messages that an application displays, each with whether it is visible.
#[derive(Default)]
struct MessageList(Vec<(Message, bool)>);

impl MessageList {
    async fn draw_page(&mut self, pages: &mut Messages) -> bool {
        let Some(page) = pages.next_page().await.unwrap() else { return false };
        assert_eq!(Some(page.cursor), pages.cursor());
        page.messages.into_iter().for_each(|message| self.add(message));
        true
    }

    /// Draws the remaining pages and the events after them, which must give what the node lists.
    async fn finish(mut self, world: &World, at: usize, group: GroupId, mut pages: Messages) {
        while self.draw_page(&mut pages).await {}
        let after = EventOptions::new().after(pages.cursor().unwrap());
        for Event { kind, .. } in read(world, at, after).await {
            let (id, shows) = match kind {
                EventKind::Message(message) => {
                    self.add(message);
                    continue;
                }
                EventKind::MessageWithdrawn { id, .. } => (id, false),
                EventKind::MessageRestored { id, .. } => (id, true),
                _ => continue,
            };
            let drawn = self.0.iter_mut().find(|(message, _)| message.id == id).expect("a gap");
            assert_ne!(std::mem::replace(&mut drawn.1, shows), shows, "a repeat");
        }
        let mut shown: Vec<_> = self.0.into_iter().filter(|drawn| drawn.1).map(|d| d.0).collect();
        shown.sort_by_key(|message| (message.clock, message.id));
        assert_eq!(shown, world.messages(at, group).await);
    }

    fn add(&mut self, message: Message) {
        assert!(self.0.iter().all(|(drawn, _)| drawn.id != message.id), "a repeat");
        self.0.push((message, true));
    }
}

async fn fill(world: &World, at: usize, group: GroupId) {
    for text in numbers(0..LONG) {
        world.publish(at, group, text).await;
    }
}

/// Draws the newest page, so that the oldest messages are still to come.
async fn begin(world: &World, at: usize, group: GroupId) -> (MessageList, Messages) {
    let mut pages = world.group(at, group).await.messages().newest_first();
    let mut screen = MessageList::default();
    assert!(screen.draw_page(&mut pages).await && screen.0.len() < LONG);
    (screen, pages)
}

#[test]
fn messages_that_come_during_a_walk_are_left_to_the_events() {
    World::run(1, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group).await;
        let (screen, pages) = begin(world, 0, group).await;
        world.publish(0, group, "sorts last").await;
        world.publish(1, group, "sorts first").await;
        carry(world, group, 1, 0).await;
        screen.finish(world, 0, group, pages).await;
    });
}

#[test]
fn a_walk_through_nothing_still_has_a_cursor() {
    World::run(2, async |world| {
        let group = world.found(1).await;
        let mut pages = world.group(0, group).await.messages();
        assert!(pages.next_page().await.unwrap().is_none());
        world.publish(0, group, "first").await;
        MessageList::default().finish(world, 0, group, pages).await;
    });
}

#[test]
fn a_message_that_is_withdrawn_during_a_walk_and_restored_after_it_is_not_missed() {
    World::run(3, async |world| {
        let group = two_admins(world).await;
        world.publish(2, group, "late").await;
        carry(world, group, 2, 3).await;
        fill(world, 3, group).await;
        exclude(world, group, 1, 2).await;
        exclude(world, group, 0, 1).await;
        let (mut screen, mut pages) = begin(world, 3, group).await;
        carry(world, group, 1, 3).await;
        while screen.draw_page(&mut pages).await {}
        carry(world, group, 0, 3).await;
        screen.finish(world, 3, group, pages).await;
    });
}

#[test]
fn a_message_that_first_shows_during_a_walk_is_not_repeated() {
    World::run(4, async |world| {
        let group = with_a_message_that_has_never_shown(world).await;
        fill(world, 1, group).await;
        carry(world, group, 1, 3).await;
        carry(world, group, 0, 3).await;
        let (screen, pages) = begin(world, 1, group).await;
        carry(world, group, 3, 1).await;
        screen.finish(world, 1, group, pages).await;
        assert!(world.texts(1, group).await.contains(&"late".into()));
    });
}

#[test]
fn a_key_that_comes_during_a_walk_is_left_to_the_events() {
    World::run(5, async |world| {
        world.add_friends(2, |settings| settings).await;
        let group = world.found_among(0, []).await;
        fill(world, 0, group).await;
        world.machines[0].disk.die_after(1);
        let _ = world.group(0, group).await.add([world.id(1)]).await;
        world.restart(0).await;
        carry(world, group, 0, 1).await;
        let (screen, pages) = begin(world, 1, group).await;
        world.group(0, group).await.repair().await.unwrap();
        carry(world, group, 0, 1).await;
        screen.finish(world, 1, group, pages).await;
        assert_eq!(world.texts(1, group).await.len(), LONG);
    });
}

#[test]
fn publish_once_publishes_once_wherever_the_log_is_cut() {
    World::run(6, async |world| {
        let id = world.found(3).await;
        // With an exclusion to finish first, the call writes several entries.
        let defer = kinlog::ExcludeOptions::new().defer(true);
        world.group(0, id).await.exclude_with([world.id(2)], defer).await.unwrap();
        let start = world.backup(0).len();
        let first = world.group(0, id).await.publish_once("order 7", "once").await.unwrap();
        let log = world.backup(0);
        let mut survived = 0;
        for end in start..=log.len() {
            world.restore(0, log[..end].to_vec()).await;
            let held = !world.texts(0, id).await.is_empty();
            let again = world.group(0, id).await.publish_once("order 7", "once").await.unwrap();
            assert_eq!(world.texts(0, id).await, ["once"], "cut at {end}");
            assert_eq!(again == first, held);
            survived += usize::from(held);
        }
        assert!((1..log.len() - start).contains(&survived));
    });
}

#[test]
fn a_key_stands_for_one_message_in_one_group_and_is_not_stored() {
    World::run(7, async |world| {
        let ids = [world.found(1).await, world.found_among(0, []).await];
        let one = world.group(0, ids[0]).await;
        let other = world.group(0, ids[1]).await;
        let both = tokio::join!(one.publish_once("order 7", "a"), one.publish_once("order 7", "b"));
        assert_eq!(both.0.unwrap(), both.1.unwrap());
        one.publish_once("order 8", "c").await.unwrap();
        other.publish_once("order 7", "d").await.unwrap();
        assert_eq!(world.texts(0, ids[0]).await.len(), 2);
        assert_eq!(world.texts(0, ids[1]).await, ["d"]);
        assert!(!world.backup(0).windows(7).any(|bytes| bytes == b"order 7"));
    });
}
