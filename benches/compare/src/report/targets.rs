//! The targets, each as a ratio within this run. One whose rows were not all measured is left out.

use super::{KINLOGS, PEERS, Results, figure, table, whole};
use crate::measure::{Primitive, Row, Sample, Side};

use Bound::{AtLeast, AtMost};

/// A rate may fall by a tenth before that counts as more than noise.
const STEADY: Bound = AtLeast(0.9);
/// What "one sync and little else" is taken to mean, as a multiple of the bare sync.
const LITTLE_ELSE: Bound = AtMost(1.5);

const TARGETS: &[Target] = &[
    ("Warm exclusion: times faster than the faster first removal", AtLeast(30.0), |at| {
        at.lead(Row::ExcludeWarm, Row::Exclude)
    }),
    ("Warm exclusion: times faster than OpenMLS with a full tree", AtLeast(1.0), |at| {
        let full = at.results.get(Side::Openmls, at.members, Row::ExcludeFullTree)?;
        Some(full.cpu / at.own(Row::ExcludeWarm)?.cpu)
    }),
    ("Cold exclusion: wall time over its X25519 on all cores", AtMost(1.3), |at| {
        Some(at.own(Row::Exclude)?.wall / (at.bare(Primitive::AgreeAllCores)? * at.remaining()))
    }),
    ("Receiving an exclusion: times faster than the faster peer", AtLeast(3.0), |at| {
        at.lead(Row::ReceiveExclusion, Row::ReceiveExclusion)
    }),
    ("The same, without p2panda's unchecked ids", AtLeast(3.0), |at| {
        at.lead_with_keys(Row::ReceiveExclusion)
    }),
    ("Bytes for each remaining member", AtMost(96.0), |at| {
        Some(at.own(Row::Exclude).or(at.own(Row::ExcludeWarm))?.bytes / at.remaining())
    }),
    ("Creating: times faster than the faster peer", AtLeast(3.0), |at| {
        at.lead(Row::Create, Row::Create)
    }),
    ("Joining: times faster than the faster peer", AtLeast(1.0), |at| {
        at.lead(Row::Join, Row::Join)
    }),
    ("The same, without p2panda's unchecked ids", AtLeast(1.0), |at| at.lead_with_keys(Row::Join)),
    ("Ingest: share of the wall rate of `verify_strict` on all cores", AtLeast(0.7), |at| {
        Some(at.bare(Primitive::VerifyAllCores)? / at.own(Row::Ingest)?.wall)
    }),
    ("The same, every member writing in turn", AtLeast(0.7), |at| {
        Some(at.bare(Primitive::VerifyAllCores)? / at.own(Row::IngestCrowd)?.wall)
    }),
    ("Concurrent `publish`: times the faster peer's rate", AtLeast(10.0), |at| {
        at.lead(Row::SendConcurrent, Row::Send)
    }),
    ("`publish_batch`: times the faster peer's rate", AtLeast(10.0), |at| {
        at.lead(Row::SendBatch, Row::Send)
    }),
    ("Batched receiving: times the faster peer's rate", AtLeast(10.0), |at| {
        at.lead(Row::ReceiveBatched, Row::Receive)
    }),
    ("Ingest: share of its rate in the smallest group", STEADY, |at| at.kept(Row::Ingest)),
    ("The same, every member writing in turn", STEADY, |at| at.kept(Row::IngestCrowd)),
    ("`publish_batch`: share of its rate in the smallest group", STEADY, |at| {
        at.kept(Row::SendBatch)
    }),
    ("Concurrent `publish`: share of its rate in the smallest group", STEADY, |at| {
        at.kept(Row::SendConcurrent)
    }),
    ("Batched receiving: share of its rate in the smallest group", STEADY, |at| {
        at.kept(Row::ReceiveBatched)
    }),
    ("A lone `publish`: syncs", AtMost(1.0), |at| Some(at.own(Row::Send)?.syncs)),
    ("A lone `publish`: wall time over the bare sync", LITTLE_ELSE, |at| {
        let durable = at.own(Row::Send).filter(|_| at.side == Side::KinlogDisk)?;
        Some(durable.wall / at.bare(Primitive::Sync)?)
    }),
];

type Target = (&'static str, Bound, fn(At) -> Option<f64>);

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// The results as seen from one of kinlog's columns, at one size.
#[derive(Clone, Copy)]
struct At<'a> {
    results: &'a Results,
    side: Side,
    members: usize,
}

pub(super) fn verdicts(results: &Results) -> String {
    let mut lines = Vec::new();
    for &(label, bound, ratio) in TARGETS {
        for &members in &results.sizes {
            let found = KINLOGS.map(|side| ratio(At { results, side, members }));
            if found.iter().any(Option::is_some) {
                let cells = found.map(|ratio| ratio.map_or("–".into(), |it| bound.judge(it)));
                let start = [label.to_owned(), whole(members as f64), bound.text()];
                lines.push(start.into_iter().chain(cells).collect());
            }
        }
    }
    let head = ["Ratio", "Members", "Target", KINLOGS[0].label(), KINLOGS[1].label()];
    table("Targets, by CPU time unless they say wall", &head, 1, &lines)
}

impl Bound {
    fn text(self) -> String {
        match self {
            AtLeast(least) => format!("≥ {least}"),
            AtMost(most) => format!("≤ {most}"),
        }
    }

    fn judge(self, ratio: f64) -> String {
        let met = match self {
            AtLeast(least) => ratio >= least,
            AtMost(most) => ratio <= most,
        };
        format!("{} {}", figure(ratio), if met { "met" } else { "**missed**" })
    }
}

impl At<'_> {
    fn own(self, row: Row) -> Option<Sample> {
        self.results.get(self.side, self.members, row)
    }

    fn bare(self, primitive: Primitive) -> Option<f64> {
        self.results.floor.get(&primitive).map(|sample| sample.wall)
    }

    fn remaining(self) -> f64 {
        (self.members - 1) as f64
    }

    /// How many times faster kinlog is than the faster peer. That is unknown unless all ran.
    fn lead(self, ours: Row, theirs: Row) -> Option<f64> {
        self.lead_over(&PEERS, ours, theirs)
    }

    /// The same, over the peers whose members' ids are keys, as kinlog's are.
    fn lead_with_keys(self, row: Row) -> Option<f64> {
        self.lead_over(&[Side::Openmls, Side::P2panda], row, row)
    }

    fn lead_over(self, peers: &[Side], ours: Row, theirs: Row) -> Option<f64> {
        let cpu = |&peer: &Side| Some(self.results.get(peer, self.members, theirs)?.cpu);
        let fastest = peers.iter().map(cpu).try_fold(f64::MAX, |least, cpu| Some(least.min(cpu?)));
        Some(fastest? / self.own(ours)?.cpu)
    }

    /// How much of the rate in the smallest group is left at this size.
    fn kept(self, row: Row) -> Option<f64> {
        let members = self.results.sizes.first().copied().filter(|&least| least < self.members)?;
        Some(Self { members, ..self }.own(row)?.cpu / self.own(row)?.cpu)
    }
}
