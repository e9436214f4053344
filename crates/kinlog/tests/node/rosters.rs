//! Excluding someone from every group at once, and the time since which a repair has been owed.

use kinlog::{Error, ExcludeOptions, Refusal};

use crate::machine::Machine;
use crate::support::*;

#[tokio::test]
async fn excluding_from_all_goes_past_a_failure_and_can_be_repeated() {
    let alice = Machine::new(ALICE).open().await;
    let bob = Machine::new(BOB).open().await;
    let bobs = bob.create_group("a: Bob's").await.unwrap();
    bobs.add([id(ALICE), id(CAROL)]).await.unwrap();
    hand(&bobs, &alice).await;
    alice.create_group("b: both").await.unwrap().add([id(CAROL), id(DAVE)]).await.unwrap();
    alice.create_group("c: neither").await.unwrap().add([id(BOB)]).await.unwrap();
    alice.create_group("d: one").await.unwrap().add([id(DAVE)]).await.unwrap();
    let run = async || {
        let done =
            alice.exclude_from_all([id(CAROL), id(DAVE)], ExcludeOptions::new()).await.unwrap();
        let line = |one: kinlog::Exclusion| match one.outcome {
            Err(Error::Refused(Refusal::NotAdmin)) => format!("{} refused", &one.group.name()[..1]),
            outcome => format!("{} {}", &one.group.name()[..1], outcome.unwrap().len()),
        };
        Vec::from_iter(done.into_iter().map(line))
    };
    assert_eq!(run().await, ["a refused", "b 2", "d 1"]);

    bobs.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    let alices = hand(&bobs, &alice).await;
    assert_eq!(run().await, ["a 0", "b 0", "d 0"]);
    assert!(settled(&alices).await);
    let own = alice.exclude_from_all([id(ALICE)], ExcludeOptions::new()).await;
    assert!(matches!(own, Err(Error::Refused(Refusal::ExcludesSelf))));
}

#[tokio::test]
async fn the_time_at_which_work_fell_due_survives_a_crash_and_further_work() {
    let (machine, _, group) = alices_club().await;
    let since = async |group: &kinlog::Group| group.status().await.unwrap().unsettled_since;
    assert_eq!(since(&group).await, None);
    group.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    let first = since(&group).await.unwrap();

    let machine = machine.cut_at(machine.durable());
    machine.state().late_ms = 60_000;
    let group = only_group(&machine.open().await).await;
    group.exclude_with([id(BOB)], ExcludeOptions::new().defer(true)).await.unwrap();
    assert_eq!(since(&group).await, Some(first));
    group.add([id(DAVE)]).await.unwrap();
    assert_eq!(since(&group).await, None);
    group.exclude_with([id(DAVE)], ExcludeOptions::new().defer(true)).await.unwrap();
    assert_eq!(since(&group).await.unwrap().duration_since(first).unwrap().as_secs(), 60);
}
