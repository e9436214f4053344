//! Sync by file: exporting and importing bundles.

use std::io::{Read, Write};
use std::sync::Arc;

use kinlog_core::sync::BatchOutcome;
use kinlog_core::{Entry, GroupId, IdentityId, Malformed, Source};

use crate::bundle::{BundleHeader, ReadSeek, Reader, SignedReader, Writer};
use crate::engine::Engine;
use crate::engine::db::{self, Obstacle, room};
use crate::engine::query::export::Export;
use crate::runtime::{Handle, blocking, run_to_end};
use crate::types::{ArgumentError, Error, Exported, Imported, StorageErrorKind, Task};

/// What goes into a bundle. By default, all that is held.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExportOptions {
    peer: Option<IdentityId>,
    since: Option<Inventory>,
}

/// What the exporter of a bundle held when it wrote it, for [`ExportOptions::since`].
#[derive(Clone, Debug)]
pub struct Inventory(Arc<BundleHeader>);

impl Inventory {
    /// Reads a bundle to its end, and checks its signature. This blocks, and takes no entry.
    pub fn read(bundle: impl Read) -> Result<Self, Error> {
        let (_, header) = Reader::check(bundle, drop)?;
        Ok(Self(Arc::new(header)))
    }

    /// The bundle's group.
    pub fn group(&self) -> GroupId {
        self.0.group
    }

    /// Who signed it.
    pub fn exporter(&self) -> IdentityId {
        self.0.exporter
    }
}

impl ExportOptions {
    /// Everything that is held.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only what this peer may be served: everything for a member, and for someone who is out, just
    /// enough to learn that.
    pub fn for_peer(self, peer: IdentityId) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// Leaves out what the exporter of an earlier bundle held: this node, or the peer whom this one
    /// answers. Import a peer's bundle first, since a log in which the peer is ahead goes in whole.
    pub fn since(self, earlier: Inventory) -> Self {
        Self { since: Some(earlier), ..self }
    }
}

/// Writes a whole bundle, even if the caller stops waiting.
pub(super) async fn export<W: Write + Send + 'static>(
    handle: &Handle,
    group: GroupId,
    output: W,
    options: ExportOptions,
) -> Result<(W, Exported), Error> {
    let handle = handle.clone();
    run_to_end(Box::pin(async move { write_bundle(&handle, group, output, options).await })).await
}

/// Takes a whole bundle, even if the caller stops waiting.
pub(super) async fn import(handle: &Handle, input: Box<dyn ReadSeek>) -> Result<Imported, Error> {
    let handle = handle.clone();
    run_to_end(Box::pin(async move { take_bundle(&handle, input).await })).await
}

/// Reads the entries a page at a time, and writes each page off the async workers.
async fn write_bundle<W: Write + Send + 'static>(
    handle: &Handle,
    group: GroupId,
    output: W,
    options: ExportOptions,
) -> Result<(W, Exported), Error> {
    let ExportOptions { peer, since } = options;
    if since.as_ref().is_some_and(|since| since.group() != group) {
        return Err(ArgumentError::InventoryOfOtherGroup.into());
    }
    let known = since.map(|since| since.0.tips.clone()).unwrap_or_default();
    let (mut export, tips) =
        handle.ask(move |engine| Export::new(&engine.db, group, peer, &known)).await?;
    let header = BundleHeader { group, exporter: handle.identity.id(), tips };
    let mut writer = blocking(&*handle.host, move || Writer::start(output, &header)).await?;

    let meter = handle.progress.begin(Task::Export);
    let mut entries = 0;
    while let Some((done, total)) = export.progress() {
        meter.show(done, total);
        let read = handle.ask(move |engine| {
            let mut next = export.clone();
            Ok((next.next_page(&engine.db)?, next))
        });
        let page;
        (page, export) = read.await?;
        entries += page.len() as u64;
        let write =
            move || Ok(page.iter().try_for_each(|entry| writer.frame(entry)).map(|()| writer)?);
        writer = blocking(&*handle.host, write).await?;
    }
    let identity = handle.identity.clone();
    let output = blocking(&*handle.host, move || Ok(writer.finish(&identity.0)?)).await?;
    Ok((output, Exported { entries }))
}

/// Checks the bundle's signature, and then takes its entries a chunk at a time.
async fn take_bundle(handle: &Handle, input: Box<dyn ReadSeek>) -> Result<Imported, Error> {
    let verifier = handle.verifier.clone();
    let first = blocking(&*handle.host, move || {
        let (mut reader, header) = SignedReader::check(input)?;
        Ok((verifier.verify(reader.chunk()?), reader, header))
    });
    let (mut chunk, mut reader, BundleHeader { group, exporter, tips }) = first.await?;
    let source =
        Source { peer: exporter, introducer: true, is_old: tips.are_from_old_release(group) };
    let mut tally = Tally::default();
    let chunks = reader.chunks_left() + 1;
    let meter = handle.progress.begin(Task::Import);
    while !reader.has_ended() {
        meter.show(chunks - 1 - reader.chunks_left(), chunks);
        // The next chunk's signatures are checked while this one goes to the disk.
        let verifier = handle.verifier.clone();
        let next = blocking(&*handle.host, move || Ok((verifier.verify(reader.chunk()?), reader)));
        let part = tally.begin(&chunk);
        let shared = Arc::new(chunk);
        let outcome =
            store(handle, part, move |engine| engine.receive(group, shared.to_vec(), source));
        tally.add(outcome.await?, exporter);
        (chunk, reader) = next.await?;
    }
    // The last chunk shares its commit with what the bundle announces.
    let part = tally.begin(&chunk);
    let overflowed = tally.overflowed;
    let last = Arc::new((chunk, tips));
    let finish = store(handle, part, move |engine| {
        let (chunk, tips) = &*last;
        let outcome = engine.receive(group, chunk.clone(), source)?;
        engine.finish_import(group, exporter, tips)?;
        let overflowed = overflowed || outcome.overflowed.contains(&exporter);
        Ok((outcome, db::obstacle(&engine.db, group, exporter, overflowed)))
    });
    let (outcome, obstacle) = finish.await?;
    tally.add(outcome, exporter);
    let imported = tally.report(group, exporter, obstacle);
    if imported.turned_away > 0 {
        handle.ask(|engine| room::check_disk(&engine.db)).await?;
    }
    Ok(imported)
}

/// Runs work that stores a peer's entries. If it finds the disk full it runs once more, and then takes only
/// what the reserve is for.
async fn store<T: Send + 'static>(
    handle: &Handle,
    Part { bytes, is_first }: Part,
    work: impl Fn(&mut Engine) -> Result<T, Error> + Clone + Send + 'static,
) -> Result<T, Error> {
    let first = work.clone();
    let stored = handle.ask_to_store(bytes, move |engine| {
        if is_first {
            engine.look_for_room(true);
        }
        first(engine)
    });
    match stored.await {
        Err(error) if error.storage_kind() == Some(StorageErrorKind::Full) => {
            handle.ask(work).await
        }
        outcome => outcome,
    }
}

/// A chunk that is about to be stored.
struct Part {
    bytes: usize,
    is_first: bool,
}

/// What has become of a bundle's entries so far.
#[derive(Default)]
struct Tally {
    entries: u64,
    taken: u64,
    known: u64,
    malformed: u64,
    first_fault: Option<Malformed>,
    /// Whether the inbox has dropped some, because too many were waiting.
    overflowed: bool,
}

impl Tally {
    fn begin(&mut self, chunk: &[Result<Entry, Malformed>]) -> Part {
        let is_first = self.entries == 0;
        self.entries += chunk.len() as u64;
        Part { bytes: chunk.iter().flatten().map(|entry| entry.bytes().len()).sum(), is_first }
    }

    fn add(&mut self, outcome: BatchOutcome, exporter: IdentityId) {
        self.taken += outcome.taken;
        self.known += outcome.known;
        self.malformed += outcome.malformed.len() as u64;
        self.overflowed |= outcome.overflowed.contains(&exporter);
        self.first_fault = self.first_fault.take().or(outcome.malformed.into_iter().next());
    }

    fn report(self, group: GroupId, exporter: IdentityId, obstacle: Option<Obstacle>) -> Imported {
        let turned_away = self.entries.saturating_sub(self.taken + self.known + self.malformed);
        // The entries that wait may be left from another bundle.
        let obstacle = obstacle.filter(|_| turned_away > 0);
        Imported {
            group,
            exporter,
            taken: self.taken,
            known: self.known,
            turned_away,
            past_missing: obstacle == Some(Obstacle::MissingPast),
            over_quota: obstacle == Some(Obstacle::Quota),
            malformed: self.malformed,
            first_fault: self.first_fault.map(|fault| fault.to_string()),
        }
    }
}
