//! Erasing messages, and what a peer that withholds one can do.

use std::io::Cursor as Bytes;

use kinlog::{
    Error, EventKind, EventType, ExportOptions, Format, GroupId, GroupOptions, Refusal, Role,
    Unreadable,
};
use kinlog_core::crypto::{Purpose, Secrets};
use kinlog_core::entry::{Erased, Tip};
use kinlog_core::{
    Author, BranchNo, DeviceIndex, Entry, IndexError, MessageIndex, UnverifiedEntry,
};
use kinlog_sim::world::World;

use crate::support::*;

/// Carries a bundle whose exporter has replaced the message entries with others.
async fn carry_forged(
    world: &World,
    group: GroupId,
    (from, to): (usize, usize),
    forge: impl FnOnce(Vec<Entry>) -> Vec<Vec<u8>>,
) -> kinlog::Imported {
    let export = world.group(from, group).await.export(Vec::new(), ExportOptions::new()).await;
    let bundle = export.unwrap().0;
    let (start, mut rest) = bundle.split_at(16);
    let (mut frames, mut messages) = (Vec::new(), Vec::new());
    while rest.len() > 68 {
        let length = u32::from_be_bytes(rest.split_off(..4).unwrap().try_into().unwrap());
        let frame = rest.split_off(..length as usize).unwrap().to_vec();
        match UnverifiedEntry::decode(frame.clone()).map(UnverifiedEntry::assume_verified) {
            Ok(entry) if entry.is_message() => messages.push(entry),
            _ => frames.push(frame),
        }
    }
    let mut forged = start.to_vec();
    for frame in frames.into_iter().chain(forge(messages)).chain([Vec::new()]) {
        forged.extend([&(frame.len() as u32).to_be_bytes()[..], &frame].concat());
    }
    let hash = blake3::hash(&forged);
    forged.extend(world.machines[from].identity().sign(Purpose::Bundle, hash.as_bytes()).0);
    world.node(to).import(Bytes::new(forged)).await.unwrap()
}

fn stubs(entries: Vec<Entry>) -> Vec<Vec<u8>> {
    entries.iter().map(Entry::stub_bytes).collect()
}

#[test]
fn an_author_erases_its_own_and_an_admin_anyones() {
    World::run(1, async |world| {
        let group = world.found(3).await;
        let ids = world.group(1, group).await.publish_batch(["a", "b", "c"]).await.unwrap();
        for other in [0, 2] {
            world.sync(1, other).await;
        }
        let refused = ends(world, 2, group).await.erase([ids[0]]).await;
        assert!(matches!(refused, Err(Error::Refused(Refusal::NotAdmin))), "{refused:?}");
        assert_eq!(ends(world, 1, group).await.erase([ids[1]]).await.unwrap(), 1);
        world.sync(1, 0).await;
        world.node(0).compact().await.unwrap();
        assert_eq!(
            (world.texts(0, group).await, stored(world, 0)),
            (vec!["a".into(), "c".into()], (1, 0))
        );
        let erased = world.group(0, group).await.message(ids[1]).await;
        assert!(matches!(erased, Err(Error::Unreadable { reason: Unreadable::Erased, .. })));
        assert_eq!(texts(&history(world, 0).await), ["a", "c"]);

        assert_eq!(ends(world, 0, group).await.erase(ids.clone()).await.unwrap(), 2);
        assert_eq!(ends(world, 0, group).await.erase(ids.clone()).await.unwrap(), 0);
        world.sync(0, 2).await;
        world.node(2).compact().await.unwrap();
        world.restart(2).await;
        assert_eq!((world.texts(2, group).await.len(), stored(world, 2)), (0, (0, 1)));
        let told = of_type(world, 2, EventType::MessageErased).await;
        let told_of = |id| {
            told.iter()
                .any(|it| matches!(it, EventKind::MessageErased { id: named, .. } if named == id))
        };
        assert!(told.len() == 3 && ids.iter().all(told_of), "{told:?}");
        assert_eq!(missing(world, 2, group).await, 0);
    });
}

#[test]
fn an_erase_that_oversteps_is_held_and_does_nothing() {
    // A member names another's message, and then an admin gives its erase a shorter life than the message.
    for (by, role, expires) in [(2, Role::Member, None), (1, Role::Admin, Some(u64::MAX - 1))] {
        World::run(2, async |world| {
            let group = two_admins(world).await;
            let id = say(world, 0, group, "stays").await;
            carry(world, group, 0, by).await;
            let held = world.machines[by].disk.entries().unwrap();
            let mut rules = kinlog_core::Group::new(group);
            held.iter().for_each(|entry| _ = rules.apply(entry, &NoIndex).unwrap());
            let target = held.last().unwrap();
            let stamp = target.header().stamp.unwrap();
            let named = Erased {
                clock: stamp.clock,
                entry: target.id(),
                positions: vec![(0, 0)],
                since: Some(0),
            };
            let mut secrets = Secrets::new(world.machines[by].identity());
            let mut author = Author { secrets: &mut secrets, rng: &mut world.rng, time: 0 };
            let erase = author.erase(role, &rules, stamp.epoch, vec![named], expires).unwrap();

            // One has the message before the erase, and the other after it.
            for at in [0, 3] {
                let both = |_| vec![erase.bytes().to_vec(), target.bytes().to_vec()];
                assert_eq!(carry_forged(world, group, (by, at), both).await.turned_away, 0);
                world.node(at).compact().await.unwrap();
                assert_eq!(world.group(at, group).await.message(id).await.unwrap().body, b"stays");
            }
            assert_eq!(of_type(world, 0, EventType::MessageErased).await, []);
        });
    }
}

struct NoIndex;

impl MessageIndex for NoIndex {
    fn branch_of(&self, _: DeviceIndex, _: Tip) -> Result<Option<BranchNo>, IndexError> {
        Ok(None)
    }
}

#[test]
fn a_running_node_waits_a_day_in_case_the_erasure_is_withdrawn() {
    run_for_years(3, async |world| {
        let group = world.found_with(3, |settings| settings.watcher(true)).await;
        world.group(0, group).await.promote([world.id(1)]).await.unwrap();
        let [first, second] =
            [say(world, 0, group, "first").await, say(world, 0, group, "second").await];
        for other in [1, 2] {
            carry(world, group, 0, other).await;
        }
        ends(world, 1, group).await.erase([first]).await.unwrap();
        carry(world, group, 1, 2).await;
        world.pass(DAY - 60 * SECOND).await;
        assert_eq!(
            (world.texts(2, group).await, stored(world, 2)),
            (vec!["second".into()], (2, 0))
        );

        let mut events = from_now(world, 2).await;
        world.group(0, group).await.demote([world.id(1)]).await.unwrap();
        ends(world, 0, group).await.erase([second]).await.unwrap();
        carry(world, group, 0, 2).await;
        assert_eq!(texts(&drain(&mut events).await), ["first"]);
        world.pass(2 * DAY).await;
        assert_eq!((world.texts(2, group).await, stored(world, 2)), (vec!["first".into()], (1, 1)));
        let rewrites = world.machines[2].disk.replacements();
        world.pass(30 * DAY).await;
        assert_eq!(world.machines[2].disk.replacements(), rewrites);
    });
}

#[test]
fn an_erasure_under_a_clock_that_was_ahead_waits_no_longer() {
    run_for_years(10, async |world| {
        let group = world.found_with(1, |settings| settings.watcher(true)).await;
        let id = say(world, 0, group, "soon gone").await;
        world.machines[0].set_clock_skew(365 * DAY.as_millis() as i64);
        ends(world, 0, group).await.erase([id]).await.unwrap();
        world.machines[0].set_clock_skew(0);
        world.pass(2 * DAY).await;
        assert_eq!(stored(world, 0), (0, 1));
    });
}

#[test]
fn a_flood_goes_with_its_headers_from_members_and_newcomers() {
    World::run(4, async |world| {
        let group = world.found(3).await;
        say(world, 0, group, "before").await;
        for number in numbers(0..300) {
            say(world, 1, group, &number).await;
            if number == "199" {
                carry(world, group, 1, 0).await;
            }
        }
        carry(world, group, 1, 2).await;
        exclude(world, group, 0, 1).await;
        world.sync(0, 2).await;
        assert_eq!(ends(world, 0, group).await.erase_withdrawn().await.unwrap(), 100);
        assert_eq!(world.texts(0, group).await.len(), 201);
        assert_eq!(ends(world, 0, group).await.erase_from([world.id(1)]).await.unwrap(), 200);
        let new = newcomer(world, group, 2).await;
        for at in [0, 2, new] {
            world.node(at).compact().await.unwrap();
            world.sync(at, if at == 0 { 2 } else { 0 }).await;
            let (whole, stubs) = stored(world, at);
            assert!(whole == 1 && stubs < 130, "{at} has {whole} and {stubs}");
            assert_eq!(
                (world.texts(at, group).await, missing(world, at, group).await),
                (vec!["before".into()], 0)
            );
        }
    });
}

#[test]
fn an_erase_reaches_a_replica_that_the_flood_has_filled() {
    for is_for_the_group in [true, false] {
        World::run(9, async |world| {
            let group = members(world, 2).await;
            let replica = add_replica(world, |it| {
                if is_for_the_group { it.group_quota(30_000) } else { it.quota(30_000) }
            })
            .await;
            name_pool(world, group, &[replica], 1).await;
            for _ in 0..30 {
                say(world, 1, group, &"x".repeat(1500)).await;
            }
            world.sync(1, 0).await;
            world.pass(5 * SECOND).await;
            say(world, 0, group, &"kept out ".repeat(300)).await;
            world.pass(5 * SECOND).await;
            assert_eq!(faults(world, replica).await, ["over the quota"]);
            let flood = stored(world, replica).0;

            exclude(world, group, 0, 1).await;
            ends(world, 0, group).await.erase_from([world.id(1)]).await.unwrap();
            world.pass(5 * SECOND).await;
            world.node(replica).compact().await.unwrap();
            world.pass(5 * SECOND).await;
            assert_eq!((flood > 10, stored(world, replica).0), (true, 1));
            assert_eq!(
                (faults(world, replica).await.len(), missing(world, replica, group).await),
                (0, 0)
            );
        });
    }
}

#[test]
fn a_withheld_payload_is_reported_and_fetched_from_whoever_has_it() {
    World::run(5, async |world| {
        let group = world.found(3).await;
        let id = say(world, 0, group, "censored").await;
        world.sync(0, 1).await;
        assert_eq!(carry_forged(world, group, (1, 2), stubs).await.taken, 1);
        world.restart(2).await;
        let page = world.group(2, group).await.messages().next_page().await.unwrap().unwrap();
        assert_eq!(
            (page.unreadable[0].reason, missing(world, 2, group).await),
            (Unreadable::Missing, 1)
        );

        world.sync(2, 0).await;
        assert_eq!(
            (texts(&history(world, 2).await), missing(world, 2, group).await),
            (vec!["censored".into()], 0)
        );
        world.node(2).compact().await.unwrap();
        world.restart(2).await;
        assert_eq!(world.group(2, group).await.message(id).await.unwrap().body, b"censored");
    });
}

#[test]
fn any_number_of_withheld_payloads_is_fetched_a_part_at_a_time() {
    World::run(8, async |world| {
        let group = world.found(3).await;
        let author = world.group(0, group).await;
        for number in numbers(0..1100) {
            author.publish(number).await.unwrap();
        }
        say(world, 1, group, "another log").await;
        carry(world, group, 0, 1).await;
        carry_forged(world, group, (1, 2), stubs).await;
        assert_eq!(missing(world, 2, group).await, 1026);
        world.sync(2, 1).await;
        assert_eq!((world.texts(2, group).await.len(), missing(world, 2, group).await), (1101, 0));
    });
}

#[test]
fn a_gap_before_a_whole_entry_is_wanted_by_each_node_that_it_reaches() {
    World::run(7, async |world| {
        let group = world.found(4).await;
        for number in numbers(0..3) {
            say(world, 0, group, &number).await;
        }
        world.sync(0, 1).await;
        let only_the_last = |all: Vec<Entry>| vec![all[2].stub_bytes(), all[2].bytes().to_vec()];
        carry_forged(world, group, (1, 2), only_the_last).await;
        world.sync(3, 2).await;
        for at in [2, 3] {
            assert_eq!(
                (world.texts(at, group).await, missing(world, at, group).await),
                (numbers(2..3), 1)
            );
        }
        for (at, from) in [(2, 0), (3, 2)] {
            world.sync(at, from).await;
            assert_eq!(
                (world.texts(at, group).await, missing(world, at, group).await),
                (numbers(0..3), 0)
            );
        }
    });
}

#[test]
fn format_1_has_no_stubs_and_its_messages_can_be_erased_after_an_upgrade() {
    World::run(6, async |world| {
        world.add_friends(2, |settings| settings).await;
        let created = world
            .node(0)
            .create_group_with("old", GroupOptions::new().format(Format::V1))
            .await
            .unwrap();
        let group = created.id();
        created.add([world.id(1)]).await.unwrap();
        say(world, 0, group, "stays").await;
        assert_eq!(carry_forged(world, group, (0, 1), stubs).await.malformed, 1);
        let id = say(world, 1, group, "goes").await;
        let ends = ends(world, 1, group).await;
        for refused in [ends.erase([id]).await.map(drop), ends.keep(Some(DAY)).await] {
            assert!(matches!(refused, Err(Error::Refused(Refusal::NeedsFormat2))));
        }
        created.upgrade().await.unwrap();
        world.sync(0, 1).await;
        ends.erase([id]).await.unwrap();
        world.sync(0, 1).await;
        world.node(0).compact().await.unwrap();
        world.restart(0).await;
        assert_eq!((world.texts(0, group).await, stored(world, 0)), (vec!["stays".into()], (1, 1)));
    });
}
