//! The work on a folder that needs no running node: salvaging its log, and backing it up. It blocks.

use std::path::Path;

use kinlog_store::{Folder, Record, Scavenger, Store};
use rand::RngExt;

use super::identity_source::IdentitySource;
use crate::engine::db::{self, Db};
use crate::engine::keys::Keys;
use crate::host::system_rng;
use crate::runtime::finish_closing;
use crate::types::{
    BackedUp, Error, Identity, IdentityError, IdentityFile, Quotas, Reporter, Salvaged, Task,
};

/// Locks a folder, on which this process may just have dropped a node.
pub(super) fn open(dir: &Path) -> Result<Folder, Error> {
    finish_closing();
    Ok(Folder::open(dir)?)
}

/// As [`open`], for a folder that is only to be read.
pub(super) fn open_read_only(dir: &Path) -> Result<Folder, Error> {
    finish_closing();
    Ok(Folder::open_read_only(dir)?)
}

/// Writes a new log from what can be kept, and puts it in the old one's place if that was damaged.
pub(super) fn salvage(
    dir: &Path,
    identity: IdentitySource,
    progress: Reporter,
) -> Result<Salvaged, Error> {
    let folder = open(dir)?;
    if !folder.has_log() {
        return Ok(Salvaged::default());
    }
    let identity = identity.read(&folder)?;
    let mut old = folder.scavenge()?;
    let draft = folder.draft_log(old.id().unwrap_or_else(|| system_rng().random()))?;
    let salvaged = fill(draft, identity, &mut old, progress).and_then(|salvaged| {
        // With no entry in it, and no other sign of a node, the file may be another program's.
        if salvaged.kept + salvaged.waiting == 0 && !folder.shows_a_node() {
            folder.check_log()?;
        }
        Ok(salvaged)
    });
    drop(old);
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

/// Copies a folder, and checks that the secret key in the copy is the one that the log belongs to.
pub(super) fn back_up(dir: &Path, to: &Path, progress: &Reporter) -> Result<BackedUp, Error> {
    let meter = progress.begin(Task::Backup);
    let check_owner = |secret: &[u8], first_record: Option<&Record>| {
        let found = Identity::from_bytes(secret, IdentityFile::InFolder)?.id();
        match first_record.and_then(db::owner_in) {
            Some(owner) if owner != found => Err(IdentityError::WrongFile { owner, found }.into()),
            _ => Ok::<(), Error>(()),
        }
    };
    let show = |done, total| meter.show(done, total);
    let kinlog_store::Copied { bytes, identity, keys } =
        kinlog_store::back_up(dir, to, show, check_owner)?;
    Ok(BackedUp { bytes, identity, keys })
}

fn fill(
    draft: Store,
    identity: Identity,
    old: &mut Scavenger,
    progress: Reporter,
) -> Result<Salvaged, Error> {
    // The draft has no file `keys`, and needs none: its index is thrown away, and it writes no entry.
    let mut keys = Keys::open(identity.0, &draft)?;
    let (mut db, _) = Db::open(draft, &mut keys, Quotas::default(), progress)?;
    db::salvage(&mut db, &mut keys, old)
}
