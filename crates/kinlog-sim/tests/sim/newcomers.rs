//! Peers that `Sim` does not introduce, and how they come into a group.

use kinlog::{Error, Group, InviteOptions, Node, Role};
use kinlog_sim::{PeerOptions, Sim, SimError};
use tokio::time::timeout;

use crate::support::secs;

async fn stranger(sim: &mut Sim) -> Result<Node, SimError> {
    sim.peer(PeerOptions::new().introduced(false)).await
}

async fn invite(group: &Group, newcomer: &Node) -> Result<Group, Error> {
    newcomer.join(&group.invite(InviteOptions::new()).await?).await
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_not_introduced_knows_nobody() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let [alice] = sim.peers().await?;
    let bob = stranger(&mut sim).await?;
    let [_later] = sim.peers().await?;
    let bob = sim.restart(&bob).await?;
    alice.create_group("club").await?.add([bob.id()]).await?;
    sim.pass(secs(60)).await;
    assert_eq!(bob.connections().await?, []);

    bob.sync(&alice.addresses()[0]).await?;
    assert_eq!((bob.offers().await?.len(), bob.groups().await?.len()), (1, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_at_a_replica_is_waited_for() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let (alice, bob) = (stranger(&mut sim).await?, stranger(&mut sim).await?);
    let options = PeerOptions::new().settings(|node| node.replica_for([alice.id()]));
    let replica = sim.peer(options).await?;
    let group = alice.create_group("club").await?;
    group.set_replicas(replica.addresses(), 1).await?;
    let token = group.invite(InviteOptions::new()).await?;
    sim.settle().await?;

    sim.partition([&alice])?;
    assert!(matches!(bob.join(&token).await, Err(Error::JoinPending { .. })));
    sim.settle().await?;
    let joined = bob.joined(group.id());
    tokio::pin!(joined);
    assert!(timeout(secs(20), &mut joined).await.is_err());

    sim.partition([&alice, &bob, &replica])?;
    sim.settle().await?;
    assert_eq!(group.members().await?.len(), 2);
    assert!(timeout(secs(1), joined).await.unwrap()?.status().await?.has_key);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn waiting_to_join_ends_when_the_node_closes() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let [alice, bob] = sim.peers().await?;
    let group = alice.create_group("club").await?;
    let close = async {
        sim.pass(secs(1)).await;
        bob.close().await;
    };
    let (joined, ()) = tokio::join!(bob.joined(group.id()), close);
    assert!(matches!(joined, Err(Error::Closed)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn settling_waits_for_a_reader() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let [alice, bob] = sim.peers().await?;
    let group = alice.create_group("club").await?;
    group.add_as([bob.id()], Role::Reader).await?;
    sim.settle().await?;

    sim.partition([&bob])?;
    let id = group.publish("news").await?;
    sim.pass(secs(20)).await;
    sim.partition([&alice, &bob])?;
    sim.settle().await?;
    assert_eq!(bob.group(group.id()).await?.message(id).await?.body, b"news");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_members_address_is_known_without_a_link_to_it() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let (alice, bob) = (stranger(&mut sim).await?, stranger(&mut sim).await?);
    let group = alice.create_group("club").await?;
    invite(&group, &bob).await?;
    sim.settle().await?;
    sim.crash_after(&bob, 0).await?;

    let carol = stranger(&mut sim).await?;
    assert_eq!(carol.addresses_of(bob.id()).await?, []);
    invite(&group, &carol).await?;
    sim.pass(secs(60)).await;
    assert!(carol.connections().await?.iter().all(|connection| connection.peer != bob.id()));
    assert_eq!(carol.addresses_of(bob.id()).await?, bob.addresses());
    Ok(())
}
