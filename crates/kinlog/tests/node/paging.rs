//! Reading messages a page at a time.

use kinlog::{Error, MAX_MESSAGE_BYTES, Refusal};

use crate::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn pages_run_both_ways_across_the_index_and_what_is_newer() {
    let (machine, mut node, mut group) = alices_club().await;
    let mut ids = Vec::new();
    for n in 0..1200 {
        if n == 700 {
            node.close().await;
            node = machine.open().await;
            group = only_group(&node).await;
        }
        let bodies = (0..=n % 3).map(|part| format!("{n}.{part}"));
        ids.extend(group.publish_batch(bodies).await.unwrap());
    }
    let first = group.messages().next_page().await.unwrap().unwrap();
    assert!(first.messages.len() < ids.len() / 2, "the walk must take several pages");

    let mut forward = walk(group.messages()).await;
    assert_eq!(Vec::from_iter(forward.iter().map(|message| message.id)), ids);
    forward.reverse();
    assert_eq!(walk(group.messages().newest_first()).await, forward);
}

#[tokio::test]
async fn writers_who_had_not_heard_of_each_other_agree_on_the_order() {
    let (_, alice, alices) = alices_club().await;
    let bobs = joined(&alices, BOB).await;
    for n in 0..5 {
        alices.publish(format!("alice {n}")).await.unwrap();
        bobs.publish(format!("bob {n}")).await.unwrap();
    }
    let carols = joined(&hand(&bobs, &alice).await, CAROL).await;
    let order = walk(alices.messages()).await;
    assert_eq!(order.len(), 10);
    assert!(order.is_sorted_by_key(|message| (message.clock, message.id)));
    assert_eq!(walk(carols.messages()).await, order);
}

#[tokio::test]
async fn a_message_past_the_cut_moves_to_the_withdrawn() {
    let (_, _, alices) = alices_club().await;
    let carols = joined(&alices, CAROL).await;
    let late = carols.publish("unheard").await.unwrap();
    let bob = Machine::new(BOB).open().await;
    assert_eq!(texts(&hand(&carols, &bob).await).await, ["unheard"]);

    alices.exclude([id(CAROL)]).await.unwrap();
    let bobs = hand(&alices, &bob).await;
    assert!(texts(&bobs).await.is_empty());
    let [withdrawn] = walk(bobs.messages().withdrawn()).await.try_into().unwrap();
    assert_eq!(withdrawn.id, late);
}

#[tokio::test]
async fn a_message_is_visible_from_its_arrival_until_it_is_withdrawn_or_erased() {
    let (_, _, alices) = alices_club().await;
    let carols = joined(&alices, CAROL).await;
    let (late, own) =
        (carols.publish("unheard").await.unwrap(), alices.publish("own").await.unwrap());
    assert_eq!(alices.visible_message(late).await.unwrap(), None);
    let bob = Machine::new(BOB).open().await;
    let bobs = hand(&carols, &bob).await;
    assert_eq!(bobs.visible_message(late).await.unwrap().unwrap().body, b"unheard");

    alices.exclude([id(CAROL)]).await.unwrap();
    hand(&alices, &bob).await;
    assert!(bobs.message(late).await.is_ok());
    assert_eq!(bobs.visible_message(late).await.unwrap(), None);

    assert!(alices.visible_message(own).await.unwrap().is_some());
    alices.history().erase([own]).await.unwrap();
    assert_eq!(alices.visible_message(own).await.unwrap(), None);
}

#[tokio::test]
async fn messages_of_every_allowed_size_come_back_and_a_larger_one_writes_nothing() {
    let (_, _, group) = alices_club().await;
    let bodies = [vec![], vec![1; MAX_MESSAGE_BYTES], vec![2], vec![3; MAX_MESSAGE_BYTES]];
    group.publish_batch(&bodies).await.unwrap();
    let refused = group.publish_batch([vec![4], vec![5; MAX_MESSAGE_BYTES + 1]]).await;
    assert!(matches!(refused, Err(Error::Refused(Refusal::TooLarge { .. }))));
    let read = walk(joined(&group, BOB).await.messages()).await;
    assert!(read.into_iter().map(|message| message.body).eq(bodies));
}

#[tokio::test]
async fn a_walk_goes_on_by_the_page_and_a_message_is_found_by_its_id() {
    let (_, node, group) = alices_club().await;
    let ids = group.publish_batch(["one", "two", "three"]).await.unwrap();
    let mut walk = group.messages();
    assert_eq!(walk.next().await.unwrap().unwrap().id, ids[0]);
    let rest = walk.next_page().await.unwrap().unwrap().messages;
    assert_eq!(rest, [group.message(ids[1]).await.unwrap(), group.message(ids[2]).await.unwrap()]);
    assert_eq!((&rest[1].body[..], walk.next().await.unwrap()), (&b"three"[..], None));
    let elsewhere = club(&node).await.message(ids[0]).await;
    assert!(matches!(elsewhere, Err(kinlog::Error::UnknownMessage(_))));
}
