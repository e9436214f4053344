//! The targets. One whose rows were not all measured is left out.

use super::{KINLOGS, PEERS, Results, figure, table, whole};
use crate::measure::{Primitive, Row, Sample, Side, Summary};

use Bound::{AtLeast, AtMost};

/// A rate may fall by a tenth before that counts as more than noise.
const STEADY: Bound = AtLeast(0.9);
/// What "one sync and little else" is taken to mean, as a multiple of the bare sync.
const LITTLE_ELSE: Bound = AtMost(1.5);

/// A target without sizes holds at all of them.
const ANY: &[usize] = &[];
const LARGE: &[usize] = &[10_000, 100_000];

const EXCLUSIONS: &[Target] = &[
    ("kB of an exclusion: first", AtMost(8.0), LARGE, |at| Some(at.spread()?.first.bytes / 1e3)),
    ("The same: median", AtMost(8.0), LARGE, |at| Some(at.spread()?.median.bytes / 1e3)),
    ("The same: worst", AtMost(8.0), LARGE, |at| Some(at.spread()?.worst.bytes / 1e3)),
    ("The same: median, against the further aim", AtMost(4.0), LARGE, |at| {
        Some(at.spread()?.median.bytes / 1e3)
    }),
    ("Cold exclusion: times faster than the peers' best case", AtLeast(1.0), &[1000], |at| {
        at.lead_over_best_case(Row::Exclude, Row::ExcludeFullTree)
    }),
    (
        "Cold exclusion: times faster than the fastest first removal",
        AtLeast(100.0),
        &[10_000],
        |at| at.lead(Row::Exclude, Row::Exclude),
    ),
    ("Receiving an exclusion: times faster than the fastest peer", AtLeast(3.0), ANY, |at| {
        at.lead_over_best_case(Row::ReceiveExclusion, Row::ReceiveFullTree)
    }),
    ("The same, without the full trees", AtLeast(3.0), ANY, |at| {
        at.lead(Row::ReceiveExclusion, Row::ReceiveExclusion)
    }),
    ("Warm exclusion: times the CPU with a tenth of the members", AtMost(2.0), ANY, |at| {
        let tenth = At { members: at.members / 10, ..at };
        Some(at.own(Row::ExcludeWarm)?.cpu / tenth.own(Row::ExcludeWarm)?.cpu)
    }),
    ("MB that a newcomer takes, after one in 25 was excluded", AtMost(3.0), &[5000], |at| {
        Some(at.own(Row::Newcomer)?.bytes / 1e6)
    }),
    ("kB until ten admins in a partition settle: one repairs", AtMost(200.0), &[10_000], |at| {
        Some(at.own(Row::Partition)?.bytes / 1e3)
    }),
    ("The same: all repair at once", AtMost(200.0), &[10_000], |at| {
        Some(at.own(Row::PartitionAllRepair)?.bytes / 1e3)
    }),
    ("Excluding the tree's builder: times the bytes in format 1", AtMost(1.0), ANY, |at| {
        Some(at.own(Row::ExcludeBuilder)?.bytes / at.own(Row::ExcludePlain)?.bytes)
    }),
    ("The same: times the CPU", AtMost(1.0), ANY, |at| {
        Some(at.own(Row::ExcludeBuilder)?.cpu / at.own(Row::ExcludePlain)?.cpu)
    }),
];

const OTHERS: &[Target] = &[
    ("Creating: times faster than the fastest peer", AtLeast(3.0), ANY, |at| {
        at.lead(Row::Create, Row::Create)
    }),
    ("Joining: times faster than the fastest peer", AtLeast(1.0), ANY, |at| {
        at.lead(Row::Join, Row::Join)
    }),
    ("The same, without p2panda's unchecked ids", AtLeast(1.0), ANY, |at| {
        at.lead_with_keys(Row::Join)
    }),
    ("Ingest: share of the wall rate of `verify_strict` on all cores", AtLeast(0.7), ANY, |at| {
        Some(at.bare(Primitive::VerifyAllCores)? / at.own(Row::Ingest)?.wall)
    }),
    ("The same, every member writing in turn", AtLeast(0.7), ANY, |at| {
        Some(at.bare(Primitive::VerifyAllCores)? / at.own(Row::IngestCrowd)?.wall)
    }),
    ("Concurrent `publish`: times the fastest peer's rate", AtLeast(10.0), ANY, |at| {
        at.lead(Row::SendConcurrent, Row::Send)
    }),
    ("`publish_batch`: times the fastest peer's rate", AtLeast(10.0), ANY, |at| {
        at.lead(Row::SendBatch, Row::Send)
    }),
    ("Batched receiving: times the fastest peer's rate", AtLeast(10.0), ANY, |at| {
        at.lead(Row::ReceiveBatched, Row::Receive)
    }),
    ("Ingest: share of its rate in the smallest group", STEADY, ANY, |at| at.kept(Row::Ingest)),
    ("The same, every member writing in turn", STEADY, ANY, |at| at.kept(Row::IngestCrowd)),
    ("`publish_batch`: share of its rate in the smallest group", STEADY, ANY, |at| {
        at.kept(Row::SendBatch)
    }),
    ("Concurrent `publish`: share of its rate in the smallest group", STEADY, ANY, |at| {
        at.kept(Row::SendConcurrent)
    }),
    ("Batched receiving: share of its rate in the smallest group", STEADY, ANY, |at| {
        at.kept(Row::ReceiveBatched)
    }),
    ("A lone `publish`: syncs", AtMost(1.0), ANY, |at| Some(at.own(Row::Send)?.syncs)),
    ("A lone `publish`: wall time over the bare sync", LITTLE_ELSE, ANY, |at| {
        let durable = at.own(Row::Send).filter(|_| at.side == Side::KinlogDisk)?;
        Some(durable.wall / at.bare(Primitive::Sync)?)
    }),
];

/// A label, a bound, the sizes at which it holds, and the figure. Other sizes get no verdict.
type Target = (&'static str, Bound, &'static [usize], fn(At) -> Option<f64>);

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
    judge_all(results, "Targets for exclusions, by CPU time", EXCLUSIONS)
        + &judge_all(results, "Other targets, by CPU time unless they say wall", OTHERS)
}

fn judge_all(results: &Results, title: &str, targets: &[Target]) -> String {
    let mut lines = Vec::new();
    for &(label, bound, sizes, measure) in targets {
        for members in results.sizes() {
            let bound = Some(bound).filter(|_| sizes.is_empty() || sizes.contains(&members));
            let cell = |found| bound.map_or_else(|| figure(found), |bound| bound.judge(found));
            let found = KINLOGS.map(|side| measure(At { results, side, members }));
            if found.iter().any(Option::is_some) {
                let cells = found.map(|found| found.map_or("–".into(), cell));
                let target = bound.map_or("–".into(), Bound::text);
                let start = [label.to_owned(), whole(members as f64), target];
                lines.push(start.into_iter().chain(cells).collect());
            }
        }
    }
    let head = ["Measure", "Members", "Target", KINLOGS[0].label(), KINLOGS[1].label()];
    table(title, &head, 1, &lines)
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
        self.results.floor().get(&primitive).map(|sample| sample.wall)
    }

    /// The exclusions that are spread across the group.
    fn spread(self) -> Option<Summary> {
        self.results.summary(self.side, self.members, Row::ExcludeWarm)
    }

    /// How many times faster kinlog is than the fastest peer. That is unknown unless all ran.
    fn lead(self, ours: Row, theirs: Row) -> Option<f64> {
        let has_row = |&peer: &Side| peer != Side::Beekem || !theirs.is_about_messages();
        self.lead_over(&Vec::from_iter(PEERS.into_iter().filter(has_row)), ours, theirs)
    }

    /// The same, where the peers that have a tree may also have a full one.
    fn lead_over_best_case(self, row: Row, with_full_tree: Row) -> Option<f64> {
        let over_full = self.lead_over(&[Side::Openmls, Side::Beekem], row, with_full_tree)?;
        Some(over_full.min(self.lead(row, row)?))
    }

    /// The same, over the peers whose members' ids are keys, as kinlog's are.
    fn lead_with_keys(self, row: Row) -> Option<f64> {
        self.lead_over(&[Side::Openmls, Side::Beekem, Side::P2panda], row, row)
    }

    fn lead_over(self, peers: &[Side], ours: Row, theirs: Row) -> Option<f64> {
        let cpu = |&peer: &Side| Some(self.results.get(peer, self.members, theirs)?.cpu);
        let fastest = peers.iter().map(cpu).try_fold(f64::MAX, |least, cpu| Some(least.min(cpu?)));
        Some(fastest? / self.own(ours)?.cpu)
    }

    /// How much of the rate in the smallest group is left at this size.
    fn kept(self, row: Row) -> Option<f64> {
        let smaller = self.results.sizes().into_iter().filter(|&members| members < self.members);
        let smallest = smaller.filter_map(|members| Self { members, ..self }.own(row)).next()?;
        Some(smallest.cpu / self.own(row)?.cpu)
    }
}
