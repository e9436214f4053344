//! kinlog's side: real nodes, driven through the public calls.
//!
//! All nodes share the process, but only the one that is being timed has anything to do.

mod crowd;
mod device;
mod exclusions;
mod membership;
mod messages;
mod parcel;
mod partition;
mod witnesses;

use std::path::PathBuf;

use kinlog::{Format, Group, GroupOptions, IdentityId, Node};

use self::device::{Device, FOUNDER};
use crate::Result;
use crate::measure::{Bench, Row, Sample, Stopwatch};

/// Who the members are, and where their nodes are kept.
struct Participants {
    /// Everyone but the founder, so member `n` is at `n - 1`.
    others: Vec<IdentityId>,
    parent: Option<PathBuf>,
}

/// A member's open node. The fields are dropped in order, so the folder goes last.
struct Member {
    node: Node,
    device: Device,
}

pub(crate) fn run(bench: &mut Bench, on_disk: bool) -> Result<()> {
    let participants = Participants {
        others: (1..bench.members).map(device::id).collect(),
        parent: on_disk.then(|| bench.dir.clone()),
    };
    let rows = async {
        if bench.wants(&[Row::Create]) {
            membership::create(bench, &participants).await?;
        }
        if bench.wants(&[Row::Join]) {
            membership::join(bench, &participants).await?;
        }
        if bench.wants(&[Row::Exclude]) {
            exclusions::cold(bench, &participants).await?;
        }
        if bench.wants(&[Row::ExcludeWarm, Row::ReceiveExclusion]) {
            exclusions::warm(bench, &participants).await?;
        }
        for (row, format) in [(Row::ExcludeBuilder, Format::V2), (Row::ExcludePlain, Format::V1)] {
            if bench.wants(&[row]) {
                exclusions::of_founder(bench, &participants, row, format).await?;
            }
        }
        if bench.wants(&[Row::Newcomer]) {
            membership::join_after_exclusions(bench, &participants).await?;
        }
        if bench.wants(&[Row::Partition, Row::PartitionAllRepair]) {
            partition::run(bench, &participants).await?;
        }
        if bench.wants(&[Row::IngestCrowd]) {
            crowd::ingest(bench, &participants).await?;
        }
        messages::run(bench, &participants).await
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(rows)
}

impl Participants {
    async fn member(&self, number: usize) -> Result<Member> {
        Member::on(Device::new(number, self.parent.as_deref())?).await
    }

    /// The numbers of `count` members at even distances, without the founder or the reader.
    fn spread(&self, count: usize) -> Vec<usize> {
        let between = self.others.len() - 1;
        (0..count).map(|nth| 1 + (2 * nth + 1) * between / (2 * count)).collect()
    }

    /// The member who receives. It is listed last, so that no search for it ends early.
    async fn reader(&self) -> Result<Member> {
        self.member(self.others.len()).await
    }

    async fn found(&self, node: &Node) -> Result<Group> {
        self.found_with(node, GroupOptions::new()).await
    }

    async fn found_with(&self, node: &Node, options: GroupOptions) -> Result<Group> {
        let group = node.create_group_with("compare", options).await?;
        group.add(self.others.iter().copied()).await?;
        Ok(group)
    }

    async fn founder(&self) -> Result<(Member, Group)> {
        let founder = self.member(FOUNDER).await?;
        let group = self.found(&founder.node).await?;
        Ok((founder, group))
    }
}

impl Member {
    async fn on(device: Device) -> Result<Self> {
        Ok(Self { node: device.open().await?, device })
    }

    /// Closes the node and opens it again, so that it has only what its storage holds.
    async fn reopen(self) -> Result<Self> {
        let Self { node, device } = self;
        node.close().await;
        drop(node);
        Self::on(device).await
    }

    /// Times some work of this node, and counts its syncs.
    async fn time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Sample)> {
        let before = self.node.metrics().await?.disk_syncs;
        let watch = Stopwatch::start();
        let result = work.await?;
        let sample = watch.stop();
        let syncs = (self.node.metrics().await?.disk_syncs - before) as f64;
        Ok((result, Sample { syncs, ..sample }))
    }
}

/// Decrypts every message that shows, and returns how many there are.
async fn read(group: &Group, mut visit: impl FnMut(&[u8])) -> Result<usize> {
    let mut pages = group.messages();
    let mut count = 0;
    while let Some(page) = pages.next_page().await? {
        page.messages.iter().for_each(|message| visit(&message.body));
        count += page.messages.len();
    }
    Ok(count)
}

async fn can_read(group: &Group, body: &[u8]) -> Result<bool> {
    let mut found = false;
    read(group, |read| found |= read == body).await?;
    Ok(found)
}
