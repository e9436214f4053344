//! What a slow, lossy or broken path does to the time that entries take.

use std::time::Duration;

use kinlog::MessageId;
use tokio::time::{Instant, sleep};

use crate::common::Result;
use crate::figure::Figure;
use crate::pair::{Pair, Shared, absent_members, pause};
use crate::relay::Path;

const SLOW: Path = Path::new(256, 200);
/// It takes over three minutes to cross the slow path.
const BACKLOG_BYTES: usize = 6_000_000;
/// How many exclusions, and how many messages in another group, are timed behind one backlog.
const SAMPLES: usize = 5;
/// The pause before each, in which the backlog takes the path again.
const BETWEEN: Duration = Duration::from_millis(2_700);

/// Times exclusions, and messages in another group, while messages of this size fill the path.
pub(crate) async fn backlog(size: usize) -> Result<Vec<Figure>> {
    let pair = Pair::new(SLOW).await?;
    let others = absent_members(SAMPLES);
    let (busy, quiet) = (pair.group(&others).await?, pair.group(&[]).await?);
    let last = publish(&busy, BACKLOG_BYTES / size, size).await?;
    pair.connect().await?;
    let start = Instant::now();
    while pair.relay.bytes() < 100_000 {
        pause(start, "the backlog flows").await?;
    }

    let (mut exclusion, mut message) = (Duration::ZERO, Duration::ZERO);
    for other in others {
        sleep(BETWEEN).await;
        let start = Instant::now();
        busy.at_ann.exclude([other]).await?;
        let digest = busy.at_ann.status().await?.digest;
        while !busy.at_bob.status().await.map(|at| at.digest == digest && at.has_key)? {
            pause(start, "an exclusion arrives").await?;
        }
        exclusion = exclusion.max(start.elapsed());
        sleep(BETWEEN).await;
        message = message.max(quiet.arrival(quiet.at_ann.publish("hello").await?).await?);
    }
    // Unless something was slow anyway, a backlog that ran out would make the figures look good.
    if busy.has_arrived(last).await && exclusion.max(message) < Duration::from_secs(5) {
        return Err("the backlog ran out before the last sample".into());
    }
    pair.close().await;

    let size = if size < 1_000_000 { format!("{} kB", size / 1000) } else { "1 MB".into() };
    let figure = |what, worst: Duration| {
        let what = format!("{what}, behind {size} messages at 256 kbit/s: the worst of {SAMPLES}");
        Figure::new(what, worst.as_secs_f64(), "s").at_most(5.0)
    };
    Ok(vec![
        figure("An exclusion and its new key", exclusion),
        figure("A small message in another group", message),
    ])
}

pub(crate) async fn outages() -> Result<Vec<Figure>> {
    let outages = Some((Duration::from_secs(22), Duration::from_secs(13)));
    let (time, bytes) = transfer(Path { outages, ..SLOW }, 1, 1_000_000).await?;
    let what = "A 1 MB message at 256 kbit/s, on a path that is out for 13 s in every 35";
    Ok(vec![
        Figure::new(what, time.as_secs_f64(), "s"),
        Figure::new("The bytes that it took", bytes as f64 / 1e6, "MB"),
    ])
}

/// The rate at which 100 kB messages cross a path of 10 Mbit/s and 50 ms, from the dial on.
pub(crate) async fn loss(percent: u32, messages: usize) -> Result<Vec<Figure>> {
    let path = Path { loss: f64::from(percent) / 100.0, ..Path::new(10_000, 50) };
    let (time, _) = transfer(path, messages, 100_000).await?;
    let what = format!("Messages at 10 Mbit/s and 50 ms, with {percent}% loss each way");
    Ok(vec![Figure::new(what, messages as f64 * 0.8 / time.as_secs_f64(), "Mbit/s")])
}

/// The time and the bytes from the dial until Bob can read the last message.
async fn transfer(path: Path, count: usize, size: usize) -> Result<(Duration, u64)> {
    let pair = Pair::new(path).await?;
    let group = pair.group(&[]).await?;
    let last = publish(&group, count, size).await?;
    pair.connect().await?;
    let cost = (group.arrival(last).await?, pair.relay.bytes());
    pair.close().await;
    Ok(cost)
}

/// Ann publishes each message in an entry of its own. Returns the last.
async fn publish(group: &Shared, count: usize, size: usize) -> Result<MessageId> {
    let body = vec![b'x'; size];
    for _ in 1..count {
        group.at_ann.publish(&body).await?;
    }
    Ok(group.at_ann.publish(&body).await?)
}
