//! The size of a phone's folder over a year of a team's chat, with and without a retention.
//!
//! The phone's node is opened ten times a day. Each time it stays for thirty messages, which arrive one by
//! one, and of which a tenth are its own. Its index is never rebuilt, unless it compacts by itself.

use std::path::Path;
use std::time::Duration;

use kinlog::{Group, GroupOptions};
use rand::RngExt;
use tokio::time::sleep;

use crate::files::bytes_under;
use crate::table::{Figure, megabytes};
use crate::team::{self, HUB, Team};
use crate::{Result, history, scratch};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MEMBERS: u8 = 10;
const PHONE: u8 = MEMBERS - 1;
const VISITS_A_DAY: u32 = 10;
const MESSAGES_A_VISIT: u32 = 30;
const BETWEEN_MESSAGES: Duration = Duration::from_secs(2);
const RETENTION_DAYS: u32 = 30;
const TARGET_BYTES: u64 = 75_000_000;
const TARGET_BYTES_WITH_RETENTION: u64 = 10_000_000;
/// In a shorter log, the room that any index takes can be over a third.
const SHORT_LOG_BYTES: u64 = 3_000_000;

/// The lengths of a closed folder's files.
#[derive(Clone, Copy)]
struct Size {
    folder: u64,
    log: u64,
    index: u64,
}

pub(crate) fn measure(days: u32) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for retention in [None, Some(RETENTION_DAYS)] {
        // Sizes do not depend on the disk, and a million syncs would take long.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| scratch())?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build()?;
        let (sizes, compacted) = runtime.block_on(chat(root.path(), days, retention))?;

        let (what, target) = match retention {
            None => (format!("{days} days of chat"), TARGET_BYTES),
            Some(kept) => (format!("With a retention of {kept} days"), TARGET_BYTES_WITH_RETENTION),
        };
        let largest = sizes.iter().max_by_key(|size| size.folder).ok_or("there was no chat")?;
        figures.push(sizes[sizes.len() - 1].figure(format!("{what}, at the end"), target));
        figures.push(largest.figure(format!("{what}, at its largest"), target));
        figures.push(compacted.figure(format!("{what}, after `compact`"), target));
        let long = sizes.iter().chain([&compacted]).filter(|size| size.log >= SHORT_LOG_BYTES);
        let share = long.map(|size| size.index as f64 / size.log as f64).fold(0.0, f64::max);
        figures.push(Figure {
            what: format!("{what}, the index's largest share of a log of 3 MB or more"),
            measured: format!("{:.1}%", 100.0 * share),
            target: "a third".to_owned(),
            met: share <= 1.0 / 3.0,
        });
    }
    Ok(figures)
}

/// Returns the size after each visit, and after a compaction at the end.
async fn chat(root: &Path, days: u32, retention: Option<u32>) -> Result<(Vec<Size>, Size)> {
    let (mut team, mut nodes) = (Team::new(), Vec::new());
    for member in 0..MEMBERS {
        nodes.push(team.open(member, &root.join(member.to_string())).await?);
    }
    let options = retention.iter().fold(GroupOptions::new(), |it, &days| it.retention(days * DAY));
    let founded = nodes[usize::from(HUB)].create_group_with("team", options).await?;
    founded.add((1..MEMBERS).map(team::id)).await?;
    sleep(Duration::from_secs(60)).await;
    nodes.pop().expect("the phone is the last").close().await;
    let mut groups = Vec::new();
    for node in &nodes {
        groups.push(node.group(founded.id()).await?);
    }

    let dir = root.join(PHONE.to_string());
    let (mut sizes, mut written) = (Vec::new(), 0);
    for _ in 0..days * VISITS_A_DAY {
        team.skip(DAY / VISITS_A_DAY - MESSAGES_A_VISIT * BETWEEN_MESSAGES);
        let phone = team.open(PHONE, &dir).await?;
        let own = phone.group(founded.id()).await?;
        for _ in 0..MESSAGES_A_VISIT {
            let author = groups.get(team.rng.random_range(0..usize::from(MEMBERS))).unwrap_or(&own);
            author.publish(history::message(written)).await?;
            written += 1;
            sleep(BETWEEN_MESSAGES).await;
        }
        own.confirmed().await?;
        phone.close().await;
        sizes.push(Size::of(&dir));
    }

    let phone = team.open(PHONE, &dir).await?;
    phone.compact().await?;
    check_shown(&phone.group(founded.id()).await?, retention.unwrap_or(days).min(days)).await?;
    for node in nodes.iter().chain([&phone]) {
        node.close().await;
    }
    Ok((sizes, Size::of(&dir)))
}

/// Fails unless about so many days of messages can be read. A folder that lacked some would look small.
async fn check_shown(group: &Group, days: u32) -> Result<()> {
    let (mut pages, mut shown) = (group.messages(), 0);
    while let Some(page) = pages.next_page().await? {
        shown += page.messages.len() as u32;
    }
    let expected = days * VISITS_A_DAY * MESSAGES_A_VISIT;
    if shown.abs_diff(expected) > MESSAGES_A_VISIT {
        return Err(format!("the phone shows {shown} messages, and not {expected}").into());
    }
    Ok(())
}

impl Size {
    fn of(dir: &Path) -> Self {
        let [folder, log, index] = ["", "log", "index"].map(|name| bytes_under(&dir.join(name)));
        Self { folder, log, index }
    }

    fn figure(self, what: String, target: u64) -> Figure {
        let [folder, log, index] = [self.folder, self.log, self.index].map(megabytes);
        let measured = format!("{folder}: log {log}, index {index}");
        Figure { what, measured, target: megabytes(target), met: self.folder < target }
    }
}
