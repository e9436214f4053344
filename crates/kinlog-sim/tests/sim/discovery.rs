//! Members that find each other by their address records.

use kinlog::{Address, ExcludeOptions, GroupId, Identity, seams};
use kinlog_core::addresses::AddressRecord;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::{Message, Packer, unpack};
use kinlog_core::{cbor, limits};
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;
use crate::support::{connection, link, online, said, secs, seeds};

const DAY: u64 = 86_400_000;
/// When the machines' clocks start.
const START: u64 = 1_893_456_000_000;

/// Members who each know only the address of the first, and are linked to it.
async fn star(world: &mut World, members: usize) -> GroupId {
    let group = world.found_with(members, |settings| settings.discovery(true)).await;
    link(world, &Vec::from_iter((1..members).map(|at| (at, 0)))).await;
    group
}

/// The members whose records one route has carried.
fn records(world: &World, from: usize, to: usize) -> Vec<kinlog::IdentityId> {
    let packed = said(world, from, to).into_iter().filter_map(|message| match message {
        Message::Addresses(_, packed) => unpack(&packed),
        _ => None,
    });
    packed.flatten().map(|bytes| AddressRecord::verify(&bytes).unwrap().member()).collect()
}

fn addresses(group: GroupId, seed: &[u8; 32], expires: u64, host: &str) -> Message {
    let identity = kinlog_core::crypto::Identity::from_seed(seed);
    let mut packer = Packer::default();
    packer.push(&cbor::encode(&AddressRecord::sign(&identity, expires, vec![host.into()])));
    Message::Addresses(group, packer.bytes.into())
}

#[test]
fn members_go_on_without_the_only_one_whose_address_they_were_given() {
    World::run(1, async |world| {
        let group = star(world, 3).await;
        world.kill(0).await;
        for text in ["at once", "after both have restarted"] {
            world.publish(1, group, text).await;
            world.within(secs(5), text, async || world.held(2) == world.held(1)).await;
            world.kill(1).await;
            world.restart(2).await;
            world.restart(1).await;
        }
        assert_eq!(world.node(1).remembered().await.unwrap(), [world.address(0)]);
    });
}

#[test]
fn a_large_group_stays_connected_and_is_no_full_mesh() {
    for seed in seeds(2) {
        World::run(seed, async |world| {
            let group = star(world, 24).await;
            world.pass(secs(20)).await;
            for gone in 0..8 {
                world.kill(gone).await;
            }
            world.pass(secs(60)).await;
            let mut links = 0;
            for at in 8..24 {
                assert_eq!(online(world, at, group).await, (8..24).collect(), "seed {seed}");
                links += seams::link_count(world.node(at)).await.unwrap();
            }
            assert!((3 * 16..6 * 16).contains(&links), "{links} ends of links, seed {seed}");
        });
    }
}

#[test]
fn two_halves_that_each_have_enough_links_join_again() {
    World::run(2, async |world| {
        let group = star(world, 10).await;
        world.pass(secs(10)).await;
        for at in 1..10 {
            world.node(at).disconnect(world.id(0)).await.unwrap();
        }
        world.kill(0).await;
        for (is_split, seconds, seen) in [(true, 1200, 4), (false, 200, 9)] {
            for (a, b) in (1..5).flat_map(|a| (5..10).map(move |b| (a, b))) {
                world.net.set_both(a, b, |route| route.partitioned = is_split);
            }
            world.pass(secs(seconds)).await;
            assert_eq!(online(world, 1, group).await.len(), seen);
        }
    });
}

#[test]
fn members_who_are_away_share_one_budget_and_are_not_shown() {
    World::run(3, async |world| {
        star(world, 12).await;
        world.pass(secs(10)).await;
        for gone in 1..12 {
            world.kill(gone).await;
        }
        world.pass(secs(600)).await;
        world.net.record();
        world.pass(secs(3600)).await;
        assert!((55..=65).contains(&world.net.total().unanswered), "{:?}", world.net.total());
        assert_eq!(world.node(0).connections().await.unwrap(), []);
        assert_eq!(world.node(0).metrics().await.unwrap().redials, Default::default());
    });
}

#[test]
fn records_go_only_to_members_and_replicas_of_their_own_groups() {
    World::run(4, async |world| {
        let all = world.add_friends(5, |settings| settings.discovery(true)).await;
        let [_, member, excluded, elsewhere, stranger] = Vec::from_iter(all)[..] else { panic!() };
        let founder = world.id(0);
        let replica = world.add(|settings| settings.discovery(true).replica_for([founder])).await;
        let group = world.found_among(0, [member, excluded]).await;
        world.found_among(0, [elsewhere]).await;
        let group = world.group(0, group).await;
        group.exclude([world.id(excluded)]).await.unwrap();
        world.restart(member).await;
        world.net.record();
        group.set_replicas([world.address(replica)], 1).await.unwrap();
        link(world, &[member, excluded, elsewhere, stranger].map(|at| (at, 0))).await;

        let told =
            |to| records(world, 0, to).into_iter().collect::<std::collections::BTreeSet<_>>();
        assert_eq!(told(replica), [founder, world.id(member)].into());
        assert_eq!([member, elsewhere].map(told), [[founder].into(), [founder].into()]);
        assert!(told(excluded).is_empty() && told(stranger).is_empty());
        assert_eq!(records(world, replica, 0).iter().find(|id| **id == world.id(replica)), None);
    });
}

#[test]
fn adding_someone_who_never_joins_does_not_reveal_where_they_are() {
    World::run(10, async |world| {
        let (shared, hidden, admin) = (0, 1, 2);
        world.add_friends(3, |settings| settings.discovery(true)).await;
        world.found_among(shared, [hidden]).await;
        link(world, &[(hidden, shared)]).await;
        world.kill(hidden).await;
        let other = world.found_among(admin, [shared]).await;
        world.net.record();
        world.group(admin, other).await.add([world.id(hidden)]).await.unwrap();
        link(world, &[(admin, shared)]).await;
        world.pass(secs(10)).await;
        assert_eq!(records(world, shared, admin), [world.id(shared)]);

        world.restart(hidden).await;
        world.pass(secs(10)).await;
        world.node(hidden).accept(other).await.unwrap();
        world.pass(secs(10)).await;
        assert!(records(world, shared, admin).contains(&world.id(hidden)));
    });
}

#[test]
fn members_who_are_away_in_one_group_do_not_use_up_another_groups_attempts() {
    World::run(11, async |world| {
        world.add_friends(10, |settings| settings.discovery(true)).await;
        for pair in 1..10 {
            world.found_among(0, [pair]).await;
        }
        for at in 1..10 {
            world.sync(at, 0).await;
            world.kill(at).await;
        }
        world.pass(secs(1200)).await;
        world.net.record();
        world.pass(secs(1800)).await;
        let attempts = Vec::from_iter((1..10).map(|at| world.net.traffic(0, at).unanswered));
        assert!(attempts.iter().all(|count| (3..=4).contains(count)), "{attempts:?}");
    });
}

#[test]
fn a_disconnected_member_is_left_alone_after_a_restart_too() {
    World::run(12, async |world| {
        world.add_friends(1, |settings| settings.discovery(true)).await;
        world.add_friends(1, |settings| settings.discovery(true).auto_dial(false)).await;
        world.found_among(0, [1]).await;
        link(world, &[(0, 1)]).await;
        assert!(world.node(0).disconnect(world.id(1)).await.unwrap());
        world.net.record();
        world.restart(0).await;
        world.pass(secs(600)).await;
        assert_eq!(world.net.traffic(0, 1).dials, 0);
    });
}

#[test]
fn a_member_is_left_alone_even_if_it_was_disconnected_before_it_had_an_address() {
    World::run(14, async |world| {
        world.add_friends(1, |settings| settings.discovery(true)).await;
        world.add_friends(1, |settings| settings.discovery(true).auto_dial(false)).await;
        assert!(!world.node(0).disconnect(world.id(1)).await.unwrap());
        world.found_among(0, [1]).await;
        world.net.record();
        link(world, &[(1, 0)]).await;
        world.node(1).disconnect(world.id(0)).await.unwrap();
        world.pass(secs(600)).await;
        assert_eq!(records(world, 1, 0).last(), Some(&world.id(1)));
        assert_eq!(world.net.traffic(0, 1).dials, 0);
    });
}

#[test]
fn a_link_passes_on_a_newcomers_record_however_many_members_have_come_and_gone() {
    World::run(15, async |world| {
        world.add_friends(2, |settings| settings.discovery(true).auto_dial(false)).await;
        let group = world.found_among(0, [1]).await;
        link(world, &[(1, 0)]).await;
        for _ in 0..=limits::LINK_RECORDS {
            let new = world.add_friends(1, |settings| settings.discovery(true)).await.start;
            let admin = world.group(0, group).await;
            world.net.record();
            admin.add([world.id(new)]).await.unwrap();
            link(world, &[(new, 0)]).await;
            world.pass(secs(2)).await;
            assert!(records(world, 0, 1).contains(&world.id(new)), "member {new}");
            world.kill(new).await;
            admin.exclude([world.id(new)]).await.unwrap();
        }
    });
}

#[test]
fn an_exclusion_first_asks_members_that_were_never_given_as_peers() {
    World::run(13, async |world| {
        world.add_friends(3, |settings| settings.discovery(true).auto_dial(false)).await;
        let group = world.found_among(0, [1, 2]).await;
        world.sync(1, 0).await;
        world.publish(2, group, "last words").await;
        world.sync(2, 1).await;
        world.pass(secs(5)).await;
        let options = ExcludeOptions::new().sync_first(secs(5));
        world.group(0, group).await.exclude_with([world.id(2)], options).await.unwrap();
        assert_eq!(world.texts(0, group).await, ["last words"]);
    });
}

#[test]
fn only_a_current_record_of_a_member_is_taken_and_only_from_a_member() {
    World::run(5, async |world| {
        let group = world.found_with(2, |settings| settings.discovery(true)).await;
        world.kill(1).await;
        let [absent, stranger] = [[8; 32], [9; 32]];
        let id = |seed| Identity::from_seed(seed).id();
        world.group(0, group).await.add([id(absent)]).await.unwrap();
        let cases = [
            (world.id(1), absent, START - DAY, false),
            (world.id(1), absent, START + 40 * DAY, false),
            (world.id(1), stranger, START + DAY, false),
            (id(stranger), absent, START + DAY, false),
            (world.id(1), absent, START + DAY, true),
        ];
        for (sender, signer, expires, is_taken) in cases {
            let mut peer = ScriptedPeer::open(world, sender, 0).await;
            peer.hear().await;
            peer.say(addresses(group, &signer, expires, "far.invalid:1")).await;
            assert_eq!(peer.close_reason().await, None);
            let given = Address::new(id(signer), "near.invalid:1").unwrap();
            world.node(0).connect(given).await.unwrap();
            let connections = world.node(0).connections().await.unwrap();
            let known = &connections.iter().find(|it| it.peer == id(signer)).unwrap().addresses;
            assert_eq!(known.len(), 1 + usize::from(is_taken), "{known:?}");
            drop(peer);
            world.pass(secs(1)).await;
        }

        let Message::Addresses(_, mut forged) = addresses(group, &absent, START + DAY, "a:1")
        else {
            panic!()
        };
        *forged.last_mut().unwrap() ^= 1;
        let mut peer = ScriptedPeer::open(world, world.id(1), 0).await;
        peer.say(Message::Addresses(group, forged)).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::Protocol));
    });
}

#[test]
fn a_member_that_keeps_signing_records_cannot_fill_the_log_and_its_last_one_counts() {
    World::run(6, async |world| {
        let group = world.found_with(1, |settings| settings.discovery(true).auto_dial(false)).await;
        let member = Identity::from_seed([8; 32]).id();
        world.group(0, group).await.add([member]).await.unwrap();
        let mut peer = ScriptedPeer::open(world, member, 0).await;
        peer.hear().await;
        let mut lengths = Vec::new();
        for number in 0..900 {
            peer.say(addresses(group, &[8; 32], START + DAY + number, &format!("host{number}:1")))
                .await;
            if number % 300 == 299 {
                peer.hear().await;
                lengths.push(world.machines[0].disk.durable_len());
            }
        }
        assert_eq!(lengths[0], lengths[2]);

        let given = Address::new(member, "given.invalid:1").unwrap();
        world.node(0).connect(given).await.unwrap();
        for (seconds, host) in [(0, "host7:1"), (310, "host899:1")] {
            world.pass(secs(seconds)).await;
            assert_eq!(world.node(0).connections().await.unwrap()[0].addresses[1].host(), host);
        }
    });
}

#[test]
fn without_discovery_nothing_is_shared_or_dialled() {
    World::run(7, async |world| {
        world.add_friends(2, |settings| settings.discovery(true)).await;
        let private = world.add_friends(1, |settings| settings.discovery(false)).await.start;
        world.found_among(0, [1, private]).await;
        world.net.record();
        link(world, &[(private, 0)]).await;
        world.pass(secs(60)).await;
        assert!(!records(world, 0, private).is_empty() && records(world, private, 0).is_empty());
        assert!(connection(world, private, 1).await.is_none());
    });
}

#[test]
fn a_peer_is_found_at_an_earlier_address_until_it_is_disconnected() {
    World::run(8, async |world| {
        let group = world.found(3).await;
        let stale = Address::new(world.id(1), world.address(2).host()).unwrap();
        for address in [world.address(1), stale.clone()] {
            world.node(0).connect(address).await.unwrap();
        }
        world.restart(0).await;
        world.pass(secs(1)).await;
        assert_eq!(online(world, 0, group).await, [0, 1].into());
        assert_eq!(
            connection(world, 0, 1).await.unwrap().addresses,
            [world.address(1), stale.clone()]
        );

        world.node(0).disconnect(world.id(1)).await.unwrap();
        world.node(0).connect(stale).await.unwrap();
        world.pass(secs(30)).await;
        assert_eq!(online(world, 0, group).await, [0].into());
    });
}

#[test]
fn a_link_to_a_member_who_has_been_excluded_is_let_go() {
    World::run(9, async |world| {
        let group = star(world, 3).await;
        assert!(connection(world, 1, 2).await.is_some());
        world.group(0, group).await.exclude([world.id(2)]).await.unwrap();
        world.pass(secs(120)).await;
        assert!(connection(world, 1, 2).await.is_none());
    });
}
