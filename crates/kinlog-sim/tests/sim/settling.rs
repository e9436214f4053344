//! `Sim::settle` waits for news that no running member holds.

use kinlog::{ExcludeOptions, Group, Identity, Node, Role};
use kinlog_sim::{PeerOptions, Sim, SimError};

use crate::support::secs;

/// Alice's group with Bob and a replica, from which Bob has been cut off for a while.
async fn without_bob() -> Result<(Sim, [Node; 2], Group), SimError> {
    let mut sim = Sim::new(1)?;
    let [alice, bob] = sim.peers().await?;
    let options = PeerOptions::new().settings(|node| node.replica_for([alice.id()]));
    let replica = sim.peer(options).await?;
    let group = alice.create_group("club").await?;
    group.add([bob.id(), Identity::from_seed([3; 32]).id()]).await?;
    group.set_replicas(replica.addresses(), 1).await?;
    sim.settle().await?;
    sim.partition([&bob])?;
    sim.pass(secs(20)).await;
    Ok((sim, [alice, bob], group))
}

/// Kills Alice once the replica has her entries, lets Bob back, and returns his copy of the group.
async fn through_the_replica(
    mut sim: Sim,
    [alice, bob]: &[Node; 2],
    group: &Group,
) -> Result<(Sim, Group), SimError> {
    group.confirmed().await?;
    sim.crash_after(alice, 0).await?;
    sim.heal();
    sim.settle().await?;
    Ok((sim, bob.group(group.id()).await?))
}

#[tokio::test(start_paused = true)]
async fn a_message_that_only_a_replica_holds_is_delivered() -> Result<(), SimError> {
    let (sim, peers, group) = without_bob().await?;
    let message = group.publish("news").await?;
    let (_sim, bobs) = through_the_replica(sim, &peers, &group).await?;
    assert_eq!(bobs.message(message).await?.body, b"news");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_exclusion_that_only_a_replica_holds_is_finished() -> Result<(), SimError> {
    let (sim, peers, group) = without_bob().await?;
    let carol = Identity::from_seed([3; 32]).id();
    group.exclude_with([carol], ExcludeOptions::new().defer(true)).await?;
    let (_sim, bobs) = through_the_replica(sim, &peers, &group).await?;
    let status = bobs.status().await?;
    assert!(status.settled && status.members == 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_excluded_hear_of_it_from_a_replica() -> Result<(), SimError> {
    let (sim, peers, group) = without_bob().await?;
    group.exclude([peers[1].id()]).await?;
    let (_sim, bobs) = through_the_replica(sim, &peers, &group).await?;
    assert_eq!(bobs.status().await?.role, Some(Role::Former));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_departure_that_only_the_leaver_knows_of_is_delivered() -> Result<(), SimError> {
    let (mut sim, [_, bob], group) = without_bob().await?;
    bob.group(group.id()).await?.leave().await?;
    sim.heal();
    sim.settle().await?;
    let status = group.status().await?;
    assert!(status.settled && status.members == 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_author_who_comes_back_collects_its_receipts() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let [alice] = sim.peers().await?;
    let bob = sim.peer(PeerOptions::new().settings(|node| node.receipts(true))).await?;
    let options = PeerOptions::new().settings(|node| node.replica_for([alice.id()]));
    let replica = sim.peer(options).await?;
    let group = alice.create_group("club").await?;
    group.add([bob.id()]).await?;
    group.set_replicas(replica.addresses(), 1).await?;
    sim.settle().await?;

    sim.partition([&alice, &replica])?;
    let message = group.publish("news").await?;
    for visitor in [&alice, &bob, &alice] {
        sim.pass(secs(20)).await;
        sim.partition([visitor, &replica])?;
        sim.settle().await?;
    }
    assert!(group.holders(message).await?.peers().contains(&bob.id()));
    Ok(())
}
