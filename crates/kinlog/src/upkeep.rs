//! Calls on a node's folder as a whole: checking it, copying it, and erasing a group from it.

use std::path::Path;
use std::sync::Arc;

use kinlog_core::entry::Verifier;
use kinlog_store::Record;

use crate::engine::{ENTRY_RECORD, owner_in};
use crate::host::{System, blocking};
use crate::identity::FOLDERS_FILE;
use crate::{Builder, Error, GroupId, Identity, Node, Task};

/// What a check of the whole log covered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// How many records had the right checksum.
    pub records: u64,
    /// How many of them are entries, whose signatures were checked too.
    pub entries: u64,
    /// How many groups they make up.
    pub groups: usize,
}

/// What [`Builder::backup`] copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The size of the log.
    pub bytes: u64,
    /// Whether the secret key is in the copy. If it is kept elsewhere, it needs its own backup.
    pub identity: bool,
}

/// What [`Node::forget`] erased.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// How many entries.
    pub entries: u64,
    /// How many of them were this identity's own, and not known to be held by anyone else.
    pub undelivered: u64,
}

impl Node {
    /// Checks every record's checksum and every entry's signature, and rebuilds the index from them.
    pub async fn verify(&self) -> Result<Verified, Error> {
        let (handle, mut verified, mut from) = (self.handle(), Verified::default(), None);
        // The node's own verifier takes the identities in the log on trust.
        let (verifier, meter) =
            (Arc::new(Verifier::default()), handle.progress.begin(Task::Verify));
        loop {
            let page = handle.ask(move |engine| engine.log_page(from)).await?;
            if page.offset == 0 {
                verified = Verified::default();
            }
            meter.show(page.offset, page.log_bytes);
            verified.records += page.records.len() as u64;
            let entries = page.records.into_iter().filter(|record| record.kind == ENTRY_RECORD);
            let entries: Vec<Vec<u8>> = entries.map(|record| record.data).collect();
            verified.entries += entries.len() as u64;
            let verifier = verifier.clone();
            let sound = blocking(&*handle.host, move || {
                Ok(verifier.verify(entries).iter().all(Result::is_ok))
            });
            if !sound.await? {
                let reason = "an entry near there has the right checksum but is not valid";
                return Err(kinlog_store::Error::Damaged { offset: page.offset, reason }.into());
            }
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        drop(meter);
        // Failing this way once has the engine rebuild its index, and then run the work again.
        let mut stale = Some(Error::index("it is being verified"));
        verified.groups =
            handle.ask(move |engine| stale.take().map_or(Ok(engine.groups().count()), Err)).await?;
        Ok(verified)
    }

    /// Erases a group that this identity is out of from the folder: its entries, and all notes on it.
    /// [`Group::undelivered`](crate::Group::undelivered) says beforehand whether anything would be lost.
    ///
    /// It writes a new log, so it needs room for that, ends every link, and holds up other calls. A
    /// crash leaves the group whole or gone. The other groups' events keep their cursors, and a cursor
    /// of this group's still resumes at the event after it.
    ///
    /// Its exclusions are forgotten too. So take the group again only from a member who is up to date,
    /// as after restoring a backup. Its events are then reported afresh.
    pub async fn forget(&self, group: GroupId) -> Result<Forgotten, Error> {
        self.handle().ask_alone(move |engine| engine.forget(group)).await
    }
}

impl Builder {
    /// Copies the folder to a new or empty one, and checks the copy. A node may be running on it, in any
    /// process: the copy is durable, and has all that was when this began.
    ///
    /// To restore, open the copy in the original's place, and sync before writing. Never run both.
    pub async fn backup(self, to: impl AsRef<Path>) -> Result<BackedUp, Error> {
        let (to, meter) = (to.as_ref().to_owned(), self.settings.progress.begin(Task::Backup));
        let belong = |secret: &[u8], first: Option<&Record>| {
            let found = Identity::from_bytes(secret, FOLDERS_FILE)?.id();
            match first.and_then(owner_in) {
                Some(owner) if owner != found => Err(Error::Identity(format!(
                    "the log belongs to {owner}, and {FOLDERS_FILE} to {found}: put back the right one"
                ))),
                _ => Ok(()),
            }
        };
        let copy = move || {
            let show = |done, total| meter.show(done, total);
            let (bytes, identity) = kinlog_store::back_up(&self.dir, &to, show, belong)?;
            Ok(BackedUp { bytes, identity })
        };
        blocking(&System, copy).await
    }
}
