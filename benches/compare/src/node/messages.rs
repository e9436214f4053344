//! Sending and receiving messages.

use kinlog::Group;
use tokio::task::JoinSet;

use super::device::{Device, FOUNDER};
use super::parcel::{Packer, Parcel};
use super::{Member, Participants, read};
use crate::Result;
use crate::measure::{Bench, Row, message};

/// Messages in one run, when each waits for its own sync.
const LONE: usize = 500;
/// Messages in one run of a batched row: enough that saving the index of the roster, which falls
/// due once meanwhile, is not taken for a cost of each.
const BATCHED: usize = 131_072;
/// Messages in one run of any other row.
pub(super) const MANY: usize = 16_384;
/// Tasks that publish at once. Each awaits one message before it sends the next.
const PUBLISHERS: usize = 1024;

/// How an application submits its messages.
#[derive(Clone, Copy)]
enum Submission {
    OneAtATime,
    Concurrent,
    Batch,
}

/// A group, and then its messages.
struct Written {
    welcome: Parcel,
    messages: Parcel,
    count: usize,
}

pub(super) async fn run(bench: &mut Bench, participants: &Participants) -> Result<()> {
    for (row, submission, count) in [
        (Row::Send, Submission::OneAtATime, LONE),
        (Row::SendConcurrent, Submission::Concurrent, BATCHED),
        (Row::SendBatch, Submission::Batch, BATCHED),
    ] {
        if bench.wants(&[row]) {
            send(bench, participants, row, submission, count).await?;
        }
    }
    if bench.wants(&[Row::Receive, Row::Ingest]) {
        let written = written(participants, Submission::OneAtATime, MANY).await?;
        assert_eq!(written.messages.entries, MANY);
        receive(bench, participants, Row::Receive, &written).await?;
        receive(bench, participants, Row::Ingest, &written).await?;
    }
    if bench.wants(&[Row::ReceiveBatched]) {
        let written = written(participants, Submission::Concurrent, BATCHED).await?;
        receive(bench, participants, Row::ReceiveBatched, &written).await?;
    }
    Ok(())
}

/// Each run has a new group, since a log in memory would otherwise grow with the number of runs.
/// Only the last run's messages are exported and read, which takes longer than sending them.
async fn send(
    bench: &mut Bench,
    participants: &Participants,
    row: Row,
    submission: Submission,
    count: usize,
) -> Result<()> {
    let mut samples = Vec::new();
    for _ in 1..bench.runs {
        let (founder, group) = participants.founder().await?;
        samples.push(founder.time(publish(&group, submission, count)).await?.1);
    }
    let (founder, group) = participants.founder().await?;
    let mut packer = Packer::default();
    let welcome = packer.pack(&group).await?;
    samples.push(founder.time(publish(&group, submission, count)).await?.1);
    let parcel = packer.pack(&group).await?;
    let reader = participants.reader().await?;
    welcome.deliver(&reader.node).await?;
    read_all(&parcel.deliver(&reader.node).await?, count).await?;
    for sample in samples {
        bench.record(row, sample.with_bytes(parcel.bytes).per(count));
    }
    Ok(())
}

/// Only [`Row::Ingest`] stops its clock before the messages have been read back and decrypted.
async fn receive(
    bench: &mut Bench,
    participants: &Participants,
    row: Row,
    &Written { ref welcome, ref messages, count }: &Written,
) -> Result<()> {
    if !bench.wants(&[row]) {
        return Ok(());
    }
    for _ in 0..bench.runs {
        let reader = participants.reader().await?;
        let group = welcome.deliver(&reader.node).await?;
        let take = async {
            messages.deliver(&reader.node).await?;
            if row == Row::Ingest { Ok(()) } else { read_all(&group, count).await }
        };
        let ((), sample) = reader.time(take).await?;
        if row == Row::Ingest {
            read_all(&group, count).await?;
        }
        bench.record(row, sample.with_bytes(messages.bytes).per(count));
    }
    Ok(())
}

/// The writer is not timed, so it keeps its log in memory.
async fn written(
    participants: &Participants,
    submission: Submission,
    count: usize,
) -> Result<Written> {
    let founder = Member::on(Device::new(FOUNDER, None)?).await?;
    let group = participants.found(&founder.node).await?;
    let mut packer = Packer::default();
    let welcome = packer.pack(&group).await?;
    publish(&group, submission, count).await?;
    Ok(Written { welcome, messages: packer.pack(&group).await?, count })
}

async fn publish(group: &Group, submission: Submission, count: usize) -> Result<()> {
    match submission {
        Submission::OneAtATime => publish_each(group.clone(), 0..count).await?,
        Submission::Concurrent => {
            let share = |first| publish_each(group.clone(), (first..count).step_by(PUBLISHERS));
            let tasks: JoinSet<_> = (0..PUBLISHERS).map(share).collect();
            tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;
        }
        Submission::Batch => {
            for first in (0..count).step_by(PUBLISHERS) {
                group.publish_batch((first..count).take(PUBLISHERS).map(message)).await?;
            }
        }
    }
    Ok(())
}

async fn publish_each(
    group: Group,
    numbers: impl Iterator<Item = usize>,
) -> Result<(), kinlog::Error> {
    for number in numbers {
        group.publish(message(number)).await?;
    }
    Ok(())
}

/// Reads the group, and checks that it has each of the messages once.
async fn read_all(group: &Group, count: usize) -> Result<()> {
    let mut seen = vec![false; count];
    let note = |body: &[u8]| {
        let number = u64::from_be_bytes(*body.first_chunk().expect("it is numbered")) as usize;
        seen[number] = body == message(number);
    };
    assert_eq!(read(group, note).await?, count);
    assert!(!seen.contains(&false));
    Ok(())
}
