//! p2panda's side: the data scheme of `p2panda-encryption`, with the roster in `p2panda-auth`.

mod client;
mod glue;

use p2panda_core::VerifyingKey;
use p2panda_encryption::Rng;
use p2panda_encryption::key_registry::{KeyRegistry, KeyRegistryState};

use self::client::{Client, Keys};
use self::glue::{Name, Unchecked};
use crate::Result;
use crate::measure::{Bench, Row, Side, message, time};

const MESSAGES: usize = 4000;
/// Each run needs a new group, which takes seconds if it is large.
const FEW_RUNS: usize = 3;

const ROWS: [Row; 6] =
    [Row::Create, Row::Join, Row::Exclude, Row::ReceiveExclusion, Row::Send, Row::Receive];

/// Everyone's name and key bundle, and the secrets of the three who act.
struct Participants<N: Name> {
    names: Vec<N>,
    bundles: KeyRegistryState<N>,
    founder: Keys,
    excluded: Keys,
    reader: Keys,
}

pub(crate) fn run(bench: &mut Bench, side: Side) -> Result<()> {
    match side {
        _ if !bench.wants(&ROWS) => Ok(()),
        Side::P2pandaUnchecked => run_with::<Unchecked>(bench),
        _ => run_with::<VerifyingKey>(bench),
    }
}

fn run_with<N: Name>(bench: &mut Bench) -> Result<()> {
    let participants = Participants::<N>::new(bench.members)?;
    let mut last = None;
    for _ in 0..bench.creations(FEW_RUNS) {
        drop(last.take());
        last = Some(fresh_group(bench, &participants)?);
    }
    let (mut sender, mut reader) = last.expect("there is at least one run");
    let from = participants.founder.signer.verifying_key();
    for _ in 0..bench.runs {
        bench.exchange(MESSAGES, |body| sender.send(body), |bytes| reader.receive(&from, bytes))?;
    }
    Ok(())
}

/// Creates a group, joins it and removes one. Returns the founder and a remaining member.
fn fresh_group<N: Name>(
    bench: &mut Bench,
    participants: &Participants<N>,
) -> Result<(Client<N>, Client<N>)> {
    let mut founder = Client::new(&participants.founder, participants.bundles.clone());
    let [mut excluded, mut reader] = [&participants.excluded, &participants.reader]
        .map(|keys| Client::new(keys, KeyRegistry::init()));
    let from = participants.founder.signer.verifying_key();
    let names = participants.names.clone();

    let (creation, sample) = time(|| founder.create(names));
    let creation = creation?;
    bench.record(Row::Create, sample.with_bytes(creation.len()));

    let (joined, sample) = time(|| reader.receive(&from, &creation));
    assert!(joined?.is_none() && reader.members() == bench.members);
    bench.record(Row::Join, sample.with_bytes(creation.len()));
    excluded.receive(&from, &creation)?;
    let before = founder.send(&message(0))?;
    for member in [&mut reader, &mut excluded] {
        assert_eq!(member.receive(&from, &before)?.as_deref(), Some(&message(0)[..]));
    }

    let (removal, sample) = time(|| founder.remove(participants.excluded.name()));
    let removal = removal?;
    bench.record(Row::Exclude, sample.with_bytes(removal.len()));

    let (received, sample) = time(|| reader.receive(&from, &removal));
    assert!(received?.is_none() && reader.members() == bench.members - 1);
    bench.record(Row::ReceiveExclusion, sample.with_bytes(removal.len()));
    excluded.receive(&from, &removal)?;
    let after = founder.send(&message(1))?;
    assert_eq!(reader.receive(&from, &after)?.as_deref(), Some(&message(1)[..]));
    assert!(excluded.receive(&from, &after).is_err(), "the excluded member reads on");
    Ok((founder, reader))
}

impl<N: Name> Participants<N> {
    fn new(members: usize) -> Result<Self> {
        let rng = Rng::default();
        let mut names = Vec::new();
        let mut bundles = KeyRegistry::init();
        let mut actors = Vec::new();
        for number in 0..members {
            let keys = Keys::new(&rng)?;
            names.push(keys.name());
            bundles = KeyRegistry::add_longterm_bundle(bundles, keys.name(), keys.bundle()?)?;
            if [0, 1, members - 1].contains(&number) {
                actors.push(keys);
            }
        }
        let [founder, excluded, reader] = actors.try_into().map_err(|_| "too few members")?;
        Ok(Self { names, bundles, founder, excluded, reader })
    }
}
