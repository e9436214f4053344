//! Sync by file: exporting and importing bundles.

use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use kinlog_core::sync::Receipt;
use kinlog_core::{GroupId, IdentityId, Malformed, Source};

use crate::actor::Handle;
use crate::bundle::{Opening, Reader, Writer};
use crate::engine::{Bookmark, Engine};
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
    let verifier = handle.verifier.clone();
    let first = blocking(&*handle.host, move || {
        let (mut signed, opening) = Signed::check(input)?;
        Ok((verifier.verify(signed.chunk()?), signed, opening))
    });
    let (mut chunk, mut signed, Opening { group, exporter, tips }) = first.await?;
    let source = Source { peer: exporter, introducer: true };
    let (mut total, mut imported) = (0, Imported::nothing(group, exporter));
    while !signed.has_ended() {
        // The next chunk's signatures are checked while this one goes to the disk.
        let verifier = handle.verifier.clone();
        let next = blocking(&*handle.host, move || Ok((verifier.verify(signed.chunk()?), signed)));
        total += chunk.len() as u64;
        let take = move |engine: &mut Engine| engine.receive(group, chunk.iter().cloned(), source);
        imported.count(handle.ask(take).await?);
        (chunk, signed) = next.await?;
    }
    // The last chunk shares its sync with what the bundle announces.
    total += chunk.len() as u64;
    let finish = handle.ask(move |engine| {
        let receipt = engine.receive(group, chunk.iter().cloned(), source)?;
        engine.note_bundle(group, exporter, &tips)?;
        engine.adopt_orphans().map(|()| receipt)
    });
    imported.count(finish.await?);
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
        while !reader.has_ended() {
            hashes.push(reader.chunk(|_| ())?);
        }
        let mut input = reader.finish(opening.exporter)?;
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
