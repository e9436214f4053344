//! Ten admins, who hear nothing of each other, each exclude a member. Then they meet, and repair.

use kinlog::Group;

use super::device;
use super::parcel::Packer;
use super::witnesses::Welcome;
use super::{Member, Participants};
use crate::Result;
use crate::measure::{Bench, Row, Sample};

const ADMINS: usize = 10;
/// If so many rounds of repair do not settle the group, it is taken never to settle.
const MOST_ROUNDS: usize = 10;

struct Admin {
    number: usize,
    group: Group,
    member: Member,
}

pub(super) async fn run(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let (_founder, group) = participants.founder().await?;
    // The admins and those whom they exclude alternate, all across the group.
    let spread = participants.spread(2 * ADMINS);
    let (pairs, _) = spread.as_chunks::<2>();
    group.promote(pairs.iter().map(|&[admin, _]| device::id(admin))).await?;
    let welcome = Welcome::to(&group).await?;

    for (row, repairers) in [(Row::Partition, 1), (Row::PartitionAllRepair, ADMINS)] {
        if !bench.wants(&[row]) {
            continue;
        }
        let mut admins = Vec::new();
        for &[number, excluded] in pairs {
            let member = participants.member(number).await?;
            let group = welcome.parcel.deliver(&member.node).await?;
            group.exclude([device::id(excluded)]).await?;
            admins.push(Admin { number, group, member });
        }
        bench.record(row, settle(&admins, repairers, welcome.packer()).await?);

        let Admin { number, group, .. } = &admins[0];
        assert_eq!(group.status().await?.members, bench.members - ADMINS);
        // This witness was excluded by another admin than the one who publishes.
        let [_, excluded] = pairs[ADMINS - 1];
        welcome.witnesses(participants, excluded).await?.check(*number, group).await?;
    }
    Ok(())
}

/// Counts every entry that is written from the start of the partition, once.
async fn settle(admins: &[Admin], repairers: usize, mut packer: Packer) -> Result<Sample> {
    let mut bytes = exchange(admins, &mut packer).await?;
    let mut rounds = 0;
    while !all_agree(admins).await? {
        rounds += 1;
        if rounds > MOST_ROUNDS {
            return Err(format!("{MOST_ROUNDS} rounds of repair did not settle the group").into());
        }
        for admin in &admins[..repairers] {
            admin.group.repair().await?;
        }
        bytes += exchange(admins, &mut packer).await?;
    }
    Ok(Sample { rounds: rounds as f64, ..Sample::default() }.with_bytes(bytes))
}

/// Gives each admin what the others have written since the last exchange, and returns its size.
async fn exchange(admins: &[Admin], packer: &mut Packer) -> Result<usize> {
    let mut parcels = Vec::new();
    for admin in admins {
        parcels.push((admin.number, packer.pack_from(admin.number, &admin.group).await?));
    }
    parcels.retain(|(_, parcel)| parcel.entries > 0);
    for (author, parcel) in &parcels {
        for admin in admins.iter().filter(|admin| admin.number != *author) {
            parcel.import(&admin.member.node).await?;
        }
    }
    Ok(parcels.iter().map(|(_, parcel)| parcel.bytes).sum())
}

/// Whether every admin is settled, and holds the key of the same epoch.
async fn all_agree(admins: &[Admin]) -> Result<bool> {
    let digest = admins[0].group.status().await?.digest;
    for admin in admins {
        let status = admin.group.status().await?;
        if !(status.settled && status.has_key && status.digest == digest) {
            return Ok(false);
        }
    }
    Ok(true)
}
