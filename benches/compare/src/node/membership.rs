//! Creating and joining.

use kinlog::Group;

use super::device::{self, FOUNDER};
use super::parcel::{Packer, Parcel};
use super::witnesses::BEFORE;
use super::{Member, Participants, can_read};
use crate::Result;
use crate::measure::{Bench, MEMBERS_FOR_EACH_EXCLUSION, Row, Sample};

pub(super) async fn create(bench: &mut Bench, participants: &Participants) -> Result<()> {
    for _ in 0..bench.runs {
        let founder = participants.member(FOUNDER).await?;
        let (group, sample) = founder.time(participants.found(&founder.node)).await?;
        let status = group.status().await?;
        assert!(status.settled && status.members == bench.members, "{status:?}");
        let parcel = Packer::default().pack(&group).await?;
        bench.record(Row::Create, sample.with_bytes(parcel.bytes));
    }
    Ok(())
}

pub(super) async fn join(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (_founder, group) = participants.founder().await?;
    let mut packer = Packer::default();
    let welcome = packer.pack(&group).await?;
    group.publish(BEFORE).await?;
    let greeting = packer.pack(&group).await?;
    for _ in 0..bench.runs {
        let reader = participants.reader().await?;
        let sample = take_key(&reader, &welcome, &group).await?;
        assert!(can_read(&greeting.deliver(&reader.node).await?, BEFORE).await?);
        bench.record(Row::Join, sample);
    }
    Ok(())
}

/// The founder excludes members from all over the group, one at a time, and then adds a newcomer.
pub(super) async fn join_after_exclusions(
    bench: &mut Bench,
    participants: &Participants,
) -> Result<()> {
    let (_founder, group) = participants.founder().await?;
    group.publish(BEFORE).await?;
    let excluded = participants.spread(bench.members / MEMBERS_FOR_EACH_EXCLUSION);
    for &member in &excluded {
        group.exclude([device::id(member)]).await?;
    }
    group.add([device::id(bench.members)]).await?;
    let status = group.status().await?;
    assert!(status.settled && status.members == bench.members - excluded.len() + 1, "{status:?}");

    let history = Packer::default().pack(&group).await?;
    let newcomer = participants.member(bench.members).await?;
    let sample = take_key(&newcomer, &history, &group).await?;
    assert!(can_read(&newcomer.node.group(group.id()).await?, BEFORE).await?);
    bench.record(Row::Newcomer, sample);
    Ok(())
}

/// Times a member that takes some entries, which leaves it holding the founder's key.
pub(super) async fn take_key(member: &Member, parcel: &Parcel, founders: &Group) -> Result<Sample> {
    let ((), sample) = member.time(parcel.import(&member.node)).await?;
    let status = member.node.group(founders.id()).await?.status().await?;
    assert!(status.has_key && status.digest == founders.status().await?.digest, "{status:?}");
    Ok(sample.with_bytes(parcel.bytes))
}
