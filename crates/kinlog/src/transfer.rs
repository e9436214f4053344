//! Sync by file: exporting and importing bundles.

use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use kinlog_core::{GroupId, IdentityId, Malformed, Source};

use crate::actor::Handle;
use crate::bundle::{Opening, Reader, Writer};
use crate::engine::Bookmark;
use crate::host::blocking;
use crate::{BundleError, Error, Exported, Imported};

/// What goes into a bundle. By default, all that is held.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExportOptions {
    peer: Option<IdentityId>,
    membership_only: bool,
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

    /// Leaves the messages out, though their tips are still announced.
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
    let mut snapshot = handle.ask(move |engine| engine.snapshot(group, options.peer)).await?;
    snapshot.with_messages &= !options.membership_only;
    let opening =
        Opening { group, exporter: handle.identity.id(), tips: std::mem::take(&mut snapshot.tips) };
    let mut writer = blocking(&*handle.host, move || Ok(Writer::start(output, &opening)?)).await?;
    let (snapshot, mut at, mut entries) = (Arc::new(snapshot), Bookmark::default(), 0);
    while !at.finished {
        let snapshot = snapshot.clone();
        let page =
            handle.turn_page(&mut at, move |engine, at| engine.export_page(&snapshot, at)).await?;
        entries += page.len() as u64;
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
    let (signed, Opening { group, exporter, tips }) =
        blocking(&*handle.host, move || Signed::check(input)).await?;
    let source = Source { peer: exporter, introducer: true };
    let (mut total, mut imported) = (0, Imported::nothing(group, exporter));
    let read_ahead = |mut signed: Signed<R>| {
        let verifier = handle.verifier.clone();
        blocking(&*handle.host, move || Ok((verifier.verify(signed.chunk()?), signed)))
    };
    let (mut chunk, mut signed) = read_ahead(signed).await?;
    while !chunk.is_empty() {
        // The next chunk's signatures are checked while this one goes to the disk.
        let next = read_ahead(signed);
        total += chunk.len() as u64;
        let receipt =
            handle.ask(move |engine| engine.receive(group, chunk.iter().cloned(), source)).await?;
        imported.taken += receipt.taken;
        imported.known += receipt.known;
        receipt.malformed.iter().for_each(|fault| imported.count_malformed(fault));
        (chunk, signed) = next.await?;
    }
    handle.ask(move |engine| engine.note_bundle(group, exporter, &tips)).await?;
    handle.ask(|engine| engine.adopt_orphans()).await?;
    imported.turned_away =
        total.saturating_sub(imported.taken + imported.known + imported.malformed);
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
        let (mut reader, opening) = Reader::start(input)?;
        let mut hashes = Vec::new();
        loop {
            let last = reader.chunk()?.is_empty();
            hashes.push(reader.hash());
            if last {
                break;
            }
        }
        let mut input = reader.finish(opening.exporter)?;
        input.seek(SeekFrom::Start(start))?;
        Ok((Self { reader: Reader::start(input)?.0, hashes: hashes.into_iter() }, opening))
    }

    pub(crate) fn chunk(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        match self.reader.chunk() {
            Ok(chunk) if self.hashes.next() == Some(self.reader.hash()) => Ok(chunk),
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
            malformed: 0,
            first_fault: None,
        }
    }

    fn count_malformed(&mut self, fault: &Malformed) {
        self.malformed += 1;
        self.first_fault.get_or_insert_with(|| fault.to_string());
    }
}
