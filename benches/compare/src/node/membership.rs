//! Creating, joining and excluding.

use kinlog::{Group, Node, seams};

use super::device::FOUNDER;
use super::parcel::{Packer, Parcel};
use super::{Member, Participants, can_read};
use crate::Result;
use crate::measure::{Bench, Row, Sample};

const BEFORE: &[u8] = b"for everyone";
const AFTER: &[u8] = b"for those who remain";

/// A remaining member and the first to be excluded, who both held the group beforehand.
struct Witnesses {
    reader: Member,
    excluded: Member,
    packer: Packer,
}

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

/// The founder's node is opened afresh for each exclusion, and so has no pairwise secrets.
pub(super) async fn exclude_cold(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (mut founder, mut group) = participants.founder().await?;
    let mut witnesses = Witnesses::of(&group, participants).await?;
    for run in 0..bench.runs {
        let id = group.id();
        let Member { node, device } = founder;
        drop((group, node));
        founder = Member::on(device).await?;
        group = founder.node.group(id).await?;
        // Opening its own copy of the key gives it the secret that it shares with itself.
        assert!(cold(&founder.node, &group).await? >= bench.members - run - 1);
        let sample = exclude(&founder, &group, participants, run).await?;
        let parcel = witnesses.packer.pack(&group).await?;
        parcel.deliver(&witnesses.reader.node).await?;
        bench.record(Row::Exclude, sample.with_bytes(parcel.bytes));
        if run == 0 {
            witnesses.check(&group).await?;
        }
    }
    Ok(())
}

/// The founder's node has stayed open since it sealed the first key to everyone.
pub(super) async fn exclude_warm(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (founder, group) = participants.founder().await?;
    let mut witnesses = Witnesses::of(&group, participants).await?;
    for run in 0..bench.runs {
        assert!(cold(&founder.node, &group).await? <= 1);
        let sample = exclude(&founder, &group, participants, run).await?;
        let parcel = witnesses.packer.pack(&group).await?;
        bench.record(Row::ExcludeWarm, sample.with_bytes(parcel.bytes));
        bench.record(Row::ReceiveExclusion, take_key(&witnesses.reader, &parcel, &group).await?);
        if run == 0 {
            witnesses.check(&group).await?;
        }
    }
    Ok(())
}

impl Witnesses {
    async fn of(group: &Group, participants: &Participants) -> Result<Self> {
        let reader = participants.reader().await?;
        let excluded = participants.member(1).await?;
        group.publish(BEFORE).await?;
        let mut packer = Packer::default();
        let welcome = packer.pack(group).await?;
        for member in [&reader, &excluded] {
            assert!(can_read(&welcome.deliver(&member.node).await?, BEFORE).await?);
        }
        Ok(Self { reader, excluded, packer })
    }

    async fn check(&mut self, group: &Group) -> Result<()> {
        group.publish(AFTER).await?;
        let parcel = self.packer.pack(group).await?;
        assert!(can_read(&parcel.deliver(&self.reader.node).await?, AFTER).await?);

        // The excluded member is given every entry, so that only the lack of a key can stop it from
        // reading.
        Packer::default().pack(group).await?.leak(&self.excluded.node).await?;
        let theirs = self.excluded.node.group(group.id()).await?;
        let page = theirs.messages().next_page().await?.ok_or("it holds no message")?;
        let bodies = Vec::from_iter(page.messages.iter().map(|message| &message.body[..]));
        assert_eq!(
            (bodies, page.unreadable.len()),
            (vec![BEFORE], 1),
            "the excluded member reads on"
        );
        Ok(())
    }
}

/// Each run excludes one more member of the same group.
async fn exclude(
    founder: &Member,
    group: &Group,
    participants: &Participants,
    run: usize,
) -> Result<Sample> {
    let before = group.status().await?;
    let ((), sample) =
        founder.time(async { Ok(group.exclude([participants.others[run]]).await?) }).await?;
    let after = group.status().await?;
    assert!(after.settled && after.epoch != before.epoch && after.members == before.members - 1);
    Ok(sample)
}

/// Times a member that takes some entries, which leaves it holding the founder's key.
async fn take_key(member: &Member, parcel: &Parcel, founders: &Group) -> Result<Sample> {
    let ((), sample) = member.time(parcel.import(&member.node)).await?;
    let status = member.node.group(founders.id()).await?.status().await?;
    assert!(status.has_key && status.digest == founders.status().await?.digest, "{status:?}");
    Ok(sample.with_bytes(parcel.bytes))
}

async fn cold(node: &Node, group: &Group) -> Result<usize> {
    Ok(seams::cold_members(node, group.id()).await?)
}
