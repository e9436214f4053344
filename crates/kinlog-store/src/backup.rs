//! Copies a folder that may be in use.
//!
//! A log only grows, or is replaced whole by a rename. So whatever an open log file holds at some
//! moment is a valid log, just as if the node had crashed at that moment. The backup therefore
//! takes no lock. For example, a commit that is half written during the copy is a torn tail in the
//! backup, and is cut off there.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::disk::FileDisk;
use crate::folder::{IDENTITY, KEYS, LOG, foreign_file};
use crate::key_file::FolderKeyFile;
use crate::log::Log;
use crate::watermark::Position;
use crate::{Disk, Error, Folder, KeyFile, Record, platform, read_secret};

const CHUNK_BYTES: u64 = 1 << 20;

/// What a backup holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The size of the log.
    pub bytes: u64,
    /// Whether there was an identity file.
    pub identity: bool,
    /// Whether there was a file `keys`.
    pub keys: bool,
}

/// Copies a folder's log, and its identity file and its keys if it has them, and checks the copy.
///
/// `progress` is called with the bytes copied so far and the total. `check_owner` is called with
/// the identity and the log's first record, and must fail if the log is not that identity's.
///
/// The copy is durable on return. Until then it has no file named `log`, so the backup can be run
/// again after a crash.
pub fn back_up<E: From<Error>>(
    from: &Path,
    to: &Path,
    progress: impl Fn(u64, u64),
    check_owner: impl FnOnce(&[u8], Option<&Record>) -> Result<(), E>,
) -> Result<Copied, E> {
    let log = from.join(LOG);
    let source = File::open(&log).map_err(|e| Error::file("open", &log, &e))?;
    if foreign_file(from).is_some() {
        return Err(Error::NotALog {}.into());
    }
    let occupied = || E::from(Error::Occupied { path: to.to_owned() });
    if !is_vacant(to, from) {
        return Err(occupied());
    }
    let target = Folder::open(to)?;
    let identity = read_secret(&from.join(IDENTITY))?;
    if target.has_log() || target.read_identity()?.is_some_and(|found| Some(found) != identity) {
        return Err(occupied());
    }
    let draft = copy(&source, &log, &to.join(LOG), progress)
        .map_err(|e| Error::file("copy the log to", to, &e))?;
    // On some file systems the node cannot replace its log while this is open.
    drop(source);
    // Opening it checks every record, cuts off a write that was under way, and syncs.
    let (mut copied, _) = Log::open(Box::new(draft), [0; 32], None)?;
    if let Some(secret) = &identity {
        let first = (copied.last_number() > 0)
            .then(|| copied.reader().batch_after(Position::START))
            .transpose()?;
        check_owner(secret, first.as_ref().and_then(|batch| batch.records.first()))?;
        target.write_identity(secret)?;
    }
    // A secret is durable before the entry that publishes its key, so the keys are read after the log.
    let keys = copy_keys(from, to).map_err(|e| Error::file("copy the file `keys` to", to, &e))?;
    copied.install().map_err(|e| Error::file("finish the backup in", to, &e))?;
    Ok(Copied { bytes: copied.tail().end, identity: identity.is_some(), keys })
}

/// Whether `to` is outside `from`, and holds nothing but what an unfinished backup leaves behind.
fn is_vacant(to: &Path, from: &Path) -> bool {
    const LEFTOVERS: [&str; 7] =
        ["identity", "identity.new", "keys", "keys.new", "lock", "log.new", "lost+found"];
    let absolute = std::path::absolute(to).unwrap_or_default();
    let existing = absolute.ancestors().find_map(|folder| folder.canonicalize().ok());
    let inside =
        existing.zip(from.canonicalize().ok()).is_some_and(|(to, from)| to.starts_with(from));
    let mut files = fs::read_dir(to).into_iter().flatten().flatten();
    // Without the lock, nothing shows that a file of that name is kinlog's.
    let has_own_keys = to.join(KEYS).exists() && !to.join("lock").exists();
    !inside
        && !has_own_keys
        && files.all(|file| LEFTOVERS.iter().any(|name| file.file_name() == *name))
}

/// Says whether there were any.
fn copy_keys(from: &Path, to: &Path) -> io::Result<bool> {
    let keys = FolderKeyFile(from.join(KEYS)).read()?;
    if !keys.is_empty() {
        FolderKeyFile(to.join(KEYS)).replace(&keys, false)?;
    }
    Ok(!keys.is_empty())
}

fn copy(
    source: &File,
    from: &Path,
    to: &Path,
    progress: impl Fn(u64, u64),
) -> io::Result<FileDisk> {
    let len = source.metadata()?.len();
    // The copy must hold nothing that the original could still lose.
    platform::sync_for_reader(source, from)?;
    let mut draft = FileDisk::draft_of(to)?;
    let mut source = source.take(len);
    let mut chunk = Vec::new();
    while source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        draft.append(&chunk)?;
        chunk.clear();
        progress(len - source.limit(), len);
    }
    Ok(draft)
}
