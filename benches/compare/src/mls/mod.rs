//! OpenMLS's side.

mod client;

use std::collections::VecDeque;

use openmls::prelude::{Ciphersuite, KeyPackage, LeafNodeIndex};
use openmls_rust_crypto::OpenMlsRustCrypto;

use self::client::{Client, Member, Provider};
use crate::measure::{Bench, Row, message, time};
use crate::{MlsSetup, Result};

const MESSAGES: usize = 1000;
/// Filling the tree takes a join for every two members, so its cost grows with the square.
const FULL_TREE_UP_TO: usize = 1000;
/// In a larger group a run takes many seconds, and there are only [`FEW_RUNS`].
const ALL_RUNS_UP_TO: usize = 5000;
const FEW_RUNS: usize = 3;

const FRESH_ROWS: [Row; 6] =
    [Row::Create, Row::Join, Row::Exclude, Row::ReceiveExclusion, Row::Send, Row::Receive];

pub(crate) fn run(bench: &mut Bench, setup: MlsSetup) -> Result<()> {
    type Libcrux = openmls_libcrux_crypto::Provider;
    let aes = Ciphersuite::MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519;
    let chacha = Ciphersuite::MLS_128_DHKEMX25519_CHACHA20POLY1305_SHA256_Ed25519;
    match setup {
        MlsSetup::RustCryptoAes => run_with::<OpenMlsRustCrypto>(bench, aes),
        MlsSetup::RustCryptoChacha => run_with::<OpenMlsRustCrypto>(bench, chacha),
        MlsSetup::LibcruxAes => run_with::<Libcrux>(bench, aes),
        MlsSetup::LibcruxChacha => run_with::<Libcrux>(bench, chacha),
    }
}

fn run_with<P: Provider>(bench: &mut Bench, suite: Ciphersuite) -> Result<()> {
    if bench.wants(&FRESH_ROWS) {
        let runs = if bench.members > ALL_RUNS_UP_TO { FEW_RUNS } else { bench.runs };
        let bystanders = (2..bench.members - 1).map(|n| Ok(Client::<P>::new(n, suite)?.package));
        let bystanders = bystanders.collect::<Result<Vec<_>>>()?;
        let mut last = None;
        for _ in 0..runs.min(bench.runs) {
            drop(last.take());
            last = Some(fresh_group::<P>(bench, suite, &bystanders)?);
        }
        let (mut sender, mut reader) = last.expect("there is at least one run");
        if bench.wants(&[Row::Send, Row::Receive]) {
            (0..bench.runs).try_for_each(|_| messages(bench, &mut sender, &mut reader))?;
        }
    }
    if bench.members <= FULL_TREE_UP_TO
        && bench.wants(&[Row::ExcludeFullTree, Row::ReceiveFullTree])
    {
        full_tree::<P>(bench, suite)?;
    }
    Ok(())
}

/// Creates a group, joins it and removes one. Returns the founder and a remaining member.
fn fresh_group<P: Provider>(
    bench: &mut Bench,
    suite: Ciphersuite,
    bystanders: &[KeyPackage],
) -> Result<(Member<P>, Member<P>)> {
    let [founder, excluded, reader] = [0, 1, bench.members - 1].map(|n| Client::<P>::new(n, suite));
    let founder = founder?;
    let excluded = excluded?;
    let reader = reader?;
    let packages = [&excluded.package].into_iter().chain(bystanders).chain([&reader.package]);
    let packages: Vec<_> = packages.cloned().collect();

    let (created, sample) = time(|| -> Result<_> {
        let mut founder = founder.found()?;
        let (_, invitation) = founder.add(&packages, false)?;
        Ok((founder, invitation))
    });
    let (mut founder, invitation) = created?;
    assert_eq!(founder.group.members().count(), bench.members);
    bench.record(Row::Create, sample.with_bytes(invitation.bytes()));

    let (reader, sample) = time(|| reader.join(&invitation));
    let mut reader = reader?;
    assert!(reader.agrees_with(&founder));
    bench.record(Row::Join, sample.with_bytes(invitation.bytes()));

    let rows = [Row::Exclude, Row::ReceiveExclusion];
    let commit = remove(bench, rows, &mut founder, &mut reader, LeafNodeIndex::new(1))?;
    check_removed(&mut founder, &mut reader, excluded.join(&invitation)?, &commit)?;
    Ok((founder, reader))
}

/// Every other member joins and then adds the next two, which leaves a key in every parent node.
/// The last to do so then removes its nearest neighbours, which is the cheapest case.
fn full_tree<P: Provider>(bench: &mut Bench, suite: Ciphersuite) -> Result<()> {
    let mut latest = VecDeque::from([Client::<P>::new(0, suite)?.found()?]);
    for first in (1..bench.members).step_by(2) {
        let numbers = first..bench.members.min(first + 2);
        let mut clients =
            numbers.map(|n| Client::<P>::new(n, suite)).collect::<Result<Vec<_>>>()?;
        let packages: Vec<_> = clients.iter().map(|client| client.package.clone()).collect();
        let (commit, invitation) = latest[0].add(&packages, true)?;
        // Only the last three committers are needed afterwards, so only they keep up.
        let to_come = bench.members - first - clients.len();
        latest.truncate(if to_come > 4 { 0 } else { 3 });
        latest.iter_mut().skip(1).try_for_each(|member| member.receive(&commit).map(drop))?;
        if to_come > 0 {
            latest.push_front(clients.pop().expect("there are two").join(&invitation)?);
        }
    }
    let Ok([mut sender, excluded, mut reader]) = <[_; 3]>::try_from(Vec::from(latest)) else {
        return Err("a full tree needs at least 6 members".into());
    };
    assert_eq!(sender.group.members().count(), bench.members);

    let rows = [Row::ExcludeFullTree, Row::ReceiveFullTree];
    let commit = remove(bench, rows, &mut sender, &mut reader, excluded.group.own_leaf_index())?;
    check_removed(&mut sender, &mut reader, excluded, &commit)?;
    let staying = [sender.group.own_leaf_index(), reader.group.own_leaf_index()];
    let mut leaves: Vec<_> = sender.group.members().map(|member| member.index).collect();
    leaves.retain(|leaf| !staying.contains(leaf));
    for &leaf in leaves.iter().rev().take(bench.runs - 1) {
        remove(bench, rows, &mut sender, &mut reader, leaf)?;
    }
    Ok(())
}

fn remove<P: Provider>(
    bench: &mut Bench,
    [sending, receiving]: [Row; 2],
    sender: &mut Member<P>,
    reader: &mut Member<P>,
    who: LeafNodeIndex,
) -> Result<Vec<u8>> {
    let (commit, sample) = time(|| sender.remove(who));
    let commit = commit?;
    bench.record(sending, sample.with_bytes(commit.len()));
    let (received, sample) = time(|| reader.receive(&commit));
    assert!(received?.is_none() && reader.agrees_with(sender));
    assert!(reader.group.member(who).is_none());
    bench.record(receiving, sample.with_bytes(commit.len()));
    Ok(commit)
}

fn check_removed<P: Provider>(
    sender: &mut Member<P>,
    reader: &mut Member<P>,
    mut excluded: Member<P>,
    commit: &[u8],
) -> Result<()> {
    excluded.receive(commit)?;
    let after = sender.send(&message(0))?;
    assert_eq!(reader.receive(&after)?.as_deref(), Some(&message(0)[..]));
    assert!(excluded.receive(&after).is_err(), "the excluded member reads on");
    Ok(())
}

fn messages<P: Provider>(
    bench: &mut Bench,
    sender: &mut Member<P>,
    reader: &mut Member<P>,
) -> Result<()> {
    bench.exchange(MESSAGES, |body| sender.send(body), |bytes| reader.receive(bytes))
}
