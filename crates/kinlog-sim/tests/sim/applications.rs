//! `Sim`, used as an application's tests use it.

use std::time::Duration;

use kinlog::{
    Error, ExcludeOptions, ExportOptions, Group, GroupId, GroupOptions, Identity, Node,
    ParseIdError, Role,
};
use kinlog_sim::{PeerOptions, Sim, SimError};

use crate::support::assert_sync_failed;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[tokio::test]
async fn a_running_clock_is_explained() {
    assert!(format!("{:?}", Sim::new(1).unwrap_err()).contains("start_paused = true"));
}

#[test]
fn so_is_having_no_runtime() {
    assert!(matches!(Sim::new(1), Err(SimError::ClockNotPaused)));
}

#[tokio::test(start_paused = true)]
async fn earlier_peers_accept_the_groups_of_later_ones() -> Outcome {
    let mut sim = Sim::new(1)?;
    let [running, down] = sim.peers().await?;
    sim.crash_after(&down, 0).await?;
    let [late] = sim.peers().await?;
    let group = late.create_group("club").await?;
    group.add([running.id()]).await?;
    group.publish("hello").await?;
    let other = late.create_group("other").await?;
    other.add([down.id()]).await?;
    let down = sim.restart(&down).await?;
    sim.settle().await?;
    assert_eq!(texts(&running, group.id()).await?, ["hello"]);
    assert!(down.group(other.id()).await?.status().await?.has_key);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_one_run() -> Outcome {
    let run = async |seed| -> Outcome<_> {
        let (sim, [_, bob, carol], group) = club(seed).await?;
        group.exclude_with([carol.id()], ExcludeOptions::new().defer(true)).await?;
        sim.settle().await?;
        Ok((sim.elapsed(), sim.log(&bob)?))
    };
    assert!(run(1).await? == run(1).await?);
    assert!(run(1).await? != run(2).await?);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crash_keeps_just_so_many_entries_and_tells_nobody() -> Outcome {
    let (mut sim, [alice, bob, _], group) = club(1).await?;
    sim.crash_after(&alice, 2).await?;
    group.publish("one").await?;
    sim.settle().await?;
    assert!(!sim.has_crashed(&alice)?);
    for body in ["two", "three"] {
        assert_sync_failed(group.publish(body).await);
    }
    sim.settle().await?;
    assert!(sim.has_crashed(&alice)?);
    assert_eq!(texts(&bob, group.id()).await?, ["one"]);

    let alice = sim.restart(&alice).await?;
    sim.settle().await?;
    assert!(!sim.has_crashed(&alice)?);
    assert_sync_failed(group.status().await);
    assert_eq!(texts(&bob, group.id()).await?, ["one", "two"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn settling_waits_for_another_members_watcher() -> Outcome {
    let (sim, [alice, bob, carol], group) = club(1).await?;
    group.exclude_with([carol.id()], ExcludeOptions::new().defer(true)).await?;
    group.confirmed().await?;
    sim.crash_after(&alice, 0).await?;
    let bobs = bob.group(group.id()).await?;
    assert!(!bobs.status().await?.settled);
    sim.settle().await?;
    assert!(bobs.status().await?.settled && sim.elapsed() >= Duration::from_secs(5));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn settings_outlast_a_restart_and_settling_says_why_it_fails() -> Outcome {
    let mut sim = Sim::new(9)?;
    let alice = sim.peer(PeerOptions::new().settings(|node| node.watcher(false))).await?;
    let group = alice.create_group("club").await?;
    let absent = Identity::from_seed([1; 32]).id();
    group.add([absent]).await?;
    group.exclude_with([absent], ExcludeOptions::new().defer(true)).await?;
    sim.restart(&alice).await?;
    let why = sim.settle().await.unwrap_err().to_string();
    assert!(why.contains("(seed 9): in \"club\", peer 0 sees work owed"), "{why}");
    assert_eq!(sim.elapsed().as_secs(), 600);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_partition_holds_until_it_is_healed() -> Outcome {
    let (mut sim, [alice, bob, carol], group) = club(1).await?;
    sim.partition([&alice, &bob])?;
    let [late] = sim.peers().await?;
    group.add([late.id()]).await?;
    group.publish("hello").await?;
    let carol = sim.restart(&carol).await?;
    sim.pass(Duration::from_secs(300)).await;
    sim.settle().await?;
    assert_eq!(sim.elapsed().as_secs(), 300);
    assert_eq!(texts(&bob, group.id()).await?, ["hello"]);
    assert!(texts(&carol, group.id()).await?.is_empty() && late.groups().await?.is_empty());

    sim.heal();
    sim.settle().await?;
    assert_eq!(texts(&carol, group.id()).await?, ["hello"]);
    assert_eq!(texts(&late, group.id()).await?, ["hello"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn settling_waits_until_the_excluded_and_the_leaver_are_heard_of() -> Outcome {
    let (mut sim, [_, bob, carol], group) = club(1).await?;
    sim.partition([&bob])?;
    sim.partition([&carol])?;
    group.exclude([carol.id()]).await?;
    bob.group(group.id()).await?.leave().await?;
    sim.pass(Duration::from_secs(60)).await;
    sim.heal();
    sim.settle().await?;
    assert_eq!(carol.group(group.id()).await?.status().await?.role, Some(Role::Former));
    assert_eq!(group.status().await?.members, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn settling_waits_for_replicas() -> Outcome {
    let (mut sim, [alice, ..], group) = club(1).await?;
    let options = PeerOptions::new().settings(|node| node.replica_for([alice.id()]));
    let replica = sim.peer(options).await?;
    sim.partition([&replica])?;
    group.set_replicas(replica.addresses(), 1).await?;
    sim.pass(Duration::from_secs(20)).await;
    sim.heal();
    sim.settle().await?;
    assert_eq!(replica.group(group.id()).await?.status().await?.members, 3);
    Ok(())
}

#[tokio::test]
async fn a_peer_starts_from_a_real_folder() -> Outcome {
    let dir = tempfile::tempdir()?;
    let absent = Identity::from_seed([1; 32]).id();
    let real = Node::builder(dir.path()).watcher(false).open().await?;
    let group = real.create_group("club").await?;
    group.add([absent]).await?;
    group.publish("hello").await?;
    group.exclude_with([absent], ExcludeOptions::new().defer(true)).await?;
    real.close().await;
    let identity: Identity = std::fs::read_to_string(dir.path().join("identity"))?.parse()?;
    let log = std::fs::read(dir.path().join("log"))?;
    let public_id = real.id().to_string().parse::<Identity>();
    assert!(matches!(public_id, Err(ParseIdError::WrongKind { .. })), "{public_id:?}");

    tokio::time::pause();
    let mut sim = Sim::new(1)?;
    let alice = sim.peer(PeerOptions::new().recorded(identity, log)).await?;
    let [bob] = sim.peers().await?;
    sim.settle().await?;
    let alices = alice.group(group.id()).await?;
    assert_eq!((alice.id(), alices.status().await?.epochs), (real.id(), 2));
    alices.add([bob.id()]).await?;
    sim.settle().await?;
    assert_eq!(texts(&bob, group.id()).await?, ["hello"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_peer_starts_from_a_bundle() -> Outcome {
    let dave = Identity::from_seed([1; 32]);
    let (_sim, _, group) = club(1).await?;
    group.add([dave.id()]).await?;
    group.publish("hello").await?;
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await?;
    let mut sim = Sim::new(2)?;
    let options = PeerOptions::new().recorded(dave, bundle);
    let dave = sim.peer(options.clone()).await?;
    assert_eq!(texts(&dave, group.id()).await?, ["hello"]);
    assert!(matches!(sim.peer(options).await, Err(SimError::DuplicatePeer(_))));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn mistakes_are_errors_after_which_the_simulation_goes_on() -> Outcome {
    let (mut sim, [alice, ..], group) = club(1).await?;
    let from = |bytes: &[u8]| PeerOptions::new().recorded(Identity::from_seed([1; 32]), bytes);
    let anothers_log = sim.peer(from(&sim.log(&alice)?)).await;
    assert!(matches!(anothers_log, Err(SimError::Node(Error::Identity(_)))));
    assert!(sim.peer(from(b"junk")).await.unwrap_err().to_string().contains("neither a bundle"));
    let bad_setting = sim.peer(PeerOptions::new().settings(|node| node.confirm_after(0))).await;
    assert!(matches!(bad_setting, Err(SimError::Node(Error::InvalidArgument(_)))));
    let [stranger] = Sim::new(2)?.peers().await?;
    assert!(matches!(sim.restart(&stranger).await, Err(SimError::UnknownPeer(_))));
    let partitioned = sim.partition([&alice, &stranger]);
    assert!(matches!(partitioned, Err(SimError::UnknownPeer(id)) if id == stranger.id()));

    let [near, far] = sim.peers().await?;
    sim.partition([&far])?;
    group.add([near.id(), far.id()]).await?;
    sim.settle().await?;
    assert_eq!((near.groups().await?.len(), far.groups().await?.len()), (1, 0));
    Ok(())
}

/// Three peers in one group, which the first has founded.
async fn club(seed: u64) -> Result<(Sim, [Node; 3], Group), SimError> {
    let mut sim = Sim::new(seed)?;
    let peers: [Node; 3] = sim.peers().await?;
    let group = peers[0].create_group("club").await?;
    group.add([peers[1].id(), peers[2].id()]).await?;
    sim.settle().await?;
    Ok((sim, peers, group))
}

async fn texts(node: &Node, group: GroupId) -> Outcome<Vec<String>> {
    let page = node.group(group).await?.messages().next_page().await?;
    let messages = page.into_iter().flat_map(|page| page.messages);
    Ok(messages.map(|message| String::from_utf8(message.body)).collect::<Result<_, _>>()?)
}

const DAY: Duration = Duration::from_hours(24);

async fn bodies(node: &Node, group: GroupId) -> Outcome<Vec<Vec<u8>>> {
    let (mut walk, mut bodies) = (node.group(group).await?.messages(), Vec::new());
    while let Some(message) = walk.next().await? {
        bodies.push(message.body);
    }
    Ok(bodies)
}

#[tokio::test(start_paused = true)]
async fn weeks_can_be_skipped_and_peers_settle_on_what_is_left() -> Outcome {
    let mut sim = Sim::new(1)?;
    let [alice, bob, carol] = sim.peers().await?;
    let group = alice.create_group_with("club", GroupOptions::new().retention(30 * DAY)).await?;
    group.add([bob.id(), carol.id()]).await?;
    sim.settle().await?;
    carol.group(group.id()).await?.history().keep(Some(5 * DAY)).await?;
    sim.partition([&bob])?;
    let start = sim.now();
    for body in ["old", "recent", "erased", "new"] {
        let id = group.publish(body).await?;
        if body == "erased" {
            group.history().erase([id]).await?;
        }
        sim.settle().await?;
        sim.skip(if body == "new" { DAY } else { 12 * DAY }).await;
    }
    carol.compact().await?;
    sim.heal();
    sim.settle().await?;
    assert!(sim.now().duration_since(start)? > 37 * DAY);
    assert_eq!(bodies(&bob, group.id()).await?, [&b"recent"[..], b"new"]);
    assert_eq!(bodies(&carol, group.id()).await?, [b"new"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_clock_can_be_set_and_stays_so_after_a_restart() -> Outcome {
    let mut sim = Sim::new(1)?;
    let [alice, bob] = sim.peers().await?;
    sim.set_clock(&alice, sim.now() - 3 * DAY)?;
    sim.skip(DAY).await;
    for (node, behind) in [(sim.restart(&alice).await?, 3 * DAY), (bob, Duration::ZERO)] {
        let group = node.create_group("club").await?;
        let message = group.message(group.publish("hello").await?).await?;
        assert_eq!(sim.now().duration_since(message.time)?, behind);
    }
    Ok(())
}
