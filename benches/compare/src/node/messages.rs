//! Sending and receiving messages.

use kinlog::Group;
use tokio::task::JoinSet;

use super::device::{Device, FOUNDER};
use super::parcel::{Packer, Parcel};
use super::{Cast, Member, read};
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

/// How an application hands its messages in.
#[derive(Clone, Copy)]
enum Habit {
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

pub(super) async fn run(bench: &mut Bench, cast: &Cast) -> Result<()> {
    for (row, habit, count) in [
        (Row::Send, Habit::OneAtATime, LONE),
        (Row::SendConcurrent, Habit::Concurrent, BATCHED),
        (Row::SendBatch, Habit::Batch, BATCHED),
    ] {
        if bench.wants(&[row]) {
            send(bench, cast, row, habit, count).await?;
        }
    }
    if bench.wants(&[Row::Receive, Row::Ingest]) {
        let written = written(cast, Habit::OneAtATime, MANY).await?;
        assert_eq!(written.messages.entries, MANY);
        receive(bench, cast, Row::Receive, &written).await?;
        receive(bench, cast, Row::Ingest, &written).await?;
    }
    if bench.wants(&[Row::ReceiveBatched]) {
        let written = written(cast, Habit::Concurrent, BATCHED).await?;
        receive(bench, cast, Row::ReceiveBatched, &written).await?;
    }
    Ok(())
}

/// Each run has a new group, since a log in memory would otherwise grow with the number of runs.
async fn send(bench: &mut Bench, cast: &Cast, row: Row, habit: Habit, count: usize) -> Result<()> {
    for run in 1..=bench.runs {
        let (founder, group) = cast.founder().await?;
        let mut packer = Packer::default();
        let welcome = packer.pack(&group).await?;
        let ((), sample) = founder.time(publish(&group, habit, count)).await?;
        let parcel = packer.pack(&group).await?;
        bench.record(row, sample.with_bytes(parcel.bytes).per(count));
        if run == bench.runs {
            let reader = cast.reader().await?;
            welcome.deliver(&reader.node).await?;
            read_all(&parcel.deliver(&reader.node).await?, count).await?;
        }
    }
    Ok(())
}

/// Only [`Row::Ingest`] stops its clock before the messages have been read back and decrypted.
async fn receive(
    bench: &mut Bench,
    cast: &Cast,
    row: Row,
    &Written { ref welcome, ref messages, count }: &Written,
) -> Result<()> {
    if !bench.wants(&[row]) {
        return Ok(());
    }
    for _ in 0..bench.runs {
        let reader = cast.reader().await?;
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

/// The writer is not timed, so it is spared the disk.
async fn written(cast: &Cast, habit: Habit, count: usize) -> Result<Written> {
    let founder = Member::on(Device::new(FOUNDER, None)?).await?;
    let (group, mut packer) = (cast.found(&founder.node).await?, Packer::default());
    let welcome = packer.pack(&group).await?;
    publish(&group, habit, count).await?;
    Ok(Written { welcome, messages: packer.pack(&group).await?, count })
}

async fn publish(group: &Group, habit: Habit, count: usize) -> Result<()> {
    match habit {
        Habit::OneAtATime => publish_each(group.clone(), 0..count).await?,
        Habit::Concurrent => {
            let share = |first| publish_each(group.clone(), (first..count).step_by(PUBLISHERS));
            let tasks: JoinSet<_> = (0..PUBLISHERS).map(share).collect();
            tasks.join_all().await.into_iter().collect::<Result<(), _>>()?;
        }
        Habit::Batch => {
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
