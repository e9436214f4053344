//! Excluding one member, and receiving that.

use kinlog::{Format, Group, GroupOptions, seams};

use super::device::{self, FOUNDER};
use super::membership::take_key;
use super::witnesses::Welcome;
use super::{Member, Participants};
use crate::Result;
use crate::measure::{Bench, Row, Sample};

/// Warm exclusions for each run. They are quick, and the worst of only a few would say little.
const WARM_A_RUN: usize = 8;
/// Excluding the founder needs a new admin's node each time, and a key for every member.
const FEW_RUNS: usize = 3;

/// The founder's node is opened afresh for each exclusion.
pub(super) async fn cold(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (mut founder, group) = participants.founder().await?;
    let spread = participants.spread(bench.runs);
    let mut witnesses = Welcome::to(&group).await?.witnesses(participants, spread[0]).await?;
    let id = group.id();
    drop(group);
    for &member in &spread {
        founder = founder.reopen().await?;
        let group = founder.node.group(id).await?;
        let sample = exclude(&founder, &group, member).await?;
        let parcel = witnesses.packer.pack(&group).await?;
        take_key(&witnesses.reader, &parcel, &group).await?;
        bench.record(Row::Exclude, sample.with_bytes(parcel.bytes));
        if member == spread[0] {
            witnesses.check(FOUNDER, &group).await?;
        }
    }
    Ok(())
}

/// The founder's node has stayed open since it added everyone.
pub(super) async fn warm(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (founder, group) = participants.founder().await?;
    let spread = participants.spread((WARM_A_RUN * bench.runs).min(bench.members / 4));
    let mut witnesses = Welcome::to(&group).await?.witnesses(participants, spread[0]).await?;
    for &member in &spread {
        let sample = exclude(&founder, &group, member).await?;
        let parcel = witnesses.packer.pack(&group).await?;
        bench.record(Row::ExcludeWarm, sample.with_bytes(parcel.bytes));
        bench.record(Row::ReceiveExclusion, take_key(&witnesses.reader, &parcel, &group).await?);
        if member == spread[0] {
            witnesses.check(FOUNDER, &group).await?;
        }
    }
    Ok(())
}

/// A second admin, whose node was just opened, excludes the founder. The founder made every node of
/// the tree, so none can be used again. Each run starts from the same entries.
pub(super) async fn of_founder(
    bench: &mut Bench,
    participants: &Participants,
    row: Row,
    format: Format,
) -> Result<()> {
    let second = participants.spread(1)[0];
    let founder = participants.member(FOUNDER).await?;
    let group = participants.found_with(&founder.node, GroupOptions::new().format(format)).await?;
    group.promote([device::id(second)]).await?;
    let welcome = Welcome::to(&group).await?;
    for run in 0..bench.runs.min(FEW_RUNS) {
        let admin = participants.member(second).await?;
        welcome.parcel.import(&admin.node).await?;
        let admin = admin.reopen().await?;
        let group = admin.node.group(group.id()).await?;
        if format == Format::V1 {
            // Opening its own copy of the key gives it the secret that it shares with the founder.
            assert!(seams::cold_members(&admin.node, group.id()).await? >= bench.members - 2);
        }
        let sample = exclude(&admin, &group, FOUNDER).await?;
        let parcel = welcome.packer().pack_from(second, &group).await?;
        bench.record(row, sample.with_bytes(parcel.bytes));
        if run == 0 {
            welcome.witnesses(participants, FOUNDER).await?.check(second, &group).await?;
        }
    }
    Ok(())
}

async fn exclude(admin: &Member, group: &Group, member: usize) -> Result<Sample> {
    let who = device::id(member);
    let before = group.status().await?;
    let ((), sample) = admin.time(async { Ok(group.exclude([who]).await?) }).await?;
    let after = group.status().await?;
    assert!(after.settled && after.epoch != before.epoch && after.members == before.members - 1);
    Ok(sample)
}
