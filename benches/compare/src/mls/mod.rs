//! OpenMLS's side.

mod client;

use openmls::prelude::{Ciphersuite, LeafNodeIndex};
use openmls_rust_crypto::OpenMlsRustCrypto;
use rayon::prelude::*;

use self::client::{Client, Invitation, Member, Provider};
use crate::leaves::Leaves;
use crate::measure::{Bench, Row, message, time};
use crate::{MlsSetup, Result};

const MESSAGES: usize = 500;

const NEW_TREE: [Row; 2] = [Row::Exclude, Row::ReceiveExclusion];
const FULL_TREE: [Row; 2] = [Row::ExcludeFullTree, Row::ReceiveFullTree];
const MESSAGE_ROWS: [Row; 2] = [Row::Send, Row::Receive];

/// A group, with its founder and a member who remains.
struct Pair<P> {
    founder: Member<P>,
    reader: Member<P>,
}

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

/// One group serves every row, since creating it takes a time that grows with the square.
fn run_with<P: Provider>(bench: &mut Bench, suite: Ciphersuite) -> Result<()> {
    if !bench.wants(&[[Row::Create, Row::Join], NEW_TREE, FULL_TREE, MESSAGE_ROWS].concat()) {
        return Ok(());
    }
    let leaves = Leaves::new(bench.members, bench.runs);
    // Only these keep their secrets. The first three are the reader and the two witnesses.
    let mut acting = vec![leaves.reader, leaves.far[0], leaves.near[0]];
    acting.extend(&leaves.fillers);
    let clients = acting.iter().map(|&leaf| Client::<P>::new(leaf, suite));
    let mut clients = clients.collect::<Result<Vec<_>>>()?;
    let package = |leaf| match acting.iter().position(|&actor| actor == leaf) {
        Some(at) => Ok(clients[at].package.clone()),
        None => Ok(Client::<P>::new(leaf, suite)?.package),
    };
    let packages = (1..bench.members).map(package).collect::<Result<Vec<_>>>()?;

    let mut created = None;
    for _ in 0..bench.creations(1) {
        drop(created.take());
        let client = Client::<P>::new(0, suite)?;
        let (result, sample) = time(|| -> Result<_> {
            let mut founder = client.found()?;
            let invitation = founder.add(&packages)?;
            Ok((founder, invitation))
        });
        let (founder, invitation) = created.insert(result?);
        assert_eq!(founder.group.members().count(), bench.members);
        bench.record(Row::Create, sample.with_bytes(invitation.bytes()));
    }
    let (founder, invitation) = created.expect("there is at least one run");
    let reader = join(bench, clients.remove(0), &invitation, &founder)?;
    let witness = join(bench, clients.remove(0), &invitation, &founder)?;
    let mut pair = Pair { founder, reader };

    // The founder's own path is all that a removal sets, so each of these costs as much as the first.
    let commits = pair.remove_each(bench, NEW_TREE, &leaves.far, witness)?;
    if bench.wants(&MESSAGE_ROWS) {
        for _ in 0..bench.runs {
            let Pair { founder, reader } = &mut pair;
            bench.exchange(MESSAGES, |body| founder.send(body), |bytes| reader.receive(bytes))?;
        }
    }
    if bench.wants(&FULL_TREE) {
        let witness = pair.fill(clients, &invitation, &commits)?;
        let commits = pair.remove_each(bench, FULL_TREE, &leaves.near, witness)?;
        commits.iter().for_each(|commit| leaves.check_full(commit.len()));
    }
    Ok(())
}

fn join<P: Provider>(
    bench: &mut Bench,
    client: Client<P>,
    invitation: &Invitation,
    founder: &Member<P>,
) -> Result<Member<P>> {
    let (member, sample) = time(|| client.join(invitation));
    let member = member?;
    assert!(member.agrees_with(founder));
    bench.record(Row::Join, sample.with_bytes(invitation.bytes()));
    Ok(member)
}

impl<P: Provider> Pair<P> {
    /// Removes these leaves in a commit each, and returns the commits. The witness has the first leaf.
    fn remove_each(
        &mut self,
        bench: &mut Bench,
        [sending, receiving]: [Row; 2],
        leaves: &[usize],
        witness: Member<P>,
    ) -> Result<Vec<Vec<u8>>> {
        let mut witness = Some(witness);
        let mut commits = Vec::new();
        for &leaf in leaves {
            let who = LeafNodeIndex::new(leaf as u32);
            let (commit, sample) = time(|| self.founder.remove(who));
            let commit = commit?;
            bench.record(sending, sample.with_bytes(commit.len()));

            let (received, sample) = time(|| self.reader.receive(&commit));
            assert!(received?.is_none() && self.reader.agrees_with(&self.founder));
            assert!(self.reader.group.member(who).is_none());
            bench.record(receiving, sample.with_bytes(commit.len()));

            if let Some(mut excluded) = witness.take() {
                excluded.receive(&commit)?;
                let after = self.founder.send(&message(0))?;
                assert_eq!(self.reader.receive(&after)?.as_deref(), Some(&message(0)[..]));
                assert!(excluded.receive(&after).is_err(), "the excluded member reads on");
            }
            commits.push(commit);
        }
        Ok(commits)
    }

    /// The reader and then each filler updates its path. `clients` are a witness, which is returned,
    /// and then the fillers. They join and catch up on all cores, since none of this is measured.
    fn fill(
        &mut self,
        clients: Vec<Client<P>>,
        invitation: &Invitation,
        missed: &[Vec<u8>],
    ) -> Result<Member<P>> {
        let join = |client: Client<P>| client.join(invitation).map_err(|error| error.to_string());
        let mut waiting = clients.into_par_iter().map(join).collect::<Result<Vec<_>, _>>()?;
        let update = self.reader.update()?;
        self.founder.receive(&update)?;
        for commit in missed.iter().chain([&update]) {
            tell(waiting.iter_mut().collect(), commit)?;
        }
        while waiting.len() > 1 {
            let update = waiting.remove(1).update()?;
            let pair = [&mut self.founder, &mut self.reader];
            tell(waiting.iter_mut().chain(pair).collect(), &update)?;
        }
        let witness = waiting.remove(0);
        assert!(witness.agrees_with(&self.founder));
        Ok(witness)
    }
}

fn tell<P: Provider>(members: Vec<&mut Member<P>>, commit: &[u8]) -> Result<()> {
    let take = |member: &mut Member<P>| member.receive(commit).map(drop).map_err(|e| e.to_string());
    Ok(members.into_par_iter().try_for_each(take)?)
}
