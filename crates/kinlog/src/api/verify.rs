//! The steps of checking a running node's whole log.

use std::sync::Arc;

use kinlog_core::entry::Verifier;

use crate::engine::db::ENTRY_RECORD;
use crate::engine::query::log;
use crate::runtime::{Handle, blocking};
use crate::types::{Error, Task, Verified};

/// Checks the log a page at a time, so that the node goes on working, and then rebuilds the index.
pub(super) async fn verify(handle: &Handle) -> Result<Verified, Error> {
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
    let rebuild = handle.ask_exclusively(|engine| {
        engine.rebuild_index()?;
        Ok(engine.db.groups().len())
    });
    Ok(Verified { groups: rebuild.await?, ..verified })
}
