//! Repairing a folder whose log is damaged.

use std::path::PathBuf;
use std::sync::Arc;

use kinlog_store::Folder;
use rand::RngExt;

use crate::builder::Settings;
use crate::engine::Engine;
use crate::host::{System, system_rng};
use crate::{Error, Identity};

/// What [`Builder::salvage`](crate::Builder::salvage) found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvaged {
    /// How many bytes of the log could not be used.
    pub damaged_bytes: u64,
    /// How many entries are held, as before.
    pub kept: u64,
    /// How many more are intact, and will be held again once peers have refilled their past.
    pub waiting: u64,
    /// Where the damaged log now is. There is none if nothing was damaged, and so nothing changed.
    pub set_aside: Option<PathBuf>,
}

pub(crate) fn salvage(
    folder: &Folder,
    identity: Identity,
    settings: &Settings,
) -> Result<Salvaged, Error> {
    let (mut old, mut rng) = (folder.scavenge()?, Box::new(system_rng()));
    let draft = folder.draft_log(old.id().unwrap_or_else(|| rng.random()))?;
    let salvaged = Engine::open(identity, draft, rng, Arc::new(System), settings)
        .and_then(|mut engine| engine.salvage(&mut old))
        .and_then(|salvaged| {
            // With no entry in it and no other sign, the file may be another program's.
            if salvaged.kept + salvaged.waiting == 0 && !folder.shows_a_node() {
                folder.check_log()?;
            }
            Ok(salvaged)
        });
    match salvaged {
        Ok(salvaged) if salvaged.damaged_bytes > 0 || !folder.log_is_sound() => {
            Ok(Salvaged { set_aside: Some(folder.replace_log()?), ..salvaged })
        }
        other => {
            folder.discard_draft();
            other
        }
    }
}
