//! What it costs to open a link between two nodes that hold much, and differ by one message.

use std::io::Cursor;
use std::time::Duration;

use kinlog::PeerState;
use kinlog_core::Author;
use kinlog_core::crypto::{Identity, Secrets};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use tokio::time::{Instant, sleep};

use crate::bundle;
use crate::common::{Result, history};
use crate::figure::Figure;
use crate::pair::{Pair, Shared, absent_members, export, pause, seed};
use crate::relay::Path;

const PATH: Path = Path::new(64, 200);
/// The bytes are counted for this much longer, so that acknowledgements are among them.
const TAIL: Duration = Duration::from_secs(2);

/// One group, in which each of so many members has written a message.
pub(crate) async fn authors(count: usize) -> Result<Vec<Figure>> {
    let pair = Pair::new(PATH).await?;
    let group = pair.group(&absent_members(count)).await?;
    let messages = sign_messages(&export(&group.at_ann).await?, count)?;
    for node in [&pair.ann, &pair.bob] {
        if node.import(Cursor::new(messages.clone())).await?.taken != count as u64 {
            return Err("the authors' messages were not taken".into());
        }
    }
    open(pair, &group, &format!("{count} authors")).await
}

/// So many groups of the two, with a message in each.
pub(crate) async fn groups(count: usize) -> Result<Vec<Figure>> {
    let pair = Pair::new(PATH).await?;
    for number in 1..count {
        let group = pair.ann.create_group("measured").await?;
        group.add([pair.bob.id()]).await?;
        group.publish(history::message(number)).await?;
        pair.bob.import(Cursor::new(export(&group).await?)).await?;
    }
    let group = pair.group(&[]).await?;
    open(pair, &group, &format!("{count} groups")).await
}

async fn open(pair: Pair, group: &Shared, held: &str) -> Result<Vec<Figure>> {
    let message = group.at_ann.publish(history::message(0)).await?;
    let start = Instant::now();
    pair.connect().await?;
    group.arrival(message).await?;
    while !pair.bob.connections().await?.iter().any(|link| link.state == PeerState::Connected) {
        pause(start, "the link is in step").await?;
    }
    let time = start.elapsed();
    sleep(TAIL).await;
    let kilobytes = pair.relay.bytes() as f64 / 1e3;
    pair.close().await;
    let what = format!("Opening a link at 64 kbit/s, with {held} and one new message");
    Ok(vec![
        Figure::new(what, time.as_secs_f64(), "s"),
        Figure::new("The bytes that it took", kilobytes, "kB").at_most(30.0),
    ])
}

/// A bundle with one message by each absent member. A node for each would take minutes to open.
fn sign_messages(membership: &[u8], count: usize) -> Result<Vec<u8>> {
    let first = Identity::from_seed(&seed(0));
    let (group, keys) = bundle::read(membership, &first)?;
    let epoch = keys.writing_epoch(&group).ok_or("a member has no key")?;
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut entries = Vec::new();
    for number in 0..count {
        let mut secrets = Secrets::new(Identity::from_seed(&seed(number)));
        let mut author = Author { secrets: &mut secrets, rng: &mut rng, time: 0 };
        entries.push(author.publish(
            &group,
            &keys,
            epoch,
            &[history::message(number).as_bytes()],
        )?);
    }
    Ok(bundle::write(group.id(), &entries, &first))
}
