use kinlog_core::entry::Pool;
use kinlog_core::monitor::ReplicaFault;
use kinlog_core::sync::{PeerView, RefusalReason};
use kinlog_core::{Command, GroupId, Holding, IdentityId};

use super::pass::judge;
use super::*;
use crate::engine::testing::{TestNode, address, founder, id};
use crate::types::Settings;

fn set_pool(node: &mut TestNode, group: GroupId, replicas: &[u8]) {
    let replica = |&number: &u8| (id(number), address(number).host().to_owned());
    let mut replicas = Vec::from_iter(replicas.iter().map(replica));
    replicas.sort();
    node.command(group, Command::SetReplicas(Pool { replicas, copies: 1 }));
}

fn dials(pools: &mut Pools) -> Option<Vec<IdentityId>> {
    pools.poll_dials().map(|dials| dials.into_keys().collect())
}

#[test]
fn a_replica_that_lags_is_healthy_only_while_it_gains() {
    let view = |entries: Option<u64>, refusal| {
        let holding = entries.map(|entries| Holding { entries, ..Holding::default() });
        Some(PeerView { holding, refusal, unheld: Vec::new() })
    };
    let full = || Some(RefusalReason::OverQuota);
    assert_eq!(judge(None, 10, None), (10, Some(ReplicaFault::Unreachable)));
    assert_eq!(judge(view(Some(12), full()), 10, Some(12)), (0, None));
    assert_eq!(judge(view(Some(7), None), 10, Some(6)), (3, None));
    assert_eq!(judge(view(Some(7), None), 10, Some(7)), (3, Some(ReplicaFault::Behind)));
    assert_eq!(judge(view(Some(7), full()), 10, Some(6)), (3, Some(ReplicaFault::OverQuota)));
    assert_eq!(judge(view(None, None), 10, None), (10, Some(ReplicaFault::Refusing)));
}

#[test]
fn the_third_bad_pass_replaces_a_replica() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    set_pool(&mut node, group, &[8, 9]);
    let db = &node.engine.db;
    let mut pools = Pools::new(true);
    pools.handle_membership(db, &[group]);
    let [first] = dials(&mut pools).unwrap()[..] else { panic!("one copy is one replica") };
    let second = if first == id(8) { id(9) } else { id(8) };

    let bad = Finding { group, replica: first, lag: 0, fault: Some(ReplicaFault::Unreachable) };
    for (number, expected) in [(0, None), (1, None), (2, Some(vec![second]))] {
        let pass = pools.begin_pass(db, number);
        assert_eq!(pools.decide(db, &pass, &[bad]).len(), expected.iter().count());
        assert_eq!(dials(&mut pools), expected);
    }
}

#[test]
fn a_dropped_replica_is_visited_once_and_only_by_a_node_that_dials() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    set_pool(&mut node, group, &[8]);
    set_pool(&mut node, group, &[9]);
    let db = &node.engine.db;
    let mut pools = Pools::new(true);
    assert_eq!(pools.handle_membership(db, &[group]), [address(8)].into());
    assert_eq!(pools.handle_membership(db, &[group]), [].into());

    let mut silent = Pools::new(false);
    assert_eq!(silent.handle_membership(db, &[group]), [].into());
    assert_eq!(dials(&mut silent), None);
}
