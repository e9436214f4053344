//! BeeKEM's side: the key agreement of Keyhive. It has no messages of its own.

mod client;

use self::client::{Change, Keys, Member};
use crate::Result;
use crate::leaves::Leaves;
use crate::measure::{Bench, Row, time};

const NEW_TREE: [Row; 2] = [Row::Exclude, Row::ReceiveExclusion];
const FULL_TREE: [Row; 2] = [Row::ExcludeFullTree, Row::ReceiveFullTree];

/// The members who keep up with the group.
struct Actors {
    founder: Member,
    reader: Member,
    /// The first to be removed from the new tree, and then the first from the full one.
    witnesses: Vec<Member>,
}

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants(&[[Row::Create, Row::Join], NEW_TREE, FULL_TREE].concat()) {
        return Ok(());
    }
    let everyone = Vec::from_iter((0..bench.members).map(|_| Keys::new()));
    let leaves = Leaves::new(bench.members, bench.runs);
    for _ in 1..bench.creations(1) {
        create(bench, &everyone)?;
    }
    let (founder, creation) = create(bench, &everyone)?;
    let mut join = |leaf: usize| {
        let mut member = Member::new(&everyone[leaf], everyone[0].tree());
        let (key, sample) = time(|| member.receive(&creation.bytes));
        assert!(key? == Some(creation.key) && member.members() == everyone.len());
        bench.record(Row::Join, sample.with_bytes(creation.bytes.len()));
        Result::<_>::Ok(member)
    };
    let reader = join(leaves.reader)?;
    let witnesses = vec![join(leaves.far[0])?, join(leaves.near[0])?];
    let mut actors = Actors { founder, reader, witnesses };

    for (run, &leaf) in leaves.far.iter().enumerate() {
        actors.remove(bench, NEW_TREE, &everyone[leaf], run == 0)?;
    }
    if bench.wants(&FULL_TREE) {
        actors.fill(leaves.fillers.iter().map(|&leaf| &everyone[leaf]))?;
        for (run, &leaf) in leaves.near.iter().enumerate() {
            leaves.check_full(actors.remove(bench, FULL_TREE, &everyone[leaf], run == 0)?);
        }
    }
    Ok(())
}

fn create(bench: &mut Bench, everyone: &[Keys]) -> Result<(Member, Change)> {
    let (created, sample) = time(|| Member::found(everyone));
    let (founder, creation) = created?;
    assert_eq!(founder.members(), bench.members);
    bench.record(Row::Create, sample.with_bytes(creation.bytes.len()));
    Ok((founder, creation))
}

impl Actors {
    /// Returns the size of the removal. With `is_witness`, it removes the first of the witnesses.
    fn remove(
        &mut self,
        bench: &mut Bench,
        [sending, receiving]: [Row; 2],
        who: &Keys,
        is_witness: bool,
    ) -> Result<usize> {
        let before = self.reader.members();
        let (change, sample) = time(|| self.founder.remove(who.id));
        let Change { bytes, key } = change?;
        bench.record(sending, sample.with_bytes(bytes.len()));

        let (received, sample) = time(|| self.reader.receive(&bytes));
        assert!(received? == Some(key) && self.reader.members() == before - 1);
        bench.record(receiving, sample.with_bytes(bytes.len()));

        if is_witness {
            let mut excluded = self.witnesses.remove(0);
            assert!(self.reader.can_derive(&key));
            let reads_on = excluded.receive(&bytes)?.is_some() || excluded.can_derive(&key);
            assert!(!reads_on, "the excluded member reads on");
        }
        for witness in &mut self.witnesses {
            assert!(witness.receive(&bytes)? == Some(key));
        }
        Ok(bytes.len())
    }

    /// The reader and then each filler updates its path.
    fn fill<'a>(&mut self, fillers: impl Iterator<Item = &'a Keys>) -> Result<()> {
        let update = self.reader.update()?;
        self.tell_all_but_reader(&update)?;
        for keys in fillers {
            let update = self.founder.copy_for(keys)?.update()?;
            self.tell_all_but_reader(&update)?;
            assert!(self.reader.receive(&update.bytes)? == Some(update.key));
        }
        Ok(())
    }

    fn tell_all_but_reader(&mut self, change: &Change) -> Result<()> {
        for member in self.witnesses.iter_mut().chain([&mut self.founder]) {
            assert!(member.receive(&change.bytes)? == Some(change.key));
        }
        Ok(())
    }
}
