//! Ingest when every member writes in turn, which scatters the index and repeats no key.

use kinlog::Group;
use kinlog_core::Entry;
use kinlog_core::crypto::{Identity, Nonce};
use kinlog_core::entry::{Body, Ciphertext, Header, Kind, SeatRef, Stamp};

use super::device::{Device, FOUNDER, seed};
use super::messages::MANY;
use super::parcel::Packer;
use super::{Member, Participants};
use crate::Result;
use crate::measure::{Bench, MESSAGE_BYTES, Row};

pub(super) async fn ingest(bench: &mut Bench, participants: &Participants) -> Result<()> {
    let founder = Member::on(Device::new(FOUNDER, None)?).await?;
    let group = participants.found(&founder.node).await?;
    let welcome = Packer::default().pack(&group).await?;
    // The reader is the last member, and writes nothing.
    let messages = welcome.refilled(&in_turn(&group, bench.members - 2).await?);
    for _ in 0..bench.runs {
        let reader = participants.reader().await?;
        let group = welcome.deliver(&reader.node).await?;
        let ((), sample) = reader.time(messages.import(&reader.node)).await?;
        let mut pages = group.messages();
        let mut listed = 0;
        while let Some(page) = pages.next_page().await? {
            listed += page.unreadable.len();
        }
        assert_eq!(listed, MANY);
        bench.record(Row::IngestCrowd, sample.per(MANY));
    }
    Ok(())
}

/// Ingest decrypts nothing, so these carry filler, and their writers need no node and no key.
async fn in_turn(group: &Group, writers: usize) -> Result<Vec<Entry>> {
    let epoch = group.status().await?.epoch.ok_or("the group has no epoch")?;
    let trail = group.entries().next_page().await?.unwrap_or_default();
    let seating =
        trail.iter().find(|entry| entry.kind == "add-member").ok_or("nobody was added")?;
    let mut entries: Vec<Entry> = Vec::new();
    for number in 0..MANY {
        let identity = Identity::from_seed(&seed(1 + number % writers));
        let header = Header {
            group: Some(group.id()),
            seq: 1 + (number / writers) as u64,
            prev: number.checked_sub(writers).map(|earlier| entries[earlier].id()),
            seat: Some(SeatRef { entry: seating.id, index: (number % writers) as u32 }),
            stamp: Some(Stamp { epoch, clock: 1 + number as u64, count: 1 }),
            ..Header::new(Kind::MESSAGE, identity.id(), 0)
        };
        // An array's head, a byte string's, and the cipher's tag.
        let encrypted = vec![0; 1 + 3 + MESSAGE_BYTES + 16].into();
        let body = Body::Message(Ciphertext { nonce: Nonce([0; 24]), encrypted });
        entries.push(Entry::sign(header, body, &identity)?);
    }
    Ok(entries)
}
