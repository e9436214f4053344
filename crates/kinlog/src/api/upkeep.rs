//! The steps of the calls that go through a running node's whole log: checking it, compacting it, and erasing a
//! group. Each step is short, so the node goes on with its other calls and its links.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use kinlog_core::GroupId;
use kinlog_core::entry::Verifier;

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::db::rebuild::Goal;
use crate::engine::db::{ENTRY_RECORD, health, loss, rebuild};
use crate::engine::query::log;
use crate::runtime::{BoxFuture, blocking, lock};
use crate::types::{Compacted, Error, ForgetOptions, Forgotten, Task, Verified};

/// How often a rebuild looks whether the old files have gone.
const CLEARING_PAUSE: Duration = Duration::from_millis(5);

/// Checks the log, and makes a lasting fault of any damage.
pub(super) async fn verify(node: &Arc<Shared>) -> Result<Verified, Error> {
    let verified = check_and_rebuild(node).await;
    if let Err(Error::Storage(error)) = &verified
        && let Some(offset) = error.damaged_at()
    {
        // The damage is the news, even if the disk cannot take a note of it.
        let _ = node
            .handle
            .ask_exclusively(move |engine| health::record_damage(&mut engine.db, offset))
            .await;
    }
    verified
}

/// Checks the log a page at a time, rebuilds the index, and then checks the file `keys`.
async fn check_and_rebuild(node: &Arc<Shared>) -> Result<Verified, Error> {
    let handle = &node.handle;
    let mut verified = Verified::default();
    // The node's own verifier would take the identities that are in the log on trust.
    let verifier = Arc::new(Verifier::default());
    let meter = handle.progress.begin(Task::Verify);
    let mut from = None;
    loop {
        let page = handle.ask(move |engine| log::next_page(&engine.db, from)).await?;
        // The walk starts again if the log has been replaced meanwhile.
        if page.offset == 0 {
            verified = Verified::default();
        }
        meter.show(page.offset, page.log_bytes);
        verified.records += page.records.len() as u64;
        let entries = page.records.into_iter().filter(|record| record.kind == ENTRY_RECORD);
        let entries: Vec<Vec<u8>> = entries.map(|record| record.data).collect();
        verified.entries += entries.len() as u64;
        let verifier = verifier.clone();
        let all_valid = move || Ok(verifier.verify(entries).iter().all(Result::is_ok));
        if !blocking(&*handle.host, all_valid).await? {
            let reason = "an entry near there has the right checksum but is not valid";
            return Err(kinlog_store::Error::Damaged { offset: page.offset, reason }.into());
        }
        from = page.next;
        if from.is_none() {
            break;
        }
    }
    drop(meter);
    let rebuilding = node.clone();
    let rebuild = async move {
        rebuild(&rebuilding, Task::Rebuild, |engine| engine.rebuild(Goal::Index)).await
    };
    node.detach(Box::pin(rebuild)).await?;
    let finish = handle.ask(move |Engine { db, keys, rng, .. }| {
        let keys_rewritten = db.save_keys(keys, &mut **rng)?;
        health::clear_failure(db);
        let (groups, device_keys) = (db.groups().len(), keys.device_key_count());
        let verified = Verified { groups, device_keys, keys_rewritten, ..verified };
        let (incomplete, without_key) =
            (loss::incomplete(db), Vec::from_iter(health::without_key(db)));
        match (incomplete.is_empty(), without_key.is_empty()) {
            (true, true) => Ok(verified),
            (false, _) => Err(Error::EntriesLost { groups: incomplete, verified }),
            (_, false) => Err(Error::KeyLost { groups: without_key, verified }),
        }
    });
    finish.await
}

/// Writes the log again without a group.
pub(super) fn forget(
    node: Arc<Shared>,
    id: GroupId,
    options: ForgetOptions,
) -> BoxFuture<'static, Result<Forgotten, Error>> {
    Box::pin(async move {
        let force = options.force;
        // This commits the eviction, since nothing may be staged during a slice.
        node.handle.ask(move |engine| engine.prepare_to_forget(id, force)).await?;
        // The group goes on changing until the last slice, and this identity may be added to it again.
        let forgotten = Arc::new(Mutex::new(None));
        let latest = forgotten.clone();
        let slice = move |engine: &mut Engine| {
            *lock(&latest) = Some(engine.prepare_to_forget(id, force)?);
            engine.rebuild(Goal::Forget(id))
        };
        rebuild(&node, Task::Forget, slice).await?;
        Ok(lock(&forgotten).take().expect("a slice has run"))
    })
}

/// Writes the log again without what has ended or been superseded.
pub(super) fn compact(node: Arc<Shared>) -> BoxFuture<'static, Result<Compacted, Error>> {
    Box::pin(async move {
        let prepare = |engine: &mut Engine| {
            Ok((engine.db.store().disk_bytes(), engine.prepare_to_compact()?))
        };
        let (before, goal) = node.handle.ask(prepare).await?;
        rebuild(&node, Task::Compact, move |engine| engine.rebuild(goal)).await?;
        let after = node.handle.ask(|engine| Ok(engine.db.store().disk_bytes())).await?;
        Ok(Compacted { before, after })
    })
}

/// Runs the slices of a rebuild, each as a job of its own, until the old files have gone.
async fn rebuild(
    node: &Shared,
    task: Task,
    slice: impl Fn(&mut Engine) -> Result<Option<(u64, u64)>, Error> + Clone + Send + 'static,
) -> Result<(), Error> {
    let _only_one = node.rebuilding.lock().await;
    let meter = node.handle.progress.begin(task);
    loop {
        match node.handle.ask_exclusively(slice.clone()).await {
            Ok(Some((done, total))) => meter.show(done, total),
            Ok(None) => break,
            Err(error) => {
                node.handle.inform(|engine| rebuild::abandon(&mut engine.db)).await;
                return Err(error);
            }
        }
    }
    while node.handle.ask(|engine| Ok(engine.db.store().is_clearing_up())).await? {
        tokio::time::sleep(CLEARING_PAUSE).await;
    }
    Ok(())
}
