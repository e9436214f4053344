//! Sync by file: exporting and importing bundles.

use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use kinlog_core::sync::Receipt;
use kinlog_core::{GroupId, IdentityId, Malformed, Source};

use crate::actor::Handle;
use crate::bundle::{Opening, Reader, Writer};
use crate::engine::{Engine, Obstacle};
use crate::host::blocking;
use crate::{BundleError, Error, Exported, Imported, Task};

/// What goes into a bundle. By default, all that is held.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExportOptions {
    peer: Option<IdentityId>,
    membership_only: bool,
    since: Option<Inventory>,
}

/// What the exporter of a bundle held when it wrote it, for [`ExportOptions::since`].
#[derive(Clone, Debug)]
pub struct Inventory(Arc<Opening>);

impl Inventory {
    /// Reads a bundle to its end, and checks its signature. This blocks, and takes no entry.
    pub fn read(bundle: impl Read) -> Result<Self, Error> {
        let (_, opening) = Reader::check(bundle, drop)?;
        Ok(Self(Arc::new(opening)))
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

    /// Leaves the messages out, though their tips are still announced.
    #[doc(hidden)]
    pub fn membership_only(self, membership_only: bool) -> Self {
        Self { membership_only, ..self }
    }
}

pub(crate) async fn export<W: Write + Send + 'static>(
    handle: &Handle,
    group: GroupId,
    output: W,
    options: ExportOptions,
) -> Result<(W, Exported), Error> {
    let ExportOptions { peer, membership_only, since } = options;
    if since.as_ref().is_some_and(|since| since.group() != group) {
        return Err(Error::InvalidArgument(
            "the earlier bundle is of another group: name one of this group".into(),
        ));
    }
    let known = since.map(|since| since.0.tips.clone()).unwrap_or_default();
    let (mut snapshot, tips) =
        handle.ask(move |engine| engine.snapshot(group, peer, &known)).await?;
    if membership_only {
        snapshot.messages.clear();
    }
    let opening = Opening { group, exporter: handle.identity.id(), tips };
    let mut writer = blocking(&*handle.host, move || Writer::start(output, &opening)).await?;
    let (total, meter) = (snapshot.entries(), handle.progress.begin(Task::Export));
    let (snapshot, mut at, mut entries) = (Arc::new(snapshot), Default::default(), 0);
    while entries < total {
        meter.show(entries, total);
        let snapshot = snapshot.clone();
        let (page, next) = handle.ask(move |engine| engine.export_page(&snapshot, at)).await?;
        (at, entries) = (next, entries + page.len() as u64);
        let write =
            move || Ok(page.iter().try_for_each(|entry| writer.frame(entry)).map(|()| writer)?);
        writer = blocking(&*handle.host, write).await?;
    }
    let identity = handle.identity.clone();
    let output = blocking(&*handle.host, move || Ok(writer.finish(&identity.0)?)).await?;
    Ok((output, Exported { entries }))
}

pub(crate) async fn import<R: Read + Seek + Send + 'static>(
    handle: &Handle,
    input: R,
) -> Result<Imported, Error> {
    let verifier = handle.verifier.clone();
    let first = blocking(&*handle.host, move || {
        let (mut signed, opening) = Signed::check(input)?;
        Ok((verifier.verify(signed.chunk()?), signed, opening))
    });
    let (mut chunk, mut signed, Opening { group, exporter, tips }) = first.await?;
    let source = Source { peer: exporter, introducer: true };
    let (mut total, mut dropped, mut imported) = (0, false, Imported::nothing(group, exporter));
    let (chunks, meter) = (signed.hashes.len() as u64 + 1, handle.progress.begin(Task::Import));
    while !signed.has_ended() {
        meter.show(chunks - 1 - signed.hashes.len() as u64, chunks);
        // The next chunk's signatures are checked while this one goes to the disk.
        let verifier = handle.verifier.clone();
        let next = blocking(&*handle.host, move || Ok((verifier.verify(signed.chunk()?), signed)));
        total += chunk.len() as u64;
        let take = move |engine: &mut Engine| engine.receive(group, chunk.iter().cloned(), source);
        let receipt = handle.ask(take).await?;
        dropped |= receipt.overflowed.contains(&exporter);
        imported.count(receipt);
        (chunk, signed) = next.await?;
    }
    // The last chunk shares its sync with what the bundle announces.
    total += chunk.len() as u64;
    let finish = handle.ask(move |engine| {
        let receipt = engine.receive(group, chunk.iter().cloned(), source)?;
        engine.note_bundle(group, exporter, &tips)?;
        engine.adopt_orphans()?;
        let dropped = dropped || receipt.overflowed.contains(&exporter);
        Ok((receipt, engine.obstacle(group, exporter, dropped)))
    });
    let (receipt, obstacle) = finish.await?;
    imported.count(receipt);
    imported.turned_away =
        total.saturating_sub(imported.taken + imported.known + imported.malformed);
    // What waits may be left from another bundle.
    let obstacle = obstacle.filter(|_| imported.turned_away > 0);
    imported.past_missing = obstacle == Some(Obstacle::MissingPast);
    imported.over_quota = obstacle == Some(Obstacle::Quota);
    Ok(imported)
}

/// The second reading of a bundle whose signature the first has checked.
pub(crate) struct Signed<R> {
    reader: Reader<R>,
    /// The hash of the bundle up to the end of each chunk, as it was at the first reading.
    hashes: std::vec::IntoIter<blake3::Hash>,
}

impl<R: Read + Seek> Signed<R> {
    pub(crate) fn check(mut input: R) -> Result<(Self, Opening), Error> {
        let start = input.stream_position()?;
        let mut hashes = Vec::new();
        let (mut input, opening) = Reader::check(input, |hash| hashes.push(hash))?;
        input.seek(SeekFrom::Start(start))?;
        Ok((Self { reader: Reader::start(input)?.0, hashes: hashes.into_iter() }, opening))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.reader.has_ended()
    }

    /// The next entries, not yet verified.
    pub(crate) fn chunk(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let mut chunk = Vec::new();
        match self.reader.chunk(|entry| chunk.push(entry.to_vec())) {
            Ok(hash) if self.hashes.next() == Some(hash) => Ok(chunk),
            Ok(_) | Err(Error::Bundle(_)) => Err(BundleError::Changed.into()),
            Err(other) => Err(other),
        }
    }
}

impl Imported {
    fn nothing(group: GroupId, exporter: IdentityId) -> Self {
        Self {
            group,
            exporter,
            taken: 0,
            known: 0,
            turned_away: 0,
            past_missing: false,
            over_quota: false,
            malformed: 0,
            first_fault: None,
        }
    }

    fn count(&mut self, receipt: Receipt) {
        self.taken += receipt.taken;
        self.known += receipt.known;
        self.malformed += receipt.malformed.len() as u64;
        self.first_fault =
            self.first_fault.take().or(receipt.malformed.first().map(Malformed::to_string));
    }
}
