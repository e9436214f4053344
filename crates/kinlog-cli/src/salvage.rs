//! The first step of `verify --salvage`. It runs before the node is opened, because a folder with a
//! damaged log may not open. It leaves the damaged file in the folder, where no compaction reaches it.

use std::collections::BTreeSet;
use std::fs;

use kinlog::{Error, Salvaged};

use crate::console::Console;
use crate::failure::Outcome;
use crate::folder::NodeFolder;
use crate::lock::LockRetry;
use crate::socket::client::Client;
use crate::text::count;

/// Rewrites the log if it is damaged, and prints what was done. Does nothing, and returns `None`,
/// if another process serves the folder.
pub(crate) async fn run(folder: &NodeFolder, console: &mut Console) -> Outcome<Option<Salvaged>> {
    let mut retry = LockRetry::new();
    let salvaged = loop {
        match folder.passive_builder().salvage().await {
            Err(Error::Locked { .. }) if Client::connect(&folder.path).await?.is_some() => {
                return Ok(None);
            }
            Err(Error::Locked { .. }) if retry.wait().await => {}
            salvaged => break salvaged?,
        }
    };
    for line in summary(&salvaged) {
        console.note(line).await;
    }
    Ok(Some(salvaged))
}

/// Names each file that a salvage has set aside.
pub(crate) async fn warn_of_damaged_logs(folder: &NodeFolder, console: &mut Console) {
    let files = fs::read_dir(&folder.path).into_iter().flatten().flatten();
    let damaged = files.filter(|it| it.file_name().to_string_lossy().starts_with("log.damaged-"));
    for path in BTreeSet::from_iter(damaged.map(|file| file.path())) {
        let risk = "is not compacted, and may still hold messages that have expired or been erased";
        let advice = "delete it once your groups are complete";
        console.warn(format!("{} {risk}: {advice}", path.display())).await;
    }
}

fn summary(salvaged: &Salvaged) -> Vec<String> {
    let Some(damaged_file) = &salvaged.set_aside else {
        return vec!["Nothing is damaged, so the log is left as it is.".to_owned()];
    };
    let mut lines = vec![format!(
        "The log was damaged, and has been rewritten: {} kept, and {} left out.",
        count(salvaged.kept, "entry"),
        count(salvaged.damaged_bytes, "byte"),
    )];
    if salvaged.waiting > 0 {
        lines.push(format!(
            "Also kept, but hidden until a peer supplies the lost entries that came earlier: {}.",
            count(salvaged.waiting, "entry"),
        ));
    }
    lines.extend([
        format!(
            "The damaged file is now {}. Delete it once your groups are complete again.",
            damaged_file.display()
        ),
        "Open invitations of format 1 are revoked. A contact, an address or an ack may be lost."
            .to_owned(),
        "Next, run `kinlog sync` or `kinlog watch`, or import a member's bundle. \
         Until then this node writes nothing, since it may have lost an exclusion. If no peer can \
         help, run `kinlog verify --accept-loss`."
            .to_owned(),
        "If a group is still missing then, `kinlog invites` lists it: accept it again.".to_owned(),
    ]);
    lines
}
