//! Anyone can make any number of identities, so a crowd of strangers must not keep out the peers
//! that a node knows.

use std::time::Duration;

use kinlog::{Error, Node, Synced};
use tokio::task::JoinHandle;

use crate::machine::{Machine, pass};
use crate::support::*;

/// Connects a node to a new one, which has added it to this many groups. Returns the new node, and
/// the task that runs the first node's end of the link.
async fn offer(to: &Node, from: u32, groups: usize) -> (Node, JoinHandle<Result<Synced, Error>>) {
    let here = to.clone();
    let there = Machine::new(from).open().await;
    for _ in 0..groups {
        there.create_group("offered").await.unwrap().add([to.id()]).await.unwrap();
    }
    let (near, far) = tokio::io::duplex(1 << 16);
    let offerer = there.clone();
    tokio::spawn(async move { offerer.sync_over(far).await });
    let link = tokio::spawn(async move { here.sync_over(near).await });
    pass(Duration::from_secs(1)).await;
    (there, link)
}

#[tokio::test(start_paused = true)]
async fn invites_that_strangers_have_filled_still_take_those_of_contacts_and_members() {
    let (_, node, _) = alices_club().await;
    node.set_contact("dave", id(DAVE)).await.unwrap();
    for stranger in 100..108 {
        offer(&node, stranger, 128).await.0.close().await;
    }
    for (from, groups) in [(108, 1), (BOB, 129), (DAVE, 1)] {
        offer(&node, from, groups).await.0.close().await;
    }
    let invites = node.offers().await.unwrap();
    let from = |who| invites.iter().filter(|invite| invite.from == id(who)).count();
    assert_eq!([107, 108, BOB, DAVE].map(from), [128, 0, 129, 1]);
}

#[tokio::test(start_paused = true)]
async fn strangers_on_the_applications_own_streams_push_out_only_each_other() {
    let (_, node, _) = alices_club().await;
    let mut links = vec![offer(&node, BOB, 0).await];
    for stranger in 100..229 {
        links.push(offer(&node, stranger, 0).await);
    }
    let ended = links.iter().enumerate().filter(|(_, (_, link))| link.is_finished());
    assert_eq!(Vec::from_iter(ended.map(|(at, _)| at)), [1]);
}
