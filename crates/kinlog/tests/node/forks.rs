//! A member whose message log has very many branches.

use crate::machine::Machine;
use crate::support::{BOB, alices_club, bundle, hand, id, only_group, texts};

#[tokio::test]
async fn each_fork_costs_a_few_reads_of_the_index() {
    const FORKS: usize = 100;
    let uses = index_uses(FORKS).await;
    assert!(uses.iter().all(|&uses| uses <= 5 * FORKS), "{uses:?}");
}

/// How often an export, and then an exclusion, use the index after Bob has published from so many
/// copies of one backup.
async fn index_uses(forks: usize) -> [usize; 2] {
    let (machine, node, group) = alices_club().await;
    let bob = Machine::new(BOB);
    hand(&group, &bob.open().await).await;
    for fork in 0..forks {
        bob.state().seed += 1;
        let restored = only_group(&bob.cut_at(bob.durable()).open().await).await;
        restored.publish(fork.to_string()).await.unwrap();
        restored.publish("and another").await.unwrap();
        // The second time, every entry must be found on its branch, and not be taken again.
        hand(&restored, &node).await;
        hand(&restored, &node).await;
    }
    assert_eq!(node.heights().await.unwrap()[0].messages, 2 * forks as u64);
    node.close().await;
    let group = only_group(&machine.open().await).await;

    let uses = || std::mem::take(&mut machine.state().index_uses);
    uses();
    bundle(&group).await;
    let exporting = uses();
    group.exclude([id(BOB)]).await.unwrap();
    let excluding = uses();
    assert_eq!(texts(&group).await.len(), 2 * kinlog_core::limits::CUT_TIPS);
    [exporting, excluding]
}
